"""The objective, its gradient by hand, and the cross-check of that against `jax.grad`."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .block import Arrays, Block, Params
from .linalg import dot, epsilon, ratio
from .losses import Loss, Multinomial
from .penalties import Penalty
from .pytrees import cast
from .rows import ArrayRows, Rows


def total_gradient(block: Block, loss: Loss, params: Params) -> Params:
    """The gradient of the weighted sum of the rows' losses, from the loss's own G."""
    return block.pull_back(loss.gradient(block.linear(params), block.y))


def objective_on(
    rows: Rows, weight: Any, params: Params, loss: Loss, penalty: Penalty | None
) -> jax.Array:
    """`weight` is the sum of the rows' weights."""
    value = rows.fold(_loss_share, weight, params, loss)
    if penalty is None:
        return value
    coef = as_params(params, value).as_matrix().coef
    return value + penalty.terms(coef).value(coef)


def gradient_on(
    rows: Rows, weight: Any, params: Params, loss: Loss, penalty: Penalty | None
) -> Params:
    """The gradient of `objective_on`, with no autodiff."""
    coef, intercept = rows.fold(_gradient_share, weight, params, loss)
    if penalty is not None:
        at = as_params(params, coef).as_matrix().coef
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
    rows: ArrayRows,
    weight: Any,
    params: Params,
    loss: Loss,
    penalty: Penalty | None,
    analytic: Params,
) -> GradientCheck:
    block = _in_shares(rows.whole(), weight)
    params, loss = as_params(params, block.y), cast(loss, block.y.dtype)
    autodiff = jax.grad(objective_on, 2)(rows, weight, params, loss, penalty)
    # At an optimum the gradient is all rounding error, so it cannot be its own yardstick.
    G = jnp.abs(block.weigh(loss.gradient(block.linear(params.as_matrix()), block.y)))
    sizes = _shaped_like(params, Params(dot(jnp.abs(block.X.dense()).T, G), G.sum(axis=0)))
    errors = [
        ratio(jnp.abs(a - b), size + jnp.abs(a) + jnp.abs(b)).max(initial=0)
        for a, b, size in zip(autodiff, analytic, sizes, strict=True)
    ]
    error = jnp.maximum(*errors)
    return GradientCheck(error <= epsilon(error) ** 0.6, error, autodiff, analytic)


def as_params(params: Params, like: jax.Array) -> Params:
    return Params(*(jnp.asarray(part, like.dtype) for part in params))


def checked_block(params: Params, loss: Loss, data: Arrays) -> Block:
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


def _in_shares(block: Block, weight: Any) -> Block:
    """Dividing before summing keeps very large or small weights in range."""
    return replace(block, weights=block.weights / weight)


def _loss_share(block: Block, weight: Any, params: Params, loss: Loss) -> jax.Array:
    linear = block.linear(as_params(params, block.y).as_matrix())
    return _in_shares(block, weight).total(cast(loss, linear.dtype)(linear, block.y)).sum()


def _gradient_share(block: Block, weight: Any, params: Params, loss: Loss) -> Params:
    params, loss = as_params(params, block.y).as_matrix(), cast(loss, block.y.dtype)
    return total_gradient(_in_shares(block, weight), loss, params)


def _shaped_like(given: Params, gradient: Params) -> Params:
    shared = not _shape(given.intercept)
    coef = gradient.coef.reshape(_shape(given.coef))
    return Params(coef, gradient.intercept.sum() if shared else gradient.intercept)


def _shape(values: Any) -> tuple[int, ...]:
    """Also of a list of traced numbers."""
    return jnp.asarray(values).shape if isinstance(values, list | tuple) else np.shape(values)
