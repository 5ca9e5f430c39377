"""Parquet and Stata files, which bring their own names and types."""

import struct
from collections.abc import Iterator, Sequence
from typing import IO

import pandas as pd
import pyarrow as pa

from .formats import Content
from .grids import SAMPLE_ROWS
from .naming import UNNAMED, Index, find_index, name_columns
from .numbers import is_exact, parse_numbers
from .options import ReadOptions

CHUNK_BYTES = 32 << 20
_NULLABLE = {
    pa.bool_(): pd.BooleanDtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.uint64(): pd.UInt64Dtype(),
}


class ParquetTable:
    def __init__(self, content: Content, options: ReadOptions) -> None:
        self._content, self._options = content, options
        with content.open_seekable() as file:
            parquet = _open_parquet(file)
            self._schema, n_rows = parquet.schema_arrow, parquet.metadata.num_rows
        names = name_columns(self._schema.names, options.get("names"))
        self._stored = dict(zip(names, self._schema.names, strict=True))
        saved = (self._schema.pandas_metadata or {}).get("index_columns", [])
        self._saved_index = [name for name in names if self._stored[name] in saved]
        # pandas stores a RangeIndex as its bounds, which are stale if a tool has dropped rows.
        ranges = [
            pd.RangeIndex(each["start"], each["stop"], each["step"], name=each["name"])
            for each in saved
            if isinstance(each, dict)
        ]
        self._range = next((r for r in ranges if len(r) == n_rows), pd.RangeIndex(n_rows))
        is_column = self._range.name is not None and str(self._range.name) not in names
        self._ranges = {str(self._range.name): self._range} if is_column else {}
        self.names = [*names, *self._ranges]

    def index(self) -> Index:
        def sample(name: str) -> pd.Series:
            first = next(self.chunks([name], SAMPLE_ROWS), None)
            return pd.Series([], dtype=float) if first is None else first[name]

        found = find_index({name: name for name in self.names}, sample)
        labels = {*found, *self._saved_index, *self._ranges}
        return {n: None if UNNAMED.fullmatch(n) else n for n in self.names if n in labels}

    def whole(self) -> pd.DataFrame:
        with self._content.open_seekable() as file:
            table = _open_parquet(file).read().rename_columns(list(self._stored))
        frame = self._to_frame(table, self.names)
        is_unnamed = not self._ranges and self._options.get("index") is None
        return frame.set_axis(self._range) if is_unnamed else frame

    def chunks(self, columns: Sequence[str], size: int = 0) -> Iterator[pd.DataFrame]:
        names = [name for name in columns if name in self._stored]
        stored, start = [self._stored[name] for name in names], 0
        size = size or max(1, CHUNK_BYTES // (8 * len(columns)))
        with self._content.open_seekable() as file:
            for batch in _open_parquet(file).iter_batches(size, columns=stored):
                table = pa.table(batch).select(stored).rename_columns(names)
                yield self._to_frame(table, columns, start, views=True)
                start += len(batch)

    def _to_frame(
        self, table: pa.Table, columns: Sequence[str], start: int = 0, views: bool = False
    ) -> pd.DataFrame:
        """`columns` of the stored rows in `table`, which start at row `start` of the file."""
        arrays = {name: table[name] for name in table.column_names}
        for name, labels in self._ranges.items():
            arrays[name] = pa.array(labels[start : start + len(table)].to_numpy())
        for name in arrays.keys() & (self._options.get("text") or ()):
            arrays[name] = arrays[name].cast(pa.string())
        return to_pandas(pa.table({name: arrays[name] for name in columns}), views)


def _open_parquet(file: IO[bytes]) -> "pa.parquet.ParquetFile":
    import pyarrow.parquet

    # Buffered reads keep memory bounded even when the file is one huge row group.
    return pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)


def open_stata(content: Content) -> pd.DataFrame:
    with content.open_seekable() as file:
        try:
            return pd.read_stata(file)
        except (ValueError, struct.error) as error:
            raise ValueError(f"this is not a readable Stata file ({error}).") from error


class StataTable:
    """It is read whole. A column with value labels is a category."""

    def __init__(self, frame: pd.DataFrame, options: ReadOptions) -> None:
        self.names = name_columns(list(frame.columns), options.get("names"))
        # Where only some values have labels, such as "refused" among ages, it holds numbers.
        categories = frame.select_dtypes("category").items()
        partly = [name for name, c in categories if "mixed" in c.cat.categories.inferred_type]
        frame = frame.astype(dict.fromkeys(partly, object)).set_axis(self.names, axis=1)
        self._frame = frame.astype(
            {name: "str" for name in options.get("text") or () if name in frame}
        )

    def index(self) -> Index:
        return find_index({name: name for name in self.names}, self._frame.__getitem__)

    def whole(self) -> pd.DataFrame:
        return self._frame

    def chunks(self, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
        yield self._frame[list(columns)]


def to_pandas(table: pa.Table, views: bool = False) -> pd.DataFrame:
    """`table` with no digit rounded away. With `views`, numbers are shared and so read-only."""
    for j, field in enumerate(table.schema):
        if pa.types.is_decimal(field.type):  # By way of text, which rounds exactly.
            texts = table[j].cast(pa.string())
            numbers = parse_numbers(texts)
            table = table.set_column(j, field.name, texts if numbers is None else numbers)
    frame = table.to_pandas(ignore_metadata=True, date_as_object=False, split_blocks=views)
    for name, column in zip(table.column_names, table.columns, strict=True):
        has_gaps = column.null_count and column.type in _NULLABLE
        if has_gaps and (column.type == pa.bool_() or not is_exact(column)):
            frame[name] = column.to_pandas(types_mapper=_NULLABLE.get)
    return frame
