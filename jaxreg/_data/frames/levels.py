"""Finding a category's levels, and matching cells to them by label."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ..._runtime.messages import InputError, Message
from ..faults import gap_remedy
from ..markers import is_marker
from ..schema import plain
from ..terms import MAX_WIDTH, Column, Label
from .cells import Cells, RowNamer, parse_number, parse_number_or_truth
from .frame import positions_of

_ID_SHARE, _ID_ROWS = 0.7, 20
"""Text is taken for an ID if this share of it is distinct, over at least this many rows."""
_LEVELS_SHOWN = 10
_MISSING, _UNSEEN, _AMBIGUOUS, _MISSING_OR_LEVEL = -1, -2, -3, -4


def find_levels(
    name: Label, cells: Cells, counted: np.ndarray | None, *, declared: bool, ordered: bool
) -> tuple[Label, ...]:
    """The levels in the `counted` rows, with a last `None` if any of those is missing.

    A `declared` category is never taken for an ID, and an `ordered` one is not sorted.
    """
    counts = cells.counts(counted)
    seen, n_rows = np.flatnonzero(counts[:-1]), counts.sum()
    if not declared and len(seen):
        refuse_id(name, len(seen), n_rows, plain(cells.distinct[seen[0]]))
    if len(seen) > MAX_WIDTH:
        raise _too_wide(len(seen), f"{name!r}")
    levels: list[Any] = [plain(cells.distinct[i]) for i in seen]
    if all(isinstance(level, float) and level.is_integer() for level in levels):
        levels = [int(level) for level in levels]  # Whole numbers turn float beside a NaN.
    elif not all(isinstance(level, int | float) for level in levels):
        levels = list(dict.fromkeys(map(str, levels)))  # 1 and "1" are one level.
    if not ordered:
        numbers = list(map(parse_number, levels))  # The code 5 comes before 10, however it is held.
        by_value = all(number is not None and number == number for number in numbers)
        levels = [
            level for _, level in sorted(zip(numbers if by_value else levels, levels, strict=True))
        ]
    return (*levels, *([None] if counts[-1] else []))


def refuse_id(name: Label, n_levels: int, n_rows: int, example: Label) -> None:
    """Most such levels would fit one row each, and leave few rows for the other columns."""
    if n_rows >= _ID_ROWS and n_levels >= _ID_SHARE * n_rows:
        raise InputError(
            "Column {column!r} looks like an ID: {n_levels:,} different values in {n_rows:,} "
            "rows, such as {example!r}. Leave it out of `features`, convert it if it holds dates "
            "or amounts, or list it in `categorical` or `absorb` to fit every value.",
            column=name,
            n_levels=n_levels,
            n_rows=n_rows,
            example=example,
        )


def check_width(columns: list[Column]) -> None:
    width = sum(len(column.levels) for column in columns)
    if width > MAX_WIDTH:
        widest = sorted((c for c in columns if c.levels), key=lambda c: -len(c.levels))[:3]
        raise _too_wide(width, ", ".join(f"{c.name!r} ({len(c.levels):,})" for c in widest))


def match_levels(
    column: Column,
    cells: Cells,
    counted: np.ndarray | None,
    row: RowNamer,
    *,
    impute: bool,
    unseen: str,
    has_y: bool,
) -> np.ndarray:
    """Each row's level number. A row that is not `counted` and has no level gets 0."""
    levels, average = column.levels, len(column.levels)
    # Where training had no gaps, the average level is to a category what the mean is to a number.
    missing = average - 1 if levels[-1] is None else average if impute else _MISSING
    if missing == average and unseen != "average" and -1 in cells.codes:
        # Readers such as pandas turn the text NA into a gap, so a gap may be that level.
        missing = _MISSING_OR_LEVEL if any(map(is_marker, levels)) else missing
    per_cell = match_labels(cells.distinct, levels, average if unseen == "average" else _UNSEEN)
    codes = cells.spread(per_cell, missing, np.int32)
    if counted is not None:
        codes[~counted & ((codes < 0) | (codes == average))] = 0
    bad = codes < 0
    if not bad.any():
        return codes
    first = bad.argmax()
    if codes[first] == _MISSING:
        raise missing_text(column.name, row(first), has_y)
    if codes[first] == _MISSING_OR_LEVEL:
        marker = next(filter(is_marker, levels))
        raise InputError(
            "Column {column!r} has a missing value in {at}, but training had none and had the "
            "level {marker!r}, which is often read as missing. Write {marker!r} there if that is "
            'meant, or predict with `unseen="average"`.',
            column=column.name,
            at=row(first),
            marker=marker,
        )
    shown = ", ".join(repr(level) for level in levels[:_LEVELS_SHOWN] if level is not None)
    shown += ", ..." if len(levels) > _LEVELS_SHOWN else ""
    found = Message(
        "Column {column!r} holds {cell!r}",
        column=column.name,
        cell=plain(cells.distinct[cells.codes[first]]),
    )
    if codes[first] == _AMBIGUOUS:
        raise InputError(
            "{found} in {at}, which fits several of its levels ({shown}). Give it as text, "
            "spelled as in training.",
            found=found,
            at=row(first),
            shown=shown,
        )
    raise InputError(
        "{found} in {at}, a level that training did not see (it saw {shown}). Correct it, or "
        'predict with `unseen="average"`.',
        found=found,
        at=row(first),
        shown=shown,
    )


def missing_text(name: Label, row: Message, has_y: bool) -> ValueError:
    return InputError(
        "Column {column!r} has a missing value in {at}; {remedy}.",
        column=name,
        at=row,
        remedy=gap_remedy("X", has_y),
    )


def match_labels(distinct: list[Any], levels: tuple[Label, ...], unseen: int) -> list[int]:
    """Each cell's level: by its exact label, else by its trimmed text, else by its value."""
    labels = [plain(cell) for cell in distinct]
    exact = {level: code for code, level in enumerate(levels)}
    codes = [exact.get(label) for label in labels]
    for key in (_text, _value):
        if None not in codes:
            break
        known = positions_of([None if level is None else key(level) for level in levels])
        for i, label in enumerate(labels):
            found = known.get(key(label), []) if codes[i] is None else []
            # As text, 250.1 and 250.10 are different codes. Only 20.0 is a mere spelling of 20.
            if isinstance(label, str) and isinstance(value := key(label), float) and value % 1:
                found = [code for code in found if not isinstance(levels[code], str)]
            if found:
                codes[i] = found[0] if len(found) == 1 else _AMBIGUOUS
    return [unseen if code is None else code for code in codes]


def _text(label: Label) -> str:
    return str(label).strip()


def _value(label: Label) -> Hashable:
    text = _text(label)
    if text.removeprefix("-").isdecimal():
        return int(text)  # A float would merge long codes that differ in their last digits.
    number = parse_number_or_truth(text)
    return text.removesuffix(" 00:00:00") if number is None else number


def _too_wide(width: int, culprits: str) -> ValueError:
    return InputError(
        "The levels of text and categorical columns would make {width:,} design columns, and the "
        "limit is {max_width:,}. Most come from {culprits}: leave such a column out of "
        "`features`, merge its rare levels, or name it in `absorb`.",
        width=width,
        max_width=MAX_WIDTH,
        culprits=culprits,
    )
