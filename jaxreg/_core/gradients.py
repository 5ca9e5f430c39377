"""The objective, its gradient by hand, and the cross-check of that against `jax.grad`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .block import Block, Params
from .linalg import dot, epsilon, ratio
from .losses import Loss, Multinomial
from .penalties import Penalty
from .pytrees import cast
from .rows import ArrayRows, Rows


def total_gradient(block: Block, loss: Loss, params: Params) -> Params:
    """The gradient of the weighted sum of the rows' losses, from the loss's own G."""
    return block.pull_back(loss.gradient(block.linear(params), block.y))


def objective_on(rows: Rows, params: Params, loss: Loss, penalty: Penalty | None) -> jax.Array:
    total, weight = rows.fold(_loss_and_weight, params, loss)
    if penalty is None:
        return total / weight
    coef = as_params(params, total).as_matrix().coef
    return total / weight + penalty.terms(coef).value(coef)


def gradient_on(rows: Rows, params: Params, loss: Loss, penalty: Penalty | None) -> Params:
    """The gradient of `objective_on`, with no autodiff."""
    total, weight = rows.fold(_gradient_and_weight, params, loss)
    coef, intercept = (part / weight for part in total)
    if penalty is not None:
        at = as_params(params, weight).as_matrix().coef
        terms = penalty.terms(at)
        coef += terms.l1 * jnp.sign(at) + terms.l2 * at
    return _shaped_like(params, Params(coef, intercept))


class GradientCheck(NamedTuple):
    ok: jax.Array
    max_error: jax.Array
    """The largest difference, as a share of the sum of the sizes of the terms that make it up."""
    autodiff: Params
    analytic: Params


def compare(
    rows: ArrayRows, params: Params, loss: Loss, penalty: Penalty | None, analytic: Params
) -> GradientCheck:
    block = rows.whole()
    params, loss = as_params(params, block.y), cast(loss, block.y.dtype)
    autodiff = jax.grad(objective_on, 1)(rows, params, loss, penalty)
    # At an optimum the gradient is all rounding error, so it cannot be its own yardstick.
    G = block.weigh(loss.gradient(block.linear(params.as_matrix()), block.y))
    G = jnp.abs(G) / block.weights.sum()
    sizes = _shaped_like(params, Params(dot(jnp.abs(block.X.dense()).T, G), G.sum(axis=0)))
    errors = [
        ratio(jnp.abs(a - b), size + jnp.abs(a) + jnp.abs(b)).max(initial=0)
        for a, b, size in zip(autodiff, analytic, sizes, strict=True)
    ]
    error = jnp.maximum(*errors)
    return GradientCheck(error <= epsilon(error) ** 0.6, error, autodiff, analytic)


def as_params(params: Params, like: jax.Array) -> Params:
    return Params(*(jnp.asarray(part, like.dtype) for part in params))


def checked_block(params: Params, loss: Loss, data: tuple) -> Block:
    """`data` is X, y, the weights and the offset."""
    arrays: Any = [values if values is None else jnp.asarray(values) for values in data]
    check_shapes(params, loss, *arrays)
    return Block.of(*arrays)


def check_shapes(params: Params, loss: Loss, X: Any, y: Any, weights: Any, offset: Any) -> None:
    """`(n, 1)` against `(n,)` must not broadcast."""
    rows, coef = np.shape(X), _shape(params.coef)
    if len(rows) != 2 or len(coef) not in (1, 2) or rows[1] != coef[0]:
        raise ValueError(f"X has shape {rows} and coef {coef}; expected (n, p) and (p,).")
    n, k = rows[0], coef[1] if len(coef) == 2 else 1
    single = [(n,), (n, 1)]
    for name, values, shapes in (
        ("y", y, single if k == 1 or isinstance(loss, Multinomial) else [(n, k)]),
        ("weights", weights, [(n,)]),
        ("offset", offset, [*single, (n, k)]),
    ):
        if values is not None and np.shape(values) not in shapes:
            raise ValueError(f"{name} has shape {np.shape(values)}; expected {shapes[0]}.")


def _loss_and_weight(block: Block, params: Params, loss: Loss) -> tuple[jax.Array, jax.Array]:
    linear = block.linear(as_params(params, block.y).as_matrix())
    return block.total(cast(loss, linear.dtype)(linear, block.y)).sum(), block.weights.sum()


def _gradient_and_weight(block: Block, params: Params, loss: Loss) -> tuple[Params, jax.Array]:
    params, loss = as_params(params, block.y).as_matrix(), cast(loss, block.y.dtype)
    return total_gradient(block, loss, params), block.weights.sum()


def _shaped_like(given: Params, gradient: Params) -> Params:
    shared = not _shape(given.intercept)
    coef = gradient.coef.reshape(_shape(given.coef))
    return Params(coef, gradient.intercept.sum() if shared else gradient.intercept)


def _shape(values: Any) -> tuple[int, ...]:
    """Also of a list of traced numbers."""
    return jnp.asarray(values).shape if isinstance(values, list | tuple) else np.shape(values)
