"""Where float64 is not to be had, concrete data is centred on the host before it is narrowed."""

import math
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from .._core.pytrees import is_traced
from .placement import layout_of
from .schema import Schema
from .table import Table, heaviest_of


def would_narrow(values: Any, dtype: np.dtype) -> bool:
    return (
        isinstance(values, np.ndarray)
        and not np.can_cast(values.dtype, dtype)
        and dtype.itemsize < 8
    )


def origin_of(table: Table, values: Any, dtype: np.dtype) -> np.ndarray:
    """For concrete `values` that `dtype` would round, a typical value of each column, else 0.

    Subtracting it first saves the digits that a large offset would take. It is exact in `dtype`.
    """
    if not would_narrow(values, dtype):
        return np.zeros(values.shape[1:], dtype)
    if isinstance(table.weights, np.ndarray) and (table.weights > 0).any():
        values = values[table.weights > 0]
    return np.nan_to_num(np.median(values[:: max(1, len(values) // 1024)], axis=0)).astype(dtype)


def centred_features(table: Table, schema: Schema | None, origin: np.ndarray) -> Table:
    """The table with `origin`, which has an entry for each design column, taken from X."""
    layout = layout_of(schema)
    origin = origin if layout is None else origin[~layout.is_level]
    pieces, start = [], 0
    for piece in table.numbers:
        own = origin[start : start + piece.shape[1]]
        pieces.append(piece - own.astype(np.float64) if own.any() else piece)
        start += piece.shape[1]
    return replace(table, numbers=tuple(pieces))


def feature_origin(table: Table, schema: Schema | None, dtype: np.dtype) -> np.ndarray:
    """`origin_of` each design column."""
    numeric = np.concatenate([[], *(origin_of(table, piece, dtype) for piece in table.numbers)])
    if (layout := layout_of(schema)) is None:
        return numeric.astype(dtype)
    origin = np.zeros(len(layout.is_level), dtype)
    origin[~layout.is_level] = numeric
    return origin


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


def with_weights_over(table: Table, unit: Any) -> Table:
    if unit is None:
        return table
    weights: Any = table.weights
    return replace(table, weights=(weights if is_traced(unit) else np.asarray(weights)) / unit)
