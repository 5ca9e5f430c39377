"""Sums over the stored values of a matrix that is compressed by lines: by rows, or by columns.

Each line is cut into chunks of a few values. A chunk is read whole, and its terms are added in one
expression, which leaves few sums to scatter. Loops end with the chunks that are in use, so a
program serves any number of values up to its arrays' length.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._runtime.modes import on_cpu
from .._runtime.pytrees import pytree, static

WIDTH = 8
"""The most values in a chunk. The arrays have this many more, so that none reads past the end."""

Term = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]
"""Of values, their places within their lines, and those lines."""


def tile_chunks() -> int:
    return 2**14 if on_cpu() else 2**20


def at(values: jax.Array, places: jax.Array) -> jax.Array:
    return values.at[places].get(mode="promise_in_bounds")


@pytree
class Lines:
    """Where some lines' values begin, and how many each has."""

    starts: jax.Array
    lengths: jax.Array
    usual: int = static()
    """About how many chunks a line has."""


class Chunks(NamedTuple):
    lines: Any
    starts: Any
    lengths: Any
    n_tiles: Any = None
    """Those in use. None for all, which makes a loop that `grad` can go through."""


class Stored(NamedTuple):
    values: Any
    places: Any
    """uint32, as are all positions here."""
    chunks: Chunks | None
    """Of all lines. Without them, those of a few `Lines` are found as they are needed."""

    def reduced(
        self, term: Term, start: jax.Array, greatest: bool = False, lines: Lines | None = None
    ) -> jax.Array:
        """`start` with the sum of each line's terms, or the greatest."""

        absent, join = (-np.inf, jnp.maximum) if greatest else (0, jnp.add)

        def add(total: jax.Array, own: Chunks) -> jax.Array:
            values, places = self._of_chunks(own)
            if start.size == len(start):
                terms: Any = _apart(term(values, places, own.lines[:, None])).swapaxes(0, 1)
            else:  # Terms of many numbers would leave the cache before they were joined.
                terms = (term(values[:, i], places[:, i], own.lines) for i in range(WIDTH))
            real = (jnp.where(i < own.lengths, a.T, absent).T for i, a in enumerate(terms))
            each = total.at[own.lines]
            return (each.max if greatest else each.add)(
                reduce(join, real), mode="promise_in_bounds", indices_are_sorted=True
            )

        return self._over_chunks(add, start, lines)

    def scattered(self, term: Term, start: jax.Array, lines: Lines) -> jax.Array:
        """`start` with each term added at its place."""

        def add(total: jax.Array, own: Chunks) -> jax.Array:
            values, places = self._of_chunks(own)
            terms = _apart(term(values, places, own.lines[:, None]))
            is_real = jnp.arange(WIDTH, dtype=jnp.uint32)[None] < own.lengths[:, None]
            real = jnp.where(jnp.expand_dims(is_real, range(2, terms.ndim)), terms, 0)
            return total.at[places].add(real, mode="promise_in_bounds")

        return self._over_chunks(add, start, lines)

    def _of_chunks(self, own: Chunks) -> list[jax.Array]:
        """Their values and places. A short chunk runs on into the next line."""

        def of_chunk(start: jax.Array) -> list[jax.Array]:
            return [lax.dynamic_slice_in_dim(a, start, WIDTH) for a in (self.values, self.places)]

        return _apart(jax.vmap(of_chunk)(own.starts))

    def _over_chunks(self, add: Callable, total: jax.Array, lines: Lines | None) -> jax.Array:
        if (chunks := self.chunks) is not None:
            size = min(tile_chunks(), len(chunks.lines))

            def tile(i: jax.Array) -> Chunks:
                return Chunks(*(lax.dynamic_slice_in_dim(a, i * size, size) for a in chunks[:3]))

            count = len(chunks.lines) // size if chunks.n_tiles is None else chunks.n_tiles
            return lax.fori_loop(0, count, lambda i, total: add(total, tile(i)), total)
        assert lines is not None
        size, counts = (
            min(len(lines.starts) * lines.usual, tile_chunks()),
            chunk_counts(lines.lengths),
        )
        ends = jnp.cumsum(counts, dtype=jnp.uint32)

        def piece(i: jax.Array) -> Chunks:
            numbers = i.astype(jnp.uint32) * size + jnp.arange(size, dtype=jnp.uint32)
            method = "compare_all" if len(ends) <= 64 else "scan"
            own = jnp.searchsorted(ends[:-1], numbers, "right", method=method).astype(jnp.uint32)
            done = jnp.minimum((numbers - at(ends - counts, own)) * WIDTH, at(lines.lengths, own))
            return Chunks(own, at(lines.starts, own) + done, at(lines.lengths, own) - done)

        count = ((ends[-1] + (size - 1)) // size).astype(jnp.int32)
        # The first piece is nearly always all. Outside the loop, a step's sums find it only once.
        total = add(total, piece(jnp.int32(0)))
        return lax.fori_loop(jnp.int32(1), count, lambda i, total: add(total, piece(i)), total)


def _apart[T](arrays: T) -> T:
    """Keeps their kernel from the next. Fused, a CPU would branch at each value, and wait for each
    read from memory in turn."""
    return lax.optimization_barrier(arrays) if on_cpu() else arrays


def chunk_counts(lengths: Any) -> Any:
    return (lengths + (WIDTH - 1)) // WIDTH


def chunks_of(starts: Any, lengths: Any, capacity: int) -> tuple[Any, Any, Any]:
    """The first three parts of `Chunks`. Traced ones fill `capacity` with chunks of no values."""
    counts, xp = chunk_counts(lengths), np if isinstance(lengths, np.ndarray) else jnp
    size: Any = {} if xp is np else {"total_repeat_length": capacity}

    def spread(by_line: Any) -> Any:
        return xp.repeat(by_line, counts.astype(np.int32), **size)

    lines = spread(xp.arange(len(counts), dtype=np.uint32))
    firsts, lengths = spread(xp.cumsum(counts, dtype=np.uint32) - counts), spread(lengths)
    done = xp.minimum((xp.arange(len(lines), dtype=np.uint32) - firsts) * WIDTH, lengths)
    return lines, spread(starts) + done, lengths - done
