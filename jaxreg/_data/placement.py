"""Where a table is computed on and in what dtype, which its arrays decide."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from .._core.design import Layout
from .._core.entry import eagerly, float_type, has_float64, on_cpu, to_numpy, x64_is_on
from .._core.pytrees import is_traced
from .._core.rows import ArrayRows, Rows
from .._core.shards import ShardedRows, row_split
from .fields import Field
from .host import HostRows
from .schema import Schema
from .table import Table, on_host
from .windows import block_of

T = TypeVar("T")


@dataclass(frozen=True)
class Placement:
    kind: Literal["numpy", "jax", "traced"]
    dtype: np.dtype
    device: Any = None
    """The one CPU device of JAX input. Such input is read in place, as NumPy's is."""
    mesh: Any = None
    """X's mesh, if it has Explicit axes. New arrays must be made on it, or their types differ."""

    def scope(self) -> ExitStack:
        """The context to compute in. Concrete data is computed now, even inside a user's jit."""
        stack = ExitStack() if self.kind == "traced" else eagerly(self.dtype)
        if self.mesh is not None and self.kind == "traced":
            stack.enter_context(jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh))
        elif self.mesh is not None:
            stack.enter_context(jax.set_mesh(self.mesh))
        return stack

    def rows(self, table: Table, schema: Schema | None) -> Rows:
        layout = layout_of(schema)
        if self.kind == "numpy" or self.device is not None:
            return HostRows(on_host(table), self.dtype, layout)
        with self.scope():
            return self._array_rows(table, layout)

    def results(self, tree: T) -> T:
        """Results of the kind that the input was."""
        if self.kind == "numpy":
            return to_numpy(tree)
        return tree if self.device is None else jax.device_put(tree, self.device)

    def _array_rows(self, table: Table, layout: Layout | None) -> ArrayRows:
        X = table.numbers[0] if table.numbers else None
        split = row_split(X) if isinstance(X, jax.Array) else None

        def array(name: str, pieces: Any, dtype: Any) -> jax.Array:
            if len(pieces) == 1 and isinstance(values := pieces[0], jax.Array):
                values = (values[:, None] if values.ndim == 1 else values).astype(dtype)
            else:
                values = Field(name, pieces, dtype).take(slice(None), table.n_rows)
            return jnp.asarray(values) if split is None else split.place(values)

        arrays = {"X": array("X", table.numbers, self.dtype)}
        if table.y is None:
            arrays["y"] = array("y", [np.empty((table.n_rows, 0))], self.dtype)
        if layout is not None:
            arrays["codes"] = array("codes", table.codes, np.int32)
        for name in ("y", "weights", "offset"):
            if (values := getattr(table, name)) is not None:
                arrays[name] = array(name, [values], self.dtype)
        weighted = "weights" in arrays
        block = block_of(arrays, layout, implied_weights=False)
        return (
            ArrayRows(block, weighted)
            if split is None
            else ShardedRows(block, weighted, split=split)
        )


def layout_of(schema: Schema | None) -> Layout | None:
    if schema is None or not any(schema.layout):
        return None
    return Layout(schema.layout, tuple(column.width for column in schema.columns))


def place(table: Table, *others: Any, also: tuple = ()) -> Placement:
    """The placement of a table, used together with the pytrees `others`.

    NumPy input is computed in the widest of X's dtypes and those in `also`.
    """
    X = table.numbers[0] if table.numbers else None
    on_device = isinstance(X, jax.Array)
    dtypes = [piece.dtype for piece in table.numbers] or [np.dtype(float)]
    traced = is_traced((X, table.y, table.weights, table.offset, others))
    if not traced and not on_device:
        return Placement("numpy", float_type(*dtypes, *also, wide=has_float64()))
    wide = x64_is_on()
    split = row_split(X) if isinstance(X, jax.Array) else None
    mesh = split.mesh if split and split.mesh.explicit_axes else None
    if traced:
        dtype = float_type(*dtypes, *(() if on_device else also), wide=wide)
        return Placement("traced", dtype, mesh=mesh)
    assert isinstance(X, jax.Array)
    device, *more = X.devices()
    dtype = float_type(*dtypes, wide=wide or X.dtype == np.float64)
    if device.platform == "cpu" and not more and on_cpu():
        return Placement("jax", dtype, device)
    return Placement("jax", dtype, mesh=mesh)
