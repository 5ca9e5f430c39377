"""A quadratic with an L1 penalty and bounds, minimised exactly.

Each coefficient either rests, at 0 or on a bound, or is free. For a given choice the objective is
a plain quadratic, which one factorisation solves however correlated the columns are. A step solves
it, and then rests the coefficients that got in the way or frees those that would gain by moving.
No step loops over the coordinates, which would be slow on an accelerator.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_solve
from jax.typing import ArrayLike

from ..._core.linalg import dot, epsilon, ratio, root
from ..._core.penalties import Terms
from ..._runtime.programs import compiled

_LENGTHS = 0.5 ** np.arange(7)
_FACE_SIZES = (96, 192, 288)


class Gram(NamedTuple):
    """The quadratic `w·matrix·w/2 - linear·w`."""

    matrix: jax.Array
    linear: jax.Array

    def diagonal(self) -> jax.Array:
        return jnp.diag(self.matrix)

    def times(self, w: jax.Array) -> jax.Array:
        return dot(w, self.matrix)

    def among(self, chosen: jax.Array) -> jax.Array:
        return self.matrix[chosen][:, chosen]

    def solve(self, free: jax.Array, ridge: jax.Array, values: jax.Array) -> jax.Array:
        """With `ridge` on the diagonal, among the free coefficients. The others' values are 0."""

        def among(count: int) -> jax.Array:
            if count == len(free):
                return _on_face(self.matrix, free, ridge, values)
            chosen = jnp.flatnonzero(free, size=count, fill_value=free.argmin())
            found = _on_face(self.among(chosen), free[chosen], ridge[chosen], values[chosen])
            return jnp.zeros_like(values).at[chosen].set(found)

        # A factorisation costs the cube of its size, however few of its coefficients are free.
        counts = [count for count in _FACE_SIZES if 4 * count <= 3 * len(free)]
        branches = [partial(among, count) for count in (*counts, len(free))]
        return lax.switch((free.sum() > np.array(counts, np.int32)).sum(), branches)


class Wide(NamedTuple):
    """As `Gram`, for a matrix XᵀX that is too large to form. X's columns have norm 1, or are 0."""

    X: jax.Array
    linear: jax.Array

    def diagonal(self) -> jax.Array:
        return jnp.ones_like(self.linear)

    def times(self, w: jax.Array) -> jax.Array:
        return dot(dot(self.X, w.T).T, self.X)

    def among(self, chosen: jax.Array) -> jax.Array:
        return dot(self.X[:, chosen].T, self.X[:, chosen])

    def solve(self, free: jax.Array, ridge: jax.Array, values: jax.Array) -> jax.Array:
        """By the Woodbury identity, which would cancel with a ridge near 0."""
        inverse = free / jnp.maximum(ridge, epsilon(ridge) ** 0.5)
        inner = dot(self.X * inverse, self.X.T) + jnp.eye(len(self.X), dtype=ridge.dtype)
        return inverse * (values - dot(_by_cholesky(inner, dot(self.X, inverse * values)), self.X))


class Screened(NamedTuple):
    """What is left of a `Wide` quadratic if only the coefficients at `places` may leave 0."""

    X: jax.Array
    linear: jax.Array
    places: jax.Array
    """Of X's columns among all, in rising order."""

    def among(self, chosen: jax.Array) -> jax.Array:
        return Wide(self.X, self.linear).among(jnp.searchsorted(self.places, chosen))


System = Gram | Wide | Screened


def _on_face(matrix: jax.Array, free: jax.Array, ridge: jax.Array, values: jax.Array) -> jax.Array:
    face = jnp.where(free[:, None] & free, matrix, 0) + jnp.diag(jnp.where(free, ridge, 1))
    return _by_cholesky(face, values)


def _by_cholesky(matrix: jax.Array, values: jax.Array) -> jax.Array:
    # The transpose is the same matrix, in the order that LAPACK wants.
    return cho_solve((lax.linalg.cholesky(matrix.T, symmetrize_input=False), True), values)


class _State(NamedTuple):
    w: jax.Array
    gradient: jax.Array
    """Of the smooth part."""
    free: jax.Array
    damping: jax.Array
    """The share added to the diagonal, so that dependent columns can be factorised."""
    steps: jax.Array


