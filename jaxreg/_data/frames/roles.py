"""The target, weights and offset: columns of the frame, or data given beside it."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..._runtime.messages import InputError, Message
from ..options import DataOptions, Roles
from ..schema import declared_order, is_frame, plain
from ..terms import Label
from .cells import Cells, infer, to_numbers
from .frame import Frame, Values, align, as_pandas, as_values

ROLES = Roles._fields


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
    fault: Callable[[Any], InputError] | None = None
    """If it was computed, the error for the position of a value that is infinite."""


def read_role(frame: Frame, role: str, data: Any) -> Role:
    """`data` as one value, or for several targets one row of values, for each row of the frame."""
    if data is None:
        return Role()
    given: tuple[tuple[Label, Values], ...] = ()
    if (wanted := _column_names(frame, role, data)) is not None:
        positions = tuple(frame.find(name, f"given as {role}") for name in wanted)
        names, columns = [frame.names[i] for i in positions], [frame.values(i) for i in positions]
        flat = not isinstance(data, list | tuple) or bool(frame.matches(data))
    else:
        names, columns, flat = _given_columns(align(data, frame.index, role), role, frame.n_rows)
        positions, given = (), tuple(zip(names, columns, strict=True))
    if not columns or (role != "y" and len(columns) > 1):
        raise InputError(
            "`{option}` has {count} columns; pass one value per row.",
            option=role,
            count=len(columns),
        )
    arrays = []
    for name, column in zip(names, columns, strict=True):
        what = Message(
            "`{option}`" if name is None else "`{option}` (column {column!r})",
            option=role,
            column=name,
        )
        read = _target if role == "y" else to_numbers
        arrays.append(read(column, what, frame.row))
    if flat or role != "y":
        return Role(arrays[0], names[0], positions, given, declared_order(columns[0]))
    name = None if None in names else tuple(names)
    return Role(np.stack(arrays, axis=1), name, positions, given, declared_order(columns[0]))


def read_tag(X: Any, option: str, given: Any) -> Values:
    """A label for each row of X, from such labels or from the name of their column."""
    frame = Frame(X) if is_frame(X) else None
    if pd.api.types.is_scalar(given):
        option = option.partition("[")[0]
        if frame is None:
            raise TypeError(f"{option}={given!r} names a column, which needs X to be a DataFrame.")
        return frame.values(frame.find(given, f"given as {option}"))
    labels: Any = as_values(align(given, frame.index if frame else None, option))
    n_rows = frame.n_rows if frame else np.shape(X)[0]
    if labels.shape != (n_rows,):
        raise _miscounted(option, labels.shape, n_rows)
    return labels


def reserved_positions(frame: Frame, options: DataOptions) -> set[int]:
    """Those of the columns that are named as tags, or for a role other than y."""
    names = [tag for tag in options.tags.values() if pd.api.types.is_scalar(tag)]
    for role, given in zip(ROLES[1:], options.roles[1:], strict=True):
        names += [] if given is None else _column_names(frame, role, given) or []
    return {position for name in names for position in frame.matches(name)}


def refuse_leak(frame: Frame, y: Role) -> None:
    """Refuse a target that was given beside the frame while a column of its name is still in it.

    Its values may differ, as those of `np.log(frame.price)` do. A mere number names nothing, so
    there the values decide.
    """
    for name, values in y.given:
        for position in frame.matches(name) if name is not None else ():
            if position < frame.n_columns and (
                not isinstance(name, int)
                or pd.Series(values).equals(pd.Series(frame.values(position)))
            ):
                raise InputError(
                    "The target {name!r} is also a column of X, so it would predict itself. Pass "
                    "its name, as in fit(frame, {name!r}), drop it from X, or list the `features`.",
                    name=name,
                )


def _column_names(frame: Frame, role: str, data: Any) -> list[Any] | None:
    """The column names that `data` stands for, or None if it holds the values themselves."""
    if isinstance(data, list | tuple):
        if isinstance(data, tuple) and frame.matches(data):
            return [data]
        # A list of numbers or class labels is as long as the frame.
        is_text = all(isinstance(item, str) for item in data[: len(frame.names)])
        if len(data) > len(frame.names) or (len(data) == frame.n_rows and not is_text):
            return None
        if all(frame.matches(item) for item in data) and len(set(map(plain, data))) == len(data):
            return list(data)
        return list(data) if is_text and len(data) != frame.n_rows else None
    if isinstance(data, str):
        return [data]
    if not pd.api.types.is_scalar(data):
        return None
    if isinstance(data, Real):  # A whole number may name a column. Else it stands for every row.
        named = not isinstance(data, float) and frame.matches(data)
        return [data] if named or (role == "y" and frame.n_rows != 1) else None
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
        raise _miscounted(role, shape, n_rows)
    return names, columns, len(shape) == 1


def _target(values: Values, what: Message, row: Any) -> np.ndarray:
    """Numbers, or class labels as objects with None where missing."""
    if isinstance(values, pd.Categorical):
        values = np.asarray(values)
    _, read = infer(values, what, row, "")
    return read.spread(map(str, read.distinct), None, object) if isinstance(read, Cells) else read


def _miscounted(option: str, shape: tuple[int, ...], n_rows: int) -> InputError:
    return InputError(
        "`{option}` has shape {shape}, but X has {n_rows:,} rows; pass one value per row.",
        option=option,
        shape=shape,
        n_rows=n_rows,
    )
