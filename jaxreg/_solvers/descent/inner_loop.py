"""The inner loop over the steps of a group."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ..._core.tuning import descent_tuning
from ..._runtime.pytrees import select


class Group(NamedTuple):
    """Steps that are taken in one loop."""

    first: Any
    """The number of its first step in the whole run."""
    count: Any
    """How many steps to take, or None for all that it has room for."""
    capacity: int
    reversible: bool
    """Whether `grad` must work, which needs a loop of fixed length."""
    track: bool = False
    """Whether to note θ before each step."""


def run_steps[T](
    step: Callable[[T, jax.Array, Any], tuple[T, Any]], state: T, items: Any, group: Group
) -> tuple[T, Any]:
    """Apply `step(state, number, item)`, and stack its notes. Those past `count` mean nothing."""
    unroll = min(descent_tuning().unroll, group.capacity)

    def take(state: T, index: jax.Array, item: Any, masked: bool) -> tuple[T, Any]:
        if item is None:
            item = jax.tree.map(lambda values: _item_at(values, index), items)
        new, note = step(state, group.first + index, item)
        return select(index < group.count, new, state) if masked else new, note

    if group.reversible or group.capacity == 1:
        # Under vmap, scan transposes what it is handed. Indexing does not, but its derivative
        # costs the whole group at each step.
        handed = items if group.capacity > descent_tuning().indexed_steps else None
        return lax.scan(
            lambda state, pair: take(state, *pair, group.count is not None),
            state,
            (jnp.arange(group.capacity, dtype=jnp.int32), handed),
            unroll=unroll,
        )

    # Carried flat, since XLA would spend an operation in each step on turning a column to a vector.
    flat = partial(jax.tree.map, jnp.ravel)

    def shaped(carried: T) -> T:
        return jax.tree.map(lambda values, like: values.reshape(jnp.shape(like)), carried, state)

    def turn(number: jax.Array, carry: tuple[T, Any]) -> tuple[T, Any]:
        (state, notes), fresh = carry, []
        state = shaped(state)
        for offset in range(unroll):
            state, note = take(state, number * unroll + offset, None, offset > 0)
            fresh.append(note)

        def put(kept: jax.Array, *new: jax.Array) -> jax.Array:
            return lax.dynamic_update_slice_in_dim(
                kept, jnp.stack(new), number * unroll, 0, allow_negative_indices=False
            )

        return flat(state), jax.tree.map(put, notes, *fresh)

    like = jax.eval_shape(lambda: take(state, jnp.int32(0), None, False)[1])
    room = -(-group.capacity // unroll) * unroll
    notes = jax.tree.map(lambda note: jnp.zeros((room, *note.shape), note.dtype), like)
    turns = (jnp.asarray(group.count, jnp.int32) + unroll - 1) // unroll
    last, notes = lax.fori_loop(jnp.int32(0), turns, turn, (flat(state), notes))
    return shaped(last), jax.tree.map(lambda kept: kept[: group.capacity], notes)


def _item_at(values: jax.Array, index: jax.Array) -> jax.Array:
    return lax.dynamic_index_in_dim(values, index, keepdims=False, allow_negative_indices=False)
