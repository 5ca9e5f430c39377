"""The numbers of a data set on the host, left where the user keeps them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from .._core.loss import Loss
from .._runtime.messages import InputError, Message
from .._runtime.modes import on_cpu
from .._runtime.pytrees import is_traced
from .schema import plain
from .sparse.matrices import MOST_PAIRED, is_light, is_sparse
from .terms import Label


@dataclass(frozen=True)
class Table:
    """Views of the user's data, in any real dtype and memory order. Nothing here is a copy
    unless a column had to be converted or rows had to be dropped. JAX arrays stay JAX arrays."""

    n_rows: int
    numbers: tuple[np.ndarray, ...]
    """The numeric columns in order, as `(n, any width)` pieces that stand side by side."""
    codes: tuple[np.ndarray, ...] = ()
    """One `(n,)` array of level numbers for each categorical column. The number after the last
    level stands for a level that training did not see."""
    y: np.ndarray | None = None
    weights: np.ndarray | None = None
    offset: np.ndarray | None = None
    labels: Sequence[Hashable] | None = None
    """What messages call each row, where that is not its position."""
    kept: np.ndarray | None = None
    """The positions of these rows in the input, if some were dropped."""
    targets: Label = None
    """The name that y came with, if any: a tuple of names for a y with a target axis."""
    class_order: tuple[Label, ...] = ()
    """The order that y declared for its labels, if it did."""
    tags: Mapping[str, Any] = field(default_factory=dict)
    """A label of any type for each row, such as its cluster. Kernels do not see them."""
    sides: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Whole numbers that kernels find in `Block.sides`."""
    values: tuple[np.ndarray | None, ...] = ()
    """For each array of codes, what each row has in place of an indicator's 1, if any has."""
    reduced_codes: tuple[np.ndarray, ...] = ()
    """What a formula uses for `codes` where a first level is left out, if those differ."""
    trials: np.ndarray | None = None
    """If there are any, y is a share of them, and they are a factor of the weights."""
    given: tuple[str, ...] = ()
    """The roles besides y that the user gave, if exposure or trials are among them."""
    start: int | None = None
    """For a chunk of a stream, how many rows came before it."""

    @property
    def is_sparse(self) -> bool:
        return bool(self.numbers) and is_sparse(self.numbers[0])

    @property
    def is_light(self) -> bool:
        """Whether X is dense, or had best be treated so."""
        return not self.is_sparse or is_light(self.numbers[0], self.n_rows)

    def has(self, role: str) -> bool:
        """Whether the user gave these rows that role."""
        return role in self.given if self.given else getattr(self, role, None) is not None

    @property
    def every_value(self) -> list[np.ndarray]:
        return [np.broadcast_to(1.0, self.n_rows) if own is None else own for own in self.values]

    @property
    def is_flat(self) -> bool:
        """Whether y has no target axis."""
        return self.y is not None and self.y.ndim == 1

    @property
    def counted(self) -> np.ndarray:
        """The positions of the rows whose weight is not 0."""
        return np.arange(self.n_rows) if self.weights is None else np.flatnonzero(self.weights)

    def row(self, position: int | np.integer) -> Message:
        """What a message calls this row."""
        return Message(
            "{row}", row=plain(position if self.labels is None else self.labels[int(position)])
        )

    def require_few_columns(self) -> None:
        if not self.is_light and self.numbers[0].shape[1] > MOST_PAIRED:
            raise InputError(
                "This needs XᵀX, which a sparse `X` gives for up to {most:,} columns.",
                most=MOST_PAIRED,
            )

    def check_outputs(self, loss: Loss, n_outputs: int) -> None:
        """Refuse a y or an offset that would broadcast against the linear prediction."""
        for name, allowed in (
            ("y", {1 if loss.coupled else n_outputs}),
            ("offset", {1, n_outputs}),
        ):
            values = getattr(self, name)
            if values is not None and n_columns(values) not in allowed:
                raise InputError(
                    "`{option}` has shape {shape}; expected {count} column(s).",
                    option=name,
                    shape=values.shape,
                    count=max(allowed),
                )


def n_columns(values: Any) -> int:
    return values.shape[1] if values.ndim == 2 else 1


