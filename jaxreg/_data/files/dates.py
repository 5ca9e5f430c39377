"""Dates and durations as people write them."""

import re

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

ISO = "ISO8601"
DURATION = r"-?\d+ days(?: \+?\d\d:\d\d:\d\d(?:\.\d+)?)?"
"""The pattern of a duration, as pandas writes it."""

_OFFSET = r":\d\d(\.\d+)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)$"
_ORDERS = ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d")
_DAYS = (
    *(order.replace("/", gap) for order in _ORDERS for gap in "/.-"),
    *(order.replace("/", gap) for order in ("%d/%b/%Y", "%d/%b/%y") for gap in "/- "),
    *("%b %d, %Y", "%d%b%Y", "%Y年%m月%d日"),
)
_TIMES = (" %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")


def _pattern(form: str) -> str:
    # Unless its day and month are padded, 1.2.10 is a version.
    part = r"\d\d" if "." in form and "%y" in form else r"\d\d?"
    fields = {"%d": part, "%m": part, "%Y": r"\d{4}", "%y": r"\d\d", "%b": "[A-Za-z]{3,9}"}
    return re.sub(r"%.|\.", lambda found: fields.get(found[0], r"\."), form) + r"(?: \d.*)?"


FORMATS = {ISO: r"\d{4}[-/]\d\d?[-/]\d\d?(?:[T ]\d.*)?"} | {day: _pattern(day) for day in _DAYS}
"""The formats that are recognised, and the pattern of each. A time of day may follow."""
DATE = "|".join(dict.fromkeys(FORMATS.values()))


def parse_dates(cells: pa.Array, form: str) -> pa.Array:
    """The dates in this format, with or without a time, and null for each other cell.

    If any time has an offset, all are in the zone UTC.
    """
    if "%b" in form:
        cells = pc.replace_substring_regex(cells, "([A-Za-z]{3})[A-Za-z]+", r"\1")
    texts = cells.to_pandas()

    def parse(texts: pd.Series, form: str) -> pd.Series:
        dates = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
        return dates.dt.tz_localize(None).dt.as_unit("us")

    dates = parse(texts, form)
    for time in _TIMES if form in _DAYS else ():
        if len(rest := texts[dates.isna() & texts.str.contains(":")]):
            dates[rest.index] = parse(rest, form + time)
    has_offset = pc.any(pc.match_substring_regex(cells, _OFFSET)).as_py()
    return pa.array(dates.dt.tz_localize("UTC") if has_offset else dates)


def parse_durations(cells: pa.Array) -> pa.Array:
    """The durations, and null for each other cell."""
    texts = cells.to_pandas()
    return pa.array(pd.to_timedelta(texts.where(texts.str.fullmatch(DURATION))).dt.as_unit("us"))
