"""Every kind of frame behind one small interface: columns found by name, without a copy."""

from collections.abc import Hashable, Mapping
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from ..._runtime.messages import InputError, Message
from ..markers import IN_UTC
from ..schema import plain
from ..terms import Label

type Values = np.ndarray | ExtensionArray

_NAMES_SHOWN = 100


class Frame:
    """A frame's columns. `expected` holds the names that make a Series a row, not a column."""

    def __init__(self, X: Any, expected: tuple[Label, ...] = ()) -> None:
        self.index: pd.Index | None = None
        """The rows' labels, where the frame has any."""
        self.block: np.ndarray | None = None
        """A view of the whole frame, where it is stored as one array of numbers."""
        self._columns: pd.DataFrame | list[Values]
        if isinstance(X, pd.Series) and _is_row(X, expected):
            self._columns = [as_values([cell]) for cell in X.tolist()]
            self.n_rows, self._labels = 1, X.index.tolist()
        elif isinstance(X, Mapping):
            self._columns, self.index = _dict_columns(X)
            self.n_rows, self._labels = len(self._columns[0]) if X else 0, list(X)
        else:
            self._columns = frame = as_pandas(X)
            self.index = frame.index if isinstance(X, pd.DataFrame | pd.Series) else None
            self.block = _only_block(frame)
            self.n_rows, self._labels = len(frame), frame.columns.tolist()
        self.n_columns = len(self._labels)
        levels = () if self.index is None else self.index.names
        self._labels += [name for name in levels if name is not None and name not in self._labels]
        self.names: list[Label] = [plain(label) for label in self._labels]
        """The columns, and then the named levels of the index, which serve when asked for."""
        self._positions = positions_of(self.names)

    def values(self, position: int) -> Values:
        if position >= self.n_columns and self.index is not None:
            return as_values(self.index.get_level_values(self._labels[position]))
        if self.block is not None:
            return self.block[:, position]
        if isinstance(self._columns, list):
            return self._columns[position]
        label = self._labels[position]
        if isinstance(label, str):  # Twice as fast as by position.
            column = self._columns[label]
            if column.dtype.kind == "M" and label in column.attrs.get(IN_UTC, ()):
                column = pd.to_datetime(column, utc=True)
            return as_values(column)
        return as_values(self._columns.iloc[:, position])

    def matches(self, name: object) -> list[int]:
        """The positions of the columns with this name, or else with this name as it is typed."""
        return self._positions.get(plain(name)) or self._typed_positions.get(str(name).strip(), [])

    def find(self, name: object, role: str) -> int:
        """The position of the one column with this name, which is wanted as `role`."""
        matches = self.matches(name)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(
                "`X` has {count} columns named {name!r}; rename or drop one.",
                count=len(matches),
                name=name,
            )
        shown = ", ".join(map(repr, self.names[:_NAMES_SHOWN]))
        if len(self.names) > _NAMES_SHOWN:
            shown += f" and {len(self.names) - _NAMES_SHOWN:,} more"
        spellings = {str(known).casefold(): known for known in self.names}
        close = get_close_matches(str(name).casefold(), spellings, n=1)
        hint = f" Did you mean {spellings[close[0]]!r}?" if close else ""
        raise InputError(
            "There is no column {column!r} ({role}).{hint} The columns as read are: {shown}. If "
            "they look garbled, read the file again with its `encoding`.",
            column=name,
            role=role,
            hint=hint,
            shown=shown,
        )

    def row(self, position: int | np.integer) -> Message:
        """What a message calls this row."""
        label = position if self.index is None else self.index[int(position)]
        return Message("{row}", row=plain(label))

    @cached_property
    def _typed_positions(self) -> dict[Hashable, list[int]]:
        return positions_of([str(name).strip() for name in self.names])


def as_pandas(X: Any) -> pd.DataFrame:
    """Any frame as a pandas DataFrame, sharing the memory of its float columns where it can."""
    if isinstance(X, pd.DataFrame):
        return X
    if isinstance(X, pd.Series):
        return X.to_frame()
    if isinstance(X, Mapping):
        columns, index = _dict_columns(X)
        return pd.DataFrame(dict(zip(X, columns, strict=True)), index=index, copy=False)
    if isinstance(X, list | tuple):
        if not all(isinstance(row, Mapping) for row in X):
            raise InputError("X mixes dicts with other things; give every row as a dict.")
        return pd.DataFrame([dict(row) for row in X])
    return _from_arrow(X)


