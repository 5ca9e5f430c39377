"""The target, weights and offset: columns of the frame, or data given beside it."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..schema import Label, declared_order, plain
from .cells import Cells, infer, to_numbers
from .sources import Source, Values, align, as_pandas, as_values

ROLES = ("y", "weights", "offset")


@dataclass(frozen=True)
class Role:
    values: np.ndarray | None = None
    name: Label = None
    positions: tuple[int, ...] = ()
    """The columns of the frame that were named for this role."""
    given: tuple[tuple[Label, Values], ...] = ()
    """The named columns that came beside the frame."""
    order: tuple[Label, ...] = ()
    """The order that a categorical column declares for its labels."""


def read_role(source: Source, role: str, data: Any) -> Role:
    """`data` as one value, or for several targets one row of values, for each row of the frame."""
    if data is None:
        return Role()
    given: tuple[tuple[Label, Values], ...] = ()
    if (wanted := _column_names(source, role, data)) is not None:
        positions = tuple(source.find(name, f"given as {role}") for name in wanted)
        names, columns = [source.names[i] for i in positions], [source.values(i) for i in positions]
        flat = not isinstance(data, list | tuple) or bool(source.matches(data))
    else:
        names, columns, flat = _given_columns(align(data, source.index, role), role, source.n_rows)
        positions, given = (), tuple(zip(names, columns, strict=True))
    if not columns or (role != "y" and len(columns) > 1):
        raise ValueError(f"{role} has {len(columns)} columns; pass one value per row.")
    arrays = []
    for name, column in zip(names, columns, strict=True):
        what = role if name is None else f"{role} (column {name!r})"
        read = _target if role == "y" else to_numbers
        arrays.append(read(column, what, source.row))
    if flat or role != "y":
        return Role(arrays[0], names[0], positions, given, declared_order(columns[0]))
    name = None if None in names else tuple(names)
    return Role(np.stack(arrays, axis=1), name, positions, given, declared_order(columns[0]))


def refuse_leak(source: Source, y: Role) -> None:
    """Refuse a target that was given beside the frame while a column of its name is still in it.

    Its values may differ, as those of `np.log(frame.price)` do. A mere number names nothing, so
    there the values decide.
    """
    for name, values in y.given:
        for position in source.matches(name) if name is not None else ():
            if position < source.n_columns and (
                not isinstance(name, int)
                or pd.Series(values).equals(pd.Series(source.values(position)))
            ):
                raise ValueError(
                    f"The target {name!r} is also a column of X, so it would predict itself. "
                    f"Pass its name, as in fit(frame, {name!r}), drop it from X, or list the "
                    f"`features`."
                )


def _column_names(source: Source, role: str, data: Any) -> list[Any] | None:
    """The column names that `data` stands for, or None if it holds the values themselves."""
    if isinstance(data, list | tuple):
        if isinstance(data, tuple) and source.matches(data):
            return [data]
        # A list of numbers or class labels is as long as the frame.
        is_text = all(isinstance(item, str) for item in data[: len(source.names)])
        if len(data) > len(source.names) or (len(data) == source.n_rows and not is_text):
            return None
        if all(source.matches(item) for item in data) and len(set(map(plain, data))) == len(data):
            return list(data)
        return list(data) if is_text and len(data) != source.n_rows else None
    if isinstance(data, str):
        return [data]
    if not pd.api.types.is_scalar(data):
        return None
    if isinstance(data, Real):  # A whole number may name a column. Else it stands for every row.
        named = not isinstance(data, float) and source.matches(data)
        return [data] if named or (role == "y" and source.n_rows != 1) else None
    return [data]


def _given_columns(data: Any, role: str, n_rows: int) -> tuple[list[Label], list[Values], bool]:
    """The names and columns of data given beside the frame, and whether it is one-dimensional."""
    if hasattr(data, "columns"):
        frame = as_pandas(data)
        names = [plain(name) for name in frame.columns]
        columns, shape = [as_values(column) for _, column in frame.items()], frame.shape
    else:
        values: Any = as_values(np.full(n_rows, data) if pd.api.types.is_scalar(data) else data)
        columns, shape = list(values.T) if values.ndim == 2 else [values], values.shape
        name = plain(getattr(data, "name", None))
        names = [None if name == "" else name] * len(columns)
    if len(shape) > 2 or shape[:1] != (n_rows,):
        raise ValueError(
            f"{role} has shape {shape}, but X has {n_rows:,} rows; pass one value per row."
        )
    return names, columns, len(shape) == 1


def _target(values: Values, what: str, row: Any) -> np.ndarray:
    """Numbers, or class labels as objects with None where missing."""
    if isinstance(values, pd.Categorical):
        values = np.asarray(values)
    _, read = infer(values, what, row, "")
    return read.spread(map(str, read.distinct), None, object) if isinstance(read, Cells) else read
