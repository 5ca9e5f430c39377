"""Text for people: names that cannot act on a terminal, columns that line up, a model in brief."""

import dataclasses
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.losses import CustomLoss
from .._core.pytrees import is_traced
from .._core.status import Status

if TYPE_CHECKING:
    from .model import Model

_TERMS_SHOWN = 12
_OUTPUTS_SHOWN = 6


def printable(value: object) -> str:
    r"""`str(value)`, with every character that could move the cursor or hide text spelt out.

    >>> print(printable("面积\x1b[2J\n"))
    面积\x1b[2J\n
    """
    return "".join(
        char if char.isprintable() or unicodedata.category(char) == "Zs" else ascii(char)[1:-1]
        for char in str(value)
    )


def width(text: str) -> int:
    """How many terminal cells printable text takes: two for 面, and none for an accent."""
    if text.isascii():
        return len(text)
    visible = (char for char in text if unicodedata.category(char) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in visible)


def aligned(rows: Sequence[Sequence[object]], left: int = 1) -> list[str]:
    """The lines of a table of escaped cells. Only its first `left` columns are set flush left."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]

    def padded(column: int, cell: str) -> str:
        gap = " " * (widths[column] - width(cell))
        return cell + gap if column < left else gap + cell

    return ["  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in cells]


def term_names(model: "Model") -> list[str]:
    """The intercept, if there is one, under a name that no feature has, and then the features."""
    intercept = "intercept"
    while intercept in model.feature_names:
        intercept = f"({intercept})"
    return [intercept] * model.provenance.intercept + list(model.feature_names)


def term_values(model: "Model") -> np.ndarray:
    """A row for each of `term_names`, and a column for each of `output_names`."""
    coef = np.asarray(model.coef).reshape(len(model.center), np.size(model.intercept))
    return np.vstack([np.ravel(model.intercept), coef]) if model.provenance.intercept else coef


def output_names(model: "Model") -> list[Any]:
    """A label for each column of `coef`: the classes or the targets."""
    count = model.coef.shape[1] if model.coef.ndim == 2 else 1
    target = model.targets
    if model.loss.n_outputs(1) > 1 and model.classes is not None:
        return list(model.classes)
    if model.coef.ndim == 1:
        return ["y" if target is None else target]
    return list(target) if isinstance(target, tuple) else [f"y{i}" for i in range(count)]


def spelt(setting: Any) -> str:
    """A loss or penalty as one would type it, with `...` for what is not one known number."""
    if isinstance(setting, CustomLoss):
        return printable(getattr(setting.function, "__name__", "function"))
    if description := getattr(setting, "description", None):  # Of a loss that no file can hold.
        return printable(description)
    fields = dataclasses.fields(setting) if dataclasses.is_dataclass(setting) else ()
    given = ((field.name, getattr(setting, field.name)) for field in fields)
    shown = (
        f"{name}={float(value):.6g}" if _is_numeric(value) and not np.ndim(value) else f"{name}=..."
        for name, value in given
        if value is not None
    )
    return f"{type(setting).__name__}({', '.join(shown)})"


def describe(model: "Model") -> str:
    """What was fitted, how it went and the first coefficients. Traced and batched models, and
    those whose leaves `jax.tree.map` has replaced, show only what can be known of them."""
    head = f"Model: {spelt(model.loss)}"
    head += "" if model.penalty is None else f" + {spelt(model.penalty)}"
    head += f" by {type(model.solver).__name__}"
    info = model.info
    numbers = (model.coef, model.intercept, model.center, info.n_rows, info.status)
    if is_traced(numbers):
        return f"{head}, traced, with coef of shape {np.shape(model.coef)}"
    if not all(map(_is_numeric, numbers)) or not np.ndim(model.coef) or not np.ndim(model.center):
        return head
    if model.center.ndim > 1:
        flagged = np.count_nonzero(np.asarray(info.status))
        fits = " × ".join(map(str, model.center.shape[:-1]))
        return f"{head}, {fits} fits ({flagged} not OK), with coef of shape {model.coef.shape}"
    head += f", {int(info.n_rows):,} rows, status {Status(int(info.status)).name}"
    return "\n".join([head, *_coefficient_lines(model)])


def _coefficient_lines(model: "Model") -> list[str]:
    names, outputs = term_names(model), output_names(model)
    values = term_values(model)
    rows = [["", *outputs[:_OUTPUTS_SHOWN]]] if model.coef.ndim == 2 else []
    for name, row in zip(names[:_TERMS_SHOWN], values, strict=False):
        rows.append([name, *(f"{value:.6g}" for value in row[:_OUTPUTS_SHOWN])])
    lines = aligned(rows)
    for hidden, what in (names[_TERMS_SHOWN:], "features"), (outputs[_OUTPUTS_SHOWN:], "columns"):
        lines += [f"and {len(hidden):,} more {what} in .coef"] if hidden else []
    return [f"  {line}" for line in lines]


def _is_numeric(value: Any) -> bool:
    is_array = isinstance(value, int | float) or hasattr(value, "__array__")
    return is_array and not is_traced(value)
