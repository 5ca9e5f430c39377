"""Naming the column or level that gives y away, once a solver has found that something does."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._core.entry import eagerly
from .._data.table import Table, on_host
from .inputs import numbered_schema
from .model import Model


def separating_features(model: Model, tables: Iterable[Table]) -> list[str]:
    """Descriptions of the unpenalised levels and columns that separate some rows by themselves."""
    schema = model.schema or numbered_schema(len(model.center))
    # For each level, and for each end of a number's range: the rows that stand in the way of
    # raising or lowering each output there.
    blocked: list[Any] = [0 if column.levels else -np.inf for column in schema.columns]
    for table in map(on_host, tables):
        blocking = _blocking(model, table)
        codes, numbers = iter(table.codes), (x for piece in table.numbers for x in piece.T)
        for i, column in enumerate(schema.columns):
            if column.levels:
                levels = next(codes)
                counts = [np.bincount(levels, rows, len(column.levels)) for rows in blocking]
                blocked[i] = blocked[i] + np.array(counts)
            else:
                x = next(numbers).astype(float)
                ends = [[side[rows].max(initial=-np.inf) for rows in blocking] for side in (x, -x)]
                blocked[i] = np.maximum(blocked[i], ends)

    free, found = _unpenalised(model), []
    for column, own, facts in zip(
        schema.columns, schema.slices, map(np.asarray, blocked), strict=True
    ):
        if not free[own].all():
            continue
        if column.levels:
            names = np.array(column.level_names)[(facts[:-1] == 0).any(axis=0) & (facts[-1] > 0)]
            found += names.tolist()
        elif _has_threshold(*facts):
            found.append(str(column.name))
    return found


def _blocking(model: Model, table: Table) -> np.ndarray:
    """Which rows would lose by raising each output, then by lowering each; last, all that count."""
    k, y = model.level.size, np.asarray(table.y, float).reshape(table.n_rows, -1)
    counts = np.ones(len(y), bool) if table.weights is None else table.weights > 0
    with eagerly(np.float64):
        margins = [
            np.asarray(model.loss.margin(np.tile(change, (len(y), 1)), y))  # type: ignore[arg-type]
            for change in np.vstack([np.eye(k), -np.eye(k)])
        ]
    return np.array([*((margin < 0).any(axis=1) for margin in margins), counts]) & counts


def _has_threshold(highest: np.ndarray, negated_lowest: np.ndarray) -> bool:
    """Whether the rows that block raising an output lie to one side of those against lowering."""
    (top_up, top_down), (low_up, low_down) = (
        np.split(a[:-1], 2) for a in (highest, -negated_lowest)
    )
    varies = highest[-1] > -negated_lowest[-1]
    return bool(varies and ((top_up <= low_down) | (top_down <= low_up)).any())


def _unpenalised(model: Model) -> np.ndarray:
    penalty, p = model.penalty, len(model.center)
    if penalty is None:
        return np.ones(p, bool)
    factors = 1 if penalty.factors is None else np.asarray(penalty.factors)
    return np.broadcast_to(np.asarray(penalty.alpha) * factors == 0, p)
