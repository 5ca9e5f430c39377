"""What the gradient alone cannot settle, and so is left to the default solver."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._core.rows import Rows
from ..._core.status import FAILED, Status
from ..._runtime.programs import compiled
from ..._runtime.pytrees import select
from ..glm.choice import newton_or_lbfgs
from ..glm.newton import Newton
from ..glm.newton_cg import NewtonCG
from ..problem import Coefficients, Problem
from ..solver import Run, Solution


def is_separated(problem: Problem, rows: Rows) -> Any:
    """Whether the optimum is at infinity. Descent would crawl there, or stall as if it arrived."""
    if not problem.spec.loss.separates:
        return np.False_
    status: Any = _solved(problem, rows, None).status
    return (status if rows.traced else np.asarray(status)) & int(Status.SEPARATED) != 0


def at_the_corner(problem: Problem, rows: Rows, near: Solution) -> Solution:
    """A quantile fit's exact optimum. On its nearly flat faces, a small slope proves nothing."""
    return _finished(near, _solved(problem, rows, near.coefs))


def _solved(problem: Problem, rows: Rows, start: Coefficients | None) -> Solution:
    solver: Any = newton_or_lbfgs(problem.spec, rows.n_rows, problem.n_features)
    solver = NewtonCG() if isinstance(solver, Newton) and not problem.has_gram else solver
    return solver.solve(problem, rows, Run(start=start), None)


@compiled
def _finished(near: Solution, exact: Solution) -> Solution:
    """A run that failed, or ran out of steps, stays where it ended."""
    status: Any = near.status
    coefs, loss, gap, status = select(
        status & int(FAILED | Status.NOT_CONVERGED) == 0,
        (exact.coefs, exact.loss, exact.gap, status | exact.status),
        (near.coefs, near.loss, near.gap, status),
    )
    return replace(near, coefs=coefs, loss=loss, gap=gap, status=status)
