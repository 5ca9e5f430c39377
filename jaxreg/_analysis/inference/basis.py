"""The directions of the coefficients that the data determines, and the way to the user's units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._data.padding import resized
from ..._model.null_space import null_space


def bordered(matrix: np.ndarray) -> np.ndarray:
    """With a first row and column for the intercept."""
    whole = np.eye(len(matrix) + 1)
    whole[1:, 1:] = matrix
    return whole


@dataclass(frozen=True)
class Directions:
    """Directions in which the weighted design is orthonormal: as many as its rank.

    Vectors over the terms always have a place for the intercept, which comes first.
    """

    root: np.ndarray
    """That of the `GramFactor`."""
    aliased: np.ndarray
    factor: np.ndarray
    """What standardizing multiplies each feature by."""
    center: np.ndarray
    """The point that standardizing moves to 0, in standardized units."""
    intercept: bool
    whitened: bool
    """Whether kernels have applied the root already."""
    eps: float
    width: int
    """The number of features that kernels see, with any padding."""

    @cached_property
    def _kept(self) -> np.ndarray:
        return np.concatenate([[self.intercept], self.root.any(axis=0)])

    @property
    def rank(self) -> int:
        return int(self._kept.sum())

    @cached_property
    def in_sums(self) -> np.ndarray:
        """The directions in the coordinates of the kernels, which have the intercept last."""
        own = np.eye(len(self._kept))[:, self._kept] if self.whitened else self.in_standard
        return resized(np.roll(own, -1, axis=0), len(self.root), self.width)

    @cached_property
    def in_standard(self) -> np.ndarray:
        """The directions in the coordinates of the standardized problem."""
        return bordered(self.root)[:, self._kept]

    @cached_property
    def in_terms(self) -> np.ndarray:
        """The directions as the user's intercept and coefficients, over `units`."""
        directions = self.in_standard.copy()
        directions[0] -= self.center @ directions[1:]
        return directions

    @cached_property
    def units(self) -> np.ndarray:
        """Kept apart from `in_terms`, as their squares may overflow."""
        return np.concatenate([[1], self.factor])

    @property
    def identified(self) -> np.ndarray:
        """Which terms the data determines. A constant column is left out, so spares the rest."""
        usable = self.factor != 0
        involved = self.aliased & usable
        null = null_space(self.root, involved)
        drift, size = np.linalg.norm(self.center @ null), np.linalg.norm(self.center[involved])
        return np.concatenate([[drift <= self.eps**0.5 * (1 + size)], ~self.aliased])

    @property
    def inflation(self) -> np.ndarray:
        return np.where(self.aliased, np.inf, (self.root**2).sum(axis=1))

    @property
    def condition(self) -> float:
        """Of the weighted design in the user's units, with its column of ones."""
        if self.aliased.any():
            return np.inf
        terms = (self.in_terms * self.units[:, None])[1 - self.intercept :]
        return float(np.linalg.cond(terms)) if terms.size else 1.0
