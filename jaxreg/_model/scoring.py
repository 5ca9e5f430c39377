"""How well a model predicts some rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._core.block import Block
from .._core.design import Numbers
from .._core.entry import in_usual_modes
from .._core.linalg import as_stored, hypot, ratio, root
from .._core.losses import Multinomial
from .._core.pytrees import cast, pytree
from .._core.rows import Rows
from .._core.statistics import Moments, moments_of
from .._data.host import HostRows
from .._data.streams.sources import Stream
from .inputs import require_rows
from .model import Model
from .prediction import (
    Predictor,
    class_numbers,
    default_roles,
    new_rows,
    offset_for,
    predictor_of,
    require_one_model,
    target_for,
)
from .streams.data import FLOAT64, Matcher, measure
from .streams.surveys import Roles


class Score(NamedTuple):
    """Weighted means over the rows, in y's units, and averaged over several targets."""

    mse: jax.Array
    """For a classifier, that of the probabilities: the Brier score."""
    rmse: jax.Array
    mae: jax.Array
    r2: jax.Array
    """Centred: against predicting the mean of y. For a constant y, 1 if it is matched, else 0."""
    r2_uncentered: jax.Array
    """Against predicting 0, as some libraries report for a model with no intercept."""
    loss: jax.Array
    """The mean of the model's own loss."""
    deviance: jax.Array | None
    """The mean deviance, for least squares and the likelihood losses."""
    accuracy: jax.Array | None
    """The share of labels that are right, for a classifier."""


@in_usual_modes
def score(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    offset: Any = None,
    missing: str = "raise",
    unseen: str = "raise",
) -> Score:
    """Compare a model's predictions with y, which defaults to the training target's column in X.

    `missing="drop"` leaves out incomplete rows. The other options are those of `fit` and `predict`.
    """
    if isinstance(X, Stream):
        return _score_stream(model, X, Roles(y, weights, offset), missing, unseen)
    require_rows(X)
    require_one_model(model)
    y = target_for(model, X, y)
    new = new_rows(model, X, y, weights=weights, offset=offset, missing=missing, unseen=unseen)
    rows, placement = new.rows, new.placement
    if rows.n_rows == 0:
        raise ValueError("X has no rows to score.")
    with placement.scope():
        if isinstance(rows, HostRows) and rows.fits_one_window:
            result, finite = rows.compiled(_score, new.predictor)
        else:
            result, finite = _score(rows, new.predictor)
        if placement.kind != "traced" and not finite:
            new.raise_fault()
        return placement.results(result)


def _score_stream(model: Model, stream: Stream, roles: Roles, missing: str, unseen: str) -> Score:
    require_one_model(model)
    defaults, p = default_roles(model)._replace(weights=None), len(model.center)
    roles = roles._replace(offset=offset_for(model, stream, roles.offset))
    matcher = Matcher(
        model.schema, model.classes, p, roles, missing, unseen, defaults, model.targets
    )
    rows = matcher.rows(stream)
    predictor, n_outputs = predictor_of(model, model.center), model.level.size
    with FLOAT64.scope():
        found = measure(rows, model.schema, model.loss, Errors(predictor), False, n_outputs)
        return FLOAT64.results(score_of(found.moments, predictor)[0])


@pytree
class Errors:
    """A view of a block whose columns are y and the residuals, then the means to be taken."""

    predictor: Predictor

    def __call__(self, block: Block) -> Block:
        linear, y = self.predictor.linear(block), block.y
        loss = cast(self.predictor.loss, linear.dtype)
        values = jnp.where(loss.accepts(y) & jnp.isfinite(linear[:, :1]), loss(linear, y), jnp.nan)
        means = [values]
        if loss.classifies:
            right = class_numbers(linear, loss)
            many = isinstance(loss, Multinomial)
            means.append((right == y) if many else jnp.where(right == 1, y, 1 - y))
            y = Multinomial.indicators(linear, y).astype(y.dtype) if many else y
        residual = y - loss.mean(linear)
        means = [
            part.mean(axis=1, keepdims=True) for part in cast([abs(residual), *means], y.dtype)
        ]
        # Stored column by column, as rows of so few numbers are not vectorised.
        columns = jnp.vstack([part.T for part in (y, residual, *means)])
        ignored = (block.weights == 0) & jnp.isinf(columns)
        return Block(Numbers(as_stored(jnp.where(ignored, 0, columns)).T), y[:, :0], block.weights)


def _score(rows: Rows, predictor: Predictor) -> tuple[Score, jax.Array]:
    return score_of(moments_of(rows, Errors(predictor), pairwise=False), predictor)


@jax.jit
def score_of(errors: Moments, predictor: Predictor) -> tuple[Score, jax.Array]:
    """The score from the moments of `Errors`, and whether those were finite."""
    loss, k = predictor.loss, predictor.numbers.shape[1] - 1
    mean, spread = errors.shift + errors.remainder, errors.spread
    size = hypot(mean, spread)
    residual, mae, mean_loss = size[k : 2 * k], mean[2 * k], mean[2 * k + 1]
    mse = (residual**2).sum() if isinstance(loss, Multinomial) else (residual**2).mean()

    def explained(total: jax.Array) -> jax.Array:
        matched = residual <= 8 * jnp.finfo(size.dtype).eps * size[:k]
        return jnp.where(total == 0, matched, 1 - ratio(residual, total) ** 2).mean()

    result = Score(
        mse,
        root(mse),
        mae,
        explained(jnp.where(errors.varies, spread, 0)[:k]),
        explained(size[:k]),
        mean_loss,
        2 * mean_loss if loss.is_likelihood else None,
        mean[-1] if loss.classifies else None,
    )
    return result, errors.finite
