"""The algebra of a formula's terms."""

import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

from ..terms import MAX_WIDTH, Label
from .calls import Calls
from .expressions import Expression
from .formula import TRANSFORMS, Factor, Formula
from .syntax import Syntax, split_absorbed

_MOST_FACTORS = 8
"""In one term."""


class _Sum(NamedTuple):
    terms: dict[frozenset[int], tuple[int, ...]]
    """Each term's factors as they were written."""
    intercept: bool | None = None
    """What a 1 or a 0 has said of it."""


def parse(
    text: str, resolve: Callable[[str], Label] = str, others: Sequence[Label] = ()
) -> Formula:
    """`resolve` finds the column that a name stands for. A `.` stands for the `others`.

    >>> formula = parse("log(y) ~ a * b - 1")
    >>> formula.transform, formula.products, formula.intercept
    ('log', ((0,), (1,), (0, 1)), False)
    """
    return _Parser(Syntax(text), resolve, others).formula()


def has_dot(text: str) -> bool:
    return any(token.text == "." for token in Syntax(split_absorbed(text)[0]).tokens)


class _Parser:
    def __init__(
        self, syntax: Syntax, resolve: Callable[[str], Label], others: Sequence[Label]
    ) -> None:
        self.syntax, self.calls = syntax, Calls(syntax, resolve)
        self.factors: dict[Factor, tuple[int, Factor]] = {}
        self.offsets: list[Expression] = []
        left = syntax.left
        if not isinstance(left, ast.Name | ast.Call):
            syntax.refuse(
                left,
                "has more than one target",
                "Write one column, log(...) of it, or I(arithmetic).",
            )
        function = self.calls.function_of(left)
        self.transform = function if function in TRANSFORMS else None
        self.target = self.calls.expression(self.calls.operand(left) if self.transform else left)
        self.others = [name for name in others if name not in self.target.columns]

    def formula(self) -> Formula:
        terms, intercept = self._sum(self.syntax.right, is_whole=True)
        products = sorted(terms.values(), key=len)
        numbers = {
            old: new for new, old in enumerate(dict.fromkeys(i for term in products for i in term))
        }
        every = [factor for _, factor in self.factors.values()]
        factors = tuple(every[old] for old in numbers)
        if any(factor.expression.tree == self.target.tree for factor in factors):
            self.syntax.refuse(
                self.syntax.left, "has its target among its terms", "It would predict itself."
            )
        offset = (
            reduce(
                lambda a, b: Expression(f"{a.text} + {b.text}", ("+", a.tree, b.tree)), self.offsets
            )
            if self.offsets
            else None
        )
        renumbered = tuple(tuple(numbers[i] for i in term) for term in products)
        return Formula(
            self.syntax.text,
            self.target,
            self.transform,
            offset,
            intercept is not False,
            factors,
            renumbered,
        )

    def _sum(self, node: ast.expr, is_whole: bool = False) -> _Sum:
        """A long sum is a deep tree, so it is walked in a loop."""
        steps = []
        while isinstance(node, ast.BinOp) and not isinstance(node.op, ast.Pow):
            steps.append(node)
            node = node.left
        is_whole &= all(isinstance(step.op, ast.LShift | ast.RShift) for step in steps[-1:])
        total = self._operand(node, is_whole)
        for step in reversed(steps):
            adds = isinstance(step.op, ast.LShift)
            total = self._combined(step, total, self._sum(step.right, adds))
        return total

    def _combined(self, node: ast.BinOp, a: _Sum, b: _Sum) -> _Sum:
        if isinstance(node.op, ast.LShift):
            return self._of(
                node,
                [*a.terms.values(), *b.terms.values()],
                a.intercept if b.intercept is None else b.intercept,
            )
        if isinstance(node.op, ast.RShift):
            left = (term for key, term in a.terms.items() if key not in b.terms)
            return self._of(node, left, a.intercept if b.intercept is None else not b.intercept)
        if a.intercept is not None or b.intercept is not None:
            self.syntax.refuse(node, "multiplies a 0 or a 1", "They stand only in a sum.")
        ours, theirs = list(a.terms.values()), list(b.terms.values())
        if isinstance(node.op, ast.Sub):  # a / b nests b within all of a.
            return self._of(node, ours + self._crossed(node, [sum(ours, ())], theirs))
        return self._of(
            node, (ours + theirs) * isinstance(node.op, ast.Add) + self._crossed(node, ours, theirs)
        )

    def _operand(self, node: Any, may_be_offset: bool) -> _Sum:
        kind, text, _ = self.syntax.token(node)
        if isinstance(node, ast.Tuple) and not node.elts:
            return _Sum({})
        if isinstance(node, ast.BinOp):
            return self._power(node)
        if isinstance(node, ast.Name) and kind == "number":
            if text not in ("0", "1"):
                self.syntax.refuse(
                    node,
                    "has a number as a term",
                    "Only 0 and 1 may be, for the intercept; put arithmetic in I(...).",
                )
            return _Sum({}, text == "1")
        if isinstance(node, ast.Name) and text == ".":
            columns = (Expression(str(name), ("column", name)) for name in self.others)
            return self._of(
                node, [(self._number(Factor(column.text, column)),) for column in columns]
            )
        if self.calls.function_of(node) == "offset":
            if not may_be_offset:
                self.syntax.refuse(
                    node, "does more with an offset than add it", "Write + offset(...)."
                )
            self.offsets.append(self.calls.expression(self.calls.operand(node)))
            return _Sum({})
        return self._of(node, [(self._number(self.calls.factor(node)),)])

    def _power(self, node: ast.BinOp) -> _Sum:
        text = self.syntax.token(node.right).text
        if not isinstance(node.right, ast.Name) or text not in map(str, range(1, 100)):
            self.syntax.refuse(
                node.right,
                "has a power that is no whole number",
                "For arithmetic, write I(x**0.5).",
            )
        total = base = self._sum(node.left)
        if len(base.terms) == 1 and text != "1":  # R and statsmodels would silently fit x alone.
            self.syntax.refuse(
                node, "crosses a term with itself", "For its square, write I(x**2) or poly(x, 2)."
            )
        for _ in range(min(int(text), len(base.terms)) - 1):
            terms = list(total.terms.values())
            total = self._of(node, terms + self._crossed(node, terms, list(base.terms.values())))
        return total._replace(intercept=base.intercept)

    def _crossed(
        self, node: ast.expr, a: list[tuple[int, ...]], b: list[tuple[int, ...]]
    ) -> list[tuple[int, ...]]:
        if len(a) * len(b) > 20 * MAX_WIDTH:
            self._refuse_size(node)
        return [tuple(dict.fromkeys(x + y)) for x in a for y in b]

    def _of(
        self, node: ast.expr, terms: Iterable[tuple[int, ...]], intercept: bool | None = None
    ) -> _Sum:
        distinct: dict[frozenset[int], tuple[int, ...]] = {}
        for term in terms:
            distinct.setdefault(frozenset(term), term)
        if len(distinct) > MAX_WIDTH or max(map(len, distinct), default=0) > _MOST_FACTORS:
            self._refuse_size(node)
        return _Sum(distinct, intercept)

    def _refuse_size(self, node: ast.expr) -> None:
        self.syntax.refuse(
            node,
            "expands too far",
            f"The limits are {MAX_WIDTH:,} terms, and {_MOST_FACTORS} factors in one.",
        )

    def _number(self, factor: Factor) -> int:
        """One factor may be written in several ways."""
        key = replace(factor, name="", expression=factor.expression._replace(text=""))
        return self.factors.setdefault(key, (len(self.factors), factor))[0]


def categories_named(text: str | None) -> list[Label]:
    """The columns under C(...), which a file must give as they are written."""
    factors = parse(split_absorbed(text)[0]).factors if text else ()
    return [f.expression.tree[1] for f in factors if f.is_category and f.expression.is_column]
