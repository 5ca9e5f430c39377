"""The normal equations of the effects alone, which are as sparse as the pairs of levels that meet.

The factor with the most levels has a diagonal block, and is eliminated exactly. The others are
found by conjugate gradients. Where levels are well connected, the diagonal preconditions them.
Where they are not, a factorisation does, which for just that reason fills in little.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from ..._runtime.threads import in_parallel, n_cores

_QUICK_STEPS, _MOST_STEPS = 30, 3000
_RAISE = 1e-9
"""The share of the diagonal that is added for a factorisation, as the matrix is singular."""


class Between:
    """`codes` number all levels in one series, and each factor's run starts at one of `ends`."""

    def __init__(
        self, codes: list[np.ndarray], ends: np.ndarray, weights: np.ndarray, is_weak: bool = False
    ) -> None:
        self.ends, self.is_weak, self.n_rows = ends, is_weak, len(weights)
        sizes = np.diff(ends)
        self.largest = largest = int(sizes.argmax())
        self.own = slice(*ends[largest : largest + 2])
        self.rest = np.delete(np.arange(ends[-1]), self.own)

        def pairs(factors: tuple[int, int]) -> Any:
            i, j = factors[::-1] if factors[1] == largest else factors
            places = codes[i] - np.int32(ends[i]), codes[j] - np.int32(ends[j])
            return (i, j), _table(weights, places, (sizes[i], sizes[j]))

        crossings = list(combinations(range(len(codes)), 2))
        self.pairs = dict(in_parallel(pairs, crossings))
        self.totals: Any = sum(np.bincount(own, weights, ends[-1]) for own in codes)
        self.inverse = _reciprocal(np.asarray(self.totals)[self.own])[:, None]
        if others := [i for i in range(len(codes)) if i != largest]:
            self.cross = sparse.hstack([self.pairs[largest, j] for j in others], "csr")
            blocks = [[self._block(i, j) for j in others] for i in others]
            self.among = sparse.block_array(blocks, format="csr")

    def solve(self, sums: np.ndarray, enough: np.ndarray) -> tuple[np.ndarray, bool]:
        """The effects whose sums by level are these, and whether all columns were solved.

        A column is, once the sum of squares that it has yet to explain seems below `enough`.
        """
        effects, is_solved = np.zeros_like(sums), True
        effects[self.own] = self.inverse * sums[self.own]
        if len(self.rest):
            left = sums[self.rest] - self.cross.T @ effects[self.own]
            rest = np.zeros_like(left)
            if not self.is_weak:
                inverse = _reciprocal(self._diagonal)[:, None]
                self.is_weak = not self._descend(rest, left, inverse.__mul__, enough, _QUICK_STEPS)
            if self.is_weak:
                is_solved = self._descend(rest, left, self._factorised, enough, _MOST_STEPS)
            effects[self.rest] = rest
            effects[self.own] -= self.inverse * (self.cross @ rest)
        return effects, is_solved

    def normalised(self, effects: np.ndarray) -> tuple[np.ndarray, float]:
        """Those that predict the same with a constant. The first factor's have mean 0, and each
        other's too, within each set of levels that rows connect with the first's."""
        effects, first = effects.copy(), slice(self.ends[1])
        later = range(1, len(self.ends) - 1)
        for j, (of_first, of_own) in zip(later, in_parallel(self._sets, later), strict=True):
            own = slice(*self.ends[j : j + 2])
            count, weights = max(of_first.max(), of_own.max()) + 1, self.totals[own]
            means = np.bincount(of_own, weights * effects[own], count) * _reciprocal(
                np.bincount(of_own, weights, count)
            )
            effects[own] -= means[of_own]
            effects[first] += means[of_first]
        effects[first] -= (mean := np.average(effects[first], weights=self.totals[first]))
        return effects * (self.totals > 0), float(mean)

    def _sets(self, j: int) -> list[np.ndarray]:
        table = self.pairs[(0, j) if (0, j) in self.pairs else (j, 0)]
        (m, n), pointers = table.shape, np.pad(table.indptr, (0, table.shape[1]), "edge")
        graph = sparse.csr_array((table.data, table.indices + m, pointers), (m + n, m + n))
        sets = np.split(csgraph.connected_components(graph, directed=False)[1], [m])
        return sets if (0, j) in self.pairs else sets[::-1]

    def _block(self, i: int, j: int) -> Any:
        if i == j:
            return sparse.diags_array(self.totals[self.ends[i] : self.ends[i + 1]])
        return self.pairs[i, j] if i < j else self.pairs[j, i].T

    def _times(self, effects: np.ndarray) -> np.ndarray:
        def through_largest(part: tuple[Any, np.ndarray]) -> np.ndarray:
            return part[0].T @ (part[1] * (part[0] @ effects))

        return self.among @ effects - sum(in_parallel(through_largest, self._shares))

    @cached_property
    def _shares(self) -> list[tuple[Any, np.ndarray]]:
        count = n_cores() if self.cross.nnz > 2**16 else 1
        ends, cross = np.arange(count + 1) * len(self.inverse) // count, self.cross
        shares = []
        for start, stop in pairwise(ends):
            pointers, within = (
                cross.indptr[start : stop + 1],
                slice(cross.indptr[start], cross.indptr[stop]),
            )
            parts = cross.data[within], cross.indices[within], pointers - pointers[0]
            shares.append(
                (sparse.csr_array(parts, (stop - start, cross.shape[1])), self.inverse[start:stop])
            )
        return shares

    @cached_property
    def _diagonal(self) -> np.ndarray:
        """0 for a level that the largest factor determines."""
        squares = sparse.csr_array(
            (self.cross.data**2, self.cross.indices, self.cross.indptr), self.cross.shape
        )
        diagonal = self.totals[self.rest] - squares.T @ self.inverse[:, 0]
        return diagonal * (diagonal > 1e-12 * self.totals[self.rest])

    def _descend(
        self,
        effects: np.ndarray,
        residual: np.ndarray,
        precondition: Callable,
        enough: np.ndarray,
        most: int,
    ) -> bool:
        """Conjugate gradients, in place. Allowed few steps, it stops once they will not do."""
        direction = precondition(residual)
        first = size = (residual * direction).sum(axis=0)
        for step in range(most):
            if not (is_open := size > enough).any():
                return True
            if (
                step == most // 4 == _QUICK_STEPS // 4
                and (size > first**0.75 * enough**0.25)[is_open].any()
            ):
                break
            product = self._times(direction)
            length = is_open * size * _reciprocal((direction * product).sum(axis=0))
            effects += length * direction
            residual -= length * product
            smoothed = precondition(residual)
            size, before = (residual * smoothed).sum(axis=0), size
            direction = smoothed + size * _reciprocal(before) * direction
        return False

    @cached_property
    def _factorised(self) -> Callable[[np.ndarray], np.ndarray]:
        """The inverse, or if that would fill in, that of the strongest links which make a tree."""
        budget, is_free = max(2 * self.n_rows, 2**23), (self._diagonal > 0)[:, None]
        # A level that meets very many others would link them all, and keeps only its diagonal.
        degrees = np.diff(self.cross.indptr).astype(float)
        ranked = np.sort(degrees)
        narrow = degrees <= ranked[max((np.cumsum(ranked**2) <= 100 * budget).sum() - 1, 0)]
        links = self.cross.T @ self.cross.multiply(self.inverse * narrow[:, None]).tocsr()
        matrix = sparse.csr_array(self.among - links)
        order, how = _banded_order(matrix, budget), "NATURAL"
        if order is None:
            strengths = sparse.csr_array(sparse.triu(matrix.minimum(0), 1))
            tree = csgraph.minimum_spanning_tree(strengths)
            diagonal = np.maximum(matrix.diagonal(), -(tree + tree.T) @ np.ones(len(is_free)))
            matrix, order, how = (
                tree + tree.T + sparse.diags_array(diagonal),
                np.arange(len(is_free)),
                "COLAMD",
            )
        totals = self.totals[self.rest]
        raised = np.where(is_free[:, 0], _RAISE * self._diagonal + 1e-14 * totals, 1 + totals)
        matrix = sparse.csr_array(matrix + sparse.diags_array(raised))[order][:, order].tocsc()
        factors = linalg.splu(matrix, how, 0.0, options={"SymmetricMode": True})
        back = np.argsort(order)

        def inverse(residual: np.ndarray) -> np.ndarray:
            # Where only the raise holds the effects, it magnifies the residual's rounding error,
            # which no step can remove. The second solve takes that part out again.
            effects = factors.solve((is_free * residual)[order])
            return is_free * (effects - factors.solve(raised[order, None] * effects))[back]

        return inverse


