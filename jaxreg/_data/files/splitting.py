"""Lines of text become rows of cells, with no row lost in a stray quote."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .layout import Row, is_note, is_value, usual_width
from .numbers import PLAIN

LONGEST_CELL = 1 << 24
"""In characters. It bounds the memory that a quote which is never closed can take."""


class Record(NamedTuple):
    cells: Row
    lines: Sequence[str]
    """Its text, which has several lines if a quoted cell has."""
    end: int
    """The number of its last line."""


def split(lines: Iterable[str], separator: str, skipped: int = 0) -> Iterator[Record]:
    """The records in `lines`, which follow `skipped` others. An empty line has no cells."""
    for record in _split_leniently(lines, separator, skipped):
        if len(record.lines) > 1 or (record.cells and record.cells[-1].endswith(("\n", "\r"))):
            _check_quotes(record, separator)
        yield record


def find_separator(lines: Sequence[str]) -> str:
    """The separator that gives most rows one length. Commas also occur in numbers."""

    def tried(separator: str) -> tuple[float, list[Row]]:
        rows = [record.cells for record in _split_leniently(lines, separator)]
        rows = [row for row in rows if not is_note(row)]
        width = usual_width(rows)
        table = [row for row in rows if len(row) == width > 1]
        return len(table) / max(len(rows), 1), table

    results = {separator: tried(separator) for separator in "\t;|,"}
    best = max(results, key=lambda separator: _merit(*results[separator]))
    share, table = results[best]
    run_of_numbers = re.compile(rf"\s*{PLAIN}(\s+{PLAIN}){{2,}}\s*")
    if best == "\t" and table and any(map(run_of_numbers.fullmatch, table[-1])):
        return " "
    if share < 1 and (spaced := tried(" "))[0] >= 0.5 and any(map(is_value, spaced[1][-1])):
        return " " if _merit(*spaced) > _merit(share, table) else best
    return best


def _merit(share: float, table: Sequence[Row]) -> tuple[bool, bool, int, float]:
    """Of two separators that fit most rows, the better fits all, or finds a header or values."""
    first, last = (sum(map(is_value, table[i])) if share > 0.5 else 0 for i in (0, -1))
    return share == 1, first < last, last, share


def _split_leniently(lines: Iterable[str], separator: str, skipped: int = 0) -> Iterator[Record]:
    taken: list[str] = []

    def take(line: str) -> str:
        taken.append(line)
        return _evened(line, separator)

    reader = csv.reader(map(take, lines), delimiter=separator, skipinitialspace=True)
    while True:
        limit = csv.field_size_limit(LONGEST_CELL)  # The whole process shares this setting.
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise _stray_quote(skipped + reader.line_num - len(taken) + 1, taken[0]) from error
        finally:
            csv.field_size_limit(limit)
        if cells is None:
            return
        yield Record(cells, taken, skipped + reader.line_num)
        taken = []


def _evened(line: str, separator: str) -> str:
    return line.strip().replace("\t", " ") + "\n" if separator == " " else line


def _check_quotes(record: Record, separator: str) -> None:
    """A cell may span lines if its quotes pair up, and if those lines are not rows themselves."""
    lines = [_evened(line, separator) for line in record.lines]
    gap = re.escape(separator)
    cell = rf' *+(?:"(?:[^"]++|"")*+"(?:(?!{gap}) )*|[^"{gap}][^{gap}]*+|)'
    first, *others = (re.split(gap + "+" * (separator == " "), line) for line in lines)
    values = [j for j, text in enumerate(first) if is_value(text.replace('"', ""))]
    holds_a_row = values and any(
        len(row) == len(first) == len(record.cells)
        and all(is_value(row[j].replace('"', "")) for j in values)
        for row in others
    )
    if holds_a_row or not re.fullmatch(rf"{cell}(?:{gap}{cell})*+\s*", "".join(lines)):
        raise _stray_quote(record.end - len(lines) + 1, record.lines[0])


def _stray_quote(line: int, text: str) -> ValueError:
    return ValueError(
        f"a quote opens in line {line}, {text.strip()[:80]!r}, and is not closed there, so the "
        "rows after it would be lost in one cell. Close or delete it."
    )
