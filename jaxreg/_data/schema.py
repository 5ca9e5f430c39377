"""What a model remembers of its training frame. Nothing here imports pandas."""

import math
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias

import numpy as np

Label: TypeAlias = "str | int | float | bool | tuple[Label, ...] | None"
Kind: TypeAlias = Literal["number", "date", "category"]
Order: TypeAlias = tuple[Label, ...] | None
"""For a declared category, the order of its levels, or () to sort them. None for other columns."""

MAX_WIDTH = 5_000
"""The most design columns that the categories of a frame may expand to, all together."""


class Clash(ValueError):
    """Some rows of the column `name` look like numbers, and others do not."""

    def __init__(self, message: str, name: Label = None) -> None:
        super().__init__(message)
        self.name = name


@dataclass(frozen=True)
class Column:
    """One column in use. A date or a duration counts as its number of days (since 1970, UTC)."""

    name: Label
    kind: Kind
    levels: tuple[Label, ...] = ()
    """A category's levels in the order of their codes. A last `None` stands for missing text."""
    fill: float | None = None
    """The training mean that stands in for a missing number under `missing="impute"`."""

    @property
    def level_names(self) -> list[str]:
        """`column[level]` for every level."""
        spellings = [str(level) for level in self.levels if level is not None]
        if None in self.levels:
            missing = "missing"
            while missing in spellings:
                missing = f"({missing})"
            spellings.append(missing)
        return [f"{self.name}[{spelling}]" for spelling in spellings]


@dataclass(frozen=True)
class Schema:
    """The columns in use, in the training frame's order, and how they become a design."""

    columns: tuple[Column, ...]
    every_level: bool = False
    """Whether a category's first level has a coefficient too, as in a penalised fit."""
    impute: bool = False
    target: Label = None
    """The name that y had in training, if any: a tuple of names for several targets."""
    offset: Label = None
    weights: Label = None

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        """One name for each coefficient.

        >>> Schema((Column("age", "number"), Column("sex", "category", ("f", "m")))).feature_names
        ('age', 'sex[m]')
        """
        names: list[str] = []
        for column in self.columns:
            if column.kind == "category":
                names += column.level_names[0 if self.every_level else 1 :]
            else:
                names.append(str(column.name))
        return tuple(names)

    @cached_property
    def layout(self) -> tuple[int, ...]:
        """For each column, its number of levels, or 0 for a number or a date."""
        return tuple(len(column.levels) for column in self.columns)

    def to_json(self) -> dict[str, Any]:
        """The schema as plain data for `json.dumps`."""
        return asdict(self)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        """The inverse of `to_json`, before or after a trip through JSON text."""
        columns = tuple(
            Column(plain(c["name"]), c["kind"], tuple(map(plain, c["levels"])), c["fill"])
            for c in saved["columns"]
        )
        names = (plain(saved[role]) for role in ("target", "offset", "weights"))
        return cls(columns, saved["every_level"], saved["impute"], *names)


def plain(label: object) -> Label:
    """A label as JSON can hold it: what JSON has no type for, such as a date, becomes text."""
    if type(label) is str or label is None:
        return label
    if isinstance(label, bool | np.bool_):
        return bool(label)
    if isinstance(label, int | np.integer) and not isinstance(label, np.timedelta64):
        return int(label)
    if isinstance(label, float | np.floating) and math.isfinite(label):
        return float(str(label))  # By its digits, so that a float32 0.1 is the level 0.1.
    if isinstance(label, tuple | list):
        return tuple(map(plain, label))
    return str(label)


def is_frame(X: object) -> bool:
    """Whether `X` has named columns: pandas, Polars, Arrow, a dict or a list of dicts."""
    if type(X) is np.ndarray:
        return False
    if isinstance(X, list | tuple):
        return bool(X) and isinstance(X[0], Mapping)
    if isinstance(X, Mapping) or hasattr(type(X), "__arrow_c_stream__"):
        return True
    if hasattr(type(X), "collect_schema"):  # A lazy frame, to be refused with its remedy.
        return True
    pandas = sys.modules.get("pandas")  # If it was never imported, X cannot be one of its objects.
    return pandas is not None and isinstance(X, pandas.DataFrame | pandas.Series)
