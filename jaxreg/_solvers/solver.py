"""What `fit` asks of a solver, and what it gets back."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
from jax.typing import ArrayLike

from .._core.pytrees import pytree
from .._core.rows import Rows
from .problem import Goal, Line, Problem


@pytree
class Run:
    """What a fit may have besides its problem and rows."""

    key: jax.Array | None = None
    """Two uint32 words."""
    state: Any = None
    """The `Solution.state` of the fit to resume."""


@pytree
class Solution:
    line: Line
    loss: jax.Array
    """From `Problem.reported`."""
    status: ArrayLike = 0
    steps: ArrayLike = 0
    gap: ArrayLike = float("nan")
    rank: ArrayLike = -1
    """Counting the intercept, or -1 if it was not found."""
    aliased: jax.Array | None = None
    """Which features' coefficients the data does not determine."""
    history: jax.Array | None = None
    validation_history: jax.Array | None = None
    state: Any = None
    root: jax.Array | None = None
    """For least squares: `root @ root.T` inverts the features' covariance, in original units."""
    residual_sd: jax.Array | None = None
    """With `root`: each target's root mean squared residual."""


class Solver:
    """A way to solve a `Problem`. Subclasses are pytrees, whose numbers are traced values.

    `solve` is written once for all kinds of `Rows`. If `rows.traced`, it runs inside compiled
    code. If not, it runs in Python between passes, so its arithmetic belongs in jitted functions.
    """

    stepwise: ClassVar[bool] = False
    """Whether it can be watched, validated and resumed. It is then never compiled as a whole."""

    @property
    def converges(self) -> bool:
        """Whether it returns the optimum, and so is differentiated there and not by its steps."""
        return True

    def refreshed(self) -> Self:
        """The solver as it is now, if it holds functions that may read variables."""
        return self

    def by_name(self, in_order: Callable[[Any, str, float], Any]) -> Self:
        """With `in_order(values, setting, default)` for each setting whose numbers are labelled."""
        return self

    def check(self, goal: Goal, n_rows: int, run: Run, validating: bool) -> None:
        """Raise if this solver does not suit the goal, naming one that does."""

    def pairwise(self, goal: Goal, n_rows: int, n_features: int) -> bool:
        """Whether the problem should come with p × p moments."""
        return not is_wide(n_rows, n_features)

    def in_one_piece(self, goal: Goal, n_rows: int, n_features: int, run: Run) -> "Solver | None":
        """The solver to compile together with the whole fit of a few host rows, if any."""
        return None if self.stepwise else self

    def finish(self, fitted: Any) -> Any:
        """The last word on the NumPy results of such a fit."""
        return fitted

    def solve(self, problem: Problem, rows: Rows, run: Run, validation: Rows | None) -> Solution:
        raise NotImplementedError


def is_wide(n_rows: int, n_features: int) -> bool:
    """Whether a p × p matrix would be larger than the rows, and large enough to matter."""
    return n_features > max(n_rows, 1024)
