"""The labels of absorbed columns, which may be millions, become level numbers."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..._runtime.messages import InputError, Message
from ..._runtime.threads import in_parallel
from ..absorbed import LEAST_EFFECT, Absorbed, FixedEffects, tag_of
from ..options import DataOptions
from ..schema import plain
from ..table import Table, row_index, take
from ..terms import Label
from .levels import match_labels


def learn_factors(
    table: Table, terms: list[tuple[Label, ...]], missing: str
) -> tuple[Table, list[Absorbed], list[np.ndarray]]:
    """The rows that have all their labels, each factor with effects of 0, and each row's levels."""
    names = list(dict.fromkeys(name for term in terms for name in term))
    table, read = _read(table, names, missing)
    factors, codes = [], []
    for term in terms:
        numbers, labels = zip(*(read[name] for name in term), strict=True)
        sizes = list(map(len, labels))
        if math.prod(sizes) >= 2**63:
            raise InputError("`absorb` crosses too many levels; make the combination a column.")
        own, keys = numbers[0], np.arange(sizes[0])
        if len(term) > 1:
            own, keys = pd.factorize(np.asarray(np.ravel_multi_index(numbers, sizes)), sort=True)
        factors.append(Absorbed(term, labels, keys, np.zeros(len(keys))))
        codes.append(own.astype(np.int32, copy=False))
    return table, factors, codes


def with_effects(fixed: FixedEffects, table: Table, options: DataOptions) -> Table:
    """The rows with their effects added to the offset."""
    table, total = effects_of(fixed, table, options)
    return replace(table, offset=total if table.offset is None else (table.offset.T + total).T)


def effects_of(fixed: FixedEffects, table: Table, options: DataOptions) -> tuple[Table, np.ndarray]:
    """The rows that have all their labels, and the sum of each one's effects."""
    table, read = _read(table, fixed.columns, options.missing)
    total = np.zeros(table.n_rows)
    for factor in fixed.factors:
        each = zip(factor.columns, factor.indexes, strict=True)
        digits = np.array([_matched(read[name][1], known)[read[name][0]] for name, known in each])
        keys = np.ravel_multi_index(digits, list(map(len, factor.labels)), "clip")
        places = keys if len(digits) == 1 else np.searchsorted(factor.keys[:-1], keys)
        effects = factor.effects[places]
        is_seen = (digits >= 0).all(axis=0) & (factor.keys[places] == keys) & ~np.isnan(effects)
        unseen = ~is_seen if table.weights is None else ~is_seen & (table.weights != 0)
        if options.unseen == "raise" and unseen.any():
            first = unseen.argmax()
            cells = [plain(table.tags[tag_of(name)][first]) for name in factor.columns]
            raise InputError(
                "Column {column!r} holds {cell!r} in {at}, a level that training did not see. "
                'Correct it, or predict with `unseen="average"`.',
                column=factor.name,
                cell=cells[0] if len(cells) == 1 else tuple(cells),
                at=table.row(first),
            )
        total += np.where(is_seen, np.nan_to_num(effects, neginf=LEAST_EFFECT), 0)
    return table, total


def _matched(labels: Any, known: pd.Index) -> np.ndarray:
    """Each label's place among the known ones, or a negative number."""
    places = known.get_indexer(pd.Index(labels))
    if len(lost := np.flatnonzero(places < 0)) and (
        isinstance(labels, tuple) or known.dtype.kind not in "iuf"
    ):
        places[lost] = match_labels([labels[i] for i in lost], tuple(known), -1)
    return places


def _read(
    table: Table, names: list[Label], missing: str
) -> tuple[Table, dict[Label, tuple[np.ndarray, Any]]]:
    read = dict(
        zip(
            names, in_parallel(lambda name: _numbered(table.tags[tag_of(name)]), names), strict=True
        )
    )
    gaps = {name: codes < 0 for name, (codes, _) in read.items() if codes.min(initial=0) < 0}
    if not gaps:
        return table, read
    if missing != "drop":
        name, rows = next(iter(gaps.items()))
        remedy = Message(', or pass `missing="drop"`' if table.y is not None else "")
        raise InputError(
            "Column {column!r} has a missing label in {at}; fill it in{remedy}.",
            column=name,
            at=table.row(rows.argmax()),
            remedy=remedy,
        )
    kept = np.flatnonzero(~np.logical_or.reduce(list(gaps.values())))
    positions = kept if table.kept is None else table.kept[kept]
    return _read(
        replace(take(table, kept), labels=row_index(table)[kept], kept=positions), names, missing
    )


def _numbered(values: Any) -> tuple[np.ndarray, Any]:
    """Each row's number, or -1 if its label is missing or blank, and the labels in order."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "iu" and len(values):
        least = values.min()
        if int(values.max()) - int(least) < 4 * len(values):  # A table is quicker than hashing.
            is_present = np.bincount(offsets := np.subtract(values, least, dtype=np.int64)) > 0
            return (np.cumsum(is_present, dtype=np.int32) - 1)[offsets], np.flatnonzero(
                is_present
            ) + least
    codes, found = pd.factorize(values)
    labels = np.asarray(found)
    if labels.dtype.kind == "f" and (labels % 1 == 0).all() and (abs(labels) < 2**53).all():
        labels = labels.astype(np.int64)  # Whole numbers turn float beside a NaN.
    if labels.dtype.kind in "iufb":
        numbers, labels = pd.factorize(labels, sort=True)
        return np.append(numbers, -1)[codes], labels
    texts = pd.Series(found).map(str).astype("str")
    numbers, distinct = pd.factorize(texts.where(texts.str.strip() != ""), sort=True)
    return np.append(numbers, -1)[codes], tuple(distinct.tolist())
