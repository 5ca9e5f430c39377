"""Asking for one row at a time."""

import re
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .._data.frames.tabulation import encode
from .._data.options import DataOptions
from .._data.schema import Schema
from .._data.terms import Column
from .._model.display import printable
from .._model.model import Model
from .._runtime.messages import InputError, listing
from .messages import tell, worded

_GROUPED = re.compile(r"\d{1,3}(,\d{3})+(\.\d*)?")


def converse(
    model: Model,
    answer: Callable[[pd.DataFrame], pd.DataFrame],
    more: tuple[Any, ...] = (),
    unseen: str = "raise",
) -> None:
    """Ask for the features and `more` numbers, and print the `answer`, until the input ends.

    Questions go to standard error, so that standard output holds only the answers.
    """
    schema = model.coding.named
    for factor in model.fixed.factors if model.fixed else ():
        each = zip(factor.columns, factor.indexes, strict=True)
        labelled = (Column(name, "category", tuple(labels.tolist())) for name, labels in each)
        schema = replace(schema, columns=(*schema.columns, *labelled))
    known = {column.name for column in schema.columns} | {None}
    extra = (Column(name, "number") for name in more if name not in known)
    # A column that a formula uses twice is asked for once, as a category.
    asked = {c.name: c for c in schema.columns} | {c.name: c for c in schema.columns if c.levels}
    schema = replace(schema, columns=(*asked.values(), *extra), formula=None)
    gaps = ", or nothing if it is unknown" if schema.impute else ""
    _say(f"Type each value{gaps}. Ctrl-D ends.\n")
    while row := _ask_row(schema, unseen):
        frame = pd.DataFrame(row, index=[0])
        try:
            answers = answer(frame if model.schema else frame.astype(float))
        except InputError as error:  # As for the log of 0.
            _say(f"{printable(worded(error))}\n")
            continue
        for name, values in answers.items():
            print(printable(f"{name}: {_shown(values.iloc[0])}"), flush=True)


def _ask_row(schema: Schema, unseen: str) -> dict[Any, str] | None:
    row: dict[Any, str] = {}
    while len(row) < len(schema.columns):
        _say(_question(schema.columns[len(row)]))
        line = sys.stdin.readline() if sys.stdin else ""
        if not line or not sys.stdin.isatty():
            _say("\n")
        if not line:
            if row:
                tell(f"the input ended after {len(row)} of {len(schema.columns)} values")
            return None
        cells = [line.strip()] if row else _cells(line.strip(), schema)
        pairs = list(zip(schema.columns[len(row) :], cells, strict=False))
        if complaint := next(filter(None, (_fault(schema, *p, unseen) for p in pairs)), None):
            _say(f"{printable(complaint)}\n")
        else:
            row |= {column.name: cell for column, cell in pairs}
    return row


def _cells(line: str, schema: Schema) -> list[str]:
    """A whole row may be typed at once, unless its commas could be those of one value."""
    cells = [cell.strip() for cell in re.split("[,，]", line)]
    is_one = _GROUPED.fullmatch(line) or line in schema.columns[0].levels
    return cells if len(cells) == len(schema.columns) > 2 and not is_one else [line]


def _question(column: Column) -> str:
    levels = listing((level for level in column.levels if level is not None), most=8)
    hint = {"category": f" ({levels})", "date": " (YYYY-MM-DD)", "number": ""}[column.kind]
    return printable(f"{column.name}{hint}: ")


def _fault(schema: Schema, column: Column, cell: str, unseen: str) -> str | None:
    """What is wrong with an answer, judged by the code that will read it."""
    alone = replace(schema, columns=(column,), impute=schema.impute and _fills(column))
    try:
        numbers = encode(alone, {column.name: cell}, DataOptions(unseen=unseen)).numbers
        if all(np.isfinite(part).all() for part in numbers):
            return None
    except ValueError:
        pass
    wanted = {
        "number": "a number, such as 1250.5",
        "date": "a date, such as 2024-01-31",
        "category": f"one of {listing((x for x in column.levels if x is not None), most=40)}",
    }
    return f"{column.name} must be {wanted[column.kind]}" + (f", not {cell!r}." if cell else ".")


def _fills(column: Column) -> bool:
    return column.kind == "category" or column.fill is not None


def _shown(value: Any) -> str:
    if not isinstance(value, float | np.floating):
        return str(value)
    return f"{value:,.2f}" if 1000 <= abs(float(value)) < 1e15 else f"{value:.6g}"


def _say(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)
