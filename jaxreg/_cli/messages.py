"""Warnings and errors, one line each, with the library's Python spelt as flags."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_OPTIONS = (
    "encoding|separator|decimal|dates|names|skip|na_values|text|sheet|index|features|"
    "categorical|missing|unseen|scaling|weights|weights_are|offset|cov|cluster|level|init|sampling|"
    "resume|validation|batch_size|learning_rate|record_every|max_steps|l1_ratio"
)
SOLVERS = {
    "exact": "Exact",
    "descent": "GradientDescent",
    "newton": "Newton",
    "lbfgs": "LBFGS",
    "coordinate": "CoordinateDescent",
}
_SOLVER_FLAGS = {kind: name for name, kind in SOLVERS.items()}
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""


def flag(name: str) -> str:
    return {"learning_rate": "--rate"}.get(name) or "--" + name.replace("_", "-")


_SPELLINGS: list[tuple[str, Any]] = [
    (_QUOTED, lambda text: text),  # Names and cells from the data are left alone.
    (r"a key, such as key=0", lambda _: "a seed, such as --seed 0"),
    (r"\bkey=(\d+)", lambda _, seed: f"--seed {seed}"),
    (r"validation=\(X, y\) to fit", lambda _: "--validation FILE"),
    (r"\b(header|intercept|use_t)=True", lambda _, name: flag(name)),
    (r"\b(header|intercept|index)=False", lambda _, name: flag(f"no_{name}")),
    (r"\bsolver=None", lambda _: "no --solver"),
    (r"output='label'", lambda _: "--labels"),
    (
        rf"\b(?:solver=)?(?:jaxreg\.)?({'|'.join(_SOLVER_FLAGS)})\((?:\.\.\.)?\)",
        lambda _, name: f"--solver {_SOLVER_FLAGS[name]}",
    ),
    (
        r"\b(?:the loss )?(Squared|Logistic|Multinomial|Poisson|Gamma)\(\)",
        lambda _, name: f"--loss {name.lower()}",
    ),
    (
        r"\b(?:jaxreg\.)?(Ridge|Lasso)\(([\d.]+)\)",
        lambda _, name, alpha: f"--penalty {name.lower()} --alpha {alpha}",
    ),
    (rf"\b({_OPTIONS})=[\"'](\w+)[\"']", lambda _, name, word: f"{flag(name)} {word}"),
    (rf"\b({_OPTIONS})=(?=[\w'\"])", lambda _, name: f"{flag(name)} "),
    (rf"\b({_OPTIONS})=", lambda _, name: flag(name)),
    (r"Leave (it|such columns) out of `features`", lambda _, it: f"Leave {it} out with --exclude"),
    (rf"`({_OPTIONS})`", lambda _, name: flag(name)),
    (r"\b(batch_size|learning_rate|record_every|max_steps|l1_ratio)\b", lambda _, name: flag(name)),
    (r"^key(?= must)", lambda _: "--seed"),
    (r"^folds(?= must)", lambda _: "--cv"),
    (
        r"^(?:alphas?|factors|lower|upper|steps|epochs|patience|tol|level)(?= must| has shape)",
        flag,
    ),
    (r"(?:^|(?<=: ))y is missing; .*", lambda _: "Name the target's column with --target."),
    (r"(?:^|(?<=: ))X(?= has| holds)", lambda _: "The table"),
    (r"(?:^|(?<=: ))y(?= has| holds| must| \(column)", lambda _: "The target"),
    (r"\brow (\d+)\b(?!,\d)", lambda _, position: f"data row {int(position) + 1}"),
]
_ANY_SPELLING = re.compile("|".join(f"(?:{pattern})" for pattern, _ in _SPELLINGS))


def in_flags(message: str) -> str:
    """A message of the library's for someone at a shell, who counts rows from 1.

    >>> in_flags('''Column 'a=1' has a gap in row 0. Fit with missing="drop".''')
    "Column 'a=1' has a gap in data row 1. Fit with --missing drop."
    """

    def respelt(found: re.Match[str]) -> str:
        own = ((re.compile(p).match(message, found.start()), spell) for p, spell in _SPELLINGS)
        return next(spell(match[0], *match.groups()) for match, spell in own if match)

    return _ANY_SPELLING.sub(respelt, message)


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
        return in_flags(str(error))
    return f"{type(error).__name__}: {error} (JAXREG_TRACEBACK=1 shows where)"


@contextmanager
def one_line_warnings() -> Iterator[None]:
    """Show each distinct warning once, though a file may be read several times."""
    shown: set[str] = set()

    def show(message: Warning | str, *place: Any, **more: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            tell(f"warning: {in_flags(str(message))}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = show
        yield
