"""Moments whose columns go by name, so that they can be laid out for another schema.

These are gathers on the host: their shapes change with every new level, and would each compile.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..._core.statistics import Moments
from ..schema import Schema
from ..terms import VALUE, Label

type ColumnKey = tuple[Any, Any]
"""One of `Term.keys`. A numeric column's name with the level None marks its gaps."""


def keys_of(schema: Schema, *, gaps: bool) -> list[ColumnKey]:
    """The columns of the design, and with `gaps` then the indicators of the filled numbers."""
    keys = [key for term in schema.terms for key in term.keys]
    filled = [(c.name, None) for c in schema.columns if c.kind != "category"]
    return keys + filled if gaps and schema.impute and schema.formula is None else keys


def positions(old: Sequence[ColumnKey | None], new: Sequence[ColumnKey], width: int) -> np.ndarray:
    """Where the `new` keys and then the targets are among `width` columns, or -1 if absent."""
    known = {key: position for position, key in enumerate(old)}
    return np.array([*(known.get(key, -1) for key in new), *range(len(old), width)], np.intp)


def picked(values: Any, places: np.ndarray, absent: float = 0.0) -> Any:
    return np.append(values, absent)[places]


def relaid(
    moments: Moments,
    old: Sequence[ColumnKey | None],
    new: Sequence[ColumnKey],
    refills: Mapping[Label, float],
) -> Moments:
    """The moments of the `new` keys. One that is absent is all 0.

    `refills` is what to add to the value that fills each column's gaps. That adds a multiple of
    the gaps' indicator to the column, so the moments of the two give those of the sum.
    """
    width = len(moments.shift)
    own = positions(old, new, width)
    gaps = positions(old, [(name, None) for name, _ in new], width)
    steps = np.zeros(len(own))
    steps[: len(new)] = [refills.get(name, 0) if key is VALUE else 0 for name, key in new]
    steps[gaps < 0] = 0
    if not steps.any() and np.array_equal(own, np.arange(width)):
        return moments
    shift, remainder, spread = (
        picked(values, own) for values in (moments.shift, moments.remainder, moments.spread)
    )
    p, padded = (
        len(new),
        None if moments.correlation is None else np.pad(moments.correlation, (0, 1)),
    )
    correlation = None if padded is None else padded[np.ix_(own[:p], own)]
    if steps.any() and padded is not None:
        rise = steps * picked(moments.shift, gaps)
        moved = shift + rise
        remainder += (shift - moved) + rise + steps * picked(moments.remainder, gaps)
        shift, added = moved, steps * picked(moments.spread, gaps)
        unit = np.hypot(spread, added)
        a, b = _ratio(spread, unit), _ratio(added, unit)
        mixed = a[:p, None] * padded[own[:p]] + b[:p, None] * padded[gaps[:p]]
        mixed = mixed[:, own] * a + mixed[:, gaps] * b
        size = np.append(np.sqrt(np.maximum(np.diag(mixed), 0)), np.ones(len(own) - p))
        spread, correlation = unit * size, _ratio(mixed, np.outer(size[:p], size))
    return replace(
        moments, shift=shift, remainder=remainder, spread=spread, correlation=correlation
    )


def _ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.divide(a, b, out=np.zeros_like(a), where=b != 0)
