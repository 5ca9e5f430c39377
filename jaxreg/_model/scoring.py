"""How well a model predicts some rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._core.block import Block
from .._core.design import ByColumn
from .._core.linalg import as_stored, hypot, piled, ratio, root
from .._core.loss import Loss
from .._core.rows import Rows
from .._core.statistics import Moments, is_finite, merge_moments, moments_of
from .._data.dataset import InMemory
from .._data.options import DataOptions, Roles
from .._data.placement import place
from .._data.streams.streamed import no_rows
from .._data.table import Table
from .._runtime.modes import in_usual_modes
from .._runtime.programs import compiled_for
from .._runtime.pytrees import cast, is_traced, pytree
from .display import Grid, Page, is_numeric
from .model import Model
from .new_rows import NewRows, Predictor, data_for
from .ranking import auc_of, merged_ranks, ranks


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
    auc: jax.Array | None = None
    """For a classifier, the area under the ROC curve: of several classes, each against the rest."""

    def __repr__(self) -> str:
        shown = (f"{name}={value}" for name, value in self.rows())
        return f"Score({', '.join(shown)})"

    def _repr_html_(self) -> str:
        return Page("Score", [Grid(self.rows(), headed=False)]).html()

    def rows(self) -> list[list[str]]:
        given = ((name, value) for name, value in self._asdict().items() if value is not None)
        return [
            [name, f"{float(v):.6g}" if is_numeric(v) and not np.ndim(v) else repr(v)]
            for name, v in given
        ]


@in_usual_modes
def score(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    missing: str = "raise",
    unseen: str = "raise",
) -> Score:
    """Compare a model's predictions with y, which defaults to the training target's column in X.

    The fit's weights are not used unless they are given. `missing="drop"` leaves out incomplete
    rows. The other options are those of `fit` and `predict`.
    """
    data = data_for(
        model,
        X,
        DataOptions(Roles(y, weights, offset, exposure, trials), missing=missing, unseen=unseen),
    )

    def errors_of(table: Table) -> Misses:
        new = NewRows.of(model, InMemory(table, data.coding)).projected()
        with new.placement.scope():
            misses = Misses.of(new.rows, new.predictor)
            if new.placement.kind != "traced" and not is_finite(misses.errors):
                new.raise_fault()
            return misses

    misses = data.total(errors_of, Misses.merged)
    if misses is None or not (is_traced(misses) or int(misses.errors.count)):
        raise no_rows()
    placement = place(data.outline, data.coding, model.coef, also=(model.coef.dtype,))
    with placement.scope():
        return placement.results(misses.score(model.loss.refreshed(), model.at_center.size))


class Misses(NamedTuple):
    """All that a `Score` needs of some rows. Those of two sets of rows can be merged."""

    errors: Moments
    ranked: Any

    @classmethod
    def of(cls, rows: Rows, predictor: Predictor) -> "Misses":
        ranked = rows.map(ranks, predictor) if predictor.loss.classifies else None
        return cls(moments_of(rows, Errors(predictor), full_gram=False), ranked)

    @classmethod
    def of_squares(cls, moments: Moments, squares: np.ndarray) -> "Misses":
        """From the moments of [X, y] and each target's mean squared error. The MAE is NaN."""
        k, zeros = len(squares), np.zeros(len(squares) + 2)

        def beside_y(part: Any, rest: Any) -> Any:
            return np.concatenate([np.asarray(part)[-k:], rest], dtype=part.dtype)

        shift = beside_y(moments.shift, [*zeros[:k], np.nan, squares.mean() / 2])
        spread = beside_y(moments.spread, [*np.sqrt(squares), 0, 0])
        remainder = beside_y(moments.remainder, zeros)
        return cls(Moments(moments.weight, moments.count, shift, remainder, spread, None), None)

    def merged(self, other: "Misses") -> "Misses":
        ranked = None if self.ranked is None else merged_ranks(self.ranked, other.ranked)
        return Misses(merge_moments(self.errors, other.errors), ranked)

    def score(self, loss: Loss, n_outputs: int) -> Score:
        auc = None if self.ranked is None else auc_of(self.ranked)
        return score_of(self.errors, loss, n_outputs)._replace(auc=auc)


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
            right = loss.label(linear)
            means.append((right == y) if loss.coupled else jnp.where(right == 1, y, 1 - y))
            y = loss.observed(linear, y)
        y, mean = map(self.predictor.in_own_units, (y, loss.mean(linear)))
        residual = y - mean
        means = [
            part.mean(axis=1, keepdims=True) for part in cast([abs(residual), *means], y.dtype)
        ]
        # Stored column by column, as rows of so few numbers are not vectorised.
        columns = piled([part.T for part in (y, residual, *means)])
        ignored = (block.weights == 0) & jnp.isinf(columns)
        return Block(ByColumn(as_stored(jnp.where(ignored, 0, columns)).T), y[:, :0], block.weights)


@compiled_for(2)
def score_of(errors: Moments, loss: Loss, k: int) -> Score:
    """From the moments of `Errors`, for k targets or classes."""
    mean, spread = errors.mean, errors.spread
    size = hypot(mean, spread)
    residual, mae, mean_loss = size[k : 2 * k], mean[2 * k], mean[2 * k + 1]
    mse = (residual**2).sum() if loss.coupled else (residual**2).mean()

    def explained(total: jax.Array) -> jax.Array:
        matched = residual <= 8 * jnp.finfo(size.dtype).eps * size[:k]
        return jnp.where(total == 0, matched, 1 - ratio(residual, total) ** 2).mean()

    return Score(
        mse,
        root(mse),
        mae,
        explained(jnp.where(errors.varies, spread, 0)[:k]),
        explained(size[:k]),
        mean_loss,
        2 * mean_loss if loss.is_likelihood else None,
        mean[-1] if loss.classifies else None,
    )
