"""Filling the gaps in numeric columns with their means, over all rows or within parts of them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .schema import Schema


def imputed_means(
    pieces: Sequence[np.ndarray], weights: np.ndarray, parts: Any = None, n_parts: int = 1
) -> np.ndarray:
    """For each part, each column's weighted mean where it has values, or else 0."""

    def mean(column: np.ndarray) -> np.ndarray:
        present = np.isfinite(column) & (weights > 0)
        values, weight = column[present].astype(float, copy=False), weights[present]
        part = np.zeros(len(values), np.intp) if parts is None else parts[present]
        total = np.bincount(part, weight, n_parts)
        means = np.zeros(n_parts)
        for _ in range(2):  # The second round makes the mean of a constant exact.
            means += np.bincount(part, weight * (values - means[part]), n_parts) / np.where(
                total > 0, total, 1
            )
        return means

    return np.array([mean(column) for piece in pieces for column in piece.T]).reshape(-1, n_parts).T


def filled(
    pieces: Sequence[np.ndarray], fills: np.ndarray, parts: Any = 0
) -> tuple[np.ndarray, ...]:
    """With each gap filled from the row of `fills` that `parts` names."""
    results, stop = [], 0
    for piece in pieces:
        start, stop = stop, stop + piece.shape[1]
        if piece.dtype.kind == "f" and (gaps := np.isnan(piece)).any():
            dtype = np.promote_types(piece.dtype, np.float32)
            piece = np.where(gaps, fills[:, start:stop].astype(dtype)[parts], piece)
        results.append(piece)
    return tuple(results)


def with_fills(schema: Schema, fills: Iterable[float]) -> Schema:
    """The schema with these stand-ins for the gaps in its numeric columns."""
    values = iter(fills)
    columns = (
        c if c.kind == "category" else replace(c, fill=float(next(values))) for c in schema.columns
    )
    return replace(schema, columns=tuple(columns))


def leaving_gaps(schema: Schema) -> Schema:
    """A schema that reads the same raw columns, and neither fills nor checks them."""
    return with_fills(replace(schema, formula=None), [np.nan] * len(schema.columns))