def take(table: Table, rows: Any) -> Table:
    """The table of some rows: those of a slice, or at these positions."""

    def pick(values: Any) -> Any:
        if values is None:
            return None
        if isinstance(rows, slice) or not isinstance(values, np.ndarray):
            return values[rows]
        if values.ndim == 2 and values.strides[0] < values.strides[1]:
            return np.array([column.take(rows) for column in values.T]).T
        return values.take(rows, axis=0)

    count = len(range(table.n_rows)[rows]) if isinstance(rows, slice) else len(rows)
    numbers, codes = tuple(map(pick, table.numbers)), tuple(map(pick, table.codes))
    roles = {name: pick(getattr(table, name)) for name in ("y", "weights", "offset", "trials")}
    roles |= {name: tuple(map(pick, getattr(table, name))) for name in ("values", "reduced_codes")}
    roles |= {
        name: {key: pick(values) for key, values in getattr(table, name).items()}
        for name in ("tags", "sides")
    }
    return replace(
        table, n_rows=count, numbers=numbers, codes=codes, labels=None, kept=None, **roles
    )


def heaviest_of(weights: Any) -> Any:
    """The greatest weight: a float, unless the weights are traced."""
    if is_traced(weights):
        return jax.lax.stop_gradient(weights).max()
    with jax.core.eval_context():  # NumPy reads a CPU's array in place, and compiles nothing.
        in_place = on_cpu() and getattr(weights, "is_fully_addressable", True)
        return float((np.asarray(weights) if in_place else weights).max())


def in_target_order(table: Table, targets: Label) -> Table:
    """The table with its named targets in the order that they had in training."""
    names = table.targets
    if not (isinstance(names, tuple) and isinstance(targets, tuple)) or names == targets:
        return table
    if table.y is None or table.y.ndim == 1 or len(names) != len(targets):
        return table
    if set(names) == set(targets) and len(set(names)) == len(names):
        order, offset = list(map(names.index, targets)), table.offset
        if offset is not None and n_columns(offset) > 1:  # Its columns go with those of y.
            offset = offset[:, order]
        return replace(table, y=table.y[:, order], offset=offset, targets=targets)
    if len(names) == 1 or tuple(range(len(names))) in (names, targets):
        return table  # Numbered columns have no names to go by.
    raise InputError(
        "`y` has the columns {shown}, but the model's targets are {other}. Rename them, or pass y "
        "as `.to_numpy()` to pair them by position.",
        shown=list(names),
        other=list(targets),
    )


def on_host(table: Table) -> Table:
    """The table with NumPy arrays for any of JAX's. On a CPU they are views."""
    roles = {name: getattr(table, name) for name in ("y", "weights", "offset")}
    if not any(isinstance(values, jax.Array) for values in (*table.numbers, *roles.values())):
        return table
    roles = {name: np.asarray(values) for name, values in roles.items() if values is not None}
    numbers = table.numbers if table.is_sparse else tuple(map(np.asarray, table.numbers))
    return replace(table, numbers=numbers, **roles)


def stacked(tables: list[Table]) -> Table:
    """One table with the rows of all, and with X in one piece."""

    def joined(name: str) -> Any:
        arrays = [getattr(table, name) for table in tables]
        if all(array is None for array in arrays):
            return None
        if name == "weights":  # Only some chunks may have brought their own.
            arrays = [np.ones(t.n_rows) if t.weights is None else t.weights for t in tables]
        return np.concatenate([array[:, None] if array.ndim == 1 else array for array in arrays])

    n_rows, start = sum(table.n_rows for table in tables), 0
    if any(table.is_sparse for table in tables):
        from scipy import sparse

        X = sparse.vstack([sparse.csr_array(table.numbers[0]) for table in tables], "csr")
        return Table(n_rows, (X,), (), *map(joined, ("y", "weights", "offset")))
    numbers = np.empty((n_rows, sum(piece.shape[1] for piece in tables[0].numbers)))
    for table in tables:
        if table.numbers:
            np.concatenate(table.numbers, axis=1, out=numbers[start : start + table.n_rows])
        start += table.n_rows
    codes = tuple(map(np.concatenate, zip(*(table.codes for table in tables), strict=True)))
    return Table(n_rows, (numbers,), codes, *map(joined, ("y", "weights", "offset")))


def row_index(table: Table) -> Any:
    """A pandas index of the labels that these rows had in the input, or else their positions."""
    import pandas as pd

    if table.labels is None:
        return pd.RangeIndex(table.n_rows)
    return table.labels if isinstance(table.labels, pd.Index) else pd.Index(table.labels)
