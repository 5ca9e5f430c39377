"""Rows spread over a mesh of devices. Each folds its own, and only the results travel."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from .._runtime.programs import compiled, compiled_for
from .._runtime.pytrees import is_traced, pytree, static
from .block import Block
from .rows import SUM, Reduction
from .tiles import ArrayRows


class RowSplit(NamedTuple):
    """The axes of a mesh that rows are divided among."""

    mesh: Any
    axes: tuple[str, ...]

    def place(self, values: Any) -> jax.Array:
        """`values` divided by rows. An array that already is does not move."""
        sharding = NamedSharding(self.mesh, PartitionSpec(self.axes))
        if not is_traced(values) and isinstance(self.mesh, Mesh):
            return jax.device_put(values, sharding)
        return jax.sharding.reshard(values, sharding) if self.mesh.explicit_axes else values


def row_split(X: jax.Array) -> RowSplit | None:
    """How X's rows are divided among devices, if they are."""
    sharding = jax.typeof(X).sharding if is_traced(X) else X.sharding
    if not isinstance(sharding, NamedSharding):
        devices = sharding.device_set
        line = Mesh(np.array(sorted(devices, key=lambda device: device.id)), ("rows",))
        return None if sharding.is_fully_replicated else RowSplit(line, line.axis_names)
    mesh, first = sharding.mesh, sharding.spec[0] if len(sharding.spec) else None
    axes = (first,) if isinstance(first, str) else tuple(first or ())
    if is_traced(X) and all(kind == AxisType.Auto for kind in mesh.axis_types):
        axes = mesh.axis_names  # A tracer does not say how it is divided among Auto axes.
    count = math.prod(mesh.shape[axis] for axis in axes)
    return RowSplit(mesh, axes) if axes and len(X) % count == 0 else None


@pytree
class ShardedRows(ArrayRows):
    split: RowSplit = static(default=None)

    def fold[T](self, kernel: Callable[..., T], *args: Any, by: Reduction = SUM) -> T:
        return _fold(kernel, by, self, args)

    def map(self, kernel: Callable[..., jax.Array], *args: Any) -> jax.Array:
        return _map(kernel, self, args)

    def take(self, indices: Any) -> Block:
        return _take(self, indices)

    def whole(self) -> Block:
        return self.take(np.arange(self.n_rows, dtype=np.int32))

    def sample(self) -> None:
        return None

    def on_each[T](self, function: Callable[[ArrayRows, Any], T], args: Any, by_row: bool) -> T:
        """`function(own rows, args)` on each device. Unless `by_row`, all must give one result."""
        divided, shared = PartitionSpec(self.split.axes), PartitionSpec()
        return jax.shard_map(
            lambda block, args: function(ArrayRows(block, self.weighted), args),
            mesh=self.split.mesh,
            in_specs=(divided, shared),
            out_specs=divided if by_row else shared,
            check_vma=False,
        )(self.block, args)


@compiled_for(0, 1)
def _fold[T](kernel: Callable[..., T], by: Reduction, rows: ShardedRows, args: tuple) -> T:
    def fold_own(own: ArrayRows, args: tuple) -> T:
        part = own.fold(kernel, *args, by=by)
        if by is SUM:
            return lax.psum(part, rows.split.axes)
        parts = lax.all_gather(part, rows.split.axes)
        each = (jax.tree.map(lambda a, i=i: a[i], parts) for i in range(rows.n_rows // own.n_rows))
        return reduce(by.combine, each)

    return rows.on_each(fold_own, args, by_row=False)


@compiled_for(0)
def _map(kernel: Callable[..., jax.Array], rows: ShardedRows, args: tuple) -> jax.Array:
    return rows.on_each(lambda own, args: own.map(kernel, *args), args, by_row=True)


@compiled
def _take(rows: ShardedRows, indices: jax.Array) -> Block:
    def take_own(own: ArrayRows, indices: jax.Array) -> Block:
        places = indices - lax.axis_index(rows.split.axes) * own.n_rows
        held = (places >= 0) & (places < own.n_rows)

        def from_holder(values: jax.Array) -> jax.Array:
            mask = jnp.expand_dims(held, range(held.ndim, values.ndim))
            return lax.psum(jnp.where(mask, values, 0), rows.split.axes)

        return own.take(jnp.where(held, places, 0)).rows(from_holder)

    return rows.on_each(take_own, indices, by_row=False)
