"""Where float64 is not to be had, concrete data is moved near 0 before it is narrowed."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from .._runtime.pytrees import is_traced
from .padding import Columns
from .table import Table, heaviest_of


class Origin(NamedTuple):
    """What is taken from a table. Each is None where nothing need be, or nothing may be."""

    X: Any = None
    """A typical value of each column of the design, which is exact in the narrow dtype."""
    y: Any = None
    weight_unit: Any = None
    """What the weights are divided by."""

    @classmethod
    def of(cls, table: Table, columns: Columns, dtype: np.dtype, X: bool, y: bool) -> "Origin":
        """`X` and `y` say which may move."""
        unit = weight_unit(table.weights, dtype)
        if not (
            X and table.n_rows and any(_would_narrow(a, dtype) for a in (*table.numbers, table.y))
        ):
            return cls(weight_unit=unit)
        origin = np.zeros(columns.width, dtype)
        numeric = [_typical(table, piece, dtype) for piece in table.numbers]
        origin[_is_numeric(columns)] = np.concatenate([[], *numeric])
        return cls(origin, _typical(table, table.y, dtype) if y else None, unit)

    def taken_from(self, table: Table, columns: Columns) -> Table:
        if (unit := self.weight_unit) is not None and table.weights is not None:
            table = replace(
                table,
                weights=(table.weights if is_traced(unit) else np.asarray(table.weights)) / unit,
            )
        if self.X is None:
            return table
        ends = np.cumsum([piece.shape[1] for piece in table.numbers], dtype=int)
        each = zip(table.numbers, np.split(self.X[_is_numeric(columns)], ends), strict=False)
        table = replace(table, numbers=tuple(_less(piece, own) for piece, own in each))
        return table if self.y is None else replace(table, y=_less(table.y, self.y))


def _is_numeric(columns: Columns) -> np.ndarray:
    return columns.is_real & ~columns.is_level


def _less(values: Any, origin: np.ndarray) -> Any:
    return values - origin.astype(np.float64) if origin.any() else values


def _would_narrow(values: Any, dtype: np.dtype) -> bool:
    return (
        dtype.itemsize < 8
        and isinstance(values, np.ndarray)
        and not np.can_cast(values.dtype, dtype)
    )


def _typical(table: Table, values: Any, dtype: np.dtype) -> np.ndarray:
    """For concrete `values` that `dtype` would round, a typical value of each column, else 0."""
    if not _would_narrow(values, dtype) or not values.size:
        return np.zeros(values.shape[1:], dtype)
    if isinstance(table.weights, np.ndarray) and (table.weights > 0).any():
        counted = np.flatnonzero(table.weights > 0)
        values = values[counted[:: max(1, len(counted) // 1024)]]
    return np.nan_to_num(np.median(values[:: max(1, len(values) // 1024)], axis=0)).astype(dtype)


def weight_unit(weights: Any, dtype: np.dtype) -> Any:
    """A power of two to divide the weights by, so that float32 neither flushes nor overflows their
    products. None where they can stay as they are."""
    if weights is None or not weights.size or dtype.itemsize == 8 or weights.dtype.kind != "f":
        return None
    heaviest = heaviest_of(weights)
    if is_traced(heaviest):
        return jnp.ldexp(jnp.ones_like(heaviest), jnp.frexp(heaviest)[1] - 1)
    is_extreme = 0 < heaviest < 1e-9 or 1e9 < heaviest < math.inf
    return 2.0 ** math.floor(math.log2(heaviest)) if is_extreme else None
