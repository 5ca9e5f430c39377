"""The objective and its gradients, on arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ..._core.block import Params, stack
from ..._core.cross_check import (
    GradientCheck,
    check_shapes,
    compare,
    gradient_on,
    objective_on,
    penalised_gradient,
    projected_gradients,
)
from ..._core.custom_loss import CustomLoss, LossLike, as_loss
from ..._core.linalg import dot
from ..._core.loss import Loss
from ..._core.losses import SQUARED
from ..._core.penalties import Penalty
from ..._core.tiles import ArrayRows
from ..._data.arrays import table_of
from ..._data.host.rows import HostRows
from ..._data.options import Roles
from ..._runtime.programs import compiled, compiled_for
from ..._runtime.pytrees import cast
from ..._solvers.descent.forms import worst_error
from .labels import matches_labels
from .precision import Arrays, follows_the_data, stays_on_host


@matches_labels
@follows_the_data
def objective(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    *,
    loss: LossLike = SQUARED,
    penalty: Penalty | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    trials: ArrayLike | None = None,
) -> jax.Array:
    """The weighted mean of the per-row loss, summed over targets, plus the penalty.

    >>> float(objective(Params(jnp.array([1.0]), 0.0), [[1.0], [2.0]], [1.0, 4.0]))
    1.0
    """
    return _evaluate(
        objective_on,
        Arrays.of(X, Roles(y, weights, offset, exposure, trials), loss),
        params,
        as_loss(loss),
        penalty,
    )


@matches_labels
@follows_the_data
def analytic_gradient(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    *,
    loss: LossLike = SQUARED,
    penalty: Penalty | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    trials: ArrayLike | None = None,
) -> Params:
    """The gradient of `objective` with no autodiff: Xᵀ·G and sum(G), plus the penalty's."""
    if isinstance(as_loss(loss), CustomLoss):
        raise TypeError("A loss function has no hand-written G; use jax.grad(jaxreg.objective).")
    data, loss = Arrays.of(X, Roles(y, weights, offset, exposure, trials), loss), as_loss(loss)
    if stays_on_host(data, params, loss, penalty) and data.X.flags.fnc:
        return penalised_gradient(_by_blas(data, params, loss), params, penalty)
    return _evaluate(gradient_on, data, params, loss, penalty)


@follows_the_data
def matmul_gradients(A: ArrayLike, B: ArrayLike, G: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """For C = A·B and G = ∂L/∂C, the gradients ∂L/∂A = G·Bᵀ and ∂L/∂B = Aᵀ·G."""
    return _matmul_gradients(A, B, G)


@matches_labels
@follows_the_data
def check_gradient(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    *,
    loss: LossLike = SQUARED,
    penalty: Penalty | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    gradient: Callable[..., Params] | None = None,
) -> GradientCheck:
    """Compare `jax.grad(objective)` with `analytic_gradient`, or with `gradient(params, X, y)`.

    `analytic_gradient` is the Xᵀ·G that every solver runs. Descent also has faster forms of it: for
    small batches, for sparse X, and from the moments. Unless `gradient` is given,
    each is compared too, on eight of the rows, and counts in `ok` and `max_error`.
    """
    options: Any = {"loss": loss, "penalty": penalty, "weights": weights, "offset": offset}
    options |= {"exposure": exposure, "trials": trials}
    analytic = (gradient or partial(analytic_gradient, **options))(params, X, y)
    data, loss = Arrays.of(X, Roles(y, weights, offset, exposure, trials), loss), as_loss(loss)
    of_forms = 0.0 if gradient else _of_forms(data, params, loss)
    return _as_one_block(compare, data, params, loss, penalty, Params(*analytic), of_forms)


@compiled
def _of_forms(data: Arrays, params: Params, loss: Loss) -> jax.Array:
    block = data.block(params, loss)
    theta = stack(params, block.y.dtype)
    loss = cast(loss.with_classes(theta.shape[1]), theta.dtype)
    return worst_error(*jax.lax.stop_gradient((block, loss, theta)))


def _evaluate[T](
    function: Callable[..., T], data: Arrays, params: Params, loss: Loss, *args: Any
) -> T:
    if not stays_on_host(data, params, loss, args):
        return _as_one_block(function, data, params, loss, *args)
    check_shapes(params, loss, *data)
    return function(HostRows(table_of(*data), data.X.dtype), data.weight, params, loss, *args)


@np.errstate(all="ignore")
def _by_blas(data: Arrays, params: Params, loss: Loss) -> Any:
    """The gradient by θ, for an X that lies by column: XLA would have to copy it."""
    check_shapes(params, loss, *data)
    X, theta = data.X, np.asarray(stack(params, data.X.dtype))
    linear = HostRows(table_of(X @ theta[:-1], *data[1:]), X.dtype)
    G = linear.map(projected_gradients, data.weight, theta[-1:], loss)
    return np.vstack([X.T @ G, [own.sum() for own in G.T]])  # Only a flat sum is pairwise.


@compiled_for(0)
def _as_one_block[T](
    function: Callable[..., T], data: Arrays, params: Params, loss: Loss, *args: Any
) -> T:
    block = data.block(params, loss)
    return function(ArrayRows(block, tile=len(block.y)), block.weights.sum(), params, loss, *args)


@compiled
def _matmul_gradients(A: Any, B: Any, G: Any) -> tuple[jax.Array, jax.Array]:
    if A.ndim != 2 or A.shape[1:] != B.shape[:1] or G.shape != A.shape[:1] + B.shape[1:]:
        raise ValueError(f"G has shape {G.shape}, which is not that of {A.shape} @ {B.shape}.")
    return jnp.outer(G, B) if B.ndim == 1 else dot(G, B.T), dot(A.T, G)
