"""Errors and warnings, which keep their option, column and row apart from their words."""

import inspect
import os
import re
import string
import warnings
from collections.abc import Iterable
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_CODE = re.compile(r"`([^`]+)`")


class Wording:
    """How options and rows are named to someone who writes Python. The command has its own."""

    def option(self, code: str, leads: bool) -> str:
        """For `name`, `name=value` or `Class(...)`, which may lead the message."""
        return code if leads or not code.isidentifier() or code in ("X", "y") else f"`{code}`"

    def row(self, label: Any) -> str:
        return f"row {label!r}"


class Message:
    """A template for `str.format` in which backticks mark an option, with its fields.

    The user's own text must come in a field, where it stays text. The field `row` is a row's label,
    and any field may be another message.

    >>> print(Message('{column!r} is empty in {row}; pass `missing="drop"`.', column="a", row=3))
    'a' is empty in row 3; pass missing="drop".
    """

    def __init__(self, template: str, /, **fields: Any) -> None:
        self.template, self.fields = template, fields

    def worded(self, wording: Wording, leads: bool = True) -> str:
        fields = {
            name: value.worded(
                wording, leads and self.template.startswith(("{" + name + "}", "{place}: "))
            )
            if isinstance(value, Message)
            else wording.row(value)
            if name == "row"
            else value
            for name, value in self.fields.items()
        }
        parts = [
            string.Formatter().vformat(part, (), fields) for part in _CODE.split(self.template)
        ]
        for i in range(1, len(parts), 2):
            parts[i] = wording.option(parts[i], leads and i == 1 and not parts[0])
        return "".join(parts)

    def field(self, name: str) -> Any:
        """That of this message, or else of one within it. The `option` is the first one marked."""
        if name in self.fields:
            return self.fields[name]
        if name == "option" and (code := re.search(r"`([a-zX_1]+)[=`]", self.template)):
            return code[1]
        inner = (value.field(name) for value in self.fields.values() if isinstance(value, Message))
        return next((value for value in inner if value is not None), None)

    def __str__(self) -> str:
        return self.worded(Wording())


class Explained(Exception):
    """An error or a warning that is made of a `Message`, or of its template and fields."""

    def __init__(self, message: Message | str, /, **fields: Any) -> None:
        self.message = message if isinstance(message, Message) else Message(message, **fields)
        super().__init__(str(self.message))

    def __reduce__(self) -> tuple:
        return type(self), (self.message,), vars(self)

    @property
    def option(self) -> str | None:
        """The argument that is at fault, or else the one that the remedy names first."""
        return self.message.field("option")

    @property
    def column(self) -> Any:
        return self.message.field("column")

    @property
    def row(self) -> Any:
        """The label of the row in a frame, or else its position from 0."""
        return self.message.field("row")


class InputError(Explained, ValueError):
    """The data or an option cannot be used. `option`, `column` and `row` say where, or are None."""


class Absent(InputError, TypeError):
    """An argument that is needed was left out."""


class InputWarning(Explained, UserWarning):
    """The data can be used, but may not be what was meant."""


class ConvergenceWarning(Explained, UserWarning):
    """The solver stopped before it reached the optimum."""


class RankWarning(Explained, UserWarning):
    """Some columns are constant or depend on others, so their coefficients are a convention."""


class DivergenceError(Explained, ArithmeticError):
    """The coefficients grew without bound. `model` has NaN for them, and keeps the history."""

    model: Any = None


def locate(error: Exception, place: str) -> None:
    """Put the name of a file or a chunk in front of what the error says."""
    if isinstance(error, Explained):
        error.message = Message("{place}: {inner}", place=place, inner=error.message)
    error.args = (f"{place}: {error}",)


def listing(names: Iterable[object], most: int = 12) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if shown[most:] else "")


def warn(warning: Warning) -> None:
    """Warn at the line of the user's program that called into the package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)


def column_named(name: Any) -> Message:
    return Message("Column {column!r}", column=name)
