"""Tables whose cells are still text, and those that come from workbooks and JSON."""

import datetime
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

import pandas as pd
import pyarrow as pa

from ..._runtime.messages import InputError
from .formats import Content
from .layout import LAYOUT_ROWS, Row, find_layout
from .numbers import AMBIGUOUS, is_number
from .options import ReadOptions, na_values_of

SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class Grid:
    """The rows below a header, as Arrow tables of text."""

    header: Row | None
    sample: pa.Table
    blocks: Callable[[], Iterable[pa.Table]]
    whole: Callable[[Mapping[int, pa.DataType]], pa.Table]
    """All the rows at once. The columns given by position may come as numbers of the given type."""
    separator: str = ""
    encoding: str = ""


def to_table(rows: Sequence[Row], width: int) -> pa.Table:
    cells = pa.array(list(chain.from_iterable(rows)), pa.string())
    return pa.table({str(j): cells[j::width] for j in range(width)})


def open_sheet(content: Content, options: ReadOptions) -> Grid:
    """The given sheet of a workbook, or else the first visible one that holds a table."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    sheet, skip = options.get("sheet"), options.get("skip") or 0
    rows: list[list[str]] = []
    try:
        with content.open_seekable() as file, CalamineWorkbook.from_filelike(file) as book:
            names = book.sheet_names
            if sheet is None:
                shown = SheetVisibleEnum.Visible
                names = [each.name for each in book.sheets_metadata if each.visible == shown]
            elif sheet in (*names, *range(len(names))):
                names = [names[sheet] if isinstance(sheet, int) else sheet]
            else:
                raise ValueError(f"there is no sheet {sheet!r}. The sheets are {names}.")
            for name in names:
                page = book.get_sheet_by_name(name, load_merged_cells=False)
                cells = page.to_python(skip_empty_area=False)[skip:]
                found = [[_spell(cell) for cell in row] for row in cells]
                if _has_numbers(found):
                    rows = found
                    break
                rows = max(rows, found, key=lambda rows: sum(map(len, rows)))
    except CalamineError as error:
        raise ValueError(f"this is not a readable workbook ({error}).") from error
    lines = range(skip + 1, skip + 1 + len(rows))
    layout = find_layout(rows, lines, options.get("header"), na_values_of(options))
    return _in_memory(layout.header, rows[layout.start :], layout.width)


def _has_numbers(rows: Sequence[Row]) -> bool:
    """Whether a sheet has a column of numbers, as a table has and a page of notes has not."""
    columns = ([*filter(None, column)] for column in zip_longest(*rows[:LAYOUT_ROWS]))
    counts = ((sum(map(is_number, cells)), len(cells)) for cells in columns)
    return sum(numbers for numbers, cells in counts if 2 * numbers >= cells) > 1


def open_json(content: Content) -> Grid:
    """An array of JSON objects, or one object on each line. A nested key is named `outer.inner`."""
    with content.open() as file:
        text = file.read().decode("utf-8-sig").strip()
    if text.startswith("{"):
        text = "[" + re.sub(r"\}[ \t\r]*\n(?=\s*\{)", "},\n", text) + "]"
    try:  # Whole numbers stay text, or pandas would round long ones beside a gap.
        records = json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        raise ValueError(f"this JSON is malformed in line {error.lineno}: {error.msg}.") from error
    is_records = records and all(isinstance(record, dict) for record in records)
    if not is_records or (len(records) == 1 and _holds_columns(records[0])):
        raise InputError(
            'this JSON is not a list of records, such as [{{"x": 1}}, {{"x": 2}}]. Save it as '
            'one, as to_json(orient="records") does in pandas.'
        )
    frame = pd.json_normalize(records).astype(object).fillna("")
    rows = [[_spell(cell) for cell in row] for row in frame.to_numpy()]
    return _in_memory(list(frame.columns), rows, frame.shape[1])


def _holds_columns(record: dict[str, object]) -> bool:
    return any(isinstance(value, list | dict) for value in record.values())


def _in_memory(header: Row | None, rows: Sequence[Row], width: int) -> Grid:
    table = to_table(rows, width)
    return Grid(header, table[:SAMPLE_ROWS], lambda: [table], lambda _: table)


def _spell(cell: object) -> str:
    """A typed cell as text that reads back exactly, whatever the decimal mark."""
    text = str(pd.Timedelta(cell) if isinstance(cell, datetime.timedelta) else cell).strip()
    if isinstance(cell, float):
        return text + "0" if re.fullmatch(AMBIGUOUS, text) else text.removesuffix(".0")
    return text
