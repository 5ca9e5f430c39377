"""The rows that a model was fitted on, and the models that inference is valid for."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..._core.pytrees import is_traced
from ..._core.status import FAILED
from ..._data.frames.sources import Source, align, as_values
from ..._data.narrowing import with_weights_over
from ..._data.schema import is_frame
from ..._data.streams.sources import Stream
from ..._model.display import spelt
from ..._model.inputs import require_rows
from ..._model.model import Model
from ..._model.prediction import NewRows, Predictor, default_roles, new_rows, target_for
from ..._model.streams.surveys import Roles
from ..._solvers.solver import is_wide
from .clusters import factorized, require_clusters
from .streamed import streamed_rows

_COUNTS = {"precision": False, "count": True, "counts": True, "frequency": True}


def are_counts(weights_are: str) -> bool:
    if weights_are not in _COUNTS:
        raise ValueError(f"weights_are must be 'precision' or 'count', not {weights_are!r}.")
    return _COUNTS[weights_are]


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")


def check_model(model: Model, *data: Any) -> None:
    """Refuse a model whose standard errors the formulas do not give."""
    if not isinstance(model, Model):
        raise TypeError(f"The first argument must be a fitted Model, not {type(model).__name__}.")
    if is_traced([model.coef, *(values for values in data if hasattr(values, "dtype"))]):
        raise TypeError("Inference works only outside jit, vmap and grad.")
    if model.center.ndim != 1:
        raise ValueError("This model holds many fits; pick one with jax.tree.map.")
    if int(model.info.status) & FAILED:
        raise ValueError("This fit failed, so it has no coefficients; see model.info.status.")
    penalty = model.penalty
    if penalty and (
        np.any(penalty.alpha) or any(b is not None for b in (penalty.lower, penalty.upper))
    ):
        raise ValueError(
            f"This model has the penalty {spelt(penalty)}, which biases its coefficients, so "
            f"p-values and intervals would mislead. Fit it with no penalty, and if the penalty "
            f"chose the features, on rows that took no part in the choice."
        )
    if not model.loss.is_likelihood:
        raise ValueError(
            f"The loss {spelt(model.loss)} is not that of least squares or of a GLM, so their "
            f"standard errors would mislead. Bootstrap the fit instead, with jax.vmap over weights."
        )


@dataclass(frozen=True)
class Sample:
    model: Model
    new: NewRows
    counts: bool
    """Whether a weight is a number of equal rows, and not a precision."""
    log_weights: float | None = None
    """For a stream with weights, the sum of their logarithms."""

    @property
    def weighted(self) -> bool:
        return self.new.data.table.weights is not None or self.log_weights is not None

    @property
    def weight_unit(self) -> float:
        return float(self.new.weight_unit or 1)

    @property
    def origin(self) -> np.ndarray:
        """What was taken from the features before they were narrowed to float32, if anything."""
        return np.asarray(self.model.center, float) - self.new.predictor.numbers[:-1, 0]


def sample_of(
    model: Model,
    X: Any,
    y: Any,
    weights: Any,
    weights_are: str,
    offset: Any,
    missing: str | None,
    cluster: Any = None,
) -> Sample:
    """What is None is found as the fit found it: by the name of its column."""
    check_model(model, X, y, weights, offset)
    counts, schema = are_counts(weights_are), model.schema
    if missing is None:  # A fit that drops rows always has a schema.
        all_used = getattr(X, "shape", ())[:1] == (int(model.info.n_rows),)
        missing = "raise" if schema is None or (all_used and not schema.impute) else "drop"
    if isinstance(X, Stream):
        new, log_weights = streamed_rows(model, X, Roles(y, weights, offset), missing, cluster)
    else:
        require_rows(X)
        weights = default_roles(model).weights if weights is None and is_frame(X) else weights
        new = new_rows(
            model, X, target_for(model, X, y), weights=weights, offset=offset, missing=missing
        )
        log_weights = None
    sample = Sample(model, new, counts, log_weights)
    if new.rows.n_rows == 0 or is_wide(new.rows.n_rows, new.rows.n_features):
        raise too_few_rows(new.rows.n_rows, model.coef.size)
    if not sample.weighted and model.provenance.weighted:
        raise ValueError(
            "The fit had weights, and the errors depend on them; pass the same `weights`."
        )
    if model.provenance.intercept or not sample.origin.any():
        return sample
    # Without an intercept, moving the features would change the model.
    numbers = np.array(new.predictor.numbers)
    numbers[:-1, 0] = model.center
    rows = new.placement.rows(with_weights_over(new.data.table, new.weight_unit), schema)
    return replace(sample, new=replace(new, rows=rows, predictor=Predictor(numbers, model.loss)))  # type: ignore[arg-type]


def too_few_rows(n_rows: float, n_coefficients: int) -> ValueError:
    return ValueError(
        f"{n_rows:,.10g} rows leave no degrees of freedom after {n_coefficients:,} coefficients, "
        f"so the noise cannot be measured. Use more rows or fewer features."
    )


def cluster_codes(sample: Sample, X: Any, cluster: Any) -> np.ndarray:
    """A cluster number for each row that counts, from labels or the name of their column."""
    table, source = sample.new.data.table, Source(X) if is_frame(X) else None
    labels: Any
    if pd.api.types.is_scalar(cluster):
        if source is None:
            raise TypeError(f"cluster={cluster!r} names a column, which needs X to be a DataFrame.")
        labels = source.values(source.find(cluster, "given as cluster"))
    else:
        labels = as_values(align(cluster, source.index if source else None, "cluster"))
    n_rows = source.n_rows if source else len(X)
    if labels.shape != (n_rows,) and source and all(map(source.matches, labels[:9].tolist())):
        raise ValueError("cluster names several columns, and only one is supported.")
    if labels.shape != (n_rows,):
        raise ValueError(
            f"cluster has shape {labels.shape}, but X has {n_rows:,} rows; pass one label per row."
        )
    codes, found = factorized(table, labels)
    require_clusters(len(found))
    return codes


def row_index(new: NewRows) -> pd.Index:
    """The labels that these rows had in the input, or else their positions."""
    labels = new.data.table.labels
    if labels is None:
        return pd.RangeIndex(new.data.table.n_rows)
    return labels if isinstance(labels, pd.Index) else pd.Index(labels)