def minimize_quadratic(
    gram: jax.Array,
    linear: jax.Array,
    terms: Terms,
    start: jax.Array,
    tol: ArrayLike,
    max_steps: ArrayLike = 1000,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The `(m,)` minimiser of `w·gram·w/2 - linear·w + terms.value(w)` within the bounds, the
    number of steps taken, and whether the optimality conditions hold.

    They hold if, in units where the diagonal is 1, no slope exceeds `tol` times the largest of
    `linear`, or else rounding error. `tol=0` asks for every digit. A coefficient with no curvature
    stays at its start, unless the L1 penalty takes it to 0.
    """
    return minimize_system(Gram(gram, linear), terms, start, tol, max_steps)


@compiled
def minimize_system(
    system: Gram | Wide, terms: Terms, start: jax.Array, tol: ArrayLike, max_steps: ArrayLike
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`minimize_quadratic` for either form of the quadratic."""
    linear, diagonal = system.linear, system.diagonal() + terms.l2
    size, flat = root(diagonal), diagonal <= 0
    start = jnp.where(flat & (terms.l1 > jnp.abs(linear)), 0, start)
    start = jnp.clip(start, terms.lower, terms.upper)
    terms = terms._replace(
        lower=jnp.where(flat, start, terms.lower), upper=jnp.where(flat, start, terms.upper)
    )

    def gradient_at(w: jax.Array) -> jax.Array:
        return system.times(w) + terms.l2 * w - linear

    def unsettled(w: jax.Array, gradient: jax.Array) -> jax.Array:
        return excess(w, gradient, terms, linear, size, tol) > 0

    def freed(w: jax.Array, gradient: jax.Array) -> jax.Array:
        return ~resting(w, terms) | unsettled(w, gradient)

    def step(state: _State) -> _State:
        w, free = state.w, state.free
        slope = steepest_slope(w, state.gradient, terms)
        ridge = terms.l2 + diagonal * state.damping
        direction = -system.solve(free, ridge, jnp.where(free, slope, 0))
        sound = jnp.isfinite(direction).all()
        w, blocked = _search(system, terms, w, slope, jnp.where(sound, direction, 0))
        gradient = gradient_at(w)
        free = jnp.where(blocked.any(), free & ~blocked, freed(w, gradient))
        return _State(w, gradient, free, state.damping * jnp.where(sound, 1, 16), state.steps + 1)

    def unfinished(state: _State) -> jax.Array:
        hopeful = (state.steps < max_steps) & (state.damping < 1)
        return hopeful & unsettled(state.w, state.gradient).any()

    gradient = gradient_at(start)
    damping = jnp.asarray(epsilon(size) * (4 + len(start) ** 0.5), size.dtype)
    first = _State(start, gradient, freed(start, gradient), damping, jnp.int32(0))
    w, gradient, *_, steps = lax.while_loop(unfinished, step, first)
    return w, steps, ~unsettled(w, gradient).any() & jnp.isfinite(gradient).all()


def excess(
    w: jax.Array, gradient: jax.Array, terms: Terms, linear: jax.Array, size: jax.Array, tol: Any
) -> jax.Array:
    """By how much each slope exceeds the tolerance. `size` is the root of the diagonal."""
    reach = jnp.abs(ratio(linear, size)).max(initial=0)
    noise = 4 * epsilon(w) * (reach + jnp.abs(w * size).sum())
    return ratio(jnp.abs(steepest_slope(w, gradient, terms)), size) - (tol * reach + noise)


def resting(w: jax.Array, terms: Terms) -> jax.Array:
    """Which coefficients are on a bound or on the corner of the L1 penalty."""
    return (w == terms.lower) | (w == terms.upper) | ((w == 0) & (terms.l1 > 0))


def steepest_slope(w: jax.Array, gradient: jax.Array, terms: Terms) -> jax.Array:
    """The subgradient nearest 0, given the smooth part's gradient. It is 0 at the optimum."""
    rising = jnp.where(w >= terms.upper, jnp.inf, gradient + jnp.where(w < 0, -1, 1) * terms.l1)
    falling = jnp.where(w <= terms.lower, -jnp.inf, gradient + jnp.where(w > 0, 1, -1) * terms.l1)
    return jnp.minimum(rising, 0) + jnp.maximum(falling, 0)


def within_orthant(theta: jax.Array, moved: jax.Array, slope: jax.Array, terms: Terms) -> jax.Array:
    """Stop a coefficient at 0 when it would cross, and let it leave only downhill."""
    side = jnp.sign(jnp.where(theta == 0, -slope, theta))
    moved = jnp.where((terms.l1 > 0) & (moved * side <= 0), 0, moved)
    return jnp.clip(moved, terms.lower, terms.upper)


def _search(
    system: Gram | Wide, terms: Terms, w: jax.Array, slope: jax.Array, direction: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The best of a few points along the direction, and which coefficients stopped on the way."""
    still, kinked = resting(w, terms), terms.l1 > 0
    low = jnp.where(kinked & (w > 0), jnp.maximum(terms.lower, 0), terms.lower)
    high = jnp.where(kinked & (w < 0), jnp.minimum(terms.upper, 0), terms.upper)
    low, high = jnp.where(still & (slope <= 0), w, low), jnp.where(still & (slope >= 0), w, high)
    wall = jnp.where(direction > 0, high, low)
    room = jnp.where(direction == 0, jnp.inf, ratio(wall - w, direction))
    # As far as the first wall, the objective is sure to fall.
    lengths = jnp.append(_LENGTHS.astype(w.dtype), room.min(initial=1))[:, None]
    stopped = room <= lengths
    points = jnp.where(stopped, wall, jnp.clip(w + lengths * direction, low, high))
    moves = points - w
    change = (moves * (slope + (system.times(moves) + terms.l2 * moves) / 2)).sum(axis=1)
    best = jnp.where(room.min(initial=1) >= 1, 0, jnp.argmin(change))
    return points[best], stopped[best]