def as_values(data: Any) -> Values:
    """A Series, array or list as an array that keeps the type of every cell."""
    if isinstance(data, pd.Series | pd.Index):
        return data.to_numpy() if isinstance(data.dtype, np.dtype) else data.array
    if isinstance(data, ExtensionArray):
        return data
    if isinstance(data, np.ma.MaskedArray):
        return as_values(data.tolist())  # Masked cells become None.
    if hasattr(type(data), "__arrow_c_stream__"):
        frame = as_pandas(data)
        return as_values(frame.iloc[:, 0]) if frame.shape[1] == 1 else frame.to_numpy()
    array = np.asarray(data)
    # Beside text, NumPy would turn a NaN into the word "nan".
    return np.asarray(data, dtype=object) if array.dtype.kind == "U" else array


def align(data: Any, index: pd.Index | None, what: str) -> Any:
    """`data` in the row order of `index`, if both have labels."""
    if index is None or not isinstance(data, pd.Series | pd.DataFrame) or data.index.equals(index):
        return data
    if len(data) == len(index) and data.index.is_unique and index.is_unique:
        order = data.index.get_indexer(index)
        if (order >= 0).all():
            return data.iloc[order]
    raise InputError(
        "The index of {what} ({count:,} rows) does not hold the same unique labels as that of X "
        "({other:,} rows), so their rows cannot be paired. Give them one index, or pass {what} as "
        "`.to_numpy()` to pair rows by position.",
        what=what,
        count=len(data),
        other=len(index),
    )


def positions_of(keys: list[Any]) -> dict[Hashable, list[int]]:
    positions: dict[Hashable, list[int]] = {}
    for position, key in enumerate(keys):
        positions.setdefault(key, []).append(position)
    return positions


def _is_row(series: pd.Series, expected: tuple[Label, ...]) -> bool:
    if not expected or expected == (plain(0 if series.name is None else series.name),):
        return False  # The model's only column, whatever its index holds.
    if len(expected) == 1 and isinstance(expected[0], int) and len(series) > 1:
        return False  # Row numbers would pass for the name of a numbered column.
    # One shared name is enough: the error for a row that lacks a column then names that column.
    return not set(expected).isdisjoint(map(plain, series.index))


def _dict_columns(X: Mapping) -> tuple[list[Values], pd.Index | None]:
    """A dict's columns and their index. A lone value stands for every row."""
    index = next((data.index for data in X.values() if isinstance(data, pd.Series)), None)
    columns: list[Any] = []
    for name, data in X.items():
        if isinstance(data, Mapping):
            raise InputError(
                "Column {column!r} is a dict; give one value or a list of values.", column=name
            )
        columns.append(as_values(align(data, index, f"column {name!r}")))
    n_rows = next((len(column) for column in columns if column.ndim), 1)
    for name, column in zip(X, columns, strict=True):
        if column.ndim and column.shape != (n_rows,):
            raise InputError(
                "Column {column!r} has shape {shape}, expected {n_rows}; give every column one "
                "value per row.",
                column=name,
                shape=column.shape,
                n_rows=(n_rows,),
            )
    return [column if column.ndim else column.repeat(n_rows) for column in columns], index


def _from_arrow(X: Any) -> pd.DataFrame:
    import pyarrow

    if hasattr(type(X), "collect"):
        raise InputError("X is a lazy frame; pass `X.collect()`.")
    if hasattr(type(X), "schema"):
        table = pyarrow.table(X)
    else:
        table = pyarrow.table([pyarrow.chunked_array(X)], names=[getattr(X, "name", "") or "0"])
    frame = table.to_pandas(split_blocks=True, date_as_object=False)
    for position, dtype in enumerate(frame.dtypes):
        # An unordered dictionary lists levels as it met them; row order must not pick a baseline.
        if isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered:
            levels = dtype.categories.sort_values()
            frame.isetitem(position, frame.iloc[:, position].cat.reorder_categories(levels))
    return frame


def _only_block(frame: pd.DataFrame) -> np.ndarray | None:
    dtypes = frame.dtypes.tolist()
    if not dtypes or not isinstance(dtypes[0], np.dtype) or dtypes[0].kind not in "fiu":
        return None
    if any(dtype != dtypes[0] for dtype in dtypes):
        return None
    # `to_numpy` copies unless there is one block. One row shows cheaply which it would do.
    head = frame.iloc[:1]
    return frame.to_numpy() if np.may_share_memory(head.to_numpy(), head.to_numpy()) else None
