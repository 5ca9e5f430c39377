"""Delimited and space-aligned text files."""

import codecs
import io
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO

import chardet
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..._runtime.messages import InputError, InputWarning, warn
from .formats import Content
from .grids import SAMPLE_ROWS, Grid, to_table
from .layout import LAYOUT_ROWS, Layout, Row, find_layout, is_note
from .options import ReadOptions, na_values_of
from .splitting import Record, find_separator, split

SAMPLE_CHARACTERS = 4_000_000
BLOCK_BYTES = 4 << 20
UTF8 = "utf-8-sig"  # Reads ASCII, and UTF-8 with or without a byte-order mark.
UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
LEGACY = ("cp1252", "cp1250", "cp1251", "mac-roman", "gb18030", "big5", "cp932", "euc-jp", "cp949")
"""What spreadsheets and editors save in. Rarer candidates win wrongly on a short header."""


def open_text(content: Content, options: ReadOptions, legacy: Sequence[str] = LEGACY) -> Grid:
    """A text file. Unless its encoding is given, it is Unicode or one of the `legacy` encodings."""
    encoding = codecs.lookup(options.get("encoding") or _guess_encoding(content, legacy)).name
    encoding = UTF8 if encoding in ("ascii", "utf-8") else encoding
    separator, skip = options.get("separator"), options.get("skip") or 0
    with content.open() as raw, io.TextIOWrapper(raw, encoding, newline="") as file:
        lines = list(islice(file, skip, skip + LAYOUT_ROWS))
        if lines and (hint := re.fullmatch(r"sep=(.)\s*", lines[0])):  # Written for Excel.
            separator, skip, lines = separator or hint[1], skip + 1, lines[1:]
        separator = separator or find_separator(lines)
        records = list(_first_records(split(chain(lines, file), separator, skip)))
    layout = _find_layout(records, separator, options)
    body = records[layout.start :]
    text = _Text(
        content,
        encoding,
        separator,
        skip=records[layout.start - 1].end if layout.start else skip,
        width=layout.width,
        block_bytes=max(BLOCK_BYTES, 64 * max(len(record.lines[0]) for record in records)),
    )
    sample = to_table([r.cells for r in body if text.fits(r.cells)], layout.width)
    return Grid(layout.header, sample, text.blocks, text.whole, separator, encoding)


def _guess_encoding(content: Content, legacy: Sequence[str]) -> str:
    with content.open() as file:
        # Lines of ASCII say nothing, and would drown the few that do.
        telling = re.sub(rb"(?m)^[\t -~]*\r?\n", b"", file.read(200_000))
    encoding = chardet.detect(telling, include_encodings=(*UNICODE, *legacy))["encoding"]
    if encoding is None:
        raise InputError("this is not a text, JSON, Excel, Parquet or Stata file.")
    if (encoding := codecs.lookup(encoding).name) not in UNICODE:
        warn(
            InputWarning(
                "The text is not UTF-8, and is read as {name}, which is a guess. Pass "
                "`encoding={name!r}` if its names and words look right, and another if not.",
                name=encoding,
            )
        )
    return encoding


def _first_records(records: Iterable[Record]) -> Iterator[Record]:
    size = 0
    for number, record in enumerate(islice(records, SAMPLE_ROWS)):
        yield record
        size += len(record.lines[0])
        if size > SAMPLE_CHARACTERS and number >= LAYOUT_ROWS:
            return


