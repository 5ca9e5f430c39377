"""One answer where a lasso on every level of a category has many.

Adding c to all of a column's levels and taking it from the intercept changes no prediction. If as
many levels lie below 0 as do not, it does not change the penalty either, and rounding would choose
c: a stream and its frame would differ. So take the largest c, which is the same for any spelling.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from .._core.entry import eagerly
from .._core.penalties import Penalty
from .._data.schema import Schema
from .._solvers.training import Fitted


def with_ties_settled(fitted: Fitted, penalty: Penalty, schema: Schema) -> Fitted:
    """For an optimum with an intercept, or a stack of them, as NumPy arrays."""
    center: Any = fitted.center
    coef = np.array(fitted.coef).reshape(*center.shape, -1)
    like: Any = np.zeros(coef.shape[-2:], coef.dtype)
    with eagerly(coef.dtype):
        l1, l2, lower, upper = map(np.asarray, penalty.terms(like))
    free = (l1 > 0) & (l2 == 0) & np.isinf(lower) & np.isinf(upper) & (center[..., None] > 0)
    intercept, end = np.array(fitted.intercept).reshape(*center.shape[:-1], -1), 0
    for count in schema.layout:
        own = slice(end, end := end + max(count, 1))
        if count:
            levels = coef[..., own, :]
            tied = free[..., own, :].all(axis=-2) & (l1[own] == l1[own.start]).all(axis=0)
            tied &= 2 * (levels < 0).sum(axis=-2) == count
            rise = np.where(tied, np.where(levels < 0, -levels, np.inf).min(axis=-2), 0)
            levels += rise[..., None, :]
            intercept -= rise
    shapes = np.shape(fitted.coef), np.shape(fitted.intercept)
    return replace(fitted, coef=coef.reshape(shapes[0]), intercept=intercept.reshape(shapes[1])[()])  # type: ignore[arg-type]
