"""The folds of a stream, whose rows are dealt as they pass."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from ..._core.rows import Rows
from ..._core.scaling import Statistics
from ..._data.imputation import with_fills
from ..._data.schema import Schema
from ..._data.streams.reading import Chunk
from ..._data.streams.streamed import Streamed
from ..._data.streams.tallies import Tally
from ..._data.table import Table
from ..._model.task import Task
from ..._runtime.messages import InputError
from ..subsets import weights_of
from .folds import Folds, Split, Splits, all_but_each


def deal(folds: Folds, chunk: Chunk, table: Table) -> Iterator[tuple[Any, np.ndarray]]:
    """Each fold that the chunk has rows in, with their positions in its table."""
    numbers = _numbers(folds, chunk, table)
    return ((fold, np.flatnonzero(numbers == fold)) for fold in np.unique(numbers).tolist())


def _numbers(folds: Folds, chunk: Chunk, table: Table) -> np.ndarray:
    """Each run of as many rows as there are folds goes to them in a keyed order."""
    if folds.numbers is None:
        first, skip = divmod(chunk.start, folds.count)
        runs = max((skip + chunk.n_rows) // folds.count + 1, 1024)
        numbers = folds.order(first, folds.count, runs)[skip : skip + chunk.n_rows]
    elif len(numbers := folds.numbers[chunk.start : chunk.start + chunk.n_rows]) < chunk.n_rows:
        raise InputError(
            "`folds` has {count:,} numbers, but the stream has more rows; pass one for each row.",
            count=len(folds.numbers),
        )
    return numbers if table.kept is None else numbers[table.kept]


def streamed_splits(task: Task, folds: Folds, stream: Any) -> Splits:
    """From the tallies that the first pass kept of each fold."""
    data: Any = task.data
    tallies = dict(sorted(data.folds.items()))
    folds.require_length(stream.n_rows)
    if len(tallies) < max(folds.count, 2):
        raise InputError(
            "Only {count} of the folds have rows that count; use two or more `folds`, and fewer "
            "than there are rows.",
            count=len(tallies),
        )
    total = reduce(Tally.merged, tallies.values())
    whole = data.coding.schema or total.settled()

    def part(schema: Schema, fold: Any, held_out: bool) -> Streamed:
        def weigh(chunk: Chunk, table: Table) -> Table:
            return replace(
                table,
                weights=weights_of(table) * ((_numbers(folds, chunk, table) == fold) == held_out),
            )

        coding = replace(data.coding, schema=data.coding.schema and schema)
        tables = replace(
            data.tables, matcher=replace(data.tables.matcher, coding=coding), change=weigh
        )
        return replace(data, tables=tables)

    def rows_of(*which: Any) -> Rows:
        return part(*which).rows(task.placement)

    def statistics(own: Streamed, tally: Tally, schema: Schema) -> Statistics:
        return task.statistics(
            own.rows(task.placement), replace(own, known=data.known and tally.design(schema))
        )

    schemas, others = [whole] * len(tallies), []
    if (
        whole.impute and whole.formula is None
    ):  # Each split fills the gaps from its own training rows.
        for i, fold in enumerate(tallies):
            rest = reduce(Tally.merged, (tally for f, tally in tallies.items() if f != fold))
            fills = {column.name: column.fill or 0.0 for column in rest.settled().columns}
            schemas[i] = with_fills(whole, (fills[c.name] for c in whole.columns if not c.levels))
            others.append(statistics(part(schemas[i], fold, False), rest, schemas[i]))
    pairs = list(zip(schemas, tallies, strict=True))
    parts = [statistics(part(own, fold, True), tallies[fold], own) for own, fold in pairs]
    each = [
        Split(rest, own, partial(rows_of, *pair, False), partial(rows_of, *pair, True))
        for rest, own, pair in zip(others or all_but_each(parts), parts, pairs, strict=True)
    ]
    return Splits(
        statistics(data, total, whole) if others else reduce(Statistics.merged, parts), each
    )
