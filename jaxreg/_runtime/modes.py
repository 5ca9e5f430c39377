"""JAX's modes and precisions. Each belongs to a thread, and is set only during a call."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .forks import refuse_forked_child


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
    refuse_forked_child()
    stack = ExitStack()
    stack.enter_context(jax.numpy_rank_promotion("allow"))
    stack.enter_context(jax.numpy_dtype_promotion("standard"))
    stack.enter_context(jax.debug_nans(False))
    stack.enter_context(jax.debug_infs(False))
    stack.enter_context(jax.transfer_guard("allow"))
    if x64:
        stack.enter_context(jax.enable_x64(True))
    return stack


def in_usual_modes[**P, T](function: Callable[P, T]) -> Callable[P, T]:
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


def to_numpy[T](tree: T) -> T:
    """Arrays of the user's own: a float64 JAX array is unreliable outside `eagerly`."""
    return jax.tree.map(lambda a: a if is_key(a) else np.array(a)[()], tree)


def is_key(value: object) -> bool:
    """Whether it is a typed key, or the shape of one."""
    is_jax = isinstance(value, jax.Array | jax.ShapeDtypeStruct)
    return is_jax and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)  # type: ignore[attr-defined]
