"""The options that say what some data is, which travel together from each public function."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from .._runtime.messages import InputError
from .formulas.expressions import Expression


class Roles(NamedTuple):
    """Each is the name of a column, or values, or None."""

    y: Any = None
    weights: Any = None
    offset: Any = None
    exposure: Any = None
    trials: Any = None

    def otherwise(self, defaults: "Roles") -> "Roles":
        return Roles(*(b if a is None else a for a, b in zip(self, defaults, strict=True)))


NO_ROLES = Roles()


@dataclass(frozen=True)
class DataOptions:
    """As the user gave them. `fit` and `predict` describe each."""

    roles: Roles = NO_ROLES
    features: Any = None
    categorical: Any = None
    missing: str = "raise"
    unseen: str = "raise"
    tags: Mapping[str, Any] = field(default_factory=dict)
    """Further labels for the rows, or their columns, by the option that gave them."""

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, ("raise", "drop", "impute"))
        check_choice("unseen", self.unseen, ("raise", "average"))

    def with_roles(self, roles: Roles) -> Self:
        return self if roles is self.roles else replace(self, roles=roles)


def check_choice(option: str, value: object, choices: tuple) -> None:
    if not isinstance(value, str | None) or value not in choices:
        words = f"{', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}"
        raise InputError(
            "`{option}` must be {words}, not {value!r}.", option=option, words=words, value=value
        )


def as_list(names: Any) -> list[Any]:
    return (
        []
        if names is None
        else list(names)
        if np.iterable(names) and not isinstance(names, str)
        else [names]
    )


def names_in(given: Any) -> list[Any] | None:
    """The columns that an argument names, or None if it holds values."""
    if isinstance(given, Expression):
        return given.columns
    if isinstance(given, list | tuple):
        return list(given) if all(isinstance(name, str | int) for name in given) else None
    return [] if given is None else [given] if np.isscalar(given) else None


def role_of(expression: Expression) -> Any:
    """As an argument for y or the offset."""
    return (
        expression.tree[1]
        if expression.is_column and isinstance(expression.tree[1], str)
        else expression
    )


def looks_like_formula(given: Any) -> bool:
    return isinstance(given, str) and "~" in given


def columns_named(*given: Any) -> list[Any]:
    """The distinct column names among these arguments."""
    return list(dict.fromkeys(name for names in given for name in names_in(names) or ()))
