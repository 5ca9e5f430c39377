"""The table in a grid of text: which of its rows and columns count, and their conversion."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..._runtime.messages import InputWarning, warn
from ..markers import IN_UTC
from . import NoRows
from .cells import Cells
from .grids import Grid
from .inference import Block, Inference
from .layout import is_value
from .naming import Index, find_index, name_columns
from .options import ReadOptions, na_values_of
from .typed import CHUNK_BYTES, to_pandas

TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|合计|总计|合計):?", re.IGNORECASE)


class GridTable:
    """A grid whose columns have names. With `every_row`, a row of empty cells is a row too."""

    def __init__(
        self, grid: Grid, options: ReadOptions, inference: Inference, every_row: bool
    ) -> None:
        self.grid, self._options, self._inference = grid, options, inference
        self._every_row = every_row
        self._sample = grid.sample if every_row else _filled(grid.sample)
        self._sample = self._sample[:-1] if _total_label(self._sample) else self._sample
        if not len(self._sample):
            raise NoRows(
                "there are no rows of data. Pass `header=False` if its one row is data.",
                names=name_columns([cell for cell in grid.header or () if cell.strip()]),
            )
        self._header = grid.header or [""] * grid.sample.num_columns
        names = options.get("names")
        kept = list(range(len(self._header)))
        kept = kept if names is not None and len(names) == len(kept) else self._without_margins()
        self.names = name_columns([self._header[j] for j in kept], names)
        self.positions = dict(zip(self.names, kept, strict=True))
        inference.separators.add(grid.separator)

    def index(self) -> Index:
        names = self._options.get("names")
        if self.grid.header is None and names is None:
            return {}  # Without a name, a row number cannot be told from a time.

        def sample(name: str) -> pd.Series:
            block, trial = self._block(self._sample, [name]), Inference({})
            trial.observe(block)
            column, _ = block[name].convert(trial.types(block)[name])
            return to_pandas(pa.table({name: column}))[name]

        header = {name: name if names else self._header[j] for name, j in self.positions.items()}
        return find_index(header, sample)

    def whole(self) -> pd.DataFrame:
        """Columns that start with plain numbers are parsed as they are read, which is quicker."""
        inference, sample = self._inference, self._block(self._sample, self.names)
        inference.observe(sample)
        plain = {
            name: numbers.type
            for name, to in inference.types(sample).items()
            if to.kind == "plain" and (numbers := sample[name].bare_numbers) is not None
        }
        table = self.grid.whole({self.positions[name]: plain[name] for name in plain})
        table = self._rows_that_count(table, is_last=True)
        columns = {name: table[j] for name, j in self.positions.items()}
        parsed = {name for name in plain if not pa.types.is_string(columns[name].type)}
        texts = self._block(table, [name for name in self.names if name not in parsed])
        inference.observe_whole(texts)
        if any(to.kind != "plain" for to in inference.types(parsed).values()):
            # A decimal comma further down has shown that their points may part thousands.
            texts = self._block(
                self._rows_that_count(self.grid.whole({}), is_last=True), self.names
            )
            inference.observe_whole(texts)
        return _frame(columns | inference.convert_whole(texts))

    def chunks(self, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
        # The other columns may show the file's decimal mark, and what it means by NA.
        self._inference.observe(self._block(self._sample, set(self.names) - set(columns)))
        for block in self.blocks(columns):
            yield _frame(self._inference.convert_next(block))

    def blocks(self, columns: Sequence[str]) -> Iterator[Block]:
        """The text of `columns`, some tens of megabytes at a time."""
        start = 0
        for table, is_last in _gathered(self.grid.blocks()):
            if len(table := self._rows_that_count(table, is_last)):
                yield self._block(table, columns, start)
            start += len(table)

    def _block(self, table: pa.Table, columns: Iterable[str], start: int = 0) -> Block:
        na_values = na_values_of(self._options)
        return {name: Cells(table[self.positions[name]], na_values, start) for name in columns}

    def _without_margins(self) -> list[int]:
        """The columns that have a name or a value. With no header, those between them count too."""
        blank = {j for j, cell in enumerate(self._header) if not cell.strip()}
        blocks = iter(self.grid.blocks())
        block = self._sample
        while block is not None and (blank := {j for j in blank if _is_blank(block[j]).all()}):
            block = next(blocks, None)
        kept = [j for j in range(len(self._header)) if j not in blank]
        return kept if self.grid.header or not kept else list(range(kept[0], kept[-1] + 1))

    def _rows_that_count(self, table: pa.Table, is_last: bool) -> pa.Table:
        if is_last and (label := _total_label(_trimmed(table))):
            warn(
                InputWarning(
                    "The last row, {label!r}, is left out as a row of totals.", label=label
                )
            )
            table = _trimmed(_trimmed(table)[:-1])
        if self._every_row:
            return table
        table = _trimmed(table) if is_last else table
        filled = _filled(table)
        if n_empty := len(table) - len(filled):
            warn(
                InputWarning("{count:,} row(s) with only empty cells are left out.", count=n_empty)
            )
        return filled


def _frame(columns: dict[str, pa.Array]) -> pd.DataFrame:
    """Times in UTC lose their zone, so that they compare with plain dates. `attrs` remembers it."""
    frame = to_pandas(pa.table(columns))
    for name in (name for name, cells in columns.items() if getattr(cells.type, "tz", None)):
        frame[name] = frame[name].dt.tz_localize(None)
        frame.attrs.setdefault(IN_UTC, []).append(name)
    return frame


def _gathered(blocks: Iterable[pa.Table]) -> Iterator[tuple[pa.Table, bool]]:
    """The blocks joined into chunks, and whether each is the last."""
    held: list[pa.Table] = []
    size = 0
    for block in blocks:
        if size >= CHUNK_BYTES and len(block):
            yield pa.concat_tables(held), False
            held, size = [], 0
        held.append(block)
        size += block.get_total_buffer_size()
    yield pa.concat_tables(held), True


def _is_blank(column: pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_string(column.type):
        return pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)).to_numpy()
    return column.is_null().to_numpy()


def _are_empty(table: pa.Table) -> np.ndarray:
    """Which rows have only empty cells. In a lone column, such a cell is a missing value."""
    empty = np.full(len(table), table.num_columns > 1)
    for column in table.itercolumns():
        if not empty.any():
            break
        empty &= _is_blank(column)
    return empty


def _filled(table: pa.Table) -> pa.Table:
    empty = _are_empty(table)
    return table.filter(~empty) if empty.any() else table


def _trimmed(table: pa.Table) -> pa.Table:
    """`table` without the empty rows at its end, with which spreadsheets pad it."""
    if not _are_empty(table[-1:]).any():
        return table
    return table[: np.flatnonzero(~_are_empty(table)).max(initial=-1) + 1]


def _total_label(table: pa.Table) -> str | None:
    """The label of a last row that says it is the total, and holds nothing else but numbers."""
    if len(table) < 3:
        return None
    texts = [column for column in table.columns if pa.types.is_string(column.type)]
    labelled = [column for column in texts if TOTAL.fullmatch(column[-1].as_py().strip())]
    if not labelled:
        return None
    words = [
        cell for column in texts if (cell := column[-1].as_py().strip()) and not is_value(cell)
    ]
    is_level = pc.index(labelled[0], labelled[0][-1]).as_py() < len(table) - 1
    return None if is_level or len(words) > 1 else words[0]