def _find_layout(records: Sequence[Record], separator: str, options: ReadOptions) -> Layout:
    """The layout, with a header that has one name for each column."""
    header, lines = options.get("header"), [record.end for record in records]
    rows = [[] if _is_comment(record.cells, separator) else record.cells for record in records]
    first = next((i for i, row in enumerate(rows) if row), 0)
    commented = _names_in_comment(records[first - 1].cells, rows[first:]) if first else None
    found, start, width = find_layout(
        rows, lines, None if commented and header else header, na_values_of(options)
    )
    above = records[start - 1]
    if found is None:
        if start and not is_note(above.cells) and len(above.cells) != width:
            _fit_header(above.cells, rows[start:], width, above.end)  # A title, or a header?
        return Layout(None if header is False else commented, start, width)
    if separator == " " and len(found) != width:  # Names of several words, set wider apart.
        apart = re.split(r"\s{2,}|\t", above.lines[0].strip())
        found = apart if len(apart) == width else found
    found = _fit_header(found, rows[start:], width, above.end)
    # Spaces around a name count only where quotes say so.
    text = "".join(above.lines)
    names = [c if c == c.strip() or f'"{c}"' in text else c.strip() for c in found]
    return Layout(names, start, width)


def _is_comment(row: Row, separator: str) -> bool:
    """Among spaces, a comment may by chance have as many words as the table has columns."""
    return separator == " " and bool(row) and set(row[0]) == {"#"}


def _names_in_comment(comment: Row, rows: Sequence[Row]) -> Row | None:
    """The names in `# a b`, as NumPy writes them, or with `#` as the name of the row numbers."""
    if len(comment) == len(rows[0]) + 1:
        return comment[1:]
    return comment if len(comment) == len(rows[0]) and _are_numbered(rows, len(comment)) else None


def _are_numbered(rows: Sequence[Row], width: int) -> bool:
    firsts = (row[0].strip() for row in rows if len(row) == width)
    return all(cell == str(number) for number, cell in enumerate(firsts, 1))


def _fit_header(names: Row, rows: Sequence[Row], width: int, line: int) -> Row:
    """Give the header as many cells as the rows have, where there is one way to do so."""
    if len(names) >= width and not "".join(names[width:]).strip():
        return names[:width]
    if len(names) == width - 1 > 1:
        if not any(row[-1].strip() for row in rows if row):
            return [*names, ""]
        if _are_numbered(rows, width):
            return ["", *names]  # R writes no name over its row numbers.
    raise InputError(
        "line {line} has {count} cells, but the rows below it have {width}. Pass `separator=` if "
        "they are split wrongly, or `skip={line}` (with `names=`) to pass over it.",
        line=line,
        count=len(names),
        width=width,
    )


