"""Learning a scaler from an array, and applying it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ..._core.block import Block, block_of_arrays
from ..._core.scaling import METHODS, Scaler, scaler_of
from ..._core.tiles import ArrayRows
from ..._data.arrays import table_of
from ..._data.centring import weight_unit
from ..._data.host.rows import HostRows
from ..._data.schema import is_frame
from ..._runtime.programs import compiled, compiled_for
from ..._runtime.pytrees import pytree, static
from .labels import matches_labels
from .precision import follows_the_data, stays_on_host


@matches_labels
def fit_scaler(
    X: ArrayLike, method: str = "standard", *, weights: ArrayLike | None = None
) -> Scaler:
    """Learn each column's weighted mean and population deviation, or its minimum and range.

    A constant column gets scale 1. X may be one column, of shape `(n,)`. Masked cells are left
    out, and the scaler of a frame remembers the names of its columns.

    >>> fit_scaler([[1.0], [5.0]], "minmax").scale.tolist()
    [4.0]
    """
    if method not in METHODS:
        raise ValueError(f"method must be 'standard' or 'minmax', not {method!r}.")
    if np.ma.is_masked(X):
        return _of_unmasked(X, method)
    return replace(_learned(X, method, weights), names=names_of(X))


def scale(scaler: Scaler, X: ArrayLike) -> jax.Array:
    """`(X - center) / scale`. A frame's columns are taken by name, if the scaler has names."""
    return _mapped(Scaler.apply, replace(scaler, names=None), _columns_for(scaler, X))


def unscale(scaler: Scaler, Z: ArrayLike) -> jax.Array:
    """`Z * scale + center`, the inverse of `scale`."""
    return _mapped(Scaler.undo, replace(scaler, names=None), _columns_for(scaler, Z))


def names_of(X: Any) -> tuple[str, ...] | None:
    return tuple(map(str, X.columns)) if hasattr(X, "columns") else None


def _columns_for(scaler: Scaler, X: Any) -> Any:
    if scaler.names is None or not is_frame(X) or names_of(X) == scaler.names:
        return X
    from ..._data.frames.frame import Frame

    source = Frame(X, expected=scaler.names)
    positions = [source.find(name, "which the scaler has") for name in scaler.names]
    values = np.column_stack([np.asarray(source.values(position)) for position in positions])
    return values if hasattr(X, "columns") else values.ravel()


def _of_unmasked(X: Any, method: str) -> Scaler:
    if X.ndim == 1:
        return _learned(X.compressed(), method, None)
    return jax.tree.map(lambda *each: np.stack(each), *(_of_unmasked(x, method) for x in X.T))


@follows_the_data
def _learned(X: Any, method: str, weights: Any) -> Scaler:
    if jnp.ndim(X) not in (1, 2) or jnp.shape(X)[0] == 0:
        raise ValueError(f"X has shape {jnp.shape(X)}; expected (n,) or (n, p) with a row or more.")
    if (unit := weight_unit(weights, X.dtype)) is not None:
        weights = weights / unit
    if stays_on_host((X, weights)):
        return scaler_of(_in_place(X, weights), method)
    return _fit_scaler(X, weights, method)


def _in_place(X: Any, weights: Any = None) -> HostRows:
    return HostRows(table_of(X, weights=weights), X.dtype)


@compiled_for(2)
def _fit_scaler(X: jax.Array, weights: jax.Array | None, method: str) -> Scaler:
    columns = X.reshape(len(X), -1)
    rows = ArrayRows(
        block_of_arrays(columns, columns[:, :0], weights), weighted=weights is not None
    )
    scaler = scaler_of(rows, method)
    return scaler[0] if X.ndim == 1 else scaler


@follows_the_data
def _mapped(change: Callable[..., jax.Array], scaler: Scaler, X: Any) -> Any:
    shape, columns = jnp.shape(X), jnp.shape(scaler.scale)
    one_flat_column = columns == (1,) and len(shape) == 1
    if columns not in ((), shape[-1:]) and not one_flat_column:
        raise ValueError(f"The scaler has {columns[0]} columns, but X has shape {shape}.")
    bound = _Change(scaler, change)
    return _in_place(X).map(_of_block, bound) if stays_on_host((X,), scaler) else _call(bound, X)


@pytree
class _Change:
    scaler: Scaler
    method: Callable[..., jax.Array] = static()

    def __call__(self, X: jax.Array) -> jax.Array:
        return self.method(self.scaler, X)


def _of_block(block: Block, function: Callable[..., jax.Array]) -> jax.Array:
    return function(block.X.numbers)


@compiled
def _call(function: Callable[..., jax.Array], X: jax.Array) -> jax.Array:
    return function(X)
