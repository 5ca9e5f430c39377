"""Finding the cell to blame, once a pass over the rows has met one that it cannot use."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._core.losses import Loss
from .schema import Schema
from .table import Table

_CHUNK_ITEMS = 2**22


def find_fault(table: Table, schema: Schema | None, loss: Loss | None) -> ValueError | None:
    """The error for the first unusable value in the table, if there is one."""
    for name, names, values in _parts(table, schema):
        if (cell := _first(values, lambda chunk: ~np.isfinite(chunk))) is None:
            continue
        row, column, value = cell
        place = f"row {table.row_name(row)}" + (f", column {names[column]!r}" if names else "")
        if not np.isnan(value):
            return ValueError(f"{name} has {value} in {place}; correct or remove that row.")
        remedy = gap_remedy(name, table.y is not None)
        return ValueError(f"{name} has a missing value (NaN) in {place}; {remedy}.")
    if table.weights is not None:
        if cell := _first(table.weights, lambda chunk: chunk < 0):
            name = table.row_name(cell[0])
            return ValueError(
                f"weights has the negative value {cell[2]} in row {name}; use 0 or more."
            )
        if not np.any(table.weights):
            return ValueError("The weights are all 0; some row must have a positive weight.")
    if loss is not None and (cell := _first(table.y, lambda chunk: ~loss.accepts(chunk))):
        return ValueError(
            f"y has {cell[2]} in row {table.row_name(cell[0])}, but for {type(loss).__name__} y "
            f"must be {loss.domain}; correct that row or choose another loss."
        )
    return None


def gap_remedy(argument: str, has_y: bool) -> str:
    """What to do about a missing value. Rows with no y are predicted, and so never dropped."""
    options = ['pass missing="drop"'] * has_y + ['fit with missing="impute"'] * (argument == "X")
    return ", or ".join(["fill it in", *options])


def _parts(table: Table, schema: Schema | None) -> Iterator[tuple[str, Any, Any]]:
    """Each numeric array, with the argument that it came from and the names of its columns."""
    width = sum(piece.shape[1] for piece in table.numbers)
    names = [c.name for c in schema.columns if c.kind != "category"] if schema else range(width)
    for piece in table.numbers:
        yield "X", names[: piece.shape[1]], piece
        names = names[piece.shape[1] :]
    for name in ("y", "weights", "offset"):
        if (values := getattr(table, name)) is not None:
            label = table.targets if name == "y" else schema and getattr(schema, name)
            labels = label if isinstance(label, tuple) else None if label is None else [label]
            yield name, labels or (range(values.shape[1]) if values.ndim == 2 else None), values


def _first(values: Any, is_bad: Any) -> tuple[int, int, Any] | None:
    values = values[:, None] if values.ndim == 1 else values
    step = max(1, _CHUNK_ITEMS // max(values.shape[1], 1))
    for start in range(0, len(values), step):
        chunk = np.asarray(values[start : start + step])
        if len(cells := np.argwhere(is_bad(chunk))):
            row, column = cells[0]
            return start + row, column, chunk[row, column]
    return None
