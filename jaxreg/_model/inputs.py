"""Whatever users pass as data becomes a table: for training, or to match a fitted model."""

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from typing import Any

from .._core.entry import unmasked
from .._core.losses import Loss, Multinomial
from .._core.pytrees import is_traced
from .._core.rows import Rows
from .._data.arrays import shared_index, table_of
from .._data.faults import find_fault
from .._data.labels import learn_classes, refuse_one_outcome, warn_of_twins, with_class_numbers
from .._data.schema import Baselines, Column, Label, Schema, is_frame
from .._data.streams.sources import Stream
from .._data.streams.tallies import Tally
from .._data.table import Table, in_target_order
from .._solvers.problem import Goal, Problem, pose


@dataclass(frozen=True)
class Data:
    """A table, and what its numbers stand for."""

    table: Table
    schema: Schema | None
    classes: tuple[Label, ...] | None

    @property
    def n_features(self) -> int:
        if self.schema is not None:
            return len(self.schema.feature_names)
        return self.table.numbers[0].shape[1]

    def in_order(self, labelled: Any, setting: str, default: float) -> list[Any]:
        return (self.schema or numbered_schema(self.n_features)).in_order(
            labelled, setting, default
        )

    def tables(self) -> Iterable[Table]:
        """One pass over the rows that this process can read."""
        is_local = (
            getattr(self.table.numbers[0], "is_fully_addressable", True)
            if self.table.numbers
            else True
        )
        return [self.table] if is_local else []

    def problem(self, goal: Goal, rows: Rows, pairwise: bool) -> Problem:
        """The problem of reaching `goal` on `rows`, which are all of this data."""
        return pose(rows, goal, pairwise=pairwise)

    def fault(self, loss: Loss | None) -> ValueError:
        """The error for data that a pass over the rows could not use."""
        return find_fault(self.table, self.schema, loss) or too_large()


def too_large() -> ValueError:
    return ValueError("The data holds values too large to compute with; rescale its columns.")


def training_data(
    X: Any,
    y: Any,
    loss: Loss,
    *,
    weights: Any = None,
    offset: Any = None,
    features: Any = None,
    categorical: Any = None,
    missing: str = "raise",
    baselines: Baselines = "all",
) -> Data:
    require_rows(X)
    if y is None:
        raise TypeError("y is missing; pass the target's values, or the name of its column in X.")
    schema = None
    refuse_names(X, features, categorical)
    if is_frame(X) or missing != "raise":
        from .._data.frames.encoding import learn

        _require_concrete(X, y, weights, offset)
        schema, table = learn(
            training_frame(X, y, weights, offset),
            y,
            weights=weights,
            offset=offset,
            features=features,
            categorical=categorical,
            missing=missing,
            baselines=baselines,
        )
    else:
        table = table_of(X, y, weights, offset)
    if table.n_rows == 0:
        raise ValueError("X has no rows; a fit needs at least one.")
    refuse_one_outcome(table, loss)
    classes = learn_classes(table, loss)
    warn_of_twins(schema, classes)
    return Data(with_class_numbers(table, classes), schema, classes)


def matching_data(
    schema: Schema | None,
    classes: tuple[Label, ...] | None,
    n_features: int,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    offset: Any = None,
    missing: str = "raise",
    unseen: str = "raise",
    targets: Label = None,
) -> Data:
    """New rows in the terms of a model: frames go by name, and arrays by position."""
    require_rows(X)
    if unseen not in ("raise", "average"):
        raise ValueError(f"unseen must be 'raise' or 'average', not {unseen!r}.")
    if schema is None and is_frame(X):
        X, y, weights, offset = _by_position(X, n_features, y, weights, offset)
    if is_frame(X) or missing != "raise" or (schema and _needs_names(schema)):
        from .._data.frames.encoding import encode

        _require_concrete(X, y, weights, offset)
        schema = schema or numbered_schema(n_features)
        X = X if is_frame(X) else named_columns(X, schema, y, weights, offset)
        table = encode(schema, X, y, weights=weights, offset=offset, missing=missing, unseen=unseen)
    else:
        table = table_of(X, y, weights, offset)
        _check_width(table.numbers[0].shape[1], n_features)
    if y is not None:
        table = with_class_numbers(in_target_order(table, targets), classes)
    return Data(table, schema, classes)


