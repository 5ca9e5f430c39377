"""Training on a stream in as few passes as will do, or on moments with none."""

from typing import Any

from ..._core.messages import warn
from ..._solvers.problem import Problem
from ..._solvers.rowless import needs_one_pass, solve_without_rows
from ..._solvers.solver import Solution
from ..._solvers.training import Fitted, Job, fitted_of, train
from ..reporting import RankWarning
from .data import StreamData


def train_on_stream(data: StreamData, job: Job, validation: Any) -> Fitted:
    rows: Any = data.rows
    problem = data.problem(job.goal, rows, job.pairwise)
    if needs_one_pass(job.goal.loss, job.solver) and problem.moments.correlation is not None:
        if not rows.rereadable:
            return fitted_of(problem, best_of_moments(problem, job.solver), flat=job.flat)
        solution, improvable, _ = solve_without_rows(problem, job.solver)
        if not improvable:
            return fitted_of(problem, solution, flat=job.flat)
    solver: Any = job.solver
    if solver.stepwise and rows.n_rows <= rows.buffer_rows:
        rows = rows if rows.per_process else rows.gathered()
    elif solver.stepwise and solver.batch_size is not None and solver.sampling != "shuffle":
        raise ValueError(
            f"sampling={solver.sampling!r} draws from all rows at each step, which a stream longer "
            f'than its buffer_rows cannot; use sampling="shuffle".'
        )
    return train(rows, job, validation, problem)


def best_of_moments(problem: Problem, solver: Any) -> Solution:
    """For rows that are gone. It warns if their moments leave few digits."""
    solution, _, digits = solve_without_rows(problem, solver)
    if digits is not None:
        warn(
            RankWarning(
                f"Some features are so nearly dependent that their moments give only about "
                f"{digits} digits of the coefficients. Fit on rows that can be read again, remove "
                f"such a feature, or add a Ridge penalty."
            )
        )
    return solution
