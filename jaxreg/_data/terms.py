"""The columns of a frame that are in use, and the terms of the design that they make."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

type Label = str | int | float | bool | tuple[Label, ...] | None
type Kind = Literal["number", "date", "category"]
type Baselines = Literal["all", "later", "none"]
"""Which categories leave out their first level: all, all but the first category, or none."""

MAX_WIDTH = 5_000
"""The most design columns that a frame's categories, or all of a formula's terms, may expand to."""


VALUE = ...
"""What stands in a key for a column's numbers, where a category has its level."""


@dataclass(frozen=True)
class Column:
    """One column in use. A date or a duration counts as its number of days (since 1970, UTC)."""

    name: Label
    kind: Kind
    levels: tuple[Label, ...] = ()
    """A category's levels in the order of their codes. A last `None` stands for missing text."""
    fill: float | None = None
    """The training mean that stands in for a missing number under `missing="impute"`."""
    baseline: bool = False
    """Whether the first level has no coefficient, as the others are measured against it."""
    zone: str | None = None
    """The time zone that the dates had in training, if any."""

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

    def term(self, start: int) -> "Term":
        names = tuple(self.level_names)
        features = names[self.baseline :] if self.levels else (str(self.name),)
        keys = tuple(
            (self.name, key) for key in (self.levels[self.baseline :] if self.levels else (VALUE,))
        )
        return Term(str(self.name), slice(start, start + len(features)), features, keys, names)


class Term(NamedTuple):
    """A run of the design's columns: numbers, or one for each level of some codes.

    Several runs may share the name of one term of a formula.
    """

    name: str
    place: slice
    features: tuple[str, ...]
    keys: tuple[tuple[Any, Any], ...]
    """Each feature's name in any coding, whatever levels there are besides."""
    levels: tuple[str | None, ...] = ()
    """A name for each code, or None. The first may have no feature."""
    has_values: bool = False
    """Whether each row has a number of its own in place of an indicator's 1."""

    @property
    def n_levels(self) -> int:
        return len(self.levels)

    @property
    def has_baseline(self) -> bool:
        return self.n_levels > len(self.features)

    @property
    def is_category(self) -> bool:
        return bool(self.levels) and not self.has_values
