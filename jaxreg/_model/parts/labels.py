"""The pure parts compute by position, so what carries labels is first put in one order."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._core.block import Params
from ..._core.checks import is_labelled
from ..._core.penalties import Penalty
from ..._data.arrays import shared_index
from ..._data.options import Roles
from ..._data.schema import Schema, numbered_schema, plain
from ..._data.terms import Column


def matches_labels[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Align y and the other roles with X's index, and put coefficients and the penalty's
    settings in the order of its columns. Masked cells are refused, as `fit` refuses them."""
    names = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        given: dict[str, Any] = dict(zip(names, args, strict=False)) | kwargs
        if "X" not in given or len(given) < len(args) + len(kwargs):
            return function(*args, **kwargs)  # Which raises the usual TypeError.
        return function(**given | _aligned(given) | _by_column(given))  # type: ignore[call-arg]

    return wrapper


def _aligned(given: dict[str, Any]) -> dict[str, Any]:
    roles = {name: given[name] for name in Roles._fields if name in given}
    for name, values in roles.items():
        if values is not None and (np.ma.is_masked(values) or np.ma.is_masked(given["X"])):
            raise ValueError(f"X or {name} has masked cells; fill them in, or drop their rows.")
    if not hasattr(given["X"], "iloc"):
        shared_index(**roles)
        return {}
    from ..._data.frames.frame import align

    return {name: align(values, given["X"].index, name) for name, values in roles.items()}


def _by_column(given: dict[str, Any]) -> dict[str, Any]:
    def in_order(labelled: Any, setting: str, default: float) -> list[Any]:
        X = given["X"]
        if not hasattr(X, "columns"):
            return numbered_schema(np.shape(X)[1]).in_order(labelled, setting, default)
        schema = Schema(tuple(Column(plain(name), "number") for name in X.columns))
        return schema.in_order(labelled, setting, default)

    changed: dict[str, Any] = {}
    if isinstance(penalty := given.get("penalty"), Penalty):
        changed["penalty"] = penalty.with_arrays(in_order)
    if isinstance(params := given.get("params"), Params) and hasattr(params.coef, "iloc"):
        by_name = is_labelled(params.coef) and hasattr(given["X"], "columns")
        coef = in_order(params.coef, "coef", 0) if by_name else params.coef
        changed["params"] = params._replace(coef=np.asarray(coef))  # type: ignore[arg-type]
    return changed
