"""Newton's method for coefficients and effects together.

Each step is a least-squares fit within the levels. For squared loss one step is enough, and further
ones only win back digits.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import linalg

from ..._core.loss import Loss
from ..._core.rows import Rows
from ..._core.status import Status
from .between import Between
from .within import ViewedRows, Within, level_sums, products, total_loss, working_weights

_TOLERANCE = 1e-10
"""The share of a column's length that may be left to the effects. Coefficients feel its square."""

_MOST_STEPS, _MOST_ROUNDS = 60, 4
_EPS = float(np.finfo(float).eps)


class Absorption(NamedTuple):
    within: Within
    between: Between
    is_kept: np.ndarray
    """False for a feature that the effects determine, or after separation for one that runs off."""
    loss: float
    """The weighted sum."""
    steps: int
    status: Status


@dataclass(frozen=True)
class Panel:
    """Rows in float64 whose `sides` are the `codes`.

    The levels of all factors are numbered in one series: factor i has `ends[i]:ends[i + 1]`.
    """

    rows: Rows
    codes: list[np.ndarray]
    ends: np.ndarray
    weights: np.ndarray
    n_features: int
    """Without padding."""

    def start(self, loss: Loss, center: Any, at_center: float, lift: float = 0.0) -> Within:
        width, size = self.rows.n_features, max(1 << int(self.ends[-1] - 1).bit_length(), 4096)
        size = size if size <= 2**16 else int(self.ends[-1] + -self.ends[-1] % (size // 8))
        zeros: Any = (
            np.zeros((width, 1)),
            np.full(1, at_center),
            np.zeros(size),
            np.zeros((size, width + 1)),
        )
        return Within(loss, center, *zeros, np.float64(lift))  # type: ignore[call-arg]

    def between(self, within: Within, is_weak: bool = False) -> Between:
        weights = self.weights if within.loss.quadratic else self.rows.map(working_weights, within)
        return Between(self.codes, self.ends, weights, is_weak)

    def demeaned(
        self, within: Within, between: Between, tolerance: float = _TOLERANCE
    ) -> tuple[Within, np.ndarray, np.ndarray, bool]:
        """With the effects on each column; their Gram; the part of each diagonal that is only
        rounding; and whether they were found. Each round starts from the rows, and so keeps digits
        where the effects are nearly all of a column."""
        real, n_levels = np.r_[: self.n_features, -1], self.ends[-1]
        zeros: Any = np.zeros(within.of_columns.shape), np.zeros(self.rows.n_features + 1)
        for _ in range(_MOST_ROUNDS):
            sums, squares = map(np.asarray, self.rows.accumulate(level_sums, zeros, within))
            found, is_solved = between.solve(sums[:n_levels, real], tolerance**2 * squares[real])
            of_columns = np.array(within.of_columns)
            of_columns[:n_levels, real] += found
            within = replace(within, of_columns=jax.device_put(of_columns))
            gram = np.asarray(ViewedRows(self.rows, within).fold(products))[np.ix_(real, real)]
            sizes = (between.totals @ of_columns[:n_levels] ** 2)[real]
            sizes += between.totals.sum() * np.append(within.center, within.at_center)[real] ** 2
            noise = (30 * _EPS) ** 2 * sizes
            if (
                not is_solved
                or ((np.diag(gram) > 1e-4 * squares[real]) | (np.diag(gram) <= noise)).all()
            ):
                break
        return within, gram, noise, is_solved


def absorb(panel: Panel, within: Within) -> Absorption:
    p, loss, is_weak, change, is_kept = panel.n_features, np.inf, False, 1.0, None
    is_squared, status = within.loss.quadratic, Status.NOT_CONVERGED
    for step in range(1, _MOST_STEPS + 1):
        if step == 1 or not is_squared:
            between = panel.between(within, is_weak)
        tolerance = (
            _TOLERANCE
            if is_squared or step == 1
            else float(np.clip(change / 1000, _TOLERANCE, 1e-4))
        )
        within, gram, noise, is_solved = panel.demeaned(within, between, tolerance)
        is_weak, spread = (
            between.is_weak,
            np.sqrt(np.diag(gram) / between.totals[: panel.ends[1]].sum()),
        )
        if is_kept is None:
            is_kept, units = _independent(gram[:p, :p], noise[:p]), spread[:p]
        move, condition = _solution(gram, is_kept)
        left = (gram[p, p] - move @ gram[:p, p]) / 2
        known = left if is_squared and left > 1e-4 * gram[p, p] else None  # Else it has cancelled.
        before, (within, loss, length) = loss, _stepped(panel, within, move, loss, known)
        change = float(np.abs(move * units).max(initial=0))
        size = np.abs(np.asarray(within.coef)[:p, 0] * units).max(initial=0) + (
            spread[p] if is_squared else 1
        )
        has_settled = abs(before - loss) <= 1e-12 * (loss + panel.weights.sum())
        if not is_solved or not length:
            break
        if is_squared and (condition < 1e4 or change <= 1e-12 * size or step == 4):
            status = Status.OK
            break
        if not is_squared and has_settled:
            if change <= 1e-8 * size:
                status = Status.OK
                break
            if (
                np.abs(move * units).max() > 1e-4 * size
            ):  # The loss is flat, and the steps stay long.
                is_kept, status = (
                    np.abs(move * units) < 0.1 * change,
                    Status.DIVERGED | Status.SEPARATED,
                )
                break
    return Absorption(within, between, is_kept, loss, step, status)  # type: ignore[arg-type]


def _independent(gram: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Which columns add something to the effects and the columns before them."""
    lower, is_kept = np.zeros_like(gram), np.zeros(len(gram), bool)
    for j in range(len(gram)):
        column = gram[j:, j] - lower[j:, :j] @ lower[j, :j]
        blur = gram[j, j] * (1e-12 + (noise[is_kept] / np.diag(gram)[is_kept]).sum())
        is_kept[j] = column[0] > noise[j] + blur
        lower[j:, j] = column / np.sqrt(column[0]) if is_kept[j] else 0
    return is_kept


def _solution(gram: np.ndarray, is_kept: np.ndarray) -> tuple[np.ndarray, float]:
    """With its condition number."""
    move, kept = np.zeros(len(is_kept)), np.flatnonzero(is_kept)
    if not len(kept) or not np.isfinite(gram).all():
        return move, 1.0
    sizes = np.sqrt(np.diag(gram)[kept])
    values, vectors = linalg.eigh(gram[np.ix_(kept, kept)] / np.outer(sizes, sizes))
    values = np.maximum(values, _EPS * values[-1])
    move[kept] = vectors @ (vectors.T @ (gram[kept, -1] / sizes) / values) / sizes
    return move, values[-1] / values[0]


def _stepped(
    panel: Panel, within: Within, move: np.ndarray, loss: float, known: float | None
) -> tuple[Within, float, float]:
    """After the step, which is halved until the loss does not rise; that loss; and its length."""
    of_columns, coef = np.array(within.of_columns), np.zeros(np.shape(within.coef))
    coef[: len(move), 0] = move
    effects = of_columns[:, -1] - of_columns[:, :-1] @ coef[:, 0]
    of_columns[:, -1] = 0
    for length in 0.5 ** np.arange(30):
        parts = {
            "coef": np.add(within.coef, length * coef),
            "effects": np.add(within.effects, length * effects),
        }
        trial = replace(within, **parts, of_columns=of_columns, lift=np.float64(0))  # type: ignore[arg-type]
        found = known or float(np.asarray(panel.rows.fold(total_loss, trial))[0])
        if found <= loss + 1e-9 * (loss + panel.weights.sum()) or within.loss.quadratic:
            return trial, found, length
    return within, loss, 0.0
