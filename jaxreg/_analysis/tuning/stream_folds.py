"""The folds of a stream, whose rows are dealt as they pass."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Self

import numpy as np

from ..._core.batching import batches_from
from ..._core.entry import unmasked
from ..._core.keys import key_words
from ..._data.schema import Schema
from ..._data.streams.reading import Chunk
from ..._data.streams.rows import StreamRows
from ..._data.streams.sources import Stream
from ..._data.streams.tallies import Tally
from ..._data.table import Table
from ..._model.streams.data import Matcher, StreamData
from ..._solvers.training import Job
from ..subsets import weights_of, with_fills
from .folds import Statistics, all_but_each, merged


@dataclass(frozen=True)
class Deal:
    """Each run of `count` rows goes to the folds in a keyed order, unless `numbers` says where."""

    count: int = 0
    key: Any = None
    numbers: np.ndarray | None = None

    @classmethod
    def of(cls, X: Stream | Tally, folds: Any, key: Any) -> Self:
        if isinstance(X, Tally):
            raise TypeError("Moments cannot be split into folds; pass the data or a stream.")
        if np.ndim(folds):
            numbers = unmasked(folds)
            if numbers.ndim > 1 or numbers.dtype.kind not in "biuf" or np.isnan(numbers).any():
                raise ValueError("folds must hold a fold number for each row, with none missing.")
            return cls(numbers=numbers)
        if not isinstance(folds, int | np.integer) or folds < 2:
            raise ValueError(f"folds must be a count from 2 up, or each row's fold, not {folds}.")
        if key is None:
            raise ValueError("Folds are drawn at random, so pass a key, such as key=0.")
        return cls(int(folds), key_words(key))

    def __call__(self, chunk: Chunk, table: Table) -> Iterator[tuple[Any, np.ndarray]]:
        folds = self.folds(chunk, table)
        return ((fold, np.flatnonzero(folds == fold)) for fold in np.unique(folds).tolist())

    def folds(self, chunk: Chunk, table: Table) -> np.ndarray:
        if self.numbers is None:
            first, skip = divmod(chunk.start, self.count)
            runs = 1 << ((skip + chunk.n_rows) // self.count).bit_length()  # Each is compiled.
            dealt = batches_from(self.key, first % 2**31, self.count, runs, self.count, "shuffle")
            folds = np.asarray(dealt).ravel()[skip : skip + chunk.n_rows]
        else:
            folds = self.numbers[chunk.start : chunk.start + chunk.n_rows]
            if len(folds) < chunk.n_rows:
                raise self._miscounted("more")
        return folds if table.kept is None else folds[table.kept]

    def check(self, stream: Stream, n_folds: int) -> None:
        """After the first pass."""
        if self.numbers is not None and len(self.numbers) != stream.n_rows:
            raise self._miscounted(f"{stream.n_rows:,}")
        if n_folds < max(self.count, 2):
            raise ValueError(
                f"Only {n_folds} of the folds have rows that count; use two or more folds, and "
                f"fewer than there are rows."
            )

    def _miscounted(self, found: str) -> ValueError:
        return ValueError(
            f"folds has {np.size(self.numbers):,} numbers, but the stream has {found} rows; pass "  # type: ignore[arg-type]
            f"one for each row."
        )


def stream_splits(data: StreamData, job: Job, deal: Deal) -> tuple[Statistics, list[tuple]]:
    """The statistics of all rows, and the parts of a `Split` for each fold."""
    tallies = dict(sorted(data.folds.items()))
    total = reduce(Tally.merged, tallies.values())
    whole = data.schema or total.settled()

    def rows_of(schema: Schema, fold: Any, held_out: bool) -> StreamRows:
        def weigh(chunk: Chunk, table: Table) -> Table:
            chosen = (deal.folds(chunk, table) == fold) == held_out
            return replace(table, weights=weights_of(table) * chosen)

        matcher = data.rows.table_of
        assert isinstance(matcher, Matcher)
        matcher = replace(matcher, schema=data.schema and schema)
        return replace(data.rows, table_of=matcher).changed(weigh)

    def statistics(tally: Tally, schema: Schema, rows: StreamRows) -> Statistics:
        moments, extremes = tally.design(schema)
        own = replace(data, rows=rows, moments=data.moments and moments, extremes=extremes)
        return Statistics(*own.statistics(job.goal, job.pairwise))

    schemas, others = [whole] * len(tallies), []
    if whole.impute:  # Each split fills the gaps from its own training rows.
        for i, fold in enumerate(tallies):
            rest = reduce(Tally.merged, (tally for f, tally in tallies.items() if f != fold))
            fills = {column.name: column.fill or 0.0 for column in rest.settled().columns}
            schemas[i] = with_fills(whole, (fills[c.name] for c in whole.columns if not c.levels))
            others.append(statistics(rest, schemas[i], rows_of(schemas[i], fold, False)))
    pairs = list(zip(schemas, tallies, strict=True))
    parts = [statistics(tallies[fold], own, rows_of(own, fold, True)) for own, fold in pairs]
    splits = [
        (rest, part, partial(rows_of, *pair, False), partial(rows_of, *pair, True))
        for rest, part, pair in zip(others or all_but_each(parts), parts, pairs, strict=True)
    ]
    return statistics(total, whole, data.rows) if others else reduce(merged, parts), splits
