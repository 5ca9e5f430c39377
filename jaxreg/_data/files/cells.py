"""A column of text, and its conversion to the type that was found for it."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from ..._runtime.messages import Message
from ..markers import MARKERS, MISSING, MISSING_AMONG_VALUES
from .dates import parse_dates, parse_durations
from .numbers import PLAIN, parse_numbers, respell
from .strings import among, matches, rewritten, without

TRUTH = "(?i:true|false)"


@dataclass(frozen=True)
class ColumnType:
    """What a column holds, and how that is written."""

    kind: Literal["empty", "text", "code", "truth", "plain", "number", "date", "duration"]
    """A `plain` number is parsed as it stands, and any other `number` must be respelled first."""
    form: str = ""
    """A date's format, or a number's decimal mark if any cell has one."""
    unit: str = ""
    words: frozenset[str] = frozenset()
    """The markers, such as NA, that are words in this column and do not mean "missing"."""
    doubt: Message | str = field(default="", compare=False)
    """What the cells leave undecided, and how the user can decide it."""

    def __str__(self) -> str:
        if self.kind in ("plain", "number"):
            mark = {"": "", ".": " with a decimal point", ",": " with a decimal comma"}[self.form]
            return f"numbers{mark}" + (f" in {self.unit}" if self.unit else "")
        names = {"date": f"dates as {self.form}", "duration": "durations", "truth": "booleans"}
        return names.get(self.kind, "text")

    @property
    def is_verbatim(self) -> bool:
        """Whether the cells mean the same to `fit` if they reach it as text."""
        return self.kind in ("empty", "text", "code", "truth", "plain")


@dataclass
class Cells:
    """Some rows of one column of text."""

    written: pa.ChunkedArray
    na_values: Collection[str]
    start: int = 0
    """The position of the first of these rows in its file."""

    @cached_property
    def texts(self) -> pa.Array:
        """Trimmed and in one Unicode form, so that cells which look alike are one level."""
        cells = without(pc.utf8_trim_whitespace(self.written), (*MISSING, *self.na_values))
        return rewritten(
            cells, lambda text: unicodedata.normalize("NFC", text).replace("\xa0", " ")
        )

    @cached_property
    def values(self) -> pa.Array:
        """The cells, with null for every marker of a missing value."""
        if self.bare_numbers is not None:
            return self.written
        return without(self.texts, self.markers) if self.markers else self.texts

    @cached_property
    def markers(self) -> set[str]:
        """The cells, such as NA, that may be either words or missing values."""
        if self.bare_numbers is not None:
            return set()
        found = self.texts.filter(among(self.texts, MISSING_AMONG_VALUES))
        return set(pc.unique(found).to_pylist())

    @cached_property
    def numbers(self) -> pa.Array | None:
        """The values as numbers, if they are all plain ones."""
        return parse_numbers(self.values) if self.bare_numbers is None else self.bare_numbers

    @cached_property
    def bare_numbers(self) -> pa.Array | None:
        """The cells as numbers, if they are plain ones with no space or marker among them."""
        # Arrow parses NaN, and a column of nothing else must not pass for one of numbers.
        if self.na_values or self.written[0].as_py() in MARKERS:
            return None
        return parse_numbers(self.written)

    def locate(self, cell: str) -> Message:
        """`cell` and its row, for a message."""
        row = pc.index(self.texts, cell).as_py()
        return (
            Message("{cell!r} in {row}", cell=cell, row=self.start + row)
            if row >= 0
            else Message("{cell!r}", cell=cell)
        )

    def convert(self, to: ColumnType) -> tuple[pa.Array, str | None]:
        """The typed column and None, or else text and the first cell that is not of the type."""
        if to.kind in ("plain", "number"):
            return self._to_numbers(to)
        if to.kind in ("empty", "text", "code"):
            texts = without(self.texts, self.markers - to.words)
            if to.kind != "text" and texts.null_count == len(texts):
                return pa.nulls(len(texts), pa.float64()), None
            return _as_codes(texts) if to.kind == "code" else texts, None
        values = self.values
        if to.kind == "truth":
            typed = pc.if_else(matches(values, TRUTH), matches(values, "(?i:true)"), None)
        else:
            typed = parse_dates(values, to.form) if to.kind == "date" else parse_durations(values)
        if typed.null_count == values.null_count:
            return typed, None
        return values, _first(values, pc.is_null(typed))

    def _to_numbers(self, to: ColumnType) -> tuple[pa.Array, str | None]:
        if to.kind == "plain":
            plain, numbers = self.values, self.numbers
        else:
            # The good cells are respelled even if the column stays text, for `fit` then sees a
            # column of numbers with a bad cell, which it names.
            plain = respell(self.values, to.form or ".", to.unit)
            numbers = parse_numbers(plain)
        if numbers is None:
            return plain, _first(plain, pc.invert(matches(plain, PLAIN)))
        if codes := [float(cell) for cell in self.na_values if re.fullmatch(PLAIN, cell)]:
            is_code = pc.is_in(numbers.cast(pa.float64(), safe=False), pa.array(codes))
            numbers = pc.if_else(is_code, None, numbers)  # -999 also stands for -999.0.
        return numbers, None


def _as_codes(texts: pa.Array) -> pa.Array:
    """Numbers, if each one prints as it was written. So 007 and 250.10 stay text."""
    distinct = pc.unique(texts).drop_null()
    numbers = parse_numbers(distinct)
    if numbers is None or list(map(str, numbers.to_pylist())) != distinct.to_pylist():
        return texts
    return texts.cast(numbers.type)


def _first(cells: pa.Array, chosen: pa.Array) -> str | None:
    found = cells.filter(chosen).drop_null()
    return found[0].as_py() if len(found) else None
