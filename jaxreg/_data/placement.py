"""Where a table is computed on, in what dtype and at what width, which its arrays decide."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np

from .._core.coded import Layout
from .._core.rows import Rows
from .._core.shards import ShardedRows, row_split
from .._core.tiles import ArrayRows
from .._core.tuning import Padding
from .._runtime.modes import eagerly, float_type, has_float64, on_cpu, to_numpy, x64_is_on
from .._runtime.programs import compiling_in_haste
from .._runtime.pytrees import is_traced
from .centring import Origin
from .coding import Coding
from .formulas.expansion import expansion_of
from .host.derived import DerivedRows
from .host.fields import Field
from .host.rows import HostRows
from .host.windows import block_of
from .padding import SMALL_CELLS, Columns
from .sparse.matrices import filled_in, is_of_jax
from .sparse.rows import sparse_rows
from .table import Table, n_columns, on_host

_FEW_TARGETS = 4
"""Each target may need a p × p matrix of its own, which padding would multiply."""


@dataclass(frozen=True)
class Placement:
    kind: Literal["numpy", "jax", "traced"]
    dtype: np.dtype
    columns: Columns
    device: Any = None
    """That of JAX input which is read as NumPy's is: in place on a CPU, or if it is small."""
    mesh: Any = None
    """X's mesh, if it has Explicit axes. New arrays must be made on it, or their types differ."""
    origin: Origin = Origin()  # noqa: RUF009 (It is immutable.)
    expand: Callable[[Table], Table] | None = None
    """Makes the terms of a formula."""
    is_slight: bool = False
    """Whether a sparse X has so few values that compiling well would cost more than it saves."""

    @property
    def on_host(self) -> bool:
        return self.kind == "numpy" or self.device is not None

    def centred(self, table: Table, X: bool = True, y: bool = False) -> Self:
        """With an origin for this table, if narrowing it would cost digits."""
        if self.dtype.itemsize == 8:
            return self
        X = X and self.expand is None
        return replace(self, origin=Origin.of(table, self.columns, self.dtype, X, y))

    def scope(self) -> ExitStack:
        """The context to compute in. Concrete data is computed now, even inside a user's jit."""
        stack = ExitStack() if self.kind == "traced" else eagerly(self.dtype)
        if self.columns.is_coarse or self.is_slight:
            stack.enter_context(compiling_in_haste())
        if self.mesh is not None and self.kind == "traced":
            stack.enter_context(jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh))
        elif self.mesh is not None:
            stack.enter_context(jax.set_mesh(self.mesh))
        return stack

    def rows(self, table: Table) -> Rows:
        table = self.origin.taken_from(table, self.columns)
        if (
            self.expand is not None
            and self.on_host
            and table.n_rows * self.columns.width > SMALL_CELLS
        ):
            return DerivedRows(table, self.dtype, self.columns, self.expand)
        table = table if self.expand is None else self.expand(table)
        if self.columns.is_sparse:
            with self.scope():
                return sparse_rows(table, self.dtype, self.kind == "traced")
        if table.is_sparse and not self.on_host:
            table = replace(table, numbers=(filled_in(table.numbers[0]),))
        if self.on_host:
            return HostRows(on_host(table), self.dtype, self.columns)
        with self.scope():
            return self._array_rows(table, self.columns.layout)

    def results[T](self, tree: T) -> T:
        """Results of the kind that the input was."""
        if self.kind == "numpy":
            return to_numpy(tree)
        if self.device is not None:
            return jax.device_put(tree, self.device)
        return tree if self.kind == "traced" else jax.tree.map(jnp.asarray, tree)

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
        if table.values:
            arrays["values"] = array("values", table.every_value, self.dtype)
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


def place(
    table: Table,
    coding: Coding,
    *others: Any,
    also: tuple = (),
    padding: Padding = "coarse",
    as_dense: bool = False,
) -> Placement:
    """The placement of a table, used together with the pytrees `others`.

    NumPy input is computed in the widest of X's dtypes and those in `also`. A stream is in float64:
    a later chunk may be wider than the first, and digits save passes. With `as_dense`, a sparse X
    is filled in a window at a time.
    """

    if padding == "coarse" and table.y is not None and n_columns(table.y) > _FEW_TARGETS:
        padding = "fine"

    def columns(padding: Padding) -> Columns:
        if not (as_dense or table.is_light):
            return Columns(coding.n_features, coding.n_features, is_sparse=True)
        return Columns.of(
            (table.start or 0) + table.n_rows, coding.n_features, coding.terms, padding
        )

    X, expand = table.numbers[0] if table.numbers else None, expansion_of(coding.schema)
    dtypes = [
        piece.dtype for piece in table.numbers if table.start is None and not coding.formula
    ] or [np.dtype(float)]
    if not isinstance(X, jax.Array) and not is_of_jax(X):
        dtypes += also
    split = row_split(X) if isinstance(X, jax.Array) else None
    mesh = split.mesh if split and split.mesh.explicit_axes else None
    if is_traced((X, table.y, table.weights, table.offset, others)):
        return Placement(
            "traced",
            float_type(*dtypes, wide=x64_is_on()),
            columns("none"),
            mesh=mesh,
            expand=expand,
        )
    if (home := getattr(X, "home", None)) is not None:
        return Placement("jax", float_type(X.dtype, wide=True), columns(padding), home)  # type: ignore[union-attr]
    if not isinstance(X, jax.Array):
        return Placement(
            "numpy",
            float_type(*dtypes, wide=has_float64() or table.start is not None),
            columns(padding),
            expand=expand,
            is_slight=columns(padding).is_sparse and 0 < X.nnz < 2**17,  # type: ignore[union-attr]
        )
    (device, *more), dtype = (
        X.devices(),
        float_type(*dtypes, wide=x64_is_on() or X.dtype == np.float64),
    )
    if not more and ((device.platform == "cpu" and on_cpu()) or columns(padding).is_small):
        return Placement("jax", dtype, columns(padding), device)
    return Placement("jax", dtype, columns("none"), mesh=mesh)
