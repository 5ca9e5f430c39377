"""Exposure and trials, which become an offset and weights before any kernel sees the rows."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.loss import Loss
from .._runtime.messages import InputError
from .._runtime.pytrees import is_traced
from .options import Roles, looks_like_formula
from .table import Table


def with_counts(table: Table, exposure: Any, trials: Any) -> Table:
    """The log of the exposure joins the offset. y becomes its share of the trials, which weigh it.

    Traced values cannot be refused, so bad ones become NaN.
    """
    if exposure is None and trials is None:
        return table
    y, weights, offset = table.y, table.weights, table.offset
    roles = Roles(None, weights, offset, exposure, trials)._asdict()
    given = tuple(name for name, values in roles.items() if values is not None)
    if exposure is not None:
        is_valid = (exposure < np.inf) & (exposure >= 0 if y is None else exposure > 0)
        if weights is not None:
            exposure, is_valid = _ones_where(weights == 0, exposure), is_valid | (weights == 0)
        exposure = _checked(table, "exposure", exposure, is_valid, "above 0")
        with np.errstate(divide="ignore"):
            logs = _library(exposure).log(exposure)
        offset = logs if offset is None else (offset.T + logs).T
    if trials is not None:
        trials = _checked(table, "trials", trials, _is_count(trials), "a whole number from 0 up")
    if trials is not None and y is not None:
        if y.dtype.kind in "OUST" or y.size != len(y):
            raise InputError("With `trials`, y must be one column of counts of successes.")
        count = y.ravel() * 1
        is_valid = _is_count(count) & (count <= trials)
        count = _checked(
            table, "y", count, is_valid, "a whole number of successes, up to the trials"
        )
        y = (count / _ones_where(trials == 0, trials)).reshape(y.shape)
        weights = trials if weights is None else weights * trials
    return replace(table, y=y, weights=weights, offset=offset, trials=trials, given=given)


def check_counts(roles: Roles, loss: Loss) -> None:
    """Refuse them for a built-in loss that would make something else of them."""
    if not loss.is_built_in:
        return
    if roles.trials is not None and (not loss.classifies or loss.coupled):
        raise InputError(
            "`trials` is for counts of successes, so it needs `Logistic()` or `Probit()`, not "
            "{name}.",
            name=loss.name,
        )
    is_logged = looks_like_formula(roles.y) and roles.y.strip().removeprefix("np.")[:4] == "log("
    if roles.exposure is not None and not (loss.has_log_link or is_logged):
        raise InputError(
            "`exposure` multiplies the mean, so it needs a log link, as `Poisson()` has and {name} "
            "has not. For a known term of the prediction, use `offset`.",
            name=loss.name,
        )


def _checked(table: Table, role: str, values: Any, is_valid: Any, wanted: str) -> Any:
    if is_traced(is_valid):
        return jnp.where(is_valid, values, jnp.nan)
    if not is_valid.all():
        first = int(is_valid.argmin())
        raise InputError(
            "`{option}` has {value:g} in {at}, but must be {wanted}. Correct or remove that row.",
            option=role,
            value=float(values[first]),
            at=table.row(first),
            wanted=wanted,
        )
    return values if isinstance(values, jax.Array) or values.dtype.kind == "f" else values * 1.0


def _is_count(values: Any) -> Any:
    with np.errstate(invalid="ignore"):
        return (values >= 0) & (values % 1 == 0)


def _ones_where(condition: Any, values: Any) -> Any:
    return _library(condition, values).where(condition, 1, values)


def _library(*arrays: Any) -> Any:
    return jnp if any(isinstance(values, jax.Array) for values in arrays) else np
