"""Polynomials and splines: what each learns in training, and its columns for any rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Basis:
    kind: str
    """One of poly, which is orthogonal, powers, bs and cr."""
    size: int
    """Its number of columns."""
    degree: int = 3
    knots: tuple[float, ...] | None = None
    """The inner ones."""
    lower: float | None = None
    upper: float | None = None
    recurrence: tuple[tuple[float, float], ...] | None = None
    """For "poly": 0 and the number of rows, and then a and b for each column, which is
    `((x - a) * last - b_before * second_last) / b`."""

    @property
    def is_learned(self) -> bool:
        if self.kind in ("poly", "powers"):
            return self.kind == "powers" or self.recurrence is not None
        return None not in (self.knots, self.lower, self.upper)

    @property
    def spans_constant(self) -> bool:
        """Whether its columns sum to 1, as the indicators of a category do."""
        return self.kind == "cr"

    def learned(self, x: np.ndarray) -> Self:
        """From the values of the rows that count. A ValueError says what is amiss."""
        if self.is_learned:
            return self
        if self.kind == "poly":
            return replace(self, recurrence=_recurrence(x, self.size))
        lower = float(x.min()) if self.lower is None else self.lower
        upper = float(x.max()) if self.upper is None else self.upper
        knots = self.knots
        if knots is None:  # As R's bs and mgcv's cr place them.
            inside = (
                x if self.lower is None and self.upper is None else x[(x >= lower) & (x <= upper)]
            )
            count = self.size - 2 if self.kind == "cr" else self.size - self.degree
            among = np.unique(inside) if self.kind == "cr" else inside
            knots = tuple(np.quantile(among, np.linspace(0, 1, count + 2)[1:-1]).tolist())
        return replace(self, knots=knots, lower=lower, upper=upper).checked()

    def checked(self) -> Self:
        if self.kind in ("bs", "cr") and self.is_learned:
            ends = np.array([self.lower, *(self.knots or ()), self.upper], float)
            if not (ends[0] < ends[1:].min() and ends[:-1].max() < ends[-1]) or (
                self.kind == "cr" and not np.diff(ends).all()
            ):
                raise ValueError(
                    f"its knots {ends[1:-1].tolist()} do not lie apart within {ends[0]:g} to "
                    f"{ends[-1]:g}; "
                    f"lower df, or give other knots"
                )
        return self

    def columns(self, x: np.ndarray) -> np.ndarray:
        if self.kind == "powers":
            return np.cumprod(np.broadcast_to(x, (self.size, len(x))), axis=0).T
        if self.kind == "poly":
            ((_, count), *steps), before = self.recurrence or (), 0.0
            columns = [np.zeros(len(x)), np.full(len(x), count**-0.5)]
            for a, b in steps:
                columns.append(((x - a) * columns[-1] - before * columns[-2]) / b)
                before = b
            return np.array(columns[2:]).T
        if np.iscomplexobj(x):  # As in an expression, that part carries a derivative.
            at = x.real if self.kind == "bs" else np.clip(x.real, self.lower, self.upper)
            return self.columns(x.real) + 1j * x.imag[:, None] * self._spline(at, 1)
        if self.kind == "bs":
            return self._spline(x)
        # A natural spline goes on as a straight line.
        inside = np.clip(x, self.lower, self.upper)
        columns, beyond = self._spline(inside), np.flatnonzero(inside != x)
        columns[beyond] += (x - inside)[beyond, None] * self._spline(inside[beyond], 1)
        return columns

    @cached_property
    def _spline(self) -> Any:
        from scipy.interpolate import BSpline, CubicSpline

        knots: Any = [self.lower, *(self.knots or ()), self.upper]
        if self.kind == "cr":
            return CubicSpline(knots, np.eye(self.size), bc_type="natural")
        return BSpline(
            np.pad(knots, self.degree, "edge"), np.eye(self.size + 1)[:, 1:], self.degree
        )


def _recurrence(x: np.ndarray, degree: int) -> tuple[tuple[float, float], ...]:
    """That of R's polynomials, which have length 1 over these rows."""
    if len(np.unique(x[:1000])) <= degree and len(np.unique(x)) <= degree:
        raise ValueError(f"its degree needs more than {degree} different values")
    earlier, last, before, steps = np.zeros(len(x)), np.full(len(x), len(x) ** -0.5), 0.0, []
    for _ in range(degree):
        a = float((x * last) @ last)
        column = (x - a) * last - before * earlier
        before = float(np.linalg.norm(column))
        steps.append((a, before))
        earlier, last = last, column / before
    return ((0.0, float(len(x))), *steps)
