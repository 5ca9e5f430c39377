"""Differentiating a fit at its optimum, whichever solver found it.

The gradient F of the objective is 0 there for every coefficient that is free to move, so a change
dF in the data moves them by -H⁻¹·dF, where H is the Hessian.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from .._core.block import Block, Params
from .._core.entry import in_usual_modes
from .._core.linalg import dot, epsilon, ratio, root
from .._core.losses import Quantile
from .._core.rows import Rows, rows_of
from .problem import Line, Problem, gradient_share, loss_share
from .solver import Solution

_MOST_PARAMETERS = 10_000


def at_optimum(solution: Solution, problem: Problem, rows: Rows) -> Solution:
    """The solution, with derivatives by all that `problem` and `rows` depend on."""
    # Standardizing is only a choice of coordinates, which may as well stay fixed.
    fixed = lax.stop_gradient(problem.standardized())
    problem = replace(problem, scaler=fixed.scaler, y_scaler=fixed.y_scaler)
    line, loss = _optimum((solution.line, solution.loss), problem, rows)
    return replace(solution, line=line, loss=loss)


@jax.custom_jvp
def _optimum(found: tuple[Line, jax.Array], problem: Problem, rows: Rows) -> tuple[Line, jax.Array]:
    return found


@_optimum.defjvp
@in_usual_modes
def _optimum_jvp(primals: tuple, tangents: tuple) -> tuple:
    _, problem, rows = primals
    line, loss = _optimum(*primals)  # Not the bare solution, so that second derivatives hold too.
    params = problem.params(line)
    flat, unflatten = ravel_pytree(params)
    _require_gradient(problem, len(flat))
    *_, lower, upper = problem.penalty.terms(line.coef)
    at_lower, at_upper = _touches(line.coef, lower), _touches(line.coef, upper)
    at_zero = (line.coef == 0) & (problem.terms.l1 > 0)
    moves = problem.usable[:, None] & ~(at_lower | at_upper | at_zero)
    free = ravel_pytree(Params(moves, jnp.full(line.level.shape, problem.goal.intercept)))[0]

    def placed(flat: jax.Array, problem: Problem) -> Params:
        """Coefficients that rest on a bound move with it."""
        coef, intercept = unflatten(flat)
        terms = problem.terms
        coef = jnp.where(at_lower, terms.lower, jnp.where(at_upper, terms.upper, coef))
        return Params(coef, intercept)

    def slope(flat: jax.Array, problem: Problem, rows: Rows) -> jax.Array:
        at, terms = placed(flat, problem), problem.terms
        coef, intercept = rows.fold(_gradient_share, problem, at)
        coef += terms.l2 * at.coef + terms.l1 * jnp.sign(params.coef)
        return ravel_pytree(Params(coef, intercept))[0] * free

    def hessian(problem: Problem, rows: Rows) -> jax.Array:
        """In the user's scaled units, where lost rank means the least norm."""
        stretch = _stretch(problem)
        return jax.jacfwd(slope)(flat, problem, rows) * free / jnp.outer(stretch, stretch)

    def results(flat: jax.Array, problem: Problem, rows: Rows) -> tuple[Line, jax.Array]:
        at = placed(flat, problem)
        mean_loss = rows.fold(_loss_share, problem, at)
        unbounded = replace(problem, goal=replace(problem.goal, penalty=None))
        return unbounded.line(at), problem.reported(mean_loss)

    changes = tangents[1:]
    stretch, H = _stretch(problem), hessian(problem, rows)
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
    return (line, loss), tangent


def _require_gradient(problem: Problem, n_parameters: int) -> None:
    if isinstance(problem.goal.loss, Quantile):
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
    zeros = problem.zeros()
    coef = zeros.coef + (problem.user_scale / problem.scaler.scale)[:, None]
    return ravel_pytree(Params(coef, zeros.intercept + 1))[0]


def _gradient_share(block: Block, problem: Problem, params: Params) -> Params:
    return gradient_share(_tamed(block, problem, params), problem, params)


def _loss_share(block: Block, problem: Problem, params: Params) -> jax.Array:
    return loss_share(_tamed(block, problem, params), problem, params)


def _tamed(block: Block, problem: Problem, params: Params) -> Block:
    """Let a sound row stand in for those of weight 0 that overflow: 0·inf has no derivative."""
    scaled = problem.scale(block)
    G = lax.stop_gradient(problem.loss.gradient(scaled.linear(params), scaled.y))
    wild = (block.weights == 0) & ~jnp.isfinite(G**2).all(axis=1)
    source = jnp.where(wild, jnp.argmax(block.weights), jnp.arange(len(wild)))
    return replace(rows_of(block, lambda values: values[source]), weights=block.weights)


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
