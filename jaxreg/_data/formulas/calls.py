"""What stands within a formula's functions: arithmetic, and the arguments of `C` and the bases."""

import ast
from collections.abc import Callable
from typing import Any

from ..terms import Label
from .bases import Basis
from .expressions import FUNCTIONS, Expression, Tree, leaves
from .formula import Factor
from .syntax import Syntax

_SIGNS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "**",
    ast.Mod: "%",
}
_SIGNS |= {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.And: "&",
    ast.Or: "|",
}
_CONSTANTS = {"TRUE": True, "True": True, "FALSE": False, "False": False}
_SYNONYMS = {"factor": "C", "as.factor": "C", "reference": "ref"}
_ARGUMENTS = {
    "C": ("ref",),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree", "lower_bound", "upper_bound", "Boundary.knots"),
    "cr": ("df", "knots", "lower_bound", "upper_bound", "Boundary.knots"),
}
_DEEPEST, _MOST_COLUMNS, _HIGHEST_DEGREE = 100, 200, 30


class Calls:
    """`resolve` gives the label of the column that a name stands for."""

    def __init__(self, syntax: Syntax, resolve: Callable[[str], Label]) -> None:
        self.syntax, self.resolve = syntax, resolve

    def function_of(self, node: ast.expr) -> str | None:
        if not isinstance(node, ast.Call):
            return None
        name = (
            self.syntax.token(node).text.removeprefix("np.").removeprefix("numpy.")
            if isinstance(node.func, ast.Name)
            else ""
        )
        return _SYNONYMS.get(name, name)

    def operand(self, node: Any) -> ast.expr:
        """Of a function that takes one."""
        if len(node.args) != 1 or node.keywords:
            self.syntax.refuse(
                node,
                "has a function with the wrong arguments",
                f"{self.function_of(node)} takes exactly one.",
            )
        return node.args[0]

    def expression(self, node: ast.expr) -> Expression:
        tree = self._tree(node, 0)
        if next(leaves(tree), None) is None:
            self.syntax.refuse(node, "has a term with no column in it")
        return Expression(str(tree[1]) if tree[0] == "column" else self.syntax.source(node), tree)

    def factor(self, node: Any) -> Factor:
        function = self.function_of(node)
        if function not in _ARGUMENTS:
            expression = self.expression(node)
            return Factor(expression.text, expression, expression.is_truth)
        expression, given = self._arguments(node, function)
        if function == "C":
            if not (expression.is_column or (expression.is_truth and not given)):
                self.syntax.refuse(
                    node, "has a C(...) of more than a column", "Add that as a column of the frame."
                )
            return Factor(expression.text, expression, True, reference=given.get("ref"))
        try:
            return Factor(self.syntax.source(node), expression, basis=_basis(function, given))
        except (TypeError, ValueError) as error:
            self.syntax.refuse(
                node,
                f"has a {function} that cannot be made",
                f"{str(error)[:1].upper()}{str(error)[1:]}.",
            )

    def _arguments(self, node: ast.Call, function: str) -> tuple[Expression, dict[str, Any]]:
        allowed = _ARGUMENTS[function]
        given: dict[str, ast.expr] = dict(zip(allowed, node.args[1:], strict=False))
        for keyword in node.keywords:
            name = self.syntax.tokens[self.syntax.number(keyword)].text
            given[_SYNONYMS.get(name, name)] = keyword.value
        if (
            not node.args
            or given.keys() - set(allowed)
            or len(given) < len(node.args) - 1 + len(node.keywords)
        ):
            remedy = f"{function} takes a column, and then {', '.join(allowed)}."
            self.syntax.refuse(node, "has a function with the wrong arguments", remedy)
        return self.expression(node.args[0]), {
            name: self._constant(value) for name, value in given.items()
        }

    def _constant(self, node: Any) -> Any:
        kind, text, _ = self.syntax.token(node)
        if isinstance(node, ast.List | ast.Tuple) or self.function_of(node) == "c":
            return tuple(
                map(self._constant, node.args if isinstance(node, ast.Call) else node.elts)
            )
        if self.function_of(node) == "Treatment" and len(node.args + node.keywords) == 1:
            return self._constant(node.args[0] if node.args else node.keywords[0].value)
        if (
            isinstance(node, ast.UnaryOp)
            and isinstance(node.op, ast.USub)
            and self.syntax.token(node.operand).kind == "number"
        ):
            return -self._constant(node.operand)
        if not isinstance(node, ast.Name) or (
            kind in ("name", "quoted") and text not in _CONSTANTS
        ):
            self.syntax.refuse(
                node,
                "has an argument that is no constant",
                "Write a number, a list of numbers, or text in quotes.",
            )
        if kind == "number":
            return int(text) if text.isdecimal() and len(text) < 19 else float(text)
        return text[1:-1] if kind == "text" else _CONSTANTS[text]

    def _tree(self, node: Any, depth: int) -> Tree:
        def of(operand: ast.expr) -> Tree:
            return self._tree(operand, depth + 1)

        (kind, text, _), function = self.syntax.token(node), self.function_of(node)
        if depth > _DEEPEST:
            self.syntax.refuse(node, "is nested too deeply", f"The limit is {_DEEPEST} operations.")
        match node:
            case ast.Name() if kind == "number" or text in _CONSTANTS:
                return ("number", float(self._constant(node)))
            case ast.Name() if kind != "text" and text != ".":
                return ("column", self.resolve(text.strip("`")))
            case ast.Call() if function == "I":
                return of(self.operand(node))
            case ast.Call() if function == "Q":
                return ("column", self.resolve(str(self._constant(self.operand(node)))))
            case ast.Call() if function in FUNCTIONS:
                return (function, of(self.operand(node)))
            case ast.BinOp():
                return (_SIGNS[type(node.op)], of(node.left), of(node.right))
            case ast.UnaryOp(op=ast.Not()):
                return ("!", of(node.operand))
            case ast.UnaryOp():
                return (
                    "*",
                    ("number", -1.0 if isinstance(node.op, ast.USub) else 1.0),
                    of(node.operand),
                )
            case ast.BoolOp(values=[*earlier, last]):
                return (
                    _SIGNS[type(node.op)],
                    of(
                        earlier[0]
                        if len(earlier) == 1
                        else ast.copy_location(ast.BoolOp(node.op, earlier), node)
                    ),
                    of(last),
                )
            case ast.Compare(ops=[sign], comparators=[other]):
                return self._comparison(_SIGNS[type(sign)], node.left, other, of)
        if function in (*_ARGUMENTS, "offset"):
            self.syntax.refuse(
                node,
                f"has {function} within another function",
                "It must stand as a term or a factor of one.",
            )
        return self.syntax.refuse(
            node,
            f"has the unknown function {function!r}"
            if function
            else "has something that is no arithmetic",
        )

    def _comparison(
        self, sign: str, a: ast.expr, b: ast.expr, of: Callable[[ast.expr], Tree]
    ) -> Tree:
        for column, text in (a, b), (b, a):
            is_text = isinstance(text, ast.Name) and self.syntax.token(text).kind == "text"
            if is_text and sign in ("==", "!=") and (own := of(column))[0] == "column":
                same = ("is", own[1], self._constant(text))
                return same if sign == "==" else ("!", same)
        return (sign, of(a), of(b))


def _basis(function: str, given: dict[str, Any]) -> Basis:
    degree = _count(
        "degree", given.get("degree", 1 if function == "poly" else 3), 1, _HIGHEST_DEGREE
    )
    if function == "poly":
        return Basis("powers" if given.get("raw") else "poly", degree, degree)
    ends = given.get("Boundary.knots") or (given.get("lower_bound"), given.get("upper_bound"))
    lower, upper = (end if end is None else float(end) for end in ends)
    least, knots = 2 if function == "cr" else degree, given.get("knots")
    if knots is not None:
        knots = tuple(sorted(map(float, knots if isinstance(knots, tuple) else [knots])))
    size = given.get("df", None if function == "cr" and knots is None else least + len(knots or ()))
    if knots is not None and size != least + len(knots):
        raise ValueError(f"with these knots, df must be {least + len(knots)} or left out")
    size = _count("df", size, least, _MOST_COLUMNS)
    return Basis(function, size, degree, () if size == least else knots, lower, upper).checked()


def _count(name: str, value: Any, least: int, most: int) -> int:
    if value not in range(least, most + 1):
        raise ValueError(f"its {name} must be a whole number from {least} to {most}")
    return int(value)
