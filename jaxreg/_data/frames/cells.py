"""Reading one column as numbers or as dates, whatever type it arrived in."""

import datetime
import math
from collections.abc import Callable, Container
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..._runtime.messages import InputError, Message
from ..markers import is_marker
from ..schema import plain
from ..terms import MAX_WIDTH, Kind
from .frame import Values

type RowNamer = Callable[[Any], Message]

_DAY = np.timedelta64(1, "D")
_TRUTH = {"true": 1.0, "false": 0.0}
_TIMES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64, pd.Period)
_MANY_NUMBERS = 10


@dataclass(frozen=True)
class Cells:
    """A column as its distinct cells, so that Python looks at each once, not at every row."""

    distinct: list[Any]
    codes: np.ndarray
    """Each row's position in `distinct`, or -1 where it is missing or blank."""

    def spread(self, per_cell: Any, missing: Any, dtype: Any) -> np.ndarray:
        """One value for each row, from one for each distinct cell."""
        return np.array([*per_cell, missing], dtype=dtype)[self.codes]

    def counts(self, rows: np.ndarray | None = None) -> np.ndarray:
        """How many of these rows hold each distinct cell, and last how many are missing."""
        codes = self.codes if rows is None else self.codes[rows]
        return np.roll(np.bincount(codes + 1, minlength=len(self.distinct) + 1), -1)

    def without_markers(self, levels: Container[object] = ()) -> "Cells":
        """With cells such as NA and ? as missing, unless they are among the `levels`."""
        marked = [
            is_marker(c) and c not in levels and c.strip() not in levels for c in self.distinct
        ]
        if not any(marked):
            return self
        return Cells(self.distinct, np.where(self.spread(marked, False, bool), -1, self.codes))


def split_cells(values: Values, what: Message) -> Cells:
    if isinstance(values, pd.Categorical):
        codes, found = values.codes.astype(np.intp), values.categories.array
    else:
        try:
            codes, found = pd.factorize(values)  # type: ignore[arg-type]
        except (TypeError, NotImplementedError) as error:
            raise InputError(
                "{what} holds lists or the like; give one value a cell.", what=what
            ) from error
    if found.dtype.kind == "M":
        return Cells(list(pd.DatetimeIndex(found)), codes)
    distinct = list(np.asarray(found))
    blank = [i for i, cell in enumerate(distinct) if isinstance(cell, str) and not cell.strip()]
    if blank:
        codes = np.where(np.isin(codes, blank), -1, codes)
    return Cells(distinct, codes)


def parse_number(cell: object) -> float | None:
    """The number that a cell holds or spells, if any."""
    if isinstance(cell, str):
        try:
            # Python reads "2020_01" as a number, but in data it is a code.
            return None if "_" in cell else float(cell) if cell.strip() else math.nan
        except ValueError:
            return None
    if isinstance(cell, Real | Decimal | np.bool_) and not isinstance(cell, np.timedelta64):
        return float(cell)
    return None


def parse_number_or_truth(cell: object) -> float | None:
    number = parse_number(cell)
    return _TRUTH.get(str(cell).strip().lower()) if number is None else number


def infer(
    values: Values, what: Message, row: RowNamer, remedy: str
) -> tuple[Kind, np.ndarray | Cells]:
    """A column's kind, with its numbers or, for a category, its cells."""
    if isinstance(values, pd.Categorical):
        return "category", split_cells(values, what)
    if values.dtype.kind in "fiub":
        return "number", to_numbers(values, what, row)
    if values.dtype.kind in "Mm":
        return "date", to_days(values, what, row, zone_of(values))
    if values.dtype.kind == "c":
        raise InputError("{what} holds complex numbers; split it into its real parts.", what=what)
    cells = split_cells(values, what)
    sample = cells.distinct[: 2 * MAX_WIDTH]  # Enough to tell, and quick on a million IDs.
    if sample and all(isinstance(cell, _TIMES) for cell in sample):
        return "date", to_days(values, what, row, zone_of(values))
    if _mostly_numbers(sample, cells):
        problem = (
            "is mostly numbers, but holds {cell}. Correct that cell or blank it" + f"{remedy}."
        )
        return "number", _parse(cells, parse_number, what, row, problem)
    return "category", cells


