"""Finding the cell to blame, once a pass over the rows has met one that it cannot use."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._core.loss import Loss
from .._runtime.messages import InputError, Message
from .schema import Schema
from .sparse.matrices import first_unusable, is_sparse
from .table import Table

_CHUNK_ITEMS = 2**22


def find_fault(table: Table, schema: Schema | None, loss: Loss | None) -> InputError | None:
    """The error for the first unusable value in the table, if there is one."""
    for name, names, values in _parts(table, schema):
        cell = (
            first_unusable(values)
            if is_sparse(values)
            else _first(values, lambda chunk: ~np.isfinite(chunk))
        )
        if cell is None:
            continue
        row, column, value = cell
        cell_at = Message(
            "{at}, column {column!r}" if names else "{at}",
            at=table.row(row),
            column=names[column] if names else None,
        )
        if not np.isnan(value):
            return InputError(
                "`{option}` has {value} in {cell}; correct or remove that row.",
                option=name,
                value=value,
                cell=cell_at,
            )
        remedy = "fill it in" if table.is_sparse else gap_remedy(name, table.y is not None)
        return InputError(
            "`{option}` has a missing value (NaN) in {cell}; {remedy}.",
            option=name,
            cell=cell_at,
            remedy=remedy,
        )
    if table.weights is not None:
        if cell := _first(table.weights, lambda chunk: chunk < 0):
            return InputError(
                "`weights` has the negative value {cell} in {name}; use 0 or more.",
                cell=cell[2],
                name=table.row(cell[0]),
            )
        if not np.any(table.weights) and table.start is None:
            return InputError("The weights are all 0; some row must have a positive weight.")
    if loss is not None and (cell := _first(table.y, lambda chunk: ~loss.accepts(chunk))):
        return InputError(
            "`y` has {cell} in {at}, but for {name} y must be {domain}; correct that row or "
            "choose another loss.",
            cell=cell[2],
            at=table.row(cell[0]),
            name=loss.name,
            domain=loss.domain,
        )
    return None


def too_large() -> InputError:
    return InputError("The data holds values too large to compute with; rescale its columns.")


def gap_remedy(argument: str, has_y: bool) -> Message:
    """What to do about a missing value. Rows with no y are predicted, and so never dropped."""
    options = ['pass `missing="drop"`'] * has_y + ['fit with `missing="impute"`'] * (
        argument == "X"
    )
    return Message(", or ".join(["fill it in", *options]))


def _parts(table: Table, schema: Schema | None) -> Iterator[tuple[str, Any, Any]]:
    """Each numeric array, with the argument that it came from and the names of its columns."""
    width = sum(piece.shape[1] for piece in table.numbers)
    names = [c.name for c in schema.columns if c.kind != "category"] if schema else range(width)
    stop = 0
    for piece in table.numbers:
        start, stop = stop, stop + piece.shape[1]
        yield "X", names[start:stop], piece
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
            row, column = cells[0].tolist()
            return start + row, column, chunk[row, column]
    return None
