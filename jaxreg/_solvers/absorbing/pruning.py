"""Rows that tell nothing of the coefficients, as their own effect fits them exactly."""

from typing import NamedTuple

import numpy as np


class Pruning(NamedTuple):
    is_used: np.ndarray
    singletons: list[tuple[np.ndarray, np.ndarray]]
    """In the order of their removal: some rows, and for each the level that it was alone in."""
    empty: np.ndarray
    """Which levels were left with counts of 0 alone."""

    @property
    def n_singletons(self) -> int:
        return sum(len(rows) for rows, _ in self.singletons)


def prune(
    codes: list[np.ndarray], n_levels: int, counted: np.ndarray, is_positive: np.ndarray | None
) -> Pruning:
    """Removing a row can leave another alone, so this goes on until none is.

    `codes` number the levels of all factors in one series. `is_positive` is given for counts.
    """
    found = Pruning(counted.copy(), [], np.zeros(n_levels, bool))

    def totals(values: np.ndarray | None) -> np.ndarray:
        return sum(np.bincount(own, values, n_levels) for own in codes)  # type: ignore[return-value]

    while True:
        counts = totals(None if found.is_used.all() else found.is_used)
        if (
            is_positive is not None
            and (empty := (counts > 0) & (totals(found.is_used & is_positive) == 0)).any()
        ):
            found.empty[empty] = True
            found.is_used[np.logical_or.reduce([empty[own] for own in codes])] = False
            continue
        if not len(levels := np.flatnonzero(counts == 1)):
            return found
        # The sum of a level's positions is the position of its last row.
        positions = totals(np.arange(len(counted)) * found.is_used)
        while len(levels):
            rows, first = np.unique(positions[levels].astype(np.intp), return_index=True)
            found.singletons.append((rows, levels[first]))
            found.is_used[rows], touched = False, np.array([own[rows] for own in codes])
            np.subtract.at(counts, touched, 1)
            np.subtract.at(positions, touched, np.broadcast_to(rows, touched.shape))
            levels = np.unique(touched[counts[touched] == 1])
        if is_positive is None:
            return found
