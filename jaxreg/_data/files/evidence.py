"""Counts of how a column's cells are written, and the type that they point to."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from ..._runtime.messages import Message
from .cells import TRUTH, Cells, ColumnType
from .dates import DATE, DURATION, FORMATS, ISO, parse_dates
from .numbers import AMBIGUOUS, CURRENCY, NUMBER, PLAIN, split_units
from .strings import matches

MANY_LEVELS = 10
"""With no more distinct cells than this, "1 Story" and "2 Story" are levels and have no unit."""
LAST_SURE_YEAR = 2039
"""The two digits of a later year, up to 68, are as likely to mean the century before."""
_STARTS_AS_VALUE = rf"(?:[^A-Za-z]|{CURRENCY}|(?i:inf)|{TRUTH}).*"


@dataclass
class Evidence:
    """What the rows seen so far show of one column."""

    given_format: str | None = None
    n_values: int = 0
    rows: Counter[str] = field(default_factory=Counter)
    """How many are "truth", "duration" or "plain", and how many show the mark "." or ","."""
    units: Counter[str] = field(default_factory=Counter)
    """How many are numbers with each unit, or with none."""
    formats: Counter[str] = field(default_factory=Counter)
    """How many are dates in each format."""
    markers: set[str] = field(default_factory=set)
    with_units: set[str] = field(default_factory=set)
    """A few distinct cells that have a unit."""
    ambiguous: str = ""
    """The first number, such as 1,234, whose mark may part decimals or thousands."""
    first_date: str = ""
    far_dates: dict[str, str] = field(default_factory=dict)
    """By format, a date whose century is in doubt."""

    def add(self, cells: Cells) -> None:
        n_values = len(cells.values) - cells.values.null_count
        self.n_values += n_values
        self.markers |= cells.markers
        if not n_values:
            return
        if (form := self.given_format) and _count_dates(cells.values.drop_null()[:64], form):
            self.formats[form] += _count_dates(cells.values, form)
        if cells.numbers is not None:
            self.units[""] += n_values
            self.rows["plain"] += n_values
            if pa.types.is_floating(cells.numbers.type) and self._shows_point(
                cells.values, cells.numbers
            ):
                self.rows["."] += n_values
            return
        distinct, counts = pc.value_counts(cells.values.drop_null()).flatten()
        is_date = matches(distinct, DATE)
        self._add_dates(distinct.filter(is_date), counts.filter(is_date))
        # Most words are told from any value by their first letters, which saves time on IDs.
        may_be_value = pc.and_not(matches(distinct, _STARTS_AS_VALUE), is_date)
        distinct, counts = distinct.filter(may_be_value), counts.filter(may_be_value)
        if len(distinct):
            for name, pattern in {"truth": TRUTH, "duration": DURATION, "plain": PLAIN}.items():
                self.rows[name] += _count(counts, matches(distinct, pattern))
            self._add_numbers(distinct, counts)

    def _shows_point(self, plain: pa.Array, numbers: pa.Array) -> bool:
        """Whether one of these plain numbers has a point that cannot part thousands."""
        if self.rows["."]:
            return True
        # A regular expression would take several times as long as parsing them did.
        points, sizes = pc.find_substring(plain, "."), pc.abs(numbers)
        marked = pc.greater_equal(points, 0)
        three_digits = pc.equal(pc.subtract(pc.binary_length(plain), points), 4)
        may_group = pc.and_(three_digits, pc.and_(pc.greater_equal(sizes, 1), pc.less(sizes, 1000)))
        if (first := pc.index(marked, True).as_py()) < 0:
            return False
        if pc.any(pc.and_not(marked, may_group)).as_py() or not re.fullmatch(
            AMBIGUOUS, plain[first].as_py()
        ):
            return True
        self.ambiguous = self.ambiguous or plain[first].as_py()
        return False

    def _add_numbers(self, distinct: pa.Array, counts: pa.Array) -> None:
        digits, units = split_units(distinct)
        point, comma = (matches(digits, NUMBER[mark]) for mark in ".,")
        self.rows["."] += _count(counts, pc.and_not(point, comma))
        self.rows[","] += _count(counts, pc.and_not(comma, point))
        if not self.ambiguous and len(found := distinct.filter(matches(digits, AMBIGUOUS))):
            self.ambiguous = found[0].as_py()
        numbers = pa.table({"cell": distinct, "unit": units, "rows": counts}).filter(
            pc.or_(point, comma)
        )
        commonest = pc.value_counts(numbers["unit"]).sort("descending", by="counts")[:3]
        for unit in {"", *commonest.field("values").to_pylist()}:
            own = numbers.filter(pc.equal(numbers["unit"], unit))
            self.units[unit] += pc.sum(own["rows"], min_count=0).as_py()
            if unit and len(self.with_units) <= MANY_LEVELS:
                self.with_units.update(own["cell"][: MANY_LEVELS + 1].to_pylist())

    def _add_dates(self, distinct: pa.Array, counts: pa.Array) -> None:
        if not len(distinct):
            return
        self.first_date = self.first_date or distinct[0].as_py()
        for form, pattern in FORMATS.items():
            if form == self.given_format or not len(distinct):
                continue
            fits = matches(distinct, pattern)
            if form == ISO:  # No other format competes for these, so they need not be parsed.
                self.formats[ISO] += _count(counts, fits)
                distinct, counts = distinct.filter(pc.invert(fits)), counts.filter(pc.invert(fits))
            elif len(own := distinct.filter(fits)):
                dates = parse_dates(own, form)
                self.formats[form] += _count(counts.filter(fits), dates.is_valid())
                if "%y" in form and len(
                    far := own.filter(pc.greater(pc.year(dates), LAST_SURE_YEAR))
                ):
                    self.far_dates.setdefault(form, far[0].as_py())

    @property
    def unit(self) -> str | None:
        """The unit of the numbers, "" if they have none, or None if most cells are no numbers."""
        unit = max(filter(None, self.units), key=self.units.__getitem__, default="")
        if re.fullmatch(CURRENCY, unit):  # A bare amount is taken to be in the same currency.
            return unit if self._is_most(self.units[unit] + self.units[""]) else None
        if unit and self._is_most(self.units[unit]) and len(self.with_units) > MANY_LEVELS:
            return unit
        return "" if self._is_most(self.units[""]) else None

    @property
    def has_amounts(self) -> bool:
        """Whether most cells are numbers with one unit, be they too few to tell from levels."""
        return any(unit and self._is_most(count) for unit, count in self.units.items())

    @property
    def mark(self) -> str:
        """The decimal mark that most of the cells which leave no doubt have, if any."""
        return max(".,", key=self.rows.__getitem__) if self.rows["."] or self.rows[","] else ""

    def type(self, decimal: str | None, marks: Collection[str], missing: set[str]) -> ColumnType:
        """The type that suits most of the cells.

        Args:
            decimal: The decimal mark that the user gave.
            marks: Those that the rest of the table points to.
            missing: The markers that the table has among numbers.
        """
        words = frozenset(self.markers - missing)
        if not self.n_values:
            return ColumnType("empty", words=words)
        if self.given_format and self._is_most(self.formats[self.given_format]):
            return ColumnType("date", self.given_format)
        if self._is_most(max(self.formats.values(), default=0)):
            form, doubt = self._date_format()
            return (
                ColumnType("text", words=words, doubt=doubt) if doubt else ColumnType("date", form)
            )
        if self._is_most(self.rows["duration"]):
            return ColumnType("duration")
        if self._is_most(self.rows["truth"]):
            return ColumnType("truth")
        if (unit := self.unit) is None:
            return ColumnType("text", words=words)
        if unit and self.units[""] and not re.fullmatch(CURRENCY, unit):
            doubt = f"only some of its numbers end in {unit!r}. Write it after all or none."
            return ColumnType("text", words=words, doubt=doubt)
        if (mark := decimal or self._decimal_mark(marks)) is None:
            return ColumnType(
                "number", unit=unit, doubt=Message("Pass `decimal='.'` or `decimal=','`.")
            )
        is_plain = not unit and self.rows["plain"] == self.units[""]
        is_plain = is_plain and not (mark == "," and self.ambiguous)
        return ColumnType("plain" if is_plain else "number", mark, unit)

    def _decimal_mark(self, marks: Collection[str]) -> str | None:
        if not self.ambiguous:
            return self.mark
        if self.mark:
            # Among decimal points, 2,5 is a bad cell. Among commas, 2.5 would pass for a number.
            return None if self.mark == "," and self.rows["."] else self.mark
        return next(iter(marks)) if len(marks) == 1 else None

    def _date_format(self) -> tuple[str, Message | str]:
        """The format that fits the most rows, and any doubt about it."""
        (best, most), *others = self.formats.most_common()
        if rivals := [form for form, count in others if count == most]:
            choices = Message("`dates={form!r}`", form=best)
            for form in rivals:
                choices = Message("{others} or `dates={form!r}`", others=choices, form=form)
            doubt = "dates such as {date!r} can be read in several ways. Pass {choices}."
            return best, Message(doubt, date=self.first_date, choices=choices)
        if best in self.far_dates:
            return best, Message(
                "the century of {date!r} is in doubt. Write the years in full, or pass "
                "`dates={form!r}` if they all lie in 1969 to 2068.",
                date=self.far_dates[best],
                form=best,
            )
        return best, ""

    def _is_most(self, n_rows: int) -> bool:
        return 2 * n_rows > self.n_values


def _count(counts: pa.Array, chosen: pa.Array) -> int:
    return pc.sum(counts.filter(chosen), min_count=0).as_py()


def _count_dates(cells: pa.Array, form: str) -> int:
    return len(parse_dates(cells, form).drop_null())
