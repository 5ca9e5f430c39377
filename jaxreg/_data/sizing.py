"""How large a host table's windows and tiles are. Few shapes must serve all row counts, since
each shape is compiled anew."""

from collections.abc import Sequence

import jax
import numpy as np

from .._core.design import Layout
from .._core.entry import on_cpu
from .._core.rows import tile_rows
from .fields import Field
from .windows import Shape

_WINDOW_BYTES = 2**23
_SMALL_ROWS = 512
_FEW_ROWS = 8
_FEW_NUMBERS = 56
"""With arguments of this size, a kernel on `_FEW_ROWS` counts under 1,000 operations."""


def shape_for(fields: Sequence[Field], n_rows: int, layout: Layout | None) -> Shape:
    """X is the first field."""
    described = tuple((f.name, f.width, f.by_column) for f in fields)
    X, row_bytes = fields[0], sum(f.width * f.dtype.itemsize for f in fields)
    bulky = max(n_rows, _SMALL_ROWS // 4) * row_bytes > _WINDOW_BYTES
    if X.width > max(n_rows, 1024) and bulky:
        # Columns this many are never paired, and 512 rows of them fit no cache. Rows that
        # lie by column are slow to cut, so there a tile is the whole window.
        tile = 8 * max(1, X.by_column * _WINDOW_BYTES // (8 * row_bytes))
    elif n_rows <= _SMALL_ROWS:
        return Shape(_SMALL_ROWS, _SMALL_ROWS, described, layout)
    else:
        tile = tile_rows(X.width, sum(layout.levels) if layout else 0)
    most = min(4 * max(n_rows, 2048) - 1, max(2**16 - 1, 4 * _WINDOW_BYTES // row_bytes))
    while tile > most:  # Only an accelerator's tiles, and those for many levels, are so tall.
        tile //= 4
    return Shape(max(1, _WINDOW_BYTES // (tile * row_bytes)) * tile, tile, described, layout)


def shape_to_map(shape: Shape, n_rows: int, args: tuple) -> Shape:
    """The shape for a map with these arguments, over rows that fit one window.

    XLA hands a program to another thread unless it counts under 1,000 operations, and it counts a
    loop's body once. Handing over would take as long as a small prediction.
    """
    if n_rows <= _FEW_ROWS:
        return shape._replace(capacity=_FEW_ROWS, tile=_FEW_ROWS)
    if n_rows > _SMALL_ROWS or not on_cpu():
        return shape
    cheap = sum(map(np.size, jax.tree.leaves(args))) <= _FEW_NUMBERS
    return shape._replace(tile=_FEW_ROWS) if cheap else shape
