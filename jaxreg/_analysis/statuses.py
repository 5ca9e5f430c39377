"""One warning for the statuses of many fits."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.status import Status
from .._runtime.messages import ConvergenceWarning, RankWarning, listing, warn

_TROUBLES = {
    Status.INVALID_INPUT: "There are no usable rows, so the coefficients are NaN,",
    Status.SEPARATED: "The features give y away, so the coefficients are NaN (add a penalty),",
    Status.DIVERGED: "The fit diverged, so the coefficients are NaN,",
    Status.NOT_CONVERGED: "The solver had not converged (allow more steps)",
    Status.RANK_DEFICIENT: "Some columns are constant or depend on each other (add a Ridge "
    "penalty), so their coefficients are a convention,",
}


class RankAndConvergenceWarning(RankWarning, ConvergenceWarning):
    """Both kinds of trouble, so that a filter for either one applies."""


def report_all(statuses: Any, names: Sequence[Any], noun: str) -> None:
    """Warn once of all that went wrong. There is a name for each status."""
    left, sentences = np.array(statuses), []
    flags = np.bitwise_or.reduce(left, initial=0)
    for status, trouble in _TROUBLES.items():
        (hit,) = np.nonzero(left & status)
        left[hit] = 0
        if len(hit):
            shown = listing((names[i] for i in hit.tolist()), most=5)
            sentences.append(f"{trouble} for {len(hit):,} of {len(left):,} {noun}: {shown}.")
    if flags == Status.RANK_DEFICIENT:
        warn(RankWarning("{text}", text=" ".join(sentences)))
    elif flags & Status.RANK_DEFICIENT:
        warn(RankAndConvergenceWarning("{text}", text=" ".join(sentences)))
    elif flags:
        warn(ConvergenceWarning("{text}", text=" ".join(sentences)))
