"""The columns of a frame that a formula uses, and the roles that it fills."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from ..._runtime.messages import InputError, column_named, listing
from ..formulas.expressions import Expression, Tree, leaves, undefined
from ..formulas.formula import Formula
from ..formulas.parsing import has_dot, parse
from ..options import DataOptions, as_list, looks_like_formula
from ..terms import Column, Kind, Label
from .cells import Cells, split_cells, to_numbers
from .frame import Frame
from .roles import Role, reserved_positions


def formula_in(frame: Frame, options: DataOptions) -> Formula | None:
    """y is one if it has a ~ and names no column."""
    text = options.roles.y
    if not looks_like_formula(text) or frame.matches(text):
        return None

    def resolve(name: Any, role: str = "in the formula") -> Label:
        return frame.names[frame.find(name, role)]

    if options.features is None:
        taken = reserved_positions(frame, options)
        others = [name for i, name in enumerate(frame.names[: frame.n_columns]) if i not in taken]
    elif has_dot(text):
        others = [resolve(name, "listed in `features`") for name in as_list(options.features)]
    else:
        raise InputError(
            "`features` says what the . of a formula stands for, and this formula has none."
        )
    formula = parse(text, resolve, others)
    if formula.offset is not None and options.roles.offset is not None:
        raise InputError("The formula has an offset(...), so do not pass `offset` too.")
    if not formula.products and not formula.intercept:
        raise InputError(
            "`formula` has neither a term nor an intercept, so there is nothing to fit."
        )
    return formula


def uses_of(
    formula: Formula, frame: Frame, declared: Collection[int]
) -> list[tuple[int, Kind | None]]:
    """Each column's position, and the kind that it must have, unless its own will do."""
    uses: dict[tuple[int, Kind | None], None] = {}
    for factor in formula.factors:
        for leaf in leaves(factor.expression.tree):
            position, is_alone = (
                frame.find(leaf[1], "in the formula"),
                factor.expression.is_column and factor.basis is None,
            )
            kind: Kind | None = "category" if leaf[0] == "is" else "number"
            if is_alone:
                is_truth = pd.api.types.infer_dtype(frame.values(position)[:1000]) == "boolean"
                kind = (
                    "category" if factor.is_category or position in declared or is_truth else None
                )
            uses[position, kind] = None
    return list(uses)


def with_kinds(
    formula: Formula, categories: Collection[Label], columns: list[Column], whole: bool
) -> Formula:
    """Once it is known which of the columns that stand alone are `categories`."""
    factors = [
        replace(f, is_category=True)
        if f.expression.is_column and f.basis is None and f.expression.tree[1] in categories
        else f
        for f in formula.factors
    ]
    both = {
        f.name for f in factors if f.expression.is_column and not f.is_category and f.basis is None
    }
    factors = [
        replace(f, name=f"C({f.name})") if f.is_category and f.name in both else f for f in factors
    ]
    levels = {column.name: column.levels for column in columns if column.levels}
    for _, name, text in (
        leaf for f in factors if whole for leaf in leaves(f.expression.tree) if leaf[0] == "is"
    ):
        if text not in map(str, levels[name]):
            raise InputError(
                "The formula compares {column!r} with {text!r}, which is none of its values: "
                "{levels}.",
                column=name,
                text=text,
                levels=listing(levels[name]),
                option="formula",
            )
    return replace(formula, factors=tuple(factors)).coded(None)


def computed_role(frame: Frame, expression: Expression, given: np.ndarray | None = None) -> Role:
    """A row in which the columns have values and the expression has none is marked, not missing.

    `given` stands for the expression's one column.
    """

    @cache
    def lookup(leaf: Tree) -> np.ndarray:
        if given is not None:
            return given
        values, what = frame.values(frame.find(leaf[1], "in the formula")), column_named(leaf[1])
        if leaf[0] == "column":
            return to_numbers(values, what, frame.row)
        cells: Cells = split_cells(values, what)
        return cells.spread((str(cell) == leaf[2] for cell in cells.distinct), np.nan, float)

    values = expression.values(lookup)
    if np.isfinite(values).all():
        return Role(values, expression.text)
    present = ~np.isnan(sum(lookup(leaf) * 1.0 for leaf in leaves(expression.tree)))
    marked = np.where(present & np.isnan(values), np.inf, values)
    return Role(
        marked, expression.text, fault=lambda i: undefined(expression, lookup, i, frame.row(i))
    )


def transformed(frame: Frame, y: Role, transform: str) -> Role:
    if y.values is None:
        return y
    if y.values.dtype == object or y.values.ndim > 1:
        raise InputError(
            "`y` must be one column of numbers, as the formula takes its {transform}.",
            transform=transform,
        )
    name = "y" if y.name is None else y.name
    own = computed_role(
        frame, Expression(f"{transform}({name})", (transform, ("column", name))), y.values
    )
    return replace(y, values=own.values, fault=own.fault)
