"""A checksum of a stream's rows, which neither their order nor their chunking changes."""

import zlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from ..sparse.matrices import canonical, is_sparse

_ODD = np.uint64(0x9E3779B97F4A7C15)


def checksum(columns: Iterable[tuple[object, ArrayLike]], n_rows: int) -> int:
    """A sum over the rows, which changes if a cell does, or if it moves to another row.

    Each of `columns` is a name, with one value or one row of values for each row.
    """
    rows = np.zeros(n_rows, np.uint64)
    for name, values in columns:
        if is_sparse(values):
            X = canonical(values).tocoo()
            cells = _bits(X.data.astype(float)) * (_mixed(X.col.astype(np.uint64) + 1) | 1)
            np.add.at(rows, X.row, cells)
            continue
        bits = _bits(values)
        if bits.shape[:1] == (n_rows,):  # Any other shape is refused by the work on the chunk.
            bits = bits.reshape(n_rows, -1)
            places = np.arange(bits.shape[1], dtype=np.uint64) + zlib.crc32(repr(name).encode())
            rows += np.einsum("ij,j->i", bits, _mixed(places) | 1)
    return int(_mixed(rows).sum())


def _bits(values: ArrayLike) -> np.ndarray:
    """An unsigned integer for each cell."""
    if isinstance(getattr(values, "dtype", np.dtype(float)), np.dtype):
        values = np.asarray(values)
        if values.dtype.kind in "fiubMm" and values.itemsize <= 8:
            return values.view(f"u{values.itemsize}")
    import pandas as pd

    codes, distinct = pd.factorize(values.ravel() if isinstance(values, np.ndarray) else values)  # type: ignore[call-overload]
    hashes = np.append(pd.util.hash_array(np.asarray(distinct, object)), np.uint64(0))
    return hashes[codes].reshape(np.shape(values))


def _mixed(bits: np.ndarray) -> np.ndarray:
    """A scrambling that is not linear, so that changes to two rows do not cancel in their sum."""
    for _ in range(2):
        bits = (bits ^ (bits >> 32)) * _ODD
    return bits
