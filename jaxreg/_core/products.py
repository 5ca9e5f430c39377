"""XᵀWX and XᵀWY for a block of rows: the arithmetic that most fits spend their time in."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from .._runtime.modes import in_usual_modes, on_cpu
from .._runtime.pytrees import pytree
from .linalg import as_stored, dot
from .tuning import PANEL_COLUMNS

_MANY = 32
"""Beyond this many targets, their products with each other would cost more than all else."""


@pytree
class Symmetric:
    """The panels on and above the diagonal of a symmetric matrix. Sums of these are cheaper than
    sums of whole matrices, so a pass over the rows calls `matrix` once, at its end."""

    panels: tuple[tuple[jax.Array, ...], ...]

    @classmethod
    def of_matrix(cls, matrix: jax.Array) -> Self:
        """In the panels that `weighted_products` gives."""
        rows = [_in_panels(panel.T) for panel in _in_panels(matrix)]
        return cls(tuple(tuple(row[i:]) for i, row in enumerate(rows)))

    def matrix(self) -> jax.Array:
        return jnp.block(
            [
                [self.panels[j][i - j].T for j in range(i)] + list(row)
                for i, row in enumerate(self.panels)
            ]
        )


class Products(NamedTuple):
    """Of X and U = [Y, 1], whose last column makes the plain sums."""

    gram: Symmetric
    """XᵀWX"""
    cross: jax.Array
    """XᵀWU"""
    own: jax.Array
    """The diagonal of UᵀWU, above UᵀW1."""

    @classmethod
    def of_square(cls, square: Any, p: int) -> Self:
        """From the products of all columns of [X, U], in JAX or NumPy. X has `p` of them."""
        gram = Symmetric.of_matrix(square[:p, :p])
        return cls(gram, square[:p, p:], _diagonal_and_last(square[p:, p:]))


def _in_panels(X: jax.Array) -> list[jax.Array]:
    p = X.shape[1]
    count = min(-(-p // PANEL_COLUMNS), 8) if on_cpu() else 1
    if count <= 1:
        return [X]
    width = -(-p // (8 * count)) * 8
    return [X[:, start : start + width] for start in range(0, p, width)]


def _triangle(left: list[jax.Array], right: list[jax.Array]) -> Symmetric:
    return Symmetric(tuple(tuple(dot(a, b.T) for b in right[i:]) for i, a in enumerate(left)))


def _by_few(A: jax.Array, B: jax.Array) -> jax.Array:
    """A·Bᵀ. On a GPU, sums fuse into the kernel that makes A. A matmul would read it again."""
    if len(B) > 4:
        return dot(A, B.T)
    if on_cpu():
        return jnp.stack([dot(A, row) for row in B], axis=1)
    return jnp.stack([(A.T * row[:, None]).sum(axis=0) for row in B], axis=1)


def _own(rows: jax.Array) -> jax.Array:
    """Each row's product with itself, above its product with the last row."""
    if len(rows) > _MANY:
        return jnp.stack([(rows**2).sum(axis=1), dot(rows, rows[-1])])
    return _diagonal_and_last(_by_few(rows, rows))


def _diagonal_and_last(square: Any) -> jax.Array:
    return square.__array_namespace__().stack([square.diagonal(), square[-1]])


def _rides_along(panel: jax.Array, extra: jax.Array) -> bool:
    """Whether more rows cost a CPU less in the panel's own product, which pads it to whole
    vectors, than in products of their own."""
    spare = -len(panel) % (64 // panel.dtype.itemsize)
    return on_cpu() and (len(extra) <= spare or 2 < len(extra) <= _MANY)


@jax.custom_jvp
def weighted_products(X: jax.Array, weights: jax.Array, Y: jax.Array) -> Products:
    """For weights of at least 0, and a Y that has its column of ones."""
    # Weighting both sides by the root needs one copy of the rows and not two. A CPU multiplies
    # that copy fastest if it is stored transposed.
    roots = jnp.sqrt(weights)[:, None]
    panels, extra = [(panel * roots).T for panel in _in_panels(X)], (Y * roots).T
    if not _rides_along(panels[-1], extra):
        if on_cpu():
            panels, extra = jax.tree.map(as_stored, (panels, extra))
        cross = jnp.concatenate([_by_few(panel, extra) for panel in panels])
        return Products(_triangle(panels, panels), cross, _own(extra))
    last = len(panels[-1])
    room = jnp.pad(panels[-1], ((0, len(extra)), (0, 0)))
    panels[-1] = jax.lax.dynamic_update_slice_in_dim(room, extra, last, 0)
    panels = [jax.lax.optimization_barrier(panel) for panel in panels]
    *upper, (corner,) = _triangle(panels, panels).panels
    gram = [*((*row[:-1], row[-1][:, :last]) for row in upper), (corner[:last, :last],)]
    cross = jnp.concatenate([*(row[-1][:, last:] for row in upper), corner[:last, last:]])
    return Products(Symmetric(tuple(gram)), cross, _diagonal_and_last(corner[last:, last:]))


@weighted_products.defjvp
@in_usual_modes
def _weighted_products_jvp(primals: tuple, tangents: tuple) -> tuple:
    """Differentiate the plain formula: the root has no derivative at a weight of 0."""

    def plain(X: jax.Array, weights: jax.Array, Y: jax.Array) -> tuple:
        left = [panel.T for panel in _in_panels(X * weights[:, None])]
        right = [panel.T for panel in _in_panels(X)]
        weighted = Y * weights[:, None]
        own = jnp.stack([(Y * weighted).sum(axis=0), dot(Y[:, -1], weighted)])
        return Products(_triangle(left, right), dot(X.T, weighted), own)

    return jax.jvp(plain, primals, tangents)
