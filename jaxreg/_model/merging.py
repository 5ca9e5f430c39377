"""`moments` and `merge`: least squares as a map and a reduce."""

from functools import reduce
from typing import Any

from .._core.losses import SQUARED
from .._data.counts import check_counts
from .._data.options import DataOptions, Roles
from .._data.streams.first_pass import FirstPass
from .._data.streams.opening import Stream
from .._data.streams.reading import ChunkSource
from .._data.streams.tallies import Tally
from .._runtime.modes import in_usual_modes
from .._runtime.pytrees import is_traced


@in_usual_modes
def moments(
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    offset: Any = None,
    exposure: Any = None,
    features: Any = None,
    categorical: Any = None,
    missing: str = "raise",
) -> Tally:
    """All that least squares, ridge and the lasso need of these rows, in O(p²) numbers.

    Pass the result to `merge`, `fit`, `fit_path` or `save`. It can be pickled. X may be a stream,
    and may have no rows. The other arguments are those of `fit`.

    >>> from jaxreg import fit
    >>> both = merge(moments([[1.0], [2.0]], [3.0, 5.0]), moments([[4.0]], [9.0]))
    >>> both.n_rows, fit(both).coef.round(9).tolist()
    (3, [2.0])
    """
    if is_traced([data for data in (X, y, weights, offset) if hasattr(data, "dtype")]):
        raise TypeError("moments works only outside jit, vmap and grad.")
    source = X.source if isinstance(X, Stream) else ChunkSource(lambda: [(X, None)], in_memory=True)
    check_counts(roles := Roles(y, weights, offset, exposure), SQUARED)
    first_pass = FirstPass(DataOptions(roles, features, categorical, missing))
    return first_pass.run(first_pass.reading(source)).total


def merge(a: Tally, b: Tally, *more: Tally) -> Tally:
    """The moments of all these rows together, in any order. Columns and levels go by label."""
    for part in (a, b, *more):
        if not isinstance(part, Tally):
            raise TypeError(f"merge takes results of jaxreg.moments, not {type(part).__name__}.")
    return reduce(Tally.merged, (b, *more), a)