def check_outputs(table: Table, loss: Loss, n_outputs: int) -> None:
    """Refuse a y or an offset that would broadcast against the linear prediction."""
    n_targets = 1 if isinstance(loss, Multinomial) else n_outputs
    for name, allowed in (("y", {n_targets}), ("offset", {1, n_outputs})):
        values = getattr(table, name)
        if values is not None and n_columns(values) not in allowed:
            raise ValueError(f"{name} has shape {values.shape}; expected {max(allowed)} column(s).")


def is_flat(table: Table) -> bool:
    """Whether y has no target axis."""
    return table.y is not None and table.y.ndim == 1


def n_columns(values: Any) -> int:
    return values.shape[1] if values.ndim == 2 else 1


def is_streamed(X: object) -> bool:
    return isinstance(X, Stream | Tally)


def require_rows(X: object) -> None:
    if isinstance(X, str | PathLike):
        raise TypeError("X is a path; pass jaxreg.read_frame(path) or jaxreg.stream(path).")
    if is_streamed(X):
        raise TypeError(f"This needs its rows in memory, so pass a frame or an array, not {X!r}.")


def _needs_names(schema: Schema) -> bool:
    """Whether even an array X must be matched as a frame."""
    return schema.impute or any(column.kind != "number" for column in schema.columns)


def _require_concrete(*data: Any) -> None:
    if is_traced([values for values in data if hasattr(values, "dtype")]):
        raise TypeError(
            "Frames and `missing` work only outside jit, vmap and grad; pass X as an array."
        )


def _check_width(given: int, expected: int) -> None:
    if given != expected:
        raise ValueError(f"X has {given} column(s), but the model was fitted on {expected}.")


def numbered_schema(n_features: int) -> Schema:
    return Schema(tuple(Column(f"x{i}", "number") for i in range(n_features)))


def refuse_names(X: Any, features: Any, categorical: Any) -> None:
    if not is_frame(X) and (features is not None or categorical is not None):
        raise TypeError("`features` and `categorical` name columns, so X must be a DataFrame.")


def training_frame(X: Any, *roles: Any) -> Any:
    """X, with numbered columns if it is an array."""
    return X if is_frame(X) else named_columns(table_of(X).numbers[0], None, *roles)


def named_columns(X: Any, schema: Schema | None, *roles: Any) -> Any:
    """An array as a frame, with the schema's names in order, and the rows' labels in `roles`."""
    import pandas as pd

    frame = pd.DataFrame(X if isinstance(X, list | tuple) else unmasked(X))
    schema = schema or numbered_schema(frame.shape[1])
    _check_width(frame.shape[1], len(schema.columns))
    if (index := shared_index(*roles)) is not None and len(index) == len(frame):
        frame.index = index
    return frame.set_axis([column.name for column in schema.columns], axis=1)


def _by_position(X: Any, n_features: int, *roles: Any) -> tuple[Any, ...]:
    """A frame as arrays, for a model of arrays, which knows no names but x0, x1 and so on."""
    from .._data.frames.roles import ROLES
    from .._data.frames.sources import Source, align, as_pandas

    frame = as_pandas(X)
    if any(hasattr(role, "iloc") for role in roles):
        index = Source(X).index
        roles = tuple(align(role, index, name) for role, name in zip(roles, ROLES, strict=True))
    named = [role for role in roles if isinstance(role, str)]
    values = (frame[role].to_numpy() if isinstance(role, str) else role for role in roles)
    features, names = frame.drop(columns=named), list(numbered_schema(n_features).feature_names)
    return (features[names] if set(features) == set(names) else features).to_numpy(), *values
