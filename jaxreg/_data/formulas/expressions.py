"""Arithmetic on columns, as trees of plain tuples. Only the functions listed here are ever run."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._runtime.messages import InputError, Message

type Tree = tuple
"""`("column", name)`, `("number", value)`, `("is", name, text)`, or a sign and its operands."""

FUNCTIONS = {
    name: getattr(np, name) for name in ("log", "log1p", "log2", "log10", "exp", "sqrt")
} | {"abs": lambda x: x * np.sign(x.real)}
TRUTHS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "&": np.logical_and,
    "|": np.logical_or,
    "!": np.logical_not,
}
_ARITHMETIC = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "%": lambda a, b: a - b * (a.real // b.real),
}
_OPERATIONS: dict[str, Any] = FUNCTIONS | TRUTHS | _ARITHMETIC

Lookup = Callable[[Tree], np.ndarray]
"""Gives the numbers of a `column` or an `is`."""


class Expression(NamedTuple):
    text: str
    tree: Tree

    @property
    def columns(self) -> list[Any]:
        return list(dict.fromkeys(leaf[1] for leaf in leaves(self.tree)))

    @property
    def is_column(self) -> bool:
        return self.tree[0] == "column"

    @property
    def is_truth(self) -> bool:
        return self.tree[0] in TRUTHS or self.tree[0] == "is"

    def values(self, lookup: Lookup) -> np.ndarray:
        """In float64. A tiny imaginary part of a column comes out times the derivative."""
        with np.errstate(all="ignore"):
            return _values(self.tree, lookup)


def leaves(tree: Tree) -> Iterator[Tree]:
    if tree[0] in ("column", "is"):
        yield tree
    elif tree[0] != "number":
        for operand in tree[1:]:
            yield from leaves(operand)


def _values(tree: Tree, lookup: Lookup) -> Any:
    if tree[0] in ("column", "is", "number"):
        values = tree[1] if tree[0] == "number" else lookup(tree)
        return values if np.iscomplexobj(values) else np.asarray(values, float)
    operands = [_values(operand, lookup) for operand in tree[1:]]
    operands = list(map(np.real, operands)) if tree[0] in TRUTHS else operands
    result = _OPERATIONS[tree[0]](*operands)
    if tree[0] in TRUTHS:  # A comparison must not hide a missing value.
        return np.where(np.isnan(sum(operands)), np.nan, result)
    return result


def undefined(expression: Expression, lookup: Lookup, position: Any, row: Message) -> InputError:
    """The error for a row in which the columns have values and the expression has none."""
    inputs = {
        leaf[1]: lookup(leaf)[position] for leaf in leaves(expression.tree) if leaf[0] == "column"
    }
    return InputError(
        "{text} has no finite value in {at}, where {inputs}. Correct or remove that row, or "
        "change the formula.",
        text=expression.text,
        at=row,
        inputs=" and ".join(f"column {name!r} is {value:g}" for name, value in inputs.items()),
        column=expression.columns[0],
        option="formula",
    )
