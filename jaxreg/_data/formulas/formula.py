"""A formula as a model keeps it, and how its categories are coded."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any, NamedTuple, Self

from ..._runtime.messages import InputError, listing
from ..terms import MAX_WIDTH, VALUE, Baselines, Column, Label, Term
from .bases import Basis
from .expressions import Expression

TRANSFORMS = ("log", "log1p", "log2", "log10", "sqrt")
"""Those of a target that predictions undo."""


@dataclass(frozen=True)
class Factor:
    """What a term multiplies: a column, an expression, or a basis of one."""

    name: str
    expression: Expression
    is_category: bool = False
    """It is then one column, or a comparison, whose levels are False and True."""
    basis: Basis | None = None
    reference: Label = None
    """The level that the others are measured against, if not the first."""

    @property
    def spans_constant(self) -> bool:
        return self.is_category or (self.basis is not None and self.basis.spans_constant)

    def labels(self, columns: Sequence[Column]) -> list[tuple[Any, str]]:
        """A key and a name for each of its columns."""
        if self.basis is not None:
            return [(i, f"{self.name}[{i + 1}]") for i in range(self.basis.size)]
        if not self.is_category:
            return [(VALUE, self.name)]
        column = replace(self.column(columns), name=self.name)
        return list(zip(column.levels, column.level_names, strict=True))

    def column(self, columns: Sequence[Column]) -> Column:
        """Of a category."""
        if not self.expression.is_column:
            return Column(self.name, "category", (False, True))
        return next(c for c in columns if c.levels and c.name == self.expression.tree[1])


class Part(NamedTuple):
    """A product of factors that makes some or all of one term's columns."""

    term: int
    factors: tuple[int, ...]
    reduced: tuple[int, ...] = ()
    """Those of the factors that leave out their first column."""


@dataclass(frozen=True)
class Formula:
    text: str
    target: Expression
    """Without its `transform`."""
    transform: str | None
    offset: Expression | None
    intercept: bool
    factors: tuple[Factor, ...]
    products: tuple[tuple[int, ...], ...]
    """The factors of each term as it was written, with the terms in order of degree."""
    parts: tuple[Part, ...] = ()

    def coded(self, baselines: Baselines | None) -> Self:
        """With its `parts`. None gives all the columns that any coding could need."""
        if baselines is None:
            every = (part for mode in ("none", "all", "later") for part in self.coded(mode).parts)
            return replace(
                self,
                parts=tuple({frozenset(p.factors): p._replace(reduced=()) for p in every}.values()),
            )
        if baselines == "none":
            return replace(self, parts=tuple(Part(*pair) for pair in enumerate(self.products)))
        return replace(self, parts=tuple(self._of_full_rank(self.intercept and baselines == "all")))

    def _of_full_rank(self, intercept: bool) -> Iterator[Part]:
        """Each term adds just what the earlier ones do not span, as in R.

        A full category spans the constant and its reduced self. So a term spans the products of
        its numbers with each subset of its reduced categories, of which some are taken already.
        """
        taken: set[frozenset[int]] = {frozenset()} if intercept else set()
        for term, factors in enumerate(self.products):
            spanning = [i for i in factors if self.factors[i].spans_constant]
            numbers = frozenset(factors) - set(spanning)
            subsets = (
                frozenset(s)
                for size in range(len(spanning) + 1)
                for s in combinations(spanning, size)
            )
            new = [subset for subset in subsets if numbers | subset not in taken]
            taken.update(numbers | subset for subset in new)
            for reduced, full in _merged(new):
                own = tuple(i for i in factors if i in numbers | reduced | full)
                if own:
                    yield Part(term, own, tuple(i for i in own if i in reduced))

    def reference_first(self, column: Column) -> Column:
        if not column.levels:
            return column
        own = ("column", column.name)
        wanted = {f.reference for f in self.factors if f.expression.tree == own} - {None}
        if not wanted:
            return column
        found = [
            level for level in column.levels if level in wanted or str(level) in map(str, wanted)
        ]
        if len(found) != 1 or len(wanted) > 1:
            raise InputError(
                "In the formula, ref={wanted} must be one level of {column!r}, which has {levels}.",
                wanted=listing(wanted),
                column=column.name,
                levels=listing(column.levels),
                option="formula",
            )
        return replace(
            column, levels=(found[0], *(level for level in column.levels if level != found[0]))
        )

    def in_order(self, part: Part) -> tuple[list[int], list[int]]:
        """A part's categories and its numbers. The first of each varies fastest."""
        categories = [i for i in part.factors if self.factors[i].is_category]
        return categories, [i for i in part.factors if i not in categories]

    def terms(self, columns: Sequence[Column]) -> tuple[Term, ...]:
        labels = [factor.labels(columns) for factor in self.factors]
        self._check_width(list(map(len, labels)))
        terms: list[Term] = []
        for part in self.parts:
            categories, numbers = self.in_order(part)
            name = ":".join(self.factors[i].name for i in self.products[part.term])

            def choices(factors: list[int], part: Part = part) -> list[dict[int, tuple[Any, str]]]:
                each = (labels[i][i in part.reduced :] for i in reversed(factors))
                return [
                    dict(zip(reversed(factors), chosen, strict=True)) for chosen in product(*each)
                ]

            runs = (
                [[n | c for c in choices(categories)] for n in choices(numbers)]
                if categories
                else [choices(numbers)]
            )
            for run in runs:
                features = tuple(":".join(one[i][1] for i in part.factors) for one in run)
                keys = tuple(
                    (tuple(sorted(one)), tuple(one[i][0] for i in sorted(one))) for one in run
                )
                first = (
                    labels[categories[0]][0][1] if len(part.factors) == 1 and categories else None
                )
                levels = (
                    (first,) * any(i in part.reduced for i in categories) + features
                    if categories
                    else ()
                )
                start = terms[-1].place.stop if terms else 0
                terms.append(
                    Term(
                        name,
                        slice(start, start + len(run)),
                        features,
                        keys,
                        levels,
                        bool(categories and numbers),
                    )
                )
        return tuple(terms)

    def _check_width(self, sizes: list[int]) -> None:
        widths = {
            part: math.prod(sizes[i] - (i in part.reduced) for i in part.factors)
            for part in self.parts
        }
        if sum(widths.values()) > MAX_WIDTH:
            raise InputError(
                "The formula would make {width:,} design columns, and the limit is {limit:,}. "
                "Most come from {term}: leave it out, merge rare levels, or name it in `absorb`.",
                width=sum(widths.values()),
                limit=MAX_WIDTH,
                term=":".join(
                    self.factors[i].name for i in max(widths, key=widths.__getitem__).factors
                ),
                option="formula",
            )


def _merged(subsets: list[frozenset[int]]) -> list[tuple[frozenset[int], frozenset[int]]]:
    """The same span in fewer products, each as its reduced categories and its full ones."""
    products = [(subset, frozenset[int]()) for subset in subsets]
    while pair := next(
        (
            (a, b)
            for a, b in combinations(products, 2)
            if a[1] == b[1] and a[0] < b[0] and len(b[0] - a[0]) == 1
        ),
        None,
    ):
        short, long = pair
        products[products.index(long)] = short[0], short[1] | long[0] - short[0]
        products.remove(short)
    return products
