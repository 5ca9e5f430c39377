"""The numbers of a data set on the host, left where the user keeps them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from .._core.entry import on_cpu
from .._core.pytrees import is_traced
from .schema import Label, plain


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

    @property
    def counted(self) -> np.ndarray:
        """The positions of the rows whose weight is not 0."""
        return np.arange(self.n_rows) if self.weights is None else np.flatnonzero(self.weights)

    def row_name(self, position: int) -> str:
        """What a message calls this row."""
        return repr(plain(position if self.labels is None else self.labels[position]))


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
    roles = {name: pick(getattr(table, name)) for name in ("y", "weights", "offset")}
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
        return replace(table, y=table.y[:, list(map(names.index, targets))], targets=targets)
    if len(names) == 1 or tuple(range(len(names))) in (names, targets):
        return table  # Numbered columns have no names to go by.
    raise ValueError(
        f"y has the columns {list(names)}, but the model's targets are {list(targets)}. Rename "
        "them, or pass y as `.to_numpy()` to pair them by position."
    )


def on_host(table: Table) -> Table:
    """The table with NumPy arrays for any of JAX's. On a CPU they are views."""
    roles = {name: getattr(table, name) for name in ("y", "weights", "offset")}
    if not any(isinstance(values, jax.Array) for values in (*table.numbers, *roles.values())):
        return table
    roles = {name: np.asarray(values) for name, values in roles.items() if values is not None}
    return replace(table, numbers=tuple(map(np.asarray, table.numbers)), **roles)