def to_numbers(values: Values, what: Message, row: RowNamer) -> np.ndarray:
    """A column that has to be numbers, with NaN where missing. A numeric array is not copied."""
    dtype = values.dtype
    if dtype.kind not in "fiub":
        problem = "must be numbers, but holds {cell}. Correct that cell."
        cells = split_cells(values, what).without_markers()
        return _parse(cells, parse_number_or_truth, what, row, problem)
    if isinstance(values, np.ndarray):
        return values
    stored = np.dtype(getattr(dtype, "numpy_dtype", np.float64))
    if not np.any(values.isna()):
        return values.to_numpy(stored)
    return values.to_numpy(stored if stored.kind == "f" else np.float64, na_value=np.nan)


def zone_of(values: Values) -> str | None:
    """The time zone of a column of dates, or else of its first, by a name that pandas reads."""
    dates = pd.Series(values, copy=False).dropna()
    zone = getattr(dates.iloc[0], "tzinfo", None) if len(dates) else None
    if zone is None:
        return None
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)  # Of zoneinfo, or of pytz.
    return name or str(datetime.timezone(dates.iloc[0].utcoffset()))


def to_days(values: Values, what: Message, row: RowNamer, zone: str | None) -> np.ndarray:
    """Dates as days since 1970 in UTC, and durations in days, with NaN where missing.

    A time with no zone is one on the clock of `zone`. Where that is None, no time may have one.
    """

    def days(times: Any) -> Any:
        if not hasattr(times, "tz"):
            return times.to_numpy() / _DAY
        if zone is None and times.tz is not None:
            raise InputError(
                "{what} has times in the zone {tz}, but those that it is fitted on have none. "
                "Give both a zone with tz_localize, or neither.",
                what=what,
                tz=times.tz,
            )
        if zone is not None:
            times = (times if times.tz else _on_the_clock(times, zone, what)).tz_convert(None)
        return (times.to_numpy() - np.datetime64(0, "D")) / _DAY

    def parse(cell: Any) -> float | None:
        time = _parse_time(cell)
        return None if time is None else math.nan if time is pd.NaT else days(time)

    if values.dtype.kind in "Mm":
        return days((pd.DatetimeIndex if values.dtype.kind == "M" else pd.TimedeltaIndex)(values))
    problem = "must be dates or durations, but holds {cell}. Write it as 2011-01-31, or as 3 days."
    return _parse(split_cells(values, what).without_markers(), parse, what, row, problem)


def _on_the_clock(times: Any, zone: str, what: Message) -> Any:
    local = times.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    if np.any(unclear := pd.isna(local) & ~np.asarray(pd.isna(times))):
        time = times[unclear][0] if np.ndim(unclear) else times
        raise InputError(
            "{what} has {time}, which the clocks of {zone} skip or show twice. Write it with its "
            "offset from UTC, such as +01:00.",
            what=what,
            time=time,
            zone=zone,
        )
    return local


def _parse_time(cell: Any) -> Any:
    """A Timestamp, a Timedelta or NaT, or None if the cell is none of them."""
    if isinstance(cell, pd.Period):
        return cell.start_time
    if isinstance(cell, str):
        cell = cell.strip()
        try:
            if "day" in cell or cell.startswith("P"):
                return pd.Timedelta(cell)
            # Year first only, as 01/02/2011 means different days in different places.
            return pd.to_datetime(cell, format="ISO8601") if cell else pd.NaT
        except ValueError:
            return None
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        return pd.Timedelta(cell)
    return pd.Timestamp(cell) if isinstance(cell, datetime.date | np.datetime64) else None


def _parse(
    cells: Cells, parse: Callable[[Any], float | None], what: Message, row: RowNamer, problem: str
) -> np.ndarray:
    numbers = [parse(cell) for cell in cells.distinct]
    if None in numbers:
        bad = cells.spread([number is None for number in numbers], False, bool)
        if bad.any():  # A Categorical may list a cell that no row holds.
            first = bad.argmax()
            cell = Message(
                "{cell!r} in {at}", cell=plain(cells.distinct[cells.codes[first]]), at=row(first)
            )
            raise InputError("{what} " + problem, what=what, cell=cell)
    return cells.spread(numbers, np.nan, np.float64)


def _mostly_numbers(sample: list[Any], cells: Cells) -> bool:
    is_number = np.array([parse_number(cell) is not None for cell in sample], dtype=bool)
    if not is_number.any():
        return not sample
    counts = cells.counts()[: len(sample)]
    # The second test catches hundreds of numbers among still more rows that say "unknown".
    by_rows = 2 * counts[is_number].sum() > counts.sum()
    return bool(by_rows or is_number.sum() > max(_MANY_NUMBERS, len(sample) // 2))
