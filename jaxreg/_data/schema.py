"""What a model remembers of its training frame. Nothing here imports pandas."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from .._runtime.messages import InputError
from .formulas.formula import Formula
from .sparse.matrices import is_sparse
from .terms import Baselines, Column, Label, Term

type Order = tuple[Label, ...] | None
"""For a declared category, the order of its levels, or () to sort them. None for other columns."""


class Clash(InputError):
    """Some rows of a column look like numbers, and others do not."""


@dataclass(frozen=True)
class Schema:
    """The columns in use, in the training frame's order, and how they become a design."""

    columns: tuple[Column, ...]
    impute: bool = False
    target: Label = None
    """The column that was named as y, if any: a tuple for several targets. Likewise the rest."""
    offset: Label = None
    weights: Label = None
    formula: Formula | None = None
    """With one, a column that is used both as numbers and as a category is listed twice."""
    exposure: Label = None
    trials: Label = None

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        if self.formula is not None:
            return self.formula.terms(self.columns)
        terms: list[Term] = []
        for column in self.columns:
            terms.append(column.term(terms[-1].place.stop if terms else 0))
        return tuple(terms)

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        """One name for each coefficient.

        >>> sex = Column("sex", "category", ("f", "m"), baseline=True)
        >>> Schema((Column("age", "number"), sex)).feature_names
        ('age', 'sex[m]')
        """
        return tuple(name for term in self.terms for name in term.features)

    @property
    def categories(self) -> list[Term]:
        return [term for term in self.terms if term.is_category]

    @property
    def names(self) -> list[Label]:
        """Of the columns, each once."""
        return list(dict.fromkeys(column.name for column in self.columns))

    def in_order(self, labelled: Any, setting: str, default: float) -> list[Any]:
        """One value for each coefficient, from those by the name of a term or a coefficient."""
        places = {name: slice(i, i + 1) for i, name in enumerate(self.feature_names)}
        columns: dict[str, slice] = {}
        for term in self.terms:
            columns[term.name] = slice(columns.get(term.name, term.place).start, term.place.stop)
        values = [default] * len(self.feature_names)
        given = {str(name): value for name, value in labelled.items()}
        if len(given) < len(labelled):
            raise InputError("`{option}` has a name twice; give each once.", option=setting)
        # Columns come first, so that a level may differ from the rest of its own.
        for name in sorted(given, key=lambda name: name not in columns):
            if (own := columns.get(name) or places.get(name)) is None:
                raise InputError(
                    "`{option}` names {column!r}, which is no feature. They are {known}; to go by "
                    "position, pass a list.",
                    option=setting,
                    column=name,
                    known=list(self.feature_names[:20]),
                )
            values[own] = [given[name]] * (own.stop - own.start)
        return values

    def with_baselines(self, baselines: Baselines) -> Self:
        if self.formula is not None:
            formula = self.formula.coded(baselines)
            return replace(
                self, columns=tuple(map(formula.reference_first, self.columns)), formula=formula
            )
        categories = [column for column in self.columns if column.kind == "category"]
        chosen = {"all": categories, "later": categories[1:], "none": []}[baselines]
        names = {column.name for column in chosen}
        columns = (replace(c, baseline=c.name in names) for c in self.columns)
        return replace(self, columns=tuple(columns))


@lru_cache(1)
def numbered_schema(n_features: int) -> Schema:
    return Schema(tuple(Column(f"x{i}", "number") for i in range(n_features)))


def baselines_of(penalty: object, intercept: bool) -> Baselines:
    """A penalty must treat all levels alike. Without an intercept, a category stands in for it."""
    return "none" if penalty is not None else "all" if intercept else "later"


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


def declared_order(values: object) -> tuple[Label, ...]:
    """The order of the labels of a pandas `Categorical` or a Polars `Enum`. Else nothing."""
    dtype = getattr(values, "dtype", None)
    if hasattr(dtype, "ordered") or type(dtype).__name__ == "Enum":
        return tuple(map(plain, dtype.categories))  # type: ignore[union-attr]
    return ()


def ranks_in(order: tuple[Label, ...]) -> dict[Label, int]:
    """Each label's place in a declared order, also under its text."""
    return {key: i for i, label in enumerate(order) for key in (label, str(label))}


def is_frame(X: object) -> bool:
    """Whether `X` has named columns: pandas, Polars, Arrow, a dict or a list of dicts."""
    if type(X) is np.ndarray or is_sparse(X):
        return False
    if isinstance(X, list | tuple):
        return bool(X) and isinstance(X[0], Mapping)
    if isinstance(X, Mapping) or hasattr(type(X), "__arrow_c_stream__"):
        return True
    if hasattr(type(X), "collect_schema"):  # A lazy frame, to be refused with its remedy.
        return True
    pandas = sys.modules.get("pandas")  # If it was never imported, X cannot be one of its objects.
    return pandas is not None and isinstance(X, pandas.DataFrame | pandas.Series)
