"""From a table of raw columns to the numbers and codes of a formula's terms."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from ..schema import Schema
from ..table import Table
from .expressions import Tree
from .formula import Factor


class RawColumns:
    """Those of a table, by name. It is a `Lookup`."""

    def __init__(self, schema: Schema, table: Table) -> None:
        self.columns = schema.columns
        numbers = (column for piece in table.numbers for column in piece.T)
        self.numbers = dict(
            zip((c.name for c in self.columns if not c.levels), numbers, strict=True)
        )
        self.categories = {
            c.name: (i, c) for i, c in enumerate(c for c in self.columns if c.levels)
        }
        self.table = table

    def __call__(self, leaf: Tree) -> np.ndarray:
        if leaf[0] == "column":
            return self.numbers[leaf[1]]
        place, column = self.categories[leaf[1]]
        return np.array([*(str(level) == leaf[2] for level in column.levels), False])[
            self.table.codes[place]
        ]

    def codes(self, factor: Factor, reduced: bool) -> np.ndarray:
        if not factor.expression.is_column:
            return (factor.expression.values(self) > 0).astype(np.int32)
        every = (reduced and self.table.reduced_codes) or self.table.codes
        return every[self.categories[factor.expression.tree[1]][0]]


def expanded(schema: Schema, table: Table) -> Table:
    """A product with a category stays in codes: one array of them for each of its numbers."""
    formula, raw = schema.formula, RawColumns(schema, table)
    assert formula is not None

    @cache
    def numbers_of(i: int) -> np.ndarray:
        factor = formula.factors[i]
        x = factor.expression.values(raw)
        return x[:, None] if factor.basis is None else factor.basis.columns(x)

    numbers: list[np.ndarray] = []
    codes: list[np.ndarray] = []
    values: list[Any] = []
    for part in formula.parts:
        categories, others = formula.in_order(part)
        own = (
            row_products([numbers_of(i)[:, i in part.reduced :] for i in others])
            if others
            else None
        )
        if own is not None and not categories:
            numbers.append(own)
            continue
        each = [
            (
                raw.codes(formula.factors[i], i in part.reduced),
                len(formula.factors[i].column(schema.columns).levels),
                i in part.reduced,
            )
            for i in categories
        ]
        values += [None] if own is None else list(own.T)
        codes += [_combined(each)] * (len(values) - len(codes))
    kept = tuple(values) if any(own is not None for own in values) else ()
    return replace(table, numbers=tuple(numbers), codes=tuple(codes), values=kept, reduced_codes=())


def row_products(factors: Sequence[np.ndarray]) -> np.ndarray:
    """Each product of one column from each factor, with the first factor varying fastest."""
    with np.errstate(all="ignore"):
        return reduce(
            lambda a, b: (b[:, :, None] * a[:, None]).reshape(len(a), a.shape[1] * b.shape[1]),
            factors,
        )


def _combined(each: list[tuple[np.ndarray, int, bool]]) -> np.ndarray:
    """From each category's codes, its number of levels, and whether it leaves out the first.

    If any does, code 0 is for all the rows that have no feature.
    """
    if len(each) == 1:
        return each[0][0]
    total: Any = int(any(reduced for *_, reduced in each))
    has_feature: Any = True
    stride = 1
    for codes, count, reduced in each:
        total, has_feature = total + (codes - reduced) * stride, has_feature & (codes >= reduced)
        stride *= count - reduced
    return np.where(has_feature, total, 0).astype(np.int32)


def expansion_of(schema: Schema | None) -> Callable[[Table], Table] | None:
    return None if schema is None or schema.formula is None else partial(expanded, schema)
