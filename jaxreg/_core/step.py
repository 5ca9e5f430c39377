"""One step of gradient descent: scale, predict, take G and Xᵀ·G, and update. Read this first.

θ is a `(p + 1, k)` array for k targets, whose last row is the intercept. For squared loss on n rows
of equal weight, these functions are the usual recipe:

    X, y = (X - mean) / deviation, (y - mean) / deviation
    prediction = X·θ
    G = (prediction - y) / n
    θ ← θ - rate · Xᵀ·G

Every solver, `analytic_gradient` and `check_gradient` take their gradient from here.
"""

from dataclasses import replace

import jax
from jax.typing import ArrayLike

from .block import Batch, Block
from .design import Design, Matrix, WithIntercept, centred
from .loss import Loss
from .penalties import Terms
from .scaling import Scaling


def scale(rows: Block[Design], scaling: Scaling) -> Batch:
    """The user's rows in scaled units, with a column for the intercept and weights as shares."""
    X = centred(rows.X, scaling.shift).scaled(scaling.remainder, scaling.factor)
    y, offset = rows.y, rows.offset
    if scaling.y is not None:  # A loss of the residual, whose optimum no scale of y can move.
        y, offset = scaling.y.apply(y if offset is None else y - offset), None
    shares = rows.weights / scaling.weight
    return replace(rows, X=WithIntercept(X, scaling.intercept), y=y, weights=shares, offset=offset)  # type: ignore[arg-type, return-value]


def linear_prediction(batch: Block[Matrix], theta: jax.Array) -> jax.Array:
    """X·θ, with any offset: `(n, k)`."""
    product = batch.X.times(theta)
    return product if batch.offset is None else product + batch.offset


def mean_loss(batch: Block[Matrix], loss: Loss, prediction: jax.Array) -> jax.Array:
    """Each target's loss, averaged by the rows' shares."""
    return batch.total(loss(prediction, batch.y))


def row_gradients(batch: Block[Matrix], loss: Loss, prediction: jax.Array) -> jax.Array:
    """G: the derivative of each row's loss by its prediction, times its share."""
    return batch.weigh(loss.gradient(prediction, batch.y), may_overflow=loss.homogeneity is None)


def gradient(batch: Block[Matrix], loss: Loss, prediction: jax.Array) -> jax.Array:
    """The gradient of the mean loss by θ.

    For C = A·B and G = ∂L/∂C, the gradient by B is Aᵀ·G. Here C is the prediction.
    """
    G = row_gradients(batch, loss, prediction)
    return batch.X.transposed_times(G)


def update(theta: jax.Array, slope: jax.Array, rate: ArrayLike, penalty: Terms | None) -> jax.Array:
    """θ after a step against the gradient `slope`.

    A ridge adds to the gradient. The L1 part and the bounds have corners, and follow the step.
    """
    if penalty is None:
        return theta - rate * slope
    return penalty.prox(theta - rate * (slope + penalty.l2 * theta), rate)
