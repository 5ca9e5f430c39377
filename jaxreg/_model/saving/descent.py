"""Where a descent stopped, as the one flat record that a file has for it."""

from typing import Any

from ..._solvers.descent.automatic import Round
from ..._solvers.descent.checkpoint import Checkpoint, Fingerprint
from ..._solvers.descent.loop import Best
from ..._solvers.descent.manual import Position

DESCENT_FIELDS = (
    "theta",
    "optimizer",
    "search",
    "best",
    "step",
    "key",
    "ceiling",
    "data",
    "settings",
)


def checkpoint_to(state: Checkpoint) -> dict[str, Any]:
    at, best, data = state.position, state.best, state.fingerprint
    optimizer, search = (at.optimizer, None) if isinstance(at, Position) else (None, _search_of(at))
    return {
        "theta": at.theta,
        "optimizer": optimizer,
        "search": search,
        "best": best and (best.theta, best.loss, best.step),
        "step": state.step,
        "key": state.key,
        "ceiling": state.ceiling,
        "data": (data.counts, data.features, data.targets),
        "settings": state.settings,
    }


def checkpoint_from(saved: dict[str, Any]) -> Checkpoint:
    theta, search, best = saved["theta"], saved["search"], saved["best"]
    return Checkpoint(
        position=Position(theta, saved["optimizer"]) if search is None else Round(theta, *search),
        step=saved["step"],
        key=saved["key"],
        best=best and Best(*best),
        ceiling=saved["ceiling"],
        fingerprint=Fingerprint(*saved["data"]),
        settings=saved["settings"],
    )


def _search_of(at: Round) -> tuple:
    return (
        at.slope,
        at.anchor,
        at.anchor_loss,
        at.anchor_slope,
        at.move,
        at.rate,
        at.streak,
        at.flattest,
    )
