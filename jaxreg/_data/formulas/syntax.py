"""A formula's text becomes a syntax tree, by Python's parser. Nothing is compiled or run.

Each name, number and quoted text is first replaced by its token's number, and each operator by one
that Python binds as R binds it. So no character of the user's reaches the parser.
"""

import ast
import re
from typing import NamedTuple, NoReturn

from ..._runtime.messages import InputError

_MOST_CHARACTERS, _MOST_TOKENS, _DEEPEST = 50_000, 2_000, 32

_LETTER = r"[^\s!-\-/:-@\[-^`{-~]"
_TOKEN = re.compile(
    rf"""(?P<quoted>`[^`]+`)|(?P<text>"[^"]*"|'[^']*')
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?!{_LETTER}))|(?P<name>{_LETTER}+)
    |(?P<sign>\*\*|[<>=!]=|%%|&&|\|\||\S)""",
    re.VERBOSE,
)
_OF_TERMS = {
    "+": "<<",
    "-": ">>",
    "*": "+",
    "/": "-",
    ":": "*",
    "**": "**",
    "^": "**",
    "~": ",",
    "(": "(",
    ")": ")",
}
_OF_NUMBERS = {sign: sign for sign in "+ - * / ** % < <= > >= == != = , ( ) [ ]".split()}  # noqa: SIM905
_OF_NUMBERS |= {"^": "**", "%%": "%", "&": "and", "&&": "and", "|": "or", "||": "or", "!": "not"}

LANGUAGE = (
    "A formula may have + - : * / ** . 0 1, names in backticks, and the functions I, log, log1p, "
    "log2, log10, exp, sqrt, abs, C, poly, bs, cr and offset."
)


class Token(NamedTuple):
    kind: str
    text: str
    start: int


def split_absorbed(text: str) -> tuple[str, list[tuple[str, ...]]]:
    """What stands before any `|`, and the columns of each term after it.

    >>> split_absorbed("y ~ I(a | b) | firm:year + `a worker`")
    ('y ~ I(a | b)', [('firm', 'year'), ('a worker',)])
    """
    depth = 0
    for match in _TOKEN.finditer(text):
        depth += (match[0] == "(") - (match[0] == ")")
        if match[0] == "|" and not depth:
            return text[: match.start()].rstrip(), _absorbed_terms(text, match.end())
    return text, []


def _absorbed_terms(text: str, start: int) -> list[tuple[str, ...]]:
    tokens, terms = list(_TOKEN.finditer(text + " +", start)), [[]]  # type: ignore[var-annotated]
    for name, sign in zip(tokens[::2], [*tokens[1::2], tokens[-1]], strict=False):
        if name.lastgroup not in ("name", "quoted") or sign[0] not in ("+", ":", "^"):
            raise InputError(
                "`formula` cannot be read at character {place}. After | come columns to absorb, "
                "as in "
                "y ~ x | firm + firm:year.",
                place=(sign if name.lastgroup in ("name", "quoted") else name).start() + 1,
            )
        terms[-1].append(name[0].strip("`"))
        terms += [[]] * (sign[0] == "+")
    return list(map(tuple, terms[:-1]))


class Syntax:
    """`left ~ right` as two trees, whose names all stand for tokens."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._places = [0]
        """For each character of what Python parses, counted from 1, its token."""
        self.tokens = [
            Token(str(m.lastgroup), m[0], m.start())
            for m in _TOKEN.finditer(text[:_MOST_CHARACTERS])
        ]
        if len(text) > _MOST_CHARACTERS or len(self.tokens) > _MOST_TOKENS:
            raise InputError(
                "`formula` is too long: the limits are {characters:,} characters, and {tokens:,} "
                "names and signs. A . stands for all other columns.",
                characters=_MOST_CHARACTERS,
                tokens=_MOST_TOKENS,
            )
        tildes = [i for i, token in enumerate(self.tokens) if token.text == "~"]
        if len(tildes) != 1 or tildes[0] in (0, len(self.tokens) - 1):
            self.refuse(tildes[-1] if tildes else 0, "must have the form target ~ terms")
        try:
            tree = ast.parse(self._for_python(), mode="eval").body
        except SyntaxError as error:
            self.refuse(
                self._places[min(error.offset or -1, len(self._places) - 1)], "cannot be read"
            )
        except (RecursionError, MemoryError):
            self.refuse(0, "is nested too deeply")
        if not isinstance(tree, ast.Tuple):
            self.refuse(tildes[0], "has its ~ within brackets")
        self.left, self.right = tree.elts

    def token(self, node: ast.expr) -> Token:
        """The node's first."""
        return self.tokens[self.number(node)]

    def number(self, node: ast.expr | ast.keyword) -> int:
        return self._places[node.col_offset + 1]

    def source(self, node: ast.expr) -> str:
        """As it was written, but for backticks and line breaks."""
        last = self.tokens[self._places[node.end_col_offset or 0]]
        return " ".join(
            self.text[self.token(node).start : last.start + len(last.text)].replace("`", "").split()
        )

    def refuse(
        self, place: int | ast.expr | ast.keyword, problem: str, remedy: str = LANGUAGE
    ) -> NoReturn:
        start = (
            self.tokens[place if isinstance(place, int) else self.number(place)].start
            if self.tokens
            else 0
        )
        raise InputError(
            "`formula` {problem} at character {place}, {near!r}. {remedy}",
            problem=problem,
            place=start + 1,
            near=self.text[start : start + 30],
            remedy=remedy,
        ) from None

    def _for_python(self) -> str:
        words: list[str] = []
        in_call = [False]
        for i, (kind, text, _) in enumerate(self.tokens):
            before = self.tokens[i - 1] if i else Token("sign", "~", 0)
            word = "_" if kind != "sign" else (_OF_NUMBERS if in_call[-1] else _OF_TERMS).get(text)
            if word is None and text == "|":
                self.refuse(i, "absorbs effects", "Only fit does that, and on rows in memory.")
            if word is None:
                self.refuse(i, f"has {text!r}" + ("" if in_call[-1] else " outside I(...)"))
            if word in ("<<", ">>") and before.kind == "sign" and before.text in ("~", "(", "+"):
                word = f"() {word}"  # A leading sign, which adds to or takes from no terms.
            if text in ("(", "[") and kind == "sign":
                in_call.append(in_call[-1] or before.kind == "name")
            elif text in (")", "]") and len(in_call) > 1:
                in_call.pop()
            if len(in_call) > _DEEPEST:
                self.refuse(i, "is nested too deeply", f"The limit is {_DEEPEST} brackets.")
            words.append(f"_{i} " if word == "_" else f"{word} ")
            self._places += [i] * len(words[-1])
        return "".join(words)
