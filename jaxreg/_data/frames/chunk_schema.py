"""What one chunk of a frame says about the schema. It cannot judge what only the whole shows."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from ..options import DataOptions
from ..schema import Label, Order, Schema
from ..table import Table
from .tabulation import learn_rows


class ChunkSchema(NamedTuple):
    schema: Schema
    table: Table
    orders: tuple[Order, ...]
    gaps: tuple[np.ndarray, ...] = ()
    """Where each numeric column was filled, unless none was."""


def learn_chunk(X: Any, options: DataOptions, texts: Collection[Label]) -> ChunkSchema:
    schema, rows, orders = learn_rows(X, options, whole=False, texts=texts)
    table = rows.table(schema, unseen="raise")
    kept = slice(None) if table.kept is None else table.kept
    gaps = tuple(np.isnan(piece)[kept].view(np.uint8) for piece in rows.pieces if schema.impute)
    return ChunkSchema(schema, table, orders, gaps if any(map(np.any, gaps)) else ())
