"""The rows that a model was fitted on, and the models that inference is valid for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._core.status import FAILED
from ..._data.options import DataOptions, Roles
from ..._data.table import Table
from ..._model.display import spelt
from ..._model.model import Model
from ..._model.new_rows import NewRows, data_for, default_roles, require_one_model
from ..._runtime.messages import InputError
from ..._runtime.modes import eagerly
from ..._runtime.pytrees import is_traced
from ..._solvers.solver import is_wide

_COUNTS = {"precision": False, "count": True, "counts": True, "frequency": True}


def are_counts(weights_are: str) -> bool:
    if weights_are not in _COUNTS:
        raise ValueError(f"weights_are must be 'precision' or 'count', not {weights_are!r}.")
    return _COUNTS[weights_are]


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(
            "`level` must be between 0 and 1, such as 0.95, not {given!r}.", given=level
        )


def check_model(model: Model, *data: Any) -> None:
    """Refuse a model whose standard errors the formulas do not give."""
    require_one_model(model)
    if is_traced([model.coef, *(values for values in data if hasattr(values, "dtype"))]):
        raise TypeError("Inference works only outside jit, vmap and grad.")
    if int(model.info.status) & FAILED:
        raise InputError("This fit failed, so it has no coefficients; see model.info.status.")
    penalty = model.penalty
    if penalty and (
        np.any(penalty.alpha) or any(b is not None for b in (penalty.lower, penalty.upper))
    ):
        raise ValueError(
            f"This model has the penalty {spelt(penalty)}, which biases its coefficients, so "
            f"p-values and intervals would mislead. Fit it with no penalty, and if the penalty "
            f"chose the features, on rows that took no part in the choice."
        )


def require_likelihood(model: Model, what: str) -> None:
    if not model.loss.is_likelihood:
        raise InputError(
            "{what} is for least squares and GLMs, and the loss {loss} is neither.",
            what=what,
            loss=spelt(model.loss),
        )


class Levels(NamedTuple):
    """Those that were absorbed, and the mean and variance that y had before."""

    counts: dict[Any, int]
    codes: list[np.ndarray]
    """Of the rows that count."""
    mean: float
    variance: float

    def n_params(self, clusterings: Sequence[np.ndarray] = ()) -> int:
        """As fixest counts them: not those of a factor whose every level lies in one cluster."""

        def is_nested(codes: np.ndarray, clusters: np.ndarray) -> bool:
            homes = np.zeros(codes.max() + 1, clusters.dtype)
            homes[codes] = clusters
            return np.array_equal(homes[codes], clusters)

        each = zip(self.counts.values(), self.codes, strict=True)
        return 1 + sum(
            n - 1 for n, codes in each if not any(is_nested(codes, own) for own in clusterings)
        )


@dataclass(frozen=True)
class Sample:
    model: Model
    new: NewRows
    counts: bool
    """Whether a weight is a number of equal rows, and not a precision."""
    levels: Levels | None = None

    @property
    def n_absorbed(self) -> int:
        return 0 if self.levels is None else self.levels.n_params()

    @property
    def weighted(self) -> bool:
        return self.new.data.outline.weights is not None

    @property
    def weight_unit(self) -> float:
        return float(self.new.placement.origin.weight_unit or 1)

    @property
    def origin(self) -> Any:
        """What was taken from the features before they were narrowed to float32, if anything."""
        origin = self.new.placement.origin.X
        return 0 if origin is None else origin[: len(self.model.center)].astype(float)


def sample_of(
    model: Model, X: Any, options: DataOptions, weights_are: str, one_pass: bool = False
) -> Sample:
    """A role that is None is found as the fit found it: by the name of its column."""
    counts = are_counts(weights_are)
    data = data_for(model, X, options, has_weights=True)
    data.outline.require_few_columns()
    if not one_pass:
        data.require_passes()
    with eagerly(np.float64):
        data = data.measured(model.loss, model.at_center.size, True)
    if (n_rows := data.outline.n_rows) == 0 or is_wide(n_rows, len(model.center)):
        raise too_few_rows(n_rows, model.coef.size)
    # Without an intercept, moving the features would change the model.
    sample = Sample(
        model, NewRows.of(model, data, model.provenance.intercept, as_dense=True), counts
    )
    if counts and model.provenance.has_trials:
        raise InputError("With `trials`, a row is one binomial count, so leave out `weights_are`.")
    require_weights(model, options, data.outline)
    return sample


def require_weights(model: Model, options: DataOptions, table: Table) -> None:
    has_weights = options.roles.weights is not None or default_roles(model).weights is not None
    if not model.provenance.has_trials:  # A stream may bring its own.
        has_weights = table.weights is not None
    if model.provenance.weighted and not has_weights:
        raise InputError(
            "The fit had weights, and the errors depend on them; pass the same `weights`."
        )


def refuse_absorbed(model: Model, what: str) -> None:
    if model.fixed is not None:
        raise InputError(
            "{what} needs the errors of the effects too, so it does not go with `absorb`.",
            what=what,
        )


def options_for(
    model: Model, X: Any, roles: Roles, missing: str | None, **tags: Any
) -> DataOptions:
    """By default, the rows that the fit dropped are dropped again."""
    check_model(model, X, *roles)
    if missing is None:  # A fit that drops rows always has a schema.
        schema, all_used = model.schema, getattr(X, "shape", ())[:1] == (int(model.info.n_rows),)
        missing = "raise" if schema is None or (all_used and not schema.impute) else "drop"
    return DataOptions(roles, missing=missing, tags=tags)


def too_few_rows(n_rows: float, n_coefficients: int) -> ValueError:
    return ValueError(
        f"{n_rows:,.10g} rows leave no degrees of freedom after {n_coefficients:,} coefficients, "
        f"so the noise cannot be measured. Use more rows or fewer features."
    )
