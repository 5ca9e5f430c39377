"""Immutable records that JAX can trace through."""

from dataclasses import dataclass, field, fields
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp


def static(**options: Any) -> Any:
    """A field that shapes the compiled program, where other fields are traced values."""
    return field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(field, static))
def pytree[T](cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass and a pytree.

    `register_dataclass` is not enough: the structures of two classes with the same fields
    compare equal, so jit may answer a `Lasso` with the program of a `Ridge`.
    """
    record: Any = dataclass(frozen=True)(cls)
    traced = [f.name for f in fields(record) if not f.metadata.get("static")]
    fixed = [f.name for f in fields(record) if f.metadata.get("static")]
    names, keys = traced + fixed, [jax.tree_util.GetAttrKey(name) for name in traced]

    def flatten(value: T) -> tuple[list, tuple]:
        held = vars(value)
        return [held[name] for name in traced], (record, *[held[name] for name in fixed])

    def flatten_with_keys(value: T) -> tuple[list, tuple]:
        children, identity = flatten(value)
        return list(zip(keys, children, strict=True)), identity

    def unflatten(identity: tuple, children: Any) -> T:
        value = object.__new__(record)
        vars(value).update(zip(names, (*children, *identity[1:]), strict=True))
        return value

    jax.tree_util.register_pytree_with_keys(record, flatten_with_keys, unflatten, flatten)
    return record


def is_traced(tree: object) -> bool:
    """Whether any leaf belongs to a `jit`, `vmap` or `grad` in progress."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def select[T](condition: jax.Array, chosen: T, otherwise: T) -> T:
    """`jnp.where` on each pair of leaves."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def cast[T](tree: T, dtype: Any) -> T:
    """Each leaf as an array of one dtype, so that a float64 setting does not widen float32 data."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), tree)
