"""Precision follows the data: how a public function picks its dtype and its kind of result."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from .pytrees import is_traced

P = ParamSpec("P")
T = TypeVar("T")

_LARGEST_COPY = 2**22


def float_type(*dtypes: Any, wide: bool) -> np.dtype:
    """The dtype to compute in: float32 at least, and float64 for integers if that is `wide`."""
    narrow = all(jnp.issubdtype(d, jnp.floating) and d.itemsize <= 4 for d in dtypes)
    return np.dtype(np.float64 if wide and not narrow else np.float32)


def on_cpu() -> bool:
    """Whether programs are compiled for a CPU, whose best kernels are not an accelerator's."""
    return jax.default_backend() == "cpu"


def has_float64() -> bool:
    """Whether eager calls can compute in float64, which TPUs cannot."""
    return jax.default_backend() != "tpu"


def x64_is_on() -> bool:
    """Whether this thread computes in float64 now."""
    return jax.dtypes.canonicalize_dtype(float) == np.float64


def usual_modes(x64: bool = False) -> ExitStack:
    """A context in which this thread has JAX's default modes, and float64 too if `x64`.

    The strict modes are for finding slips in the user's own code. This package broadcasts, marks
    failures with NaN and reads statuses on the host, all on purpose. No global setting changes.
    """
    stack = ExitStack()
    stack.enter_context(jax.numpy_rank_promotion("allow"))
    stack.enter_context(jax.numpy_dtype_promotion("standard"))
    stack.enter_context(jax.debug_nans(False))
    stack.enter_context(jax.debug_infs(False))
    stack.enter_context(jax.transfer_guard("allow"))
    if x64:
        stack.enter_context(jax.enable_x64(True))
    return stack


def in_usual_modes(function: Callable[P, T]) -> Callable[P, T]:
    """For each public function, and for derivative rules, which JAX may run after that."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        with usual_modes():
            return function(*args, **kwargs)

    return wrapper


def eagerly(dtype: Any) -> ExitStack:
    """A context that computes concrete data now and in `dtype`, even inside a user's jit."""
    stack = usual_modes(x64=dtype == np.float64)
    stack.enter_context(jax.core.eval_context())
    return stack


def to_numpy(tree: T) -> T:
    """Arrays of the user's own: a float64 JAX array is unreliable outside `eagerly`."""
    return jax.tree.map(lambda a: a if is_key(a) else np.array(a)[()], tree)


def is_key(value: object) -> bool:
    """Whether it is a typed key, or the shape of one."""
    is_jax = isinstance(value, jax.Array | jax.ShapeDtypeStruct)
    return is_jax and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)  # type: ignore[attr-defined]


def follows_the_data(function: Callable[P, T]) -> Callable[P, T]:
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


def unmasked(values: Any) -> np.ndarray:
    """A plain array, with NaN for whatever was masked."""
    if not np.ma.is_masked(values):
        return np.asarray(values)
    return values.astype(
        object if values.dtype.kind in "OU" else np.result_type(values.dtype, np.float32)
    ).filled(np.nan)


def _as_array(value: Any) -> Any:
    is_foreign = hasattr(value, "__array__") and not isinstance(value, jax.Array)
    return unmasked(value) if is_foreign or isinstance(value, list) else value


def _is_data(value: Any) -> bool:
    return isinstance(value, np.ndarray | jax.Array) and not is_key(value)
