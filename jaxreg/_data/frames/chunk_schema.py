"""What one chunk of a frame says about the schema. It cannot judge what only the whole shows."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..formulas.checking import checked
from ..imputation import with_fills
from ..options import DataOptions
from ..schema import Order, Schema
from ..table import Table
from ..terms import Label
from .tabulation import learn_rows


class ChunkSchema(NamedTuple):
    schema: Schema
    table: Table
    orders: tuple[Order, ...]
    gaps: tuple[np.ndarray, ...] = ()
    """Where each numeric column was filled, unless none was."""


def learn_chunk(
    X: Any,
    options: DataOptions,
    texts: Collection[Label],
    fills: Mapping[Label, float],
    is_only: bool,
) -> ChunkSchema:
    """A formula's terms need the `fills` of all the rows, unless this `is_only` chunk."""
    schema, rows, orders = learn_rows(X, options, whole=False, texts=texts)
    if fills:
        schema = with_fills(schema, (fills[c.name] for c in schema.columns if not c.levels))
    table = rows.table(schema, unseen="raise")
    if schema.formula is not None:
        return ChunkSchema(
            checked(schema, table, is_only) if table.n_rows else schema, table, orders
        )
    kept = slice(None) if table.kept is None else table.kept
    gaps = tuple(np.isnan(piece)[kept].view(np.uint8) for piece in rows.pieces if schema.impute)
    return ChunkSchema(schema, table, orders, gaps if any(map(np.any, gaps)) else ())
