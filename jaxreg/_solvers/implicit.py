"""Differentiating a fit at its optimum, whichever solver found it.

The gradient F of the objective is 0 there for every coefficient that is free to move, so a change
dF in the data moves them by -H⁻¹·dF, where H is the Hessian.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import block_diag

from .._core.block import Block
from .._core.design import Design, with_ones
from .._core.hessian import Coupled, Grams, hessian
from .._core.linalg import dot, epsilon, ratio, root
from .._core.rows import Rows
from .._core.step import linear_prediction
from .._runtime.modes import in_usual_modes
from .mean_loss import slope_share
from .problem import Coefficients, Problem
from .solver import Run, Solution, Solver

_MOST_PARAMETERS = 10_000


def solved(
    solver: Solver, problem: Problem, rows: Rows, run: Run, validation: Rows | None = None
) -> Solution:
    """The solver's solution. One that converges is differentiated at its optimum."""
    if not (rows.traced and solver.converges):
        return solver.solve(problem, rows, run, validation)
    fixed = lax.stop_gradient((problem, rows, run, validation))
    return at_optimum(lax.stop_gradient(solver).solve(*fixed), problem, rows)


def at_optimum(solution: Solution, problem: Problem, rows: Rows) -> Solution:
    """The solution, with derivatives by all that `problem` and `rows` depend on."""
    # Standardizing is only a choice of coordinates, which may as well stay fixed.
    fixed = lax.stop_gradient(problem.standardized())
    problem = replace(problem, scaler=fixed.scaler, y_scaler=fixed.y_scaler)
    coefs, loss = _optimum((solution.coefs, solution.loss), problem, rows)
    return replace(solution, coefs=coefs, loss=loss)


@jax.custom_jvp
def _optimum(
    found: tuple[Coefficients, jax.Array], problem: Problem, rows: Rows
) -> tuple[Coefficients, jax.Array]:
    return found


@_optimum.defjvp
@in_usual_modes
def _optimum_jvp(primals: tuple, tangents: tuple) -> tuple:
    _, problem, rows = primals
    coefs, loss = _optimum(*primals)  # Not the bare solution, so that second derivatives hold too.
    theta = problem.theta(coefs)
    flat = theta.T.ravel()
    _require_gradient(problem, len(flat))
    *_, lower, upper = problem.penalty.terms(coefs.coef)
    at_lower, at_upper = _touches(coefs.coef, lower), _touches(coefs.coef, upper)
    at_zero = (coefs.coef == 0) & (problem.terms.l1 > 0)
    moves = problem.usable[:, None] & ~(at_lower | at_upper | at_zero)
    free = with_ones(moves.T, problem.spec.intercept).ravel()

    def placed(flat: jax.Array, problem: Problem) -> jax.Array:
        """θ, in which coefficients that rest on a bound move with it."""
        at, terms = flat.reshape(theta.T.shape).T, problem.terms
        coef = jnp.where(at_lower, terms.lower, jnp.where(at_upper, terms.upper, at[:-1]))
        return at.at[:-1].set(coef)

    def slope(flat: jax.Array, problem: Problem, rows: Rows) -> jax.Array:
        at, terms = placed(flat, problem), problem.terms.with_intercept()
        gradient = rows.fold(_slope_share, problem, at)[1]
        return (gradient + terms.l2 * at + terms.l1 * jnp.sign(theta)).T.ravel() * free

    def results(flat: jax.Array, problem: Problem, rows: Rows) -> tuple[Coefficients, jax.Array]:
        at = placed(flat, problem)
        mean_loss = rows.fold(_slope_share, problem, at)[0]
        return problem.with_penalty(None).coefficients(at), problem.reported(mean_loss)

    changes = tangents[1:]
    # In the user's scaled units, where lost rank means the least norm.
    stretch, blocks = _stretch(problem), rows.fold(_hessian_share, problem, theta).matrices()
    H = block_diag(*blocks) + jnp.diag(problem.terms.with_intercept().l2.T.ravel())
    H *= jnp.outer(free / stretch, free / stretch)
    inverse = _pseudo_inverse(H)
    push = jax.jvp(lambda *data: slope(flat, *data), (problem, rows), changes)[1]
    move = -dot(inverse, push / stretch)

    # With lost rank the answer has least norm, w = H·z, which turns as H and the scale do.
    z = dot(inverse, flat * free * stretch)

    def off_range(problem: Problem, rows: Rows) -> jax.Array:
        scale = _stretch(problem)
        image = jax.jvp(lambda at: slope(at, problem, rows), (flat,), (z * free / scale,))[1]
        return image / scale - flat * free * scale

    turn = jax.jvp(off_range, (problem, rows), changes)[1]
    lost = jnp.trace(dot(inverse, H)) < free.sum() - 0.5
    move += lost * (turn - dot(inverse, dot(H, turn)))
    tangent = jax.jvp(results, (flat, problem, rows), (move * free / stretch, *changes))[1]
    return (coefs, loss), tangent


def _require_gradient(problem: Problem, n_parameters: int) -> None:
    if problem.spec.loss.is_piecewise_linear:
        raise TypeError(
            "A quantile fit has no curvature at its optimum, and so no gradient; use Huber with a "
            "small delta, or GradientDescent with a learning rate and a number of steps."
        )
    if n_parameters > _MOST_PARAMETERS:
        raise ValueError(
            f"Differentiating at the optimum needs the Hessian of {n_parameters} parameters, and "
            f"the limit is {_MOST_PARAMETERS}; use GradientDescent with a rate and steps."
        )


def _touches(coef: jax.Array, bound: jax.Array) -> jax.Array:
    return jnp.isfinite(bound) & (jnp.abs(coef - bound) <= 8 * epsilon(coef) * jnp.abs(bound))


def _stretch(problem: Problem) -> jax.Array:
    return jnp.tile(jnp.append(problem.stretch, 1), problem.zeros().shape[1])


def _slope_share(block: Block[Design], problem: Problem, theta: jax.Array) -> tuple[jax.Array, ...]:
    """The loss and its gradient."""
    return slope_share(_tamed(block, problem, theta), problem, theta)[:2]


def _hessian_share(block: Block[Design], problem: Problem, theta: jax.Array) -> Grams | Coupled:
    batch = problem.scale(_tamed(block, problem, theta))
    return hessian(batch, problem.loss, linear_prediction(batch, theta), batch.y)


def _tamed(block: Block, problem: Problem, theta: jax.Array) -> Block:
    """Let a sound row stand in for those of weight 0 that overflow: 0·inf has no derivative."""
    scaled = problem.scale(block)
    G = lax.stop_gradient(problem.loss.gradient(linear_prediction(scaled, theta), scaled.y))
    wild = (block.weights == 0) & ~jnp.isfinite(G**2).all(axis=1)
    source = jnp.where(wild, jnp.argmax(block.weights), jnp.arange(len(wild)))
    return replace(block.rows(lambda values: values[source]), weights=block.weights)


def _pseudo_inverse(H: jax.Array) -> jax.Array:
    """Its rank is judged with a unit diagonal, so that the units do not matter."""
    unit = lax.stop_gradient(ratio(1, root(jnp.diag(H))))
    units = jnp.outer(unit, unit)
    with jax.default_matmul_precision("highest"):
        inverse = jnp.linalg.pinv(H * units, rtol=30 * epsilon(H), hermitian=True) * units
        onto = jnp.linalg.pinv(dot(H, inverse), rtol=epsilon(H) ** 0.5)
    # H·inverse projects onto H's range, but not at right angles unless the diagonal is even.
    onto = dot(dot(H, inverse), onto)
    return dot(onto, dot(inverse, onto))
