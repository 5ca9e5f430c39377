"""The pure parts compute in the precision of their arrays, and read large ones in place."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.block import Block, Params, block_of_arrays
from ..._core.checks import unmasked
from ..._core.cross_check import check_shapes
from ..._core.custom_loss import LossLike, as_loss
from ..._core.design import Design
from ..._core.loss import Loss
from ..._data.arrays import table_of
from ..._data.counts import check_counts
from ..._data.options import Roles
from ..._runtime.modes import (
    eagerly,
    float_type,
    has_float64,
    in_usual_modes,
    is_key,
    to_numpy,
    x64_is_on,
)
from ..._runtime.pytrees import is_traced

_LARGEST_COPY = 2**22


class Arrays(NamedTuple):
    """Rows as users hold them."""

    X: Any
    y: Any
    weights: Any = None
    offset: Any = None

    @classmethod
    def of(cls, X: Any, roles: Roles, loss: LossLike) -> "Arrays":
        if roles.exposure is None and roles.trials is None:
            return cls(X, *roles[:3])
        check_counts(roles, as_loss(loss))
        table = table_of(X, *roles)
        return cls(X, table.y, table.weights, table.offset)

    @property
    def weight(self) -> Any:
        """The sum of the weights, of NumPy arrays."""
        return self.X.dtype.type(len(self.X) if self.weights is None else self.weights.sum())

    def block(self, params: Params, loss: Loss) -> Block[Design]:
        arrays: Any = [values if values is None else jnp.asarray(values) for values in self]
        check_shapes(params, loss, *arrays)
        return block_of_arrays(*arrays)

    def take(self, indices: Any) -> "Arrays":
        return jax.tree.map(lambda values: values[indices], self)


def follows_the_data[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Run a pure function in the precision of its arrays.

    NumPy in gives NumPy out, in float64 if any of it is float64 or integer. JAX arrays give JAX
    arrays, and under a transform the caller's precision holds. Arguments that are lists or pandas
    objects count as NumPy. Integer arrays given directly become floats.
    """

    @functools.wraps(function)
    @in_usual_modes
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        given = [_as_array(value) for value in (*args, *kwargs.values())]
        leaves = jax.tree.leaves(given)
        direct = [value for value in given if isinstance(value, np.ndarray | jax.Array)]
        arrays = direct or [a for a in leaves if isinstance(a, np.ndarray | jax.Array)]
        on_host = not is_traced(leaves) and not any(isinstance(a, jax.Array) for a in arrays)
        wide = has_float64() if on_host else x64_is_on()
        floats = [a.dtype for a in arrays if jnp.issubdtype(a.dtype, jnp.floating)]
        dtype = float_type(*(floats or [np.dtype(float)]), wide=wide)
        given = [a.astype(dtype, copy=False) if _is_data(a) else a for a in given]
        named = dict(zip(kwargs, given[len(args) :], strict=True))
        if not on_host:
            return function(*given[: len(args)], **named)
        with eagerly(dtype):
            result = function(*given[: len(args)], **named)
            return result if isinstance(result, np.ndarray) else to_numpy(result)

    return wrapper


def stays_on_host(data: tuple, *others: Any) -> bool:
    """Whether these arrays, X first, are NumPy's and too large to copy into JAX at each call."""
    X = data[0]
    if not (isinstance(X, np.ndarray) and X.ndim == 2 and X.nbytes > _LARGEST_COPY):
        return False
    return all(isinstance(a, np.ndarray | None) for a in data) and not is_traced(others)


def _as_array(value: Any) -> Any:
    is_foreign = hasattr(value, "__array__") and not isinstance(value, jax.Array)
    return unmasked(value) if is_foreign or isinstance(value, list) else value


def _is_data(value: Any) -> bool:
    return isinstance(value, np.ndarray | jax.Array) and not is_key(value)
