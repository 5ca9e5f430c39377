"""What a descent records on its way, and how a resumed one adds to that."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..._core.block import Params
from ..._runtime.pytrees import is_traced
from ..problem import Problem
from ..training import Info


class Records(NamedTuple):
    """Each has an entry for every `record_every` steps, taken before that step, or is None."""

    loss: Any
    validation: Any
    path: Any
    """θ in original units."""


def slot_of(step: Any, every: int) -> Any:
    """How many records the steps before this one make."""
    return (step + every - 1) // every


def written(tape: Any, fresh: Any, slot: Any) -> Any:
    def write(old: jax.Array, new: jax.Array) -> jax.Array:
        return lax.dynamic_update_slice_in_dim(old, new, slot, 0, allow_negative_indices=False)

    return jax.tree.map(write, tape, fresh)


def in_original_units(problem: Problem, theta: jax.Array) -> jax.Array:
    coef, intercept, _ = problem.coefficients(theta)
    return jnp.vstack([coef, intercept])


def continued(earlier: Info, info: Info, every: int) -> Info:
    """The `info` of a resumed run, with the earlier records in front. Any that it lacks are NaN."""
    traced, slot = is_traced((earlier, info)), slot_of(earlier.steps, every)
    xp: Any = jnp if traced else np

    def joined(new: Any, old: Any = ()) -> Any:
        length = len(earlier.history) + len(new) if traced else int(slot) + len(new)
        tape = xp.full((length, *new.shape[1:]), np.nan, new.dtype)
        tape = xp.concatenate([xp.asarray(old, new.dtype), tape])[:length] if len(old) else tape
        return written(tape, new, slot) if traced else np.concatenate([tape[: int(slot)], new])

    watched, path = info.validation_history, info.path
    if len(watched) or (len(earlier.validation_history) and not len(info.history)):
        watched = joined(watched, earlier.validation_history)
    if path is not None:
        path = Params(*map(joined, path, earlier.path or ((), ())))
    history = joined(info.history, earlier.history)
    return replace(info, history=history, validation_history=watched, path=path)
