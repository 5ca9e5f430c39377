"""Where the table starts among a file's first rows, and which row is its header."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple, NoReturn

from ..._runtime.messages import InputError
from ..markers import MARKERS
from .cells import TRUTH
from .dates import DATE, DURATION
from .numbers import PLAIN, is_number

Row = Sequence[str]

LAYOUT_ROWS = 100
"""How many filled rows are looked at."""

_OTHER_VALUE = re.compile(f"{DATE}|{DURATION}|{TRUTH}")


class Layout(NamedTuple):
    header: Row | None
    start: int
    """The position of the first row that belongs to the table and is not its header."""
    width: int


def is_value(cell: str) -> bool:
    """Whether `cell` is a number, a date or a boolean, in any spelling."""
    return is_number(cell := cell.strip()) or _OTHER_VALUE.fullmatch(cell) is not None


def is_note(row: Row) -> bool:
    """Whether a row that does not fit the table is safely left out: empty, a comment or a fence."""
    text = "".join(row).strip()
    if re.match(r"#\w", text):  # A row of data may start with #N/A or #ff0000.
        return not any(map(is_value, row[1:]))
    return not text or text.startswith(("#", "```"))


def usual_width(rows: Sequence[Row]) -> int:
    """The row length that accounts for the most cells, which titles do not."""
    counts = Counter(len(row) for row in rows if not is_note(row)) or Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width] * width, width), default=0)


def find_layout(
    rows: Sequence[Row], lines: Sequence[int], header: bool | None, na_values: Collection[str]
) -> Layout:
    """The table among `rows`, which end on these `lines`. A doubtful header is refused."""
    filled = [i for i, row in enumerate(rows[: 20 * LAYOUT_ROWS]) if "".join(row).strip()]
    if not filled:
        raise InputError("the file is empty, or has nothing below the lines that `skip` passes.")
    top = _Top(rows[: filled[:LAYOUT_ROWS][-1] + 1], lines, MARKERS | set(na_values))
    if header is False:
        return Layout(None, filled[0], top.width)
    found = top.find_header(bool(header))
    if found is None:
        return Layout(None, next((i for i in filled if not top.is_title(i)), 0), top.width)
    return Layout(rows[found], found + 1, top.width)


class _Top:
    """The first rows of a file. A header shows itself by having words above columns of values."""

    def __init__(self, rows: Sequence[Row], lines: Sequence[int], markers: Collection[str]) -> None:
        self.rows = [[cell.strip() for cell in row] for row in rows]
        self.lines, self.markers, self.width = lines, markers, usual_width(rows)
        self.full = [i for i, row in enumerate(self.rows) if len(row) == self.width and any(row)]
        columns = range(self.width)
        self.used = [j for j in columns if any(self.rows[i][j] for i in self.full)]
        middle = self.full[len(self.full) // 2] if self.full else 0
        body = {j: self.below(middle - 1, j) for j in self.used}
        self.numeric = [
            j for j, cells in body.items() if 2 * sum(map(is_value, cells)) > len(cells)
        ]

    def find_header(self, is_certain: bool) -> int | None:
        """The header's position, if there is one. The user may be certain that there is."""
        first = next((i for i in self.full if 2 * self.count(i)[0] > len(self.numeric)), None)
        if first is None:
            return self._among_words(is_certain)
        # Of several comments only the last can hold the names, as NumPy writes them.
        earlier_comments = [i for i in range(first) if self.is_comment(i)][:-1]
        above = [i for i in range(first) if i not in earlier_comments]
        if above := [i for i in above if self._may_be_header(i, first, is_certain)]:
            top = max(above, key=self._rank)
            if not is_certain and top in self.full:
                self._check_header(top, first)
            return top
        top = next(i for i in self.full if not self.is_title(i))
        if is_certain or self._heads_an_index(top):
            return top
        if self.count(top)[1] or self._stands_out(top):
            self._refuse(top)
        return None

    def below(self, i: int, j: int) -> list[str]:
        """The cells of column `j` below row `i`, but for missing ones."""
        cells = (self.rows[k][j] for k in self.full if k > i)
        return [cell for cell in cells if cell not in self.markers]

    def count(self, i: int) -> tuple[int, int]:
        """How many values and how many words row `i` has in the columns of values."""
        cells = [cell for j in self.numeric if (cell := self.rows[i][j]) not in self.markers]
        values = sum(map(is_value, cells))
        return values, len(cells) - values

    def recurring(self, i: int) -> int:
        """How many words of row `i` come again below it, in rows that are not copies of it."""
        row = self.rows[i]
        others = [
            self.rows[k] for k in self.full if k > i and (self.rows[k] != row or not self.numeric)
        ]
        words = (j for j in self.used if row[j] not in self.markers and not is_value(row[j]))
        return sum(any(other[j] == row[j] for other in others) for j in words)

    def is_comment(self, i: int) -> bool:
        return "".join(self.rows[i]).startswith("#")

    def is_title(self, i: int) -> bool:
        """Whether row `i` is a note, or a lone word where the table has a value or no such row."""
        row = self.rows[i]
        filled = [j for j, cell in enumerate(row) if cell]
        is_lone = len(filled) == 1 < len(self.used) and not is_value(row[filled[0]])
        if len(row) != self.width:
            return is_lone or is_note(row)
        return is_lone and filled[0] in self.numeric and row[filled[0]] not in self.markers

    def _variety(self, i: int) -> int:
        return len(set(self.rows[i]) - {""})

    def _may_be_header(self, i: int, first: int, is_certain: bool) -> bool:
        row = self.rows[i]
        if len(row) != self.width:
            return 2 * self._variety(i) > self._variety(first) and not is_note(row)
        if not any(row[1:]) and (len(self.used) > 1 or not row[0]):
            return False
        return is_certain or bool(self.count(i)[1]) or self._heads_an_index(i)

    def _rank(self, i: int) -> tuple[int, ...]:
        """Titles, group names and units stand around the names, but hold fewer different words."""
        fits = i in self.full
        variety = self._variety(i) + (fits and self._heads_an_index(i))
        empty_lines_above = sum(not any(row) for row in self.rows[:i])
        return fits, variety, not self.is_comment(i), empty_lines_above

    def _check_header(self, top: int, first: int) -> None:
        values, words = self.count(top)
        # A row of data with a bad cell has values too, or else only words that come again.
        has_only_levels = words <= self.recurring(top) == len(self.used) - len(self.numeric)
        if (values >= words or has_only_levels) and not self._heads_an_index(top):
            self._refuse(top)
        second = next(i for i in self.full if i > top)
        values, words = self.count(second)
        if second < first and words > values and not self.recurring(second):
            line = self.lines[second]
            raise InputError(
                "line {line}, {second}, has words where the rows below it have values. If it is a "
                "row of units, delete it, or pass `skip={line}` with `names=`. If it holds the "
                "names, pass `skip={other}`. If it is data, pass `header=True`.",
                line=line,
                second=self._shown(second),
                other=line - 1,
            )

    def _among_words(self, is_certain: bool) -> int | None:
        """In a table of nothing but words, the header is a first row whose cells do not recur."""
        rows = [i for i in self.full if not self.is_comment(i)] or self.full
        top = next((i for i in rows if any(self.rows[i][1:]) or len(self.used) == 1), rows[0])
        recurring = 0 if is_certain else self.recurring(top)
        if 0 < 2 * recurring <= len(self.used):
            self._refuse(top)
        return None if recurring else top

    def _heads_an_index(self, i: int) -> bool:
        """Whether row `i` is a header as pandas and R write one: blank above the rows' labels."""
        corner, *names = (self.rows[i][j] for j in self.used)
        labels = [self.rows[k][self.used[0]] for k in self.full if k > i]
        if not corner and all(names) and all(labels) and len(set(labels)) == len(labels):
            is_words = not (self.count(i)[0] or self.recurring(i)) and "." not in "".join(labels)
            return (
                is_words or _counts_up(labels, 0) or _counts_up(labels, 1) or _counts_up(names, 0)
            )
        # Without its index, pandas heads the columns of a bare array 0, 1, 2, ...
        last = self.rows[self.full[-1]]
        return (
            bool(names)
            and _counts_up([corner, *names], 0)
            and all("." in last[j] for j in self.used)
        )

    def _stands_out(self, i: int) -> bool:
        """Whether row `i`, with no words above values, is still unlike the rows below it."""
        row = self.rows[i]
        numbers = {j: float(row[j]) for j in self.numeric if re.fullmatch(PLAIN, row[j])}
        if not self.count(i)[0]:
            return any(cell not in self.markers for cell in row) and not self.recurring(i)
        if not row[self.used[0]] and len(self.below(i, self.used[0])) == len(self.full) - 1:
            return True
        if len(numbers) < 2 or not all(a < b for a, b in pairwise(numbers.values())):
            return False
        if all(re.fullmatch(r"(19|20)\d\d", row[j]) for j in numbers):  # Years.
            return len({b - a for a, b in pairwise(numbers.values())} - {1, 5, 10}) == 0
        enough = len(numbers) > 2 or len(self.full) > 10
        return enough and all(_is_apart(row[j], self.below(i, j)) for j in numbers)

    def _shown(self, i: int) -> str:
        return repr(", ".join(self.rows[i])[:80])

    def _refuse(self, i: int) -> NoReturn:
        raise InputError(
            "cannot tell whether line {lines}, {i}, holds names or data. Pass `header=True` or "
            "`header=False`.",
            lines=self.lines[i],
            i=self._shown(i),
        )


def _counts_up(cells: Sequence[str], start: int) -> bool:
    return list(cells) == [str(start + k) for k in range(len(cells))]


def _is_apart(cell: str, others: Sequence[str]) -> bool:
    """Whether a number is whole where most `others` have decimals, or dwarfs them all."""
    if cell.isdecimal() and 2 * sum(bool(re.search(r"[.,]\d", c)) for c in others) > len(others):
        return True
    sizes = [abs(float(other)) for other in others if re.fullmatch(PLAIN, other)]
    return len(sizes) > 1 and float(cell) > 10 * max(sizes)
