"""One answer where a lasso on every level of a category has many.

Adding c to all of a column's levels and taking it from the intercept changes no prediction. If as
many levels lie below 0 as do not, it does not change the penalty either, and rounding would choose
c: a stream and its frame would differ. So take the largest c, which is the same for any spelling.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from .._core.penalties import Penalty
from .._data.terms import Term
from .._solvers.training import Fitted


def with_ties_settled(fitted: Fitted, penalty: Penalty, terms: Sequence[Term]) -> Fitted:
    """For an optimum with an intercept, or a stack of them."""
    if not terms or float(penalty.l1_share) < 1:  # type: ignore[arg-type]
        return fitted
    center = np.asarray(fitted.center)
    coef = np.array(fitted.coef).reshape(*center.shape, -1)
    intercept = np.array(fitted.intercept).reshape(*center.shape[:-1], -1)
    l1 = penalty.strengths(center.shape[-1])
    bounds = (np.isinf(bound) for bound in (penalty.lower, penalty.upper) if bound is not None)
    free: Any = reduce(np.logical_and, bounds, (l1 > 0) & (center > 0))
    for term in terms:
        levels, own = coef[..., term.place, :], l1[term.place]
        if term.is_category and len(own) and (own == own[0]).all():
            tied = free[..., term.place].all(axis=-1)[..., None] & (
                2 * (levels < 0).sum(axis=-2) == term.n_levels
            )
            rise = np.where(tied, np.where(levels < 0, -levels, np.inf).min(axis=-2), 0)
            levels += rise[..., None, :]
            intercept -= rise
    shapes = np.shape(fitted.coef), np.shape(fitted.intercept)
    return replace(fitted, coef=coef.reshape(shapes[0]), intercept=intercept.reshape(shapes[1])[()])  # type: ignore[arg-type]
