"""The objective, its gradient by hand, and the cross-check of that against `jax.grad`."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._runtime.programs import compiled
from .._runtime.pytrees import cast
from . import step
from .block import Batch, Block, Params, split, stack
from .design import Design, WithIntercept
from .linalg import dot, epsilon, ratio
from .loss import Loss
from .penalties import Penalty
from .rows import Rows


def objective_on(
    rows: Rows, weight: Any, params: Params, loss: Loss, penalty: Penalty | None
) -> jax.Array:
    """`weight` is the sum of the rows' weights."""
    return _penalised(rows.fold(_loss_share, weight, params, loss), params, penalty)


def gradient_on(
    rows: Rows, weight: Any, params: Params, loss: Loss, penalty: Penalty | None
) -> Params:
    """The gradient of `objective_on`, with no autodiff."""
    return penalised_gradient(rows.fold(_gradient_share, weight, params, loss), params, penalty)


def projected_gradients(block: Block[Design], weight: Any, intercept: Any, loss: Loss) -> jax.Array:
    """A kernel: G, of a block that has X·coef in place of X."""
    prediction = block.X.numbers + intercept + (0 if block.offset is None else block.offset)
    shares = replace(block, weights=block.weights / weight)
    return step.row_gradients(shares, cast(loss, prediction.dtype), prediction)


class GradientCheck(NamedTuple):
    ok: jax.Array
    max_error: jax.Array
    """The largest difference, as a share of the sum of the sizes of the terms that make it up."""
    autodiff: Params
    analytic: Params


def compare(
    rows: Rows,
    weight: Any,
    params: Params,
    loss: Loss,
    penalty: Penalty | None,
    analytic: Params,
    other_error: Any,
) -> GradientCheck:
    """`other_error` is that of any further checks."""
    block = rows.whole()
    params = Params(*(jnp.asarray(part, block.y.dtype) for part in params))
    autodiff = jax.grad(objective_on, 2)(rows, weight, params, loss, penalty)
    # At an optimum the gradient is all rounding error, so errors are measured against its terms.
    batch, loss, prediction = _predicted(block, weight, params, loss)
    sizes = dot(
        jnp.abs(batch.X.dense()).T, jnp.abs(batch.weigh(loss.gradient(prediction, batch.y)))
    )
    errors = map(relative_error, autodiff, analytic, shaped_like(params, sizes))
    error = jnp.stack([*errors, jnp.asarray(other_error, sizes.dtype)]).max()
    return GradientCheck(error <= epsilon(error) ** 0.6, error, autodiff, analytic)


def relative_error(a: jax.Array, b: jax.Array, sizes: jax.Array) -> jax.Array:
    return ratio(jnp.abs(a - b), sizes + jnp.abs(a) + jnp.abs(b)).max(initial=0)


def check_shapes(params: Params, loss: Loss, X: Any, y: Any, weights: Any, offset: Any) -> None:
    """`(n, 1)` against `(n,)` must not broadcast."""
    rows, coef = np.shape(X), _shape(params.coef)
    if len(rows) != 2 or len(coef) not in (1, 2) or rows[1] != coef[0]:
        raise ValueError(f"X has shape {rows} and coef {coef}; expected (n, p) and (p,).")
    n, k = rows[0], coef[1] if len(coef) == 2 else 1
    single = [(n,), (n, 1)]
    for name, values, shapes in (
        ("y", y, single if k == 1 or loss.coupled else [(n, k)]),
        ("weights", weights, [(n,)]),
        ("offset", offset, [*single, (n, k)]),
    ):
        if values is not None and np.shape(values) not in shapes:
            raise ValueError(f"{name} has shape {np.shape(values)}; expected {shapes[0]}.")


def shaped_like(given: Params, theta: jax.Array) -> Params:
    """A gradient by θ as one by these parameters, whose targets may share an intercept."""
    coef, intercept = split(theta)
    return Params(
        coef.reshape(_shape(given.coef)), intercept if _shape(given.intercept) else intercept.sum()
    )


def _predicted(
    block: Block[Design], weight: Any, params: Params, loss: Loss
) -> tuple[Batch, Loss, jax.Array]:
    """Dividing the weights before summing keeps very large or small ones in range."""
    batch = replace(block, X=WithIntercept(block.X, True), weights=block.weights / weight)  # type: ignore[arg-type]
    return (
        batch,
        cast(loss, block.y.dtype),
        step.linear_prediction(batch, stack(params, block.y.dtype)),
    )  # type: ignore[return-value]


def _loss_share(block: Block[Design], weight: Any, params: Params, loss: Loss) -> jax.Array:
    return step.mean_loss(*_predicted(block, weight, params, loss)).sum()


def _gradient_share(block: Block[Design], weight: Any, params: Params, loss: Loss) -> jax.Array:
    return step.gradient(*_predicted(block, weight, params, loss))


@compiled
def _penalised(value: jax.Array, params: Params, penalty: Penalty | None) -> jax.Array:
    coef = stack(params, value.dtype)[:-1]
    return value if penalty is None else value + penalty.terms(coef).value(coef)


@compiled
def penalised_gradient(gradient: jax.Array, params: Params, penalty: Penalty | None) -> Params:
    if penalty is not None:
        theta = stack(params, gradient.dtype)
        terms = penalty.terms(theta[:-1]).with_intercept()
        gradient += terms.l1 * jnp.sign(theta) + terms.l2 * theta
    return shaped_like(params, gradient)


def _shape(values: Any) -> tuple[int, ...]:
    """Also of a list of traced numbers."""
    return jnp.asarray(values).shape if isinstance(values, list | tuple) else np.shape(values)
