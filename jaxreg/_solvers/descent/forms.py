"""Checking each faster form that descent has for Xᵀ·G against `jax.grad`, on a few rows."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..._core import step
from ..._core.block import Block, split
from ..._core.compressed import WIDTH, Lines, Stored, chunk_counts
from ..._core.cross_check import relative_error
from ..._core.design import Dense, Design
from ..._core.linalg import dot, epsilon, ratio
from ..._core.loss import Loss
from ..._core.scaling import no_scaling
from ..._core.sparse import Sparse
from ..._core.tiles import ArrayRows
from ..._runtime.user_code import UserCode
from ..mean_loss import Quadratic
from ..problem import Coefficients, Problem, Spec, pose
from .gradients import Batches, FromMoments
from .inner_loop import Group
from .lazy_steps import run_lazily
from .optimizers import Update

_ROWS = 8
_FEATURES = 256
"""With more, the form from the moments is checked on the first of them."""

_UNIT_STEP = Update(1.0, UserCode(None), UserCode(None))


def worst_error(block: Block[Design], loss: Loss, theta: jax.Array) -> jax.Array:
    """The largest error of any form that suits this loss, as `relative_error` measures it."""
    block = _heaviest_rows(block, loss, theta)
    problem, theta = _scaled(block, loss, theta, full_gram=False)
    scaling, n = problem.scaling, len(block.y)
    singly, together = (
        Batches.of(block, jnp.ones(shape, bool), scaling, n, problem.loss)
        for shape in ((n, 1), (1, n))
    )
    gradients = [
        _mean_gradient(source, theta)
        for source in (
            replace(singly, early=True),
            replace(together, early=True),
            replace(together, early=False),
        )
    ]
    if len(theta) > 1:
        gradients.append(_lazy_gradient(together, theta))
    errors = [_error(block, problem, theta, gradient) for gradient in gradients]
    if loss.quadratic:
        block = replace(block, X=Dense(block.X.dense()[:, :_FEATURES]))
        problem, theta = _scaled(
            block, loss, jnp.vstack([theta[:-1][:_FEATURES], theta[-1]]), full_gram=True
        )
        errors.append(
            _error(
                block, problem, theta, FromMoments(Quadratic.of(problem)).gradient(None, theta)[0]
            )
        )
    return jnp.where(block.weights.any(), jnp.stack(errors).max(), 0)


def _heaviest_rows(block: Block[Design], loss: Loss, theta: jax.Array) -> Block[Design]:
    """Without those on a sharp corner, whose G depends on how their prediction was rounded."""
    if loss.is_piecewise_linear:
        prediction = step.linear_prediction(
            step.scale(block, no_scaling(theta[:-1, 0], 1.0)), theta
        )
        apart = jnp.abs(prediction - block.y) > epsilon(theta) ** 0.4 * jnp.abs(block.y).max()
        block = replace(block, weights=jnp.where(apart.all(axis=1), block.weights, 0))
    weights, chosen = lax.top_k(block.weights, min(_ROWS, len(block.y)))
    chosen = jnp.where(weights > 0, chosen, chosen[0])
    return replace(block.rows(lambda values: values[chosen]), weights=ratio(weights, weights[0]))


def _scaled(
    block: Block[Design], loss: Loss, theta: jax.Array, full_gram: bool
) -> tuple[Problem, jax.Array]:
    """The problem as `fit` would scale it, and the θ that predicts the same there."""
    p, (coef, intercept) = block.X.n_features, split(theta)
    spec = Spec(loss, None, "standard", True, np.zeros(p, bool), np.ones(p, bool))
    problem = pose(ArrayRows(block), spec, full_gram)
    return problem, problem.theta(
        Coefficients(coef, intercept, intercept + dot(problem.center, coef))
    )


def _mean_gradient(source: Batches, theta: jax.Array) -> jax.Array:
    return jax.vmap(lambda item: source.gradient(item, theta)[0])(source.items).mean(axis=0)


def _lazy_gradient(source: Batches, theta: jax.Array) -> jax.Array:
    """From one step at rate 1, with every cell stored as a sparse X stores its values."""
    n, p = (X := source.rows.X.dense()).shape
    places = jnp.tile(jnp.arange(p, dtype=jnp.uint32), n)
    stored = Stored(jnp.pad(X.ravel(), (0, WIDTH)), jnp.pad(places, (0, WIDTH)), None)
    lines = Lines(p * jnp.arange(n, dtype=jnp.uint32), jnp.full(n, p, jnp.uint32), chunk_counts(p))
    origin = source.scaling.shift
    stored = stored._replace(values=stored.values - origin[stored.places])
    rows = replace(source.rows, X=Sparse(stored, None, lines, jnp.ones_like(origin), -origin))
    own = replace(source, rows=rows, early=True)
    return theta - run_lazily(_UNIT_STEP, own, theta, None, Group(0, None, 1, False))[0]


def _error(
    block: Block[Design], problem: Problem, theta: jax.Array, gradient: jax.Array
) -> jax.Array:
    batch, loss = problem.scale(block), problem.loss
    autodiff = jax.grad(
        lambda at: step.mean_loss(batch, loss, step.linear_prediction(batch, at)).sum()
    )(theta)
    # Each form rounds the prediction in its own way, and G moves with it.
    X, prediction = jnp.abs(batch.X.dense()), step.linear_prediction(batch, theta)
    blur = jnp.abs(loss.curvature(prediction, batch.y)) * (
        dot(X, jnp.abs(theta)) + jnp.abs(prediction) + 1
    )
    sizes = dot(X.T, batch.weigh(jnp.abs(loss.gradient(prediction, batch.y)) + blur))
    return relative_error(autodiff, gradient, sizes + epsilon(theta) ** 0.3 * (1 + jnp.abs(theta)))
