"""The solver that `solver=None` stands for."""

from .exact import Exact
from .glm.choice import newton_or_lbfgs
from .lasso.solver import CoordinateDescent
from .problem import Spec
from .solver import Solver


def best_solver(spec: Spec, n_rows: int, n_features: int) -> Solver:
    if not spec.loss.quadratic:
        return newton_or_lbfgs(spec, n_rows, n_features)
    return Exact() if spec.penalty is None or spec.penalty.smooth else CoordinateDescent()