@dataclass(frozen=True)
class _Text:
    """The rows of a text file whose layout is known.

    Quick parsers take the text in which each line is plainly one row. Any other text is split
    record by record, which leaves out the notes and names the line of a fault.
    """

    content: Content
    encoding: str
    separator: str
    skip: int
    width: int
    block_bytes: int

    def fits(self, row: Row) -> bool:
        return len(row) == self.width and not _is_comment(row, self.separator)

    def whole(self, numeric: Mapping[int, pa.DataType]) -> pa.Table:
        if len(numeric) == self.width and (table := self._by_pandas(numeric)) is not None:
            return table
        with self.content.open() as file:
            table = self._by_arrow(file, self.encoding, self.skip, numeric)
        if table is None or not all(map(self._is_regular, table.columns)):
            return pa.concat_tables(self.blocks())
        # Whole numbers that turn out as floats may be long IDs, or have 1.000 for a thousand.
        foreseen = {
            j: dtype for j, dtype in numeric.items() if table[j].type in (dtype, pa.string())
        }
        return table if foreseen == numeric else self.whole(foreseen)

    def blocks(self) -> Iterator[pa.Table]:
        with self.content.open() as raw:
            if self.encoding != UTF8:
                raw = pa.transcoding_input_stream(raw, self.encoding, "utf-8")
            file = io.BufferedReader(raw)
            line, skip = 0, self.skip
            while data := b"".join(
                [*islice(file, skip), file.read(self.block_bytes), file.readline()]
            ):
                quoted = b'"' in data
                table = self._by_arrow(pa.BufferReader(data), skip=skip, quoted=quoted)
                is_simple = not (quoted or self._gaps_mislead)
                if table is not None and (is_simple or all(map(self._is_regular, table.columns))):
                    line += int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
                else:
                    table, line = self._by_record(data.splitlines(True)[skip:], file, line + skip)
                yield table
                skip = 0

    @property
    def _gaps_mislead(self) -> bool:
        """Whether Arrow finds an empty cell in a run of spaces, or in an empty last line."""
        return self.separator == " " or self.width == 1

    def _by_pandas(self, dtypes: Mapping[int, pa.DataType]) -> pa.Table | None:
        """The table, if every cell is a number of the type foreseen. On those, pandas outruns
        Arrow."""
        # pandas does not count the lines of a long preamble as we do.
        is_simple = self.encoding == UTF8 and self.skip <= 1 and not self.content.is_packed
        if not is_simple:
            return None
        try:
            with warnings.catch_warnings(action="ignore"):  # It may warn before it fails.
                frame = pd.read_csv(
                    os.path.abspath(self.content.path),
                    sep=self.separator,
                    header=None,
                    skiprows=self.skip,
                    na_filter=False,  # Or else a short row would be padded without a word.
                    skip_blank_lines=self.width > 1,
                    compression=None,
                )
        except (ValueError, OverflowError):
            return None
        if list(frame.dtypes) != [dtypes[j].to_pandas_dtype() for j in range(self.width)]:
            return None
        return pa.table({str(j): frame[j].to_numpy() for j in frame})

    def _by_arrow(
        self,
        file: IO[bytes],
        encoding: str = UTF8,
        skip: int = 0,
        numeric: Iterable[int] = (),
        quoted: bool = True,
    ) -> pa.Table | None:
        """The table, if all its rows have its width. The `numeric` columns may come typed."""
        names = [str(j) for j in range(self.width)]
        texts = dict.fromkeys(set(names) - set(map(str, numeric)), pa.string())
        try:
            return pyarrow.csv.read_csv(
                file,
                pyarrow.csv.ReadOptions(
                    column_names=names,
                    skip_rows=skip,
                    block_size=self.block_bytes // 4,
                    encoding="utf8" if encoding == UTF8 else encoding,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=quoted,
                    ignore_empty_lines=self.width > 1,
                ),
                pyarrow.csv.ConvertOptions(column_types=texts, null_values=[""]),
            )
        except (pa.ArrowInvalid, UnicodeError):
            return None

    def _is_regular(self, column: pa.ChunkedArray) -> bool:
        """Whether Arrow has split a column as `split` would, and has swallowed no line."""
        if not pa.types.is_string(column.type):
            return not (self._gaps_mislead and column.null_count)
        if self._gaps_mislead and pc.any(pc.equal(column, "")).as_py():
            return False
        text = b"".join(chunk.buffers()[2] or b"" for chunk in column.chunks)
        if any(byte in text for byte in (b"\r\n\t#" if self.separator == " " else b"\r\n")):
            return False
        return b'"' not in text or not pc.any(pc.match_substring_regex(column, '^ +"')).as_py()

    def _by_record(
        self, lines: Sequence[bytes], rest: Iterable[bytes], skipped: int
    ) -> tuple[pa.Table, int]:
        """The rows that start in `lines`, and the number of the last line that they take."""
        texts = codecs.iterdecode(chain(lines, rest), UTF8)
        rows: list[Row] = []
        empty_lines, end = 0, skipped
        for row, _, end in split(texts, self.separator, skipped):
            if self.fits(row):
                # In a table of one column, an empty line above a row is a missing value.
                rows += [[""]] * (empty_lines if self.width == 1 else 0) + [row]
            elif not is_note(row):
                raise InputError(
                    "line {end} has {count} cells where the table has {width}: {cells!r}. Mend or "
                    "delete it, or pass `separator=` if {separator!r} is not the one.",
                    end=end,
                    count=len(row),
                    width=self.width,
                    cells=self.separator.join(row)[:80],
                    separator=self.separator,
                )
            empty_lines = 0 if row else empty_lines + 1
            if row and end >= skipped + len(lines):
                break
        return to_table(rows, self.width), end
