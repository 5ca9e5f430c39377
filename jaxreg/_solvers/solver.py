"""What `fit` asks of a solver, and what it gets back."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
from jax.typing import ArrayLike

from .._core.checks import require
from .._core.loss import Loss
from .._core.rows import Rows
from .._core.status import Status, flag
from .._core.tuning import Padding
from .._runtime.pytrees import pytree
from .problem import Coefficients, Problem, Spec


@pytree
class Run:
    """What a fit may have besides its problem and rows."""

    key: jax.Array | None = None
    """Two uint32 words."""
    state: Any = None
    """The `Solution.state` of the fit to resume."""
    start: Coefficients | None = None
    """The solution of a problem like this one, which may be a good place to begin."""


@pytree
class Solution:
    coefs: Coefficients
    loss: jax.Array
    """From `Problem.reported`."""
    status: ArrayLike = 0
    """All flags but that of lost rank, which `aliased` tells."""
    steps: ArrayLike = 0
    gap: ArrayLike = float("nan")
    rank: ArrayLike = -1
    """Counting the intercept, or -1 if it was not found."""
    aliased: jax.Array | None = None
    """Which features' coefficients the data does not determine, or which separate it."""
    root: jax.Array | None = None
    """For least squares: `root @ root.T` inverts the features' covariance, in original units."""
    residual_sd: jax.Array | None = None
    """With `root`: each target's root mean squared residual."""
    information: jax.Array | None = None
    """With `root`, for a GLM: as in `Covariance`."""
    estimate: jax.Array | None = None
    """Each target's θ, if the loss left that to the fit."""
    state: Any = None
    """Where a descent stopped."""
    records: Any = None
    """What a descent recorded on its way."""

    def flags(self, spec: Spec) -> jax.Array:
        status: Any = self.status
        lost = self.aliased is not None and (self.aliased & spec.is_real).any(axis=-1)
        return status | flag(lost & (status & int(Status.SEPARATED) == 0), Status.RANK_DEFICIENT)


class Solver:
    """A way to solve a `Problem`. Subclasses are pytrees, whose numbers are traced values.

    `solve` is written once for all kinds of `Rows`. If `rows.traced`, it runs inside compiled
    code. If not, it runs in Python between programs, so its arithmetic belongs in `compiled` ones.
    """

    stepwise: ClassVar[bool] = False
    """Whether it can be watched, validated and resumed."""

    @property
    def converges(self) -> bool:
        """Whether it returns the optimum, and so is differentiated there and not by its steps."""
        return True

    @property
    def padding(self) -> Padding:
        return "coarse"

    @property
    def draws_batches(self) -> bool:
        return False

    def needs_rows(self, loss: Loss) -> bool:
        """False if the moments of the rows will do."""
        return True

    def refreshed(self) -> Self:
        """The solver as it is now, if it holds functions that may read variables."""
        return self

    def by_name(self, in_order: Callable[[Any, str, float], Any]) -> Self:
        """With `in_order(values, setting, default)` for each setting whose numbers are labelled."""
        return self

    def resized(self, run: Run, n_features: int, width: int) -> tuple[Self, Run]:
        """The solver and the run for a design that is padded to `width`."""
        return self, run

    def check(self, spec: Spec, n_rows: int, run: Run, validating: bool) -> None:
        """Raise if this solver does not suit the model, naming one that does."""

    def full_gram(self, spec: Spec, n_rows: int, n_features: int) -> bool:
        """Whether the problem should come with the correlations of all its features."""
        return not is_wide(n_rows, n_features)

    def solve(self, problem: Problem, rows: Rows, run: Run, validation: Rows | None) -> Solution:
        raise NotImplementedError


def check_limits(tol: ArrayLike | None, max_steps: ArrayLike) -> None:
    if tol is not None:
        require(tol, lambda tol: tol >= 0, "`tol` must be at least 0")
    require(max_steps, lambda steps: steps >= 1, "`max_steps` must be at least 1")


def is_wide(n_rows: int, n_features: int) -> bool:
    """Whether a p × p matrix would be larger than the rows, and large enough to matter."""
    return n_features > max(n_rows, 1024)
