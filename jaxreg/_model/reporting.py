"""The one place where a fit's status becomes a warning or an error."""

import numpy as np

from .._core.messages import listing, warn
from .._core.status import Status
from .inputs import Data
from .model import Model
from .separation import separating_features


class ConvergenceWarning(UserWarning):
    """The solver stopped before it reached the optimum."""


class RankWarning(UserWarning):
    """Some columns are constant or depend on others, so their coefficients are a convention."""


class DivergenceError(ArithmeticError):
    """The coefficients grew without bound. `model` has NaN for them, and keeps the history."""

    def __init__(self, message: str, model: Model | None = None) -> None:
        super().__init__(message)
        self.model = model


def report(model: Model, data: Data) -> None:
    """Raise or warn as the status of an eager fit to this data demands."""
    status = int(model.info.status)
    if not status:
        return
    if status & Status.SEPARATED:
        raise DivergenceError(_separation(model, data), model)
    if status & Status.DIVERGED:
        remedy = "Lower the learning rate, or leave it out so that one is chosen"
        remedy = remedy if model.solver.stepwise else "Check that the loss has a minimum"
        scale = "" if model.provenance.scaling else ', and consider scaling="standard"'
        steps = int(model.info.steps)
        message = f"The fit diverged within {steps} steps. {remedy}{scale}.{_offset_hint(model)}"
        raise DivergenceError(message, model)
    if status & Status.RANK_DEFICIENT:
        aliased, rank = np.flatnonzero(model.info.aliased), int(model.info.rank)
        warn(
            RankWarning(
                f"The design has {f'rank {rank}' if rank >= 0 else 'lost rank'} with "
                f"{int(model.info.n_rows)} rows: "
                f"{listing(model.feature_names[column] for column in aliased)} are constant or "
                f"depend on each other. A constant column gets coefficient 0, and dependent ones "
                f"the answer of least norm. Remove a column, or add a Ridge penalty."
            )
        )
    if status & Status.NOT_CONVERGED:
        remedy = "Allow more steps, add a penalty, or try another solver."
        if not model.solver.stepwise:
            remedy += (
                " If it stopped early, look for a loss with a corner, nearly dependent columns, or "
                "a far outlier in float32."
            )
        warn(
            ConvergenceWarning(
                f"{type(model.solver).__name__} had not converged after {int(model.info.steps)} "
                f"steps, so the coefficients may be far from the optimum. {remedy}"
                f"{_offset_hint(model)}"
            )
        )


def _separation(model: Model, data: Data) -> str:
    if culprits := separating_features(model, data.tables()):
        cause, culprit = f"y is predicted exactly by {listing(culprits)}", "that column or level"
    else:
        names = (model.feature_names[j] for j in np.flatnonzero(model.info.aliased))
        cause = f"y is predicted exactly by {listing(names) or 'the features'} together"
        culprit = "one of them"
    remedy = "Add a penalty such as Ridge(0.01)"
    if model.penalty is not None:
        remedy = (
            "The penalty does not hold them all: make its alpha and factors above 0, see that y "
            "has every class"
        )
    return (
        f"Perfect separation: in some or all rows, {cause}, so the coefficients have no finite "
        f"optimum. {remedy}, or remove {culprit}.{_offset_hint(model)}"
    )


def _offset_hint(model: Model) -> str:
    if not model.provenance.has_offset or model.loss.degree is not None:
        return ""
    return " The offset is added before the link, so that of an exposure must be its logarithm."
