"""Text for people: names that cannot act on a terminal, columns that line up."""

import dataclasses
import html
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.loss import Loss
from .._runtime.pytrees import is_traced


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


def settings_in(setting: Any) -> dict[str, Any]:
    """The arguments that made a loss, a penalty or a solver."""
    if isinstance(setting, Loss):
        return setting.settings
    fields = dataclasses.fields(setting) if dataclasses.is_dataclass(setting) else ()
    return {field.name: getattr(setting, field.name) for field in fields}


def spelt(setting: Any) -> str:
    """A loss or penalty as one would type it, with `...` for what is not one known number."""
    if isinstance(setting, Loss) and not setting.is_built_in:
        return printable(setting.name)
    given = settings_in(setting).items()
    shown = (
        f"{name}={float(value):.6g}" if is_numeric(value) and not np.ndim(value) else f"{name}=..."
        for name, value in given
        if value is not None
    )
    return f"{type(setting).__name__}({', '.join(shown)})"


def is_numeric(value: Any) -> bool:
    is_array = isinstance(value, int | float) or hasattr(value, "__array__")
    return is_array and not is_traced(value)


class Grid(NamedTuple):
    rows: Sequence[Sequence[object]]
    headed: bool = True
    labels: int = 1
    """How many of its columns name the rows."""

    def html(self) -> str:
        def line(cells: Sequence[object], labels: int) -> str:
            tags = ("th" if i < labels else "td" for i in range(len(cells)))
            each = (f"<{t}>{_escaped(cell)}</{t}>" for t, cell in zip(tags, cells, strict=True))
            return f"<tr>{''.join(each)}</tr>"

        head = f"<thead>{line(self.rows[0], len(self.rows[0]))}</thead>" if self.headed else ""
        body = "".join(line(row, self.labels) for row in self.rows[self.headed :])
        return f"<table>{head}<tbody>{body}</tbody></table>"


class Page(NamedTuple):
    """A result as it is shown, at a terminal or in a notebook. Every name in it stays text."""

    title: str
    grids: Sequence[Grid] = ()
    notes: Sequence[str] = ()
    formula: str | None = None

    def text(self) -> str:
        """Briefly."""
        lines = [" ".join(self.formula.split())] if self.formula else []
        lines += [line for grid in self.grids for line in aligned(grid.rows, grid.labels)]
        return "\n".join(
            [printable(self.title), *(f"  {printable(line)}" for line in [*lines, *self.notes])]
        )

    def html(self) -> str:
        parts = [f"<p><b>{_escaped(self.title)}</b></p>"]
        if self.formula:
            parts.append(f"<p><code>{_escaped(' '.join(self.formula.split()))}</code></p>")
        parts += [grid.html() for grid in self.grids]
        parts += [f"<p>{_escaped(note)}</p>" for note in self.notes]
        # The classes stop a notebook from reading dollar signs in names as formulas.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _escaped(value: object) -> str:
    return html.escape(printable(value))
