"""Arrays become a table, once their types and shapes are known to agree."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.checks import unmasked
from .._runtime.messages import InputError
from .._runtime.pytrees import is_traced
from .counts import with_counts
from .options import Roles
from .schema import declared_order, plain
from .sparse.matrices import canonical, is_sparse
from .table import Table
from .terms import Label


def as_array(values: Any, name: str, *, text: bool = False) -> Any:
    """A NumPy or JAX array of real numbers, or of labels if `text` is allowed. Not a copy."""
    if type(values) is not np.ndarray and not isinstance(values, jax.Array):
        values = _converted(values, name)
    if values.dtype.kind in "fiub" or jnp.issubdtype(values.dtype, jnp.floating):
        return values
    if values.dtype.kind not in "OUST":
        raise TypeError(f"{name} has dtype {values.dtype}; pass real numbers, or a DataFrame.")
    if text and values.size and isinstance(values.flat[0], str):
        return values
    try:
        return values.astype(np.float64)
    except (TypeError, ValueError) as error:
        remedy = "pass numbers, or a DataFrame if there are categories"
        raise InputError(
            "{name} is not numeric ({error}); {remedy}.", name=name, error=error, remedy=remedy
        ) from None


def _converted(values: Any, name: str) -> Any:
    if isinstance(values, str):
        raise TypeError(f"{name}={values!r} names a column, which needs X to be a DataFrame.")
    if is_sparse(values):
        raise TypeError(f"{name} is sparse; pass a dense array. Only a model's X may be sparse.")
    if isinstance(values, np.ma.MaskedArray):
        return unmasked(values)
    if isinstance(values, list | tuple) and values and is_traced(values[0]):
        return jnp.asarray(values)
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ValueError(f"The rows of {name} differ in length: {error}") from None


def table_of(
    X: Any,
    y: Any = None,
    weights: Any = None,
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
) -> Table:
    """The table of these arrays, which may be JAX arrays. A flat X is one column."""
    X = canonical(X) if is_sparse(X) else as_array(X, "X")
    if X.ndim not in (1, 2):
        raise InputError("`X` has shape {shape}; expected (rows, columns).", shape=X.shape)
    X = X[:, None] if X.ndim == 1 else X
    if X.shape[1] == 0:
        raise InputError("`X` has no columns; a model needs a feature.")
    n = X.shape[0]
    shared_index(y, weights, offset, exposure, trials)
    targets = _names_of(y)
    if (
        isinstance(targets, tuple)
        and hasattr(offset, "columns")
        and set(offset.columns) == set(y.columns)
    ):
        offset = offset[list(y.columns)]
    own = arrays_of(Roles(y, weights, offset, exposure, trials), n)
    table = Table(n, (X,), (), *own[:3], targets=targets, class_order=declared_order(y))
    return with_counts(table, own.exposure, own.trials)


def arrays_of(roles: Roles, n_rows: int) -> Roles:
    def array(name: str, values: Any) -> Any:
        most_axes = 2 if name in ("y", "offset") else 1
        return by_row(as_array(values, name, text=name == "y"), name, n_rows, most_axes)

    return Roles(*(a if a is None else array(name, a) for name, a in roles._asdict().items()))


def _names_of(y: Any) -> Label:
    name = plain(list(y.columns) if hasattr(y, "columns") else getattr(y, "name", None))
    return None if name == "" else name


def shared_index(*roles: Any, **more: Any) -> Any:
    """The index of those that are pandas objects, beside an X that has none.

    Different indexes are refused, since nothing tells whose order the rows of X are in.
    """
    given = (*zip(Roles._fields, roles, strict=False), *more.items())
    labelled = [(name, values.index) for name, values in given if hasattr(values, "iloc")]
    for name, index in labelled[1:]:
        if not index.equals(labelled[0][1]):
            raise InputError(
                "{labelled} and {name} have different indexes, and X has none to align them with. "
                "Give them one index in the order of X's rows, or pass {name} as `.to_numpy()` to "
                "pair rows by position.",
                labelled=labelled[0][0],
                name=name,
            )
    return labelled[0][1] if labelled else None


def by_row(values: Any, name: str, n_rows: int, most_axes: int) -> Any:
    if values.ndim == 0 and name != "y":
        return (jnp if isinstance(values, jax.Array) else np).broadcast_to(values, (n_rows,))
    if not 1 <= values.ndim <= most_axes or 0 in values.shape[1:]:
        raise InputError(
            "`{option}` has shape {shape}; expected one entry for each row of X.",
            option=name,
            shape=values.shape,
        )
    if len(values) != n_rows:
        raise InputError(
            "`X` has {n_rows} rows but {name} has {count}; they must match.",
            n_rows=n_rows,
            name=name,
            count=len(values),
        )
    return values
