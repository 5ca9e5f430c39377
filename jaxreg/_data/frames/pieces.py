"""What one chunk of a frame says about the schema. It cannot judge what only the whole shows."""

from typing import Any, NamedTuple

import numpy as np

from ..schema import Order, Schema
from ..table import Table
from .encoding import learn_rows


class Piece(NamedTuple):
    schema: Schema
    table: Table
    orders: tuple[Order, ...]
    gaps: tuple[np.ndarray, ...] = ()
    """Where each numeric column was filled, unless none was."""


def learn_piece(X: Any, y: Any, **options: Any) -> Piece:
    """The options are those of `learn_rows`."""
    schema, rows, orders = learn_rows(X, y, whole=False, **options)
    table = rows.table(schema, unseen="raise")
    kept = slice(None) if table.kept is None else table.kept
    gaps = tuple(np.isnan(piece)[kept].view(np.uint8) for piece in rows.pieces if schema.impute)
    return Piece(schema, table, orders, gaps if any(map(np.any, gaps)) else ())
