"""What a model remembers of its absorbed factors. Nothing here imports pandas until it is used."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .terms import Label

LEAST_EFFECT = -500.0
"""The effect that stands for -inf, so that a count of 0 has a loss of 0."""
TAG = "absorb"


@dataclass(frozen=True, eq=False)
class Absorbed:
    """The effects of one column's levels, or of the combinations of several columns' levels."""

    columns: tuple[Label, ...]
    labels: tuple[Any, ...]
    """For each column, its distinct labels: an array of numbers, or a tuple."""
    keys: np.ndarray
    """Each level's labels, as one number with a digit for each column. They ascend."""
    effects: np.ndarray

    @property
    def name(self) -> Any:
        return self.columns[0] if len(self.columns) == 1 else ":".join(map(str, self.columns))

    @cached_property
    def indexes(self) -> list[Any]:
        import pandas as pd

        return [
            pd.Index(own, name=name) for name, own in zip(self.columns, self.labels, strict=True)
        ]

    def series(self) -> Any:
        import pandas as pd

        digits: Any = np.unravel_index(self.keys, [len(own) for own in self.labels])
        index = pd.MultiIndex(self.indexes, digits, names=self.columns)
        return pd.Series(
            self.effects, index.get_level_values(0) if index.nlevels == 1 else index, name=self.name
        )


@dataclass(frozen=True, eq=False)
class FixedEffects:
    factors: tuple[Absorbed, ...]
    n_singletons: int = 0
    n_zero_rows: int = 0
    """Those of levels whose counts are all 0. Neither kind of row took part in the fit."""

    @property
    def columns(self) -> list[Label]:
        return list(dict.fromkeys(name for factor in self.factors for name in factor.columns))

    @property
    def text_columns(self) -> list[Label]:
        pairs = (pair for own in self.factors for pair in zip(own.columns, own.labels, strict=True))
        return [name for name, labels in pairs if isinstance(labels, tuple)]


def tags_of(columns: list[Label]) -> dict[str, Any]:
    return {tag_of(name): name for name in columns}


def tag_of(name: Label) -> str:
    return f"{TAG}[{name}]"
