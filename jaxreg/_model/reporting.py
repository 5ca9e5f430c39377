"""The one place where a fit's status becomes a warning or an error."""

import numpy as np

from .._core.status import FAILED, Status
from .._data.dataset import Dataset
from .._runtime.messages import (
    ConvergenceWarning,
    DivergenceError,
    Message,
    RankWarning,
    listing,
    warn,
)
from .model import Model
from .separation import separating_features


def report(model: Model, data: Dataset) -> None:
    """Raise or warn as the status of an eager fit to this data demands."""
    status = int(model.info.status)
    if not status:
        return
    if status & FAILED:
        error = DivergenceError(
            _separation(model, data) if status & Status.SEPARATED else _divergence(model)
        )
        error.model = model
        raise error
    if status & Status.RANK_DEFICIENT and model.fixed is not None:
        warn(
            RankWarning(
                "The absorbed effects, with any earlier features, determine {shown}. Such a "
                "feature "
                "gets coefficient 0 and no test; remove it.",
                shown=listing(
                    map(model.feature_names.__getitem__, np.flatnonzero(model.info.aliased))
                ),
            )
        )
    elif status & Status.RANK_DEFICIENT:
        aliased, rank = np.flatnonzero(model.info.aliased), int(model.info.rank)
        warn(
            RankWarning(
                "The design has {rank} with {n_rows} rows: {shown} are constant or depend on each "
                "other. A constant column gets coefficient 0, and dependent ones the answer of "
                "least norm. Remove a column, or add a Ridge penalty.",
                rank=f"rank {rank}" if rank >= 0 else "lost rank",
                n_rows=int(model.info.n_rows),
                shown=listing(map(model.feature_names.__getitem__, aliased)),
            )
        )
    if status & Status.NOT_CONVERGED and model.fixed is not None:
        warn(
            ConvergenceWarning(
                "The effects of `absorb` had not converged, so the coefficients may be off. Their "
                "levels are barely connected: absorb fewer or coarser columns."
            )
        )
    elif status & Status.NOT_CONVERGED:
        remedy = "Allow more steps, add a penalty, or try another solver."
        if not model.solver.stepwise:
            remedy += (
                " If it stopped early, look for a loss with a corner, nearly dependent columns, or "
                "a far outlier in float32."
            )
        warn(
            ConvergenceWarning(
                "{kind} had not converged after {steps} steps, so the coefficients may be far "
                "from the optimum. {remedy}{model}",
                kind=type(model.solver).__name__,
                steps=int(model.info.steps),
                remedy=remedy,
                model=_offset_hint(model),
            )
        )


def _divergence(model: Model) -> Message:
    remedy = "Lower the learning rate, or leave it out so that one is chosen"
    remedy = remedy if model.solver.stepwise else "Check that the loss has a minimum"
    remedy += "" if model.provenance.scaling else ', and consider `scaling="standard"`'
    return Message(
        "The fit diverged within {steps} steps. " + f"{remedy}.{_offset_hint(model)}",
        steps=int(model.info.steps),
    )


def _separation(model: Model, data: Dataset) -> Message:
    if culprits := separating_features(model, data):
        cause, culprit = f"y is predicted exactly by {listing(culprits)}", "that column or level"
    else:
        names = map(model.feature_names.__getitem__, np.flatnonzero(model.info.aliased))
        cause = f"y is predicted exactly by {listing(names) or 'the features'} together"
        culprit = "one of them"
    remedy = "Add a penalty such as `Ridge(0.01)`"
    if model.fixed is not None:
        remedy = "Leave out those rows"
    elif model.penalty is not None:
        remedy = (
            "The penalty does not hold them all: make its alpha and factors above 0, see that y "
            "has every class"
        )
    return Message(
        "Perfect separation: in some or all rows, {cause}, so the coefficients have no finite "
        + f"optimum. {remedy}, or remove {culprit}.{_offset_hint(model)}",
        cause=cause,
        column=culprits[0] if culprits else None,
    )


def _offset_hint(model: Model) -> str:
    if not model.provenance.has_offset or model.loss.homogeneity is not None:
        return ""
    return " The offset is added before the link, so that of an exposure must be its logarithm."
