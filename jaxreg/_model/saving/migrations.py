"""Records of earlier format versions become those of the current one."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._data.streams.column_keys import keys_of
from ..._solvers.training import Covariance
from .records import Fields

_RETIRED_IN_2 = {"Checkpoint": "Descent", "Position": None, "Search": None, "Best": None}


def is_retired(name: str, version: int) -> bool:
    return version == 1 and name in _RETIRED_IN_2


def migrated(name: str, fields: Fields, version: int) -> tuple[str | None, Fields]:
    """The current name and fields of a record, whose inner records are current already.

    One that gets no name stays a dict, which its owner takes apart.
    """
    return (
        (_RETIRED_IN_2.get(name, name), _FROM_1.get(name, dict)(fields))
        if version == 1
        else (name, fields)
    )


def _checkpoint(old: Fields) -> Fields:
    at, best, settings = old["position"], old["best"], old["settings"].split("; ")
    p, k = at["theta"].shape[-2] - 1, 1 if "loss=Multinomial" in settings else at["theta"].shape[-1]
    counts, *columns = np.split(old["fingerprint"][..., 0, :], [-2 * (p + k), -(p + k)], axis=-1)
    both = np.stack(columns, axis=-1)
    search = "slope anchor anchor_loss anchor_slope move rate streak flattest"
    return {name: old[name] for name in ("step", "key", "ceiling")} | {
        "theta": at["theta"],
        "optimizer": at.get("optimizer"),
        "search": None if "optimizer" in at else tuple(at[name] for name in search.split()),
        "best": best and (best["theta"], best["loss"], best["step"]),
        "data": (counts, both[..., :p, :], both[..., p:, :].reshape(*counts.shape[:-1], -1)),
        "settings": "; ".join(
            setting for setting in settings if not setting.startswith("features=")
        ),
    }


def _column(old: Fields) -> Fields:
    return old | {"baseline": False, "zone": "UTC" if old["kind"] == "date" else None}


def _schema(old: Fields) -> Fields:
    baseline = not old.pop("every_level")
    columns = (replace(c, baseline=baseline and c.kind == "category") for c in old["columns"])
    return old | {"columns": tuple(columns), "formula": None, "exposure": None, "trials": None}


def _provenance(old: Fields) -> Fields:
    roles = "weighted", "has_offset", "has_exposure", "has_trials"
    return old | dict.fromkeys(roles, False) | {"first_column": 0}  # The model tells the first two.


def _model(old: Fields) -> Fields:
    info, schema, root = old["info"], old["schema"], old.pop("root")
    provenance = replace(
        old["provenance"],
        weighted=not np.allclose(info.weight, info.n_rows, rtol=1e-5, atol=0),
        has_offset=schema is not None and schema.offset is not None,
    )
    covariance = None
    if root is not None:
        units = np.reshape(old["y_scaler"].scale, (*np.shape(info.loss), -1))
        # Several targets shared one loss, which does not tell their own errors.
        residual_sd = (
            np.sqrt(info.loss)[..., None] * units * (1 if units.shape[-1] == 1 else np.nan)
        )
        zeros, one = np.zeros_like(old["center"]), np.ones_like(info.loss)[()]
        covariance = Covariance(root, zeros, residual_sd, 0 * one, one, zeros > 0)
    targets = schema and schema.target
    old["scaler"] = replace(old["scaler"], names=schema and schema.feature_names)
    return old | {
        "provenance": provenance,
        "covariance": covariance,
        "targets": targets,
        "estimate": None,
        "fixed": None,
    }


def _tally(old: Fields) -> Fields:
    schema, moments = old["schema"], old["moments"]
    if moments.correlation is not None:
        n_features = len(keys_of(schema, gaps=True))
        moments = replace(moments, correlation=moments.correlation[:n_features])
    weighted = not np.isclose(moments.weight, moments.count, rtol=1e-9, atol=0)
    return old | {
        "moments": moments,
        "targets": schema.target,
        "given": (),
        "has_offset": schema.offset is not None or None,
        "heaviest": float(moments.weight / moments.count) if weighted else None,
    }


_FROM_1: dict[str, Any] = {
    "Checkpoint": _checkpoint,
    "Scaler": lambda old: old | {"names": None},
    "Info": lambda old: old | {"path": None},
    "GradientDescent": lambda old: old | {"track": False},
    "Column": _column,
    "Schema": _schema,
    "Provenance": _provenance,
    "Model": _model,
    "Tally": _tally,
}
