"""Class labels become class numbers."""

import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from .._core.loss import Loss
from .._runtime.messages import InputError, InputWarning, Message, column_named, warn
from .._runtime.pytrees import is_traced
from .schema import Schema, plain, ranks_in
from .table import Table
from .terms import Label


def learn_classes(table: Table, loss: Loss) -> tuple[Label, ...] | None:
    """The labels that y holds, in their declared or else sorted order, if the loss classifies."""
    classes = _sorted_classes(table, loss)
    places = ranks_in(table.class_order)
    if classes is None or not places.keys() >= set(classes):
        return classes
    return tuple(sorted(classes, key=places.__getitem__))


def _sorted_classes(table: Table, loss: Loss) -> tuple[Label, ...] | None:
    y: Any = table.y
    if (declared := _declared(loss)) is not None and y.dtype.kind in "fiu":
        return tuple(range(declared))
    if not loss.classifies or (is_traced(y) and loss.coupled):
        return None
    if not loss.coupled and y.dtype.kind == "b":
        return (False, True)
    if not loss.coupled and not isinstance(y, np.ndarray):
        return (0, 1)
    y = np.asarray(y)
    if not loss.coupled and y.dtype.kind in "fiu" and not (y.min() < 0 or y.max() > 1):
        return (0, 1)
    if table.weights is not None and not is_traced(table.weights):
        y = y[np.asarray(table.weights) > 0]
    classes = tuple(map(plain, _distinct(y.ravel())))
    whole = all(not isinstance(label, float) or label.is_integer() for label in classes)
    if not loss.coupled and y.dtype.kind in "fiu" and (len(classes) != 2 or not whole):
        return (0, 1)  # The rows outside 0 to 1 are then refused by number.
    _check_count(classes, loss, whole)
    return classes


def warn_of_twins(schema: Schema | None, classes: tuple[Label, ...] | None) -> None:
    for column in schema.columns if schema else ():
        warn_of_twin_labels(column_named(column.name), column.levels)
    warn_of_twin_labels(Message("`y`"), classes or ())


def warn_of_twin_labels(what: Message, labels: Iterable[Label]) -> None:
    """Labels such as Bonn and bonn are more often a slip of the hand than two things."""
    spellings: dict[str, str] = {}
    for label in (label for label in labels if isinstance(label, str)):
        words = unicodedata.normalize("NFKC", label).split()
        trimmed = " ".join(words).rstrip(".")
        key = trimmed.casefold() if len(trimmed) > 1 else trimmed  # a and A may well differ.
        if (twin := spellings.setdefault(key, label)) != label:
            return warn(
                InputWarning(
                    "{what} has both {twin!r} and {label!r}, which are fitted as two levels. If "
                    "they mean the same, spell them alike.",
                    what=what,
                    twin=twin,
                    label=label,
                )
            )
    return None


def _declared(loss: Loss) -> int | None:
    return loss.settings.get("n_classes") if loss.coupled else None


def _distinct(y: np.ndarray) -> list[Any]:
    if y.dtype.kind in "fiub":
        return np.unique(y[np.isfinite(y)]).tolist()
    return sorted(label for label in set(y.tolist()) if isinstance(label, str))


def _check_count(classes: tuple[Label, ...], loss: Loss, whole: bool) -> None:
    shown = ", ".join(map(repr, classes[:5])) + (", ..." if len(classes) > 5 else "")
    if not whole:
        raise InputError(
            "`y` holds fractions ({shown}), not class labels; use a regression loss.", shown=shown
        )
    if len(classes) < 2:
        raise _one_class(shown)
    if not loss.coupled and len(classes) > 2:
        raise InputError(
            "`y` has {count} classes ({shown}); use `Multinomial()` for over two.",
            count=len(classes),
            shown=shown,
        )
    if _declared(loss) not in (None, len(classes)):
        raise InputError(
            "`y` has {count} classes ({shown}), but n_classes={loss}.",
            count=len(classes),
            shown=shown,
            loss=_declared(loss),
        )


def _one_class(shown: str, where: str = "") -> ValueError:
    return InputError(
        "`y` has only the class {shown}{where}; a classifier needs two or more.",
        shown=shown,
        where=where,
    )


def refuse_one_outcome(table: Table, loss: Loss) -> None:
    """Refuse numbers that are all one class, or counts that are all 0. No penalty helps there."""
    if not (loss.separates and loss.is_likelihood):
        return
    for values in (table.y, table.weights, *table.numbers):
        if is_traced(values) or not getattr(values, "is_fully_addressable", True):
            return
    y = np.asarray(table.y)
    y = y if table.weights is None else y[np.asarray(table.weights) != 0]
    if not len(y) or y.dtype.kind in "OUST":
        return
    columns = y.reshape(len(y), -1).T
    for number, column in enumerate(columns):
        first = column[0]
        is_end = first == 0 or loss.coupled or (loss.classifies and first == 1)
        if not is_end or np.count_nonzero(column != first):
            continue
        where = f" in column {number}" if len(columns) > 1 else ""
        if loss.classifies:
            raise _one_class(repr(plain(first)), where)
        raise InputError(
            "`y` holds only zeros{where}, whose mean has no logarithm; {name} needs some y above "
            "0.",
            where=where,
            name=loss.name,
        )


def with_class_numbers(table: Table, classes: tuple[Label, ...] | None) -> Table:
    """The table with each label in y replaced by its place in `classes`."""
    y: Any = table.y
    is_text = y.dtype.kind in "OUST"
    if classes is None and is_text:
        raise InputError(
            "`y` holds text, such as {shown!r}; to classify, use the loss `Logistic()` or "
            "`Multinomial()`.",
            shown=plain(y.flat[0]),
        )
    if classes is None or (not is_text and classes == tuple(range(len(classes)))):
        return table
    places = {label: place for place, label in enumerate(classes)}
    flat = np.ravel(y)
    found, which = (flat, slice(None)) if is_text else np.unique(flat, return_inverse=True)
    numbers = np.array([places.get(label, -1) for label in found.tolist()], np.int32)[which]
    numbers = numbers.reshape(len(y), -1)
    if table.weights is not None:
        numbers[np.asarray(table.weights) == 0] = 0
    if (numbers < 0).any():
        row, column = np.argwhere(numbers < 0)[0]
        label = np.asarray(y).reshape(len(y), -1)[row, column]
        raise InputError(
            "`y` has {shown!r} in {at}, which is not one of the classes {other}; correct or drop "
            "that row.",
            shown=plain(label),
            at=table.row(row),
            other=list(classes),
        )
    return replace(table, y=numbers.reshape(y.shape))
