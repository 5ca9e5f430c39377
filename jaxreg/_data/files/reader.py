"""One table, read from one file or from several that must agree."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import pandas as pd

from ..._runtime.messages import InputError, locate
from .delimited import LEGACY, open_text
from .formats import DAMAGE, Content
from .grids import Grid, open_json, open_sheet
from .inference import Block, Inference
from .naming import Index
from .options import ReadOptions, check_options, refuse_options
from .tables import GridTable
from .typed import ParquetTable, StataTable, open_stata

Table = GridTable | ParquetTable | StataTable

_FOR_TEXT = {"encoding", "separator"}
_FOR_LAYOUT = _FOR_TEXT | {"header", "skip", "sheet"}
_FOR_CELLS = _FOR_LAYOUT | {"decimal", "dates", "na_values"}
_INAPPLICABLE = {
    "text": {"sheet"},
    "workbook": _FOR_TEXT,
    "JSON": _FOR_LAYOUT,
    "Parquet": _FOR_CELLS,
    "Stata": _FOR_CELLS,
}


class Reader:
    """Reads files as parts of one table, so that what it infers from one holds for all.

    Args:
        paths: All the files, in case those read so far leave a column's type in doubt.
        options: Those of `read_frame`.
        codes: Columns of labels, in which two cells that differ must stay different.
        every_row: Whether a row of empty cells is a row, as it is where each needs a prediction.
    """

    def __init__(
        self,
        paths: Sequence[str],
        options: ReadOptions,
        codes: Collection[str] = (),
        every_row: bool = False,
    ) -> None:
        self._paths, self._options, self._every_row = paths, options, every_row
        self._inference = Inference(options, codes, self._all_blocks)
        self._legacy: Sequence[str] = LEGACY
        self._index: Index | None = None
        self._is_first = True
        self._headless: dict[str, int] | None = None
        """Where the first file has each column, if it has no header."""
        self._parsed: dict[str, Grid | pd.DataFrame] = {}
        """The last workbook, JSON or Stata file, whose header cannot be had without all of it."""

    def afresh(self, options: ReadOptions, codes: Collection[str]) -> "Reader":
        """A reader with other `text`, `index` and codes, which need not parse that file again."""
        reader = Reader([], options, codes)
        reader._parsed = self._parsed
        return reader

    def header(self, path: str) -> tuple[list[str], list[str]]:
        """The names of the columns that `read_frame` gives, and of those that label the rows."""
        with _naming(path):
            table = self._open(path)
            index = self._index_of(table)
            return [name for name in table.names if name not in index], list(index)

    def whole(self, path: str) -> pd.DataFrame:
        with _naming(path):
            table = self._open(path)
            index, frame = self._index_of(table), table.whole()
            return (
                frame.set_index(list(index)).rename_axis(list(index.values())) if index else frame
            )

    def chunks(self, path: str, columns: Sequence[str] | None = None) -> Iterator[pd.DataFrame]:
        """`columns` of a file, some tens of megabytes at a time, indexed by position from 0.

        A column that labels the rows comes only if `columns` names it.
        """
        with _naming(path):
            table = self._open(path)
            if isinstance(table, GridTable):
                self._require_like_first(table)
            if columns is None:
                index = self._index_of(table)
                columns = [name for name in table.names if name not in index]
            if isinstance(columns, str) or not len(columns):
                raise ValueError(
                    f"columns must be a list of one or more names, but is {columns!r}."
                )
            _require(columns, table.names)
            start = 0
            for frame in table.chunks(list(dict.fromkeys(columns))):
                frame.index += start
                start += len(frame)
                yield frame

    def _open(self, path: str) -> Table:
        options = self._options
        check_options(options)
        content = Content(path)
        refuse_options(options, _INAPPLICABLE[content.format], f"a {content.format} file")
        table: Table
        if content.format == "Parquet":
            table = ParquetTable(content, options)
        elif content.format == "Stata":
            table = StataTable(self._parse(path, content), options)
        elif content.format == "text":
            grid = open_text(content, options, self._legacy)
            self._legacy = [grid.encoding] if grid.encoding in LEGACY else self._legacy
            table = GridTable(grid, options, self._inference, self._every_row)
        else:
            table = GridTable(self._parse(path, content), options, self._inference, self._every_row)
        _require(options.get("text") or (), table.names)
        return table

    def _parse(self, path: str, content: Content) -> Any:
        if path not in self._parsed:
            others: Any = {"JSON": open_json, "Stata": open_stata}
            parse = others.get(content.format) or partial(open_sheet, options=self._options)
            self._parsed = {path: parse(content)}
        return self._parsed[path]

    def _index_of(self, table: Table) -> Index:
        """The first file shows which columns label the rows, and any file may add unnamed ones."""
        if (given := self._options.get("index")) is not None:
            chosen: Index = {} if given is False else {given: given}
            _require(list(chosen), table.names)
            return chosen
        found = table.index()
        if self._index is None:
            self._index = found
            return found
        named = {name: name for name in table.names if self._index.get(name)}
        return named | {name: None for name in found if found[name] is None}

    def _require_like_first(self, table: GridTable) -> None:
        """If the first file has no header, then no file has one, and columns go by position."""
        headless = None if table.grid.header else table.positions
        if self._is_first:
            self._is_first, self._headless = False, headless
        if self._headless not in (None, headless):
            fault = "other columns filled" if headless else f"the header {table.grid.header}"
            raise InputError(
                "this file seems to have {fault}, unlike the first, which has no header. Pass "
                "`header=False`, with `names=` for all the columns.",
                fault=fault,
            )

    def _all_blocks(self) -> Iterator[Block]:
        for path in self._paths:
            with suppress(ValueError), _naming(path):  # A fault is raised in its file's turn.
                if isinstance(table := self._open(path), GridTable):
                    yield from table.blocks(table.names)


def _require(wanted: Sequence[str], names: Sequence[str]) -> None:
    known = set(names)
    for name in wanted:
        if name not in known:
            garbled = not "".join([*names, str(name)]).isascii()
            raise InputError(
                "there is no column {column!r}. The columns were read as {names}"
                + ("; if they look garbled, pass `encoding=`." if garbled else "."),
                column=name,
                names=list(names),
            )


@contextmanager
def _naming(path: str) -> Iterator[None]:
    """Put the file's name in front of whatever goes wrong with its content."""
    try:
        yield
    except InputError as error:
        locate(error, path)
        raise
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 30, 0) : error.end + 10]
        raise InputError(
            "{path}: the text near {near!r} is not {encoding}. Pass `encoding=`, such as 'cp1252' "
            "or 'gbk'.",
            path=path,
            near=near,
            encoding=error.encoding,
        ) from error
    except DAMAGE as error:
        raise ValueError(f"{path}: the file is truncated or damaged ({error}).") from error
    except (ValueError, LookupError, OSError) as error:
        # Arrow reports a damaged file as an OSError with no number; an unknown encoding is a
        # bare LookupError.
        if getattr(error, "errno", None) or isinstance(error, KeyError | IndexError):
            raise
        raise ValueError(f"{path}: {error}") from error