def _table(
    weights: np.ndarray, places: tuple[np.ndarray, np.ndarray], shape: tuple[int, int]
) -> Any:
    """The weight of each pair of levels."""
    if (cells := int(shape[0]) * int(shape[1])) <= len(
        weights
    ):  # Counting is quicker than sorting.
        return sparse.csr_array(
            np.bincount(places[0] * np.intp(shape[1]) + places[1], weights, cells).reshape(shape)
        )
    table = sparse.csr_array((weights, places), shape)
    table.eliminate_zeros()
    return table


def _banded_order(matrix: Any, budget: int) -> np.ndarray | None:
    """One in which a factorisation stays within the budget, with levels such as years last."""
    size, degrees = matrix.shape[0], np.diff(matrix.indptr)
    is_hub = degrees > max(10 * np.median(degrees), 10 * size**0.5)
    others = np.flatnonzero(~is_hub)
    order = others[csgraph.reverse_cuthill_mckee(matrix[others][:, others], symmetric_mode=True)]
    order = np.concatenate([order, np.flatnonzero(is_hub)])
    places, entries = np.argsort(order), matrix.tocoo()
    reach = np.zeros(size, np.intp)
    np.maximum.at(reach, entries.row, places[entries.row] - places[entries.col])
    return order if reach.sum() <= budget else None


def _reciprocal(values: np.ndarray) -> np.ndarray:
    return np.divide(1, values, out=np.zeros(values.shape), where=values > 0)
