"""The solver that `solver=None` stands for, and how a solver gets at a sparse X."""

from .._runtime.messages import InputError
from .exact import Exact
from .glm.choice import newton_or_lbfgs
from .glm.newton import Newton
from .glm.newton_cg import NewtonCG
from .lasso.solver import CoordinateDescent
from .problem import Spec
from .solver import Solver

_FEW_SPARSE = 256


def best_solver(spec: Spec, n_rows: int, n_features: int) -> Solver:
    if not spec.loss.quadratic:
        return newton_or_lbfgs(spec, n_rows, n_features)
    return Exact() if spec.penalty is None or spec.penalty.smooth else CoordinateDescent()


def for_sparse(
    solver: Solver | None, spec: Spec, n_rows: int, n_features: int, most_paired: int
) -> tuple[Solver, bool]:
    """The solver for a large sparse X, and whether it needs dense windows of X for XᵀX."""
    can_pair = n_features <= min(n_rows, most_paired)
    if solver is None:
        best = best_solver(spec, n_rows, n_features)
        # With no penalty, XᵀX tells the rank and gives intervals.
        needs_pairs = spec.penalty is None or spec.loss.is_piecewise_linear
        is_cheap = spec.loss.quadratic and n_features <= _FEW_SPARSE
        pairs = (
            can_pair
            and (needs_pairs or is_cheap)
            and isinstance(best, Exact | Newton | CoordinateDescent)
        )
        return best if pairs else NewtonCG(), pairs
    if isinstance(solver, CoordinateDescent):
        pairs = can_pair and spec.loss.quadratic
        return solver if pairs else NewtonCG(tol=solver.tol, max_steps=solver.max_steps), pairs
    if not isinstance(solver, Exact | Newton):
        return solver, can_pair and solver.stepwise and solver.converges and n_features <= 1024
    if not can_pair:
        raise InputError(
            "`{name}()` needs XᵀX, which a large sparse X gives only outside jit, for up to 4,096 "
            "columns and more rows than that; use `NewtonCG()`, or `solver=None`.",
            name=type(solver).__name__,
        )
    return solver, True
