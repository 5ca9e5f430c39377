"""Warnings and errors, one line each, with the library's options spelt as flags."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._runtime.messages import Explained, Wording

PENALTIES = {"ridge": "Ridge", "lasso": "Lasso", "elasticnet": "ElasticNet"}
SOLVERS = {
    "exact": "Exact",
    "descent": "GradientDescent",
    "newton": "Newton",
    "newton-cg": "NewtonCG",
    "lbfgs": "LBFGS",
    "coordinate": "CoordinateDescent",
}
_FLAGS = {"learning_rate": "--rate", "key": "--seed", "folds": "--cv", "q": "--quantile"}
_WORDS = {
    "X": "the table",
    "y": "the target",
    "solver=None": "no --solver",
    "output='label'": "--labels",
    "validation=(X, y)": "--validation FILE",
}


def flag(name: str) -> str:
    return _FLAGS.get(name) or "--" + name.replace("_", "-")


class AtTheShell(Wording):
    """Options are flags, and rows count from 1.

    >>> from jaxreg._runtime.messages import Message
    >>> Message('A gap in {row}; pass `missing="drop"`.', row=0).worded(AtTheShell())
    'A gap in data row 1; pass --missing drop.'
    """

    def option(self, code: str, leads: bool) -> str:
        if code in _WORDS:
            return _WORDS[code].capitalize() if leads else _WORDS[code]
        name, _, value = code.partition("=")
        if code.endswith(")"):
            return _of_class(*(value or name).removeprefix("jaxreg.")[:-1].split("(", 1))
        if value in ("True", "False"):
            return flag(name if value == "True" else f"no_{name}")
        word = value.strip("'\"")
        return f"{flag(name)} {word if word.isidentifier() else value}".rstrip()

    def row(self, label: Any) -> str:
        return f"data row {label + 1}" if isinstance(label, int) else super().row(label)


def _of_class(name: str, argument: str) -> str:
    for word, solver in SOLVERS.items():
        if name == solver:
            return f"--solver {word}"
    return (
        f"--penalty {name.lower()} --alpha {argument}"
        if name in ("Ridge", "Lasso")
        else f"--loss {name.lower()}"
    )


def worded(problem: object) -> str:
    return problem.message.worded(AtTheShell()) if isinstance(problem, Explained) else str(problem)


def tell(text: str) -> None:
    """One line on standard error."""
    if not text.isprintable():
        from .._model.display import printable

        text = printable(text)
    print(f"jaxreg: {text}", file=sys.stderr, flush=True)


def describe_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "There is not enough memory. Try --stream, or fewer features."
    if isinstance(error, ValueError | TypeError | ArithmeticError | ImportError | OSError):
        return worded(error)
    return f"{type(error).__name__}: {error} (JAXREG_TRACEBACK=1 shows where)"


@contextmanager
def one_line_warnings() -> Iterator[None]:
    """Show each distinct warning once, though a file may be read several times."""
    shown: set[str] = set()

    def show(message: Warning | str, *place: Any, **more: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            tell(f"warning: {worded(message)}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = show
        yield
