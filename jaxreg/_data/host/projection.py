"""The linear prediction of one target by BLAS, which reads X in place where XLA needs a copy."""

from typing import Any

import numpy as np

from ..._core.tiles import evenly_spaced
from .fields import Field

_CELLS = 2**18
"""In one product. For many more, BLAS would start threads of its own."""
_ALIKE = 64
"""A product has a multiple of so many rows. BLAS would round any left over in another way."""
_MOST_CANCELLED = 8
"""Centring is left until after the product if its terms are then at most this much larger."""


class Projection(Field):
    """The one column (X - center)·coef, which is computed as it is read."""

    def __init__(self, X: Field, center: np.ndarray, coef: np.ndarray) -> None:
        super().__init__("X", [X.pieces[0][:, :1]], X.dtype)
        self.X, self.center, self.coef = X, center.astype(X.dtype), coef.astype(X.dtype)
        self.n_rows = len(X.pieces[0])
        widest = max(8, *(piece.shape[1] for piece in X.pieces))
        self.step = min(max(_CELLS // widest, _ALIKE), self.n_rows) // _ALIKE * _ALIKE
        self.is_in_place = _suits_blas(X) and self._is_near()
        self.shift = self.center @ self.coef if self.is_in_place else 0

    @property
    def is_plain(self) -> bool:
        return False

    @property
    def pays(self) -> bool:
        """Some kinds of BLAS skip a column whose coefficient is 0, and would miss a NaN in it."""
        return bool(self.step and self.coef.all()) and (self.is_in_place or self.X.by_column)

    @np.errstate(all="ignore")
    def _is_near(self) -> bool:
        sample = self.X.pieces[0][evenly_spaced(self.n_rows, self.X.width)]
        usual = np.median(np.abs(sample - self.center) @ np.abs(self.coef))
        return bool(np.abs(self.center) @ np.abs(self.coef) <= _MOST_CANCELLED * usual)

    @np.errstate(all="ignore")
    def _fill(self, rows: np.ndarray, source: np.ndarray | slice) -> None:
        if not isinstance(source, slice):
            rows[:, 0] = (self.X.take(source, len(source)) - self.center) @ self.coef
            return
        for done in range(0, len(rows), self.step):
            out = rows[done : done + self.step, 0]
            count, wanted = len(out) + -len(out) % _ALIKE, source.start + done
            first = min(wanted, self.n_rows - count)
            product = self._product(slice(first, first + count))
            np.subtract(product[wanted - first :][: len(out)], self.shift, out=out)

    def _product(self, source: slice) -> Any:
        if self.is_in_place:
            return self.X.pieces[0][source] @ self.coef
        total, done = np.zeros(source.stop - source.start, self.dtype), 0
        for piece in self.X.pieces:
            own = slice(done, done := done + piece.shape[1])
            values, coef = (
                np.subtract(piece[source], self.center[own], dtype=self.dtype),
                self.coef[own],
            )
            total += values @ coef if len(coef) > 1 else np.multiply(values, coef, out=values)[:, 0]
        return total


def _suits_blas(X: Field) -> bool:
    """Whether it is one array of the right dtype, with its rows or its columns unbroken."""
    first, *others = X.pieces
    return not others and first.dtype == X.dtype and min(first.strides) == first.itemsize
