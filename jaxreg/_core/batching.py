"""Which rows each step uses: a function of (key, step, n, batch size, sampling) and nothing else.

Only 32-bit integer arithmetic is used, so every device, precision and JAX version agrees.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._runtime.messages import InputError
from .._runtime.modes import in_usual_modes
from .._runtime.programs import compiled_for
from .._runtime.pytrees import is_traced
from .checks import require
from .keys import key_words, needs_key

SAMPLINGS = ("shuffle", "subset", "replace")

_ROUNDS = 8
_FEW = 8
"""Up to this size, a subset is cheaper to draw row by row than as the head of a permutation."""
_GOLDEN = np.uint32(0x9E3779B9)

Seed = tuple[jax.Array, jax.Array]


@in_usual_modes
def batch_indices(
    key: Any, step: Any, n: Any, batch_size: int, sampling: str = "shuffle"
) -> jax.Array:
    """The `batch_size` rows, out of `n`, that gradient descent uses at `step`, counted from 0.

    "shuffle" uses each row once in each epoch of `ceil(n / batch_size)` steps, and fills an
    epoch's short last batch with `n`, which is no row. "subset" draws distinct rows afresh at each
    step, and "replace" draws each row independently.

    >>> sorted(batch_indices(0, 0, 4, 3).tolist() + batch_indices(0, 1, 4, 3).tolist())
    [0, 1, 2, 3, 4, 4]
    """
    if key is None:
        raise needs_key("Batches are")
    require(step, _is_count, "step must be a whole number from 0 to 2**31 - 1")
    require(n, _is_count, "n must be a whole number below 2**31")
    check_batches(n, batch_size, sampling)
    return batches_from(key_words(key), step, n, 1, int(batch_size), sampling)[0]


def check_batches(n: Any, batch_size: int, sampling: str) -> None:
    if sampling not in SAMPLINGS:
        raise InputError(
            "`sampling` must be 'shuffle', 'subset' or 'replace', not {given!r}.", given=sampling
        )
    if not isinstance(batch_size, int | np.integer) or batch_size < 1:
        raise InputError(
            "`batch_size` must be a whole number of at least 1, not {given!r}.", given=batch_size
        )
    if not is_traced(n) and batch_size > n:
        raise InputError(
            "`batch_size` is {size}, but there are only {n} rows; lower it, or leave it out to use "
            "all rows at each step.",
            size=batch_size,
            n=n,
        )


def steps_per_epoch(n: Any, batch_size: int | None) -> Any:
    return 1 if batch_size is None else (n - 1) // batch_size + 1


@compiled_for(3, 4, 5)
def batches_from(
    key: jax.Array, first: Any, n: Any, count: int, batch_size: int, sampling: str
) -> jax.Array:
    """The `(count, batch_size)` indices of the steps from `first` on."""
    n = jnp.asarray(n).astype(jnp.uint32)
    steps = jnp.asarray(first).astype(jnp.uint32) + jnp.arange(count, dtype=jnp.uint32)[:, None]
    slots = jnp.arange(batch_size, dtype=jnp.uint32)[None]
    if sampling == "shuffle":
        if batch_size == 1:  # A last axis of length 1 is not vectorised on a CPU.
            steps, slots = steps[:, 0], slots[0]
        length = steps_per_epoch(n, batch_size)
        epoch = steps // length
        positions = (steps - epoch * length) * batch_size + slots
        rows = _permuted(_seed(key, epoch), jnp.minimum(positions, n - 1), n)
        rows = jnp.where(positions < n, rows, n)
    elif sampling == "replace":
        rows = _below(_seed(key, steps), slots, n)
    elif batch_size <= _FEW:
        rows = _distinct(_seed(key, steps[:, 0]), batch_size, n)
    else:
        rows = _permuted(_seed(key, steps), jnp.broadcast_to(slots, (count, batch_size)), n)
    return rows.astype(jnp.int32).reshape(count, batch_size)


def uniform_values(key: jax.Array, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """Draws from [0, 1) that are equal in float32 and float64, and independent of the batches."""
    slots = jnp.arange(np.prod(shape), dtype=jnp.uint32).reshape(shape)
    return (_word(_seed(key, jnp.uint32(2**32 - 1)), slots) >> 8).astype(dtype) / 2**24


def _is_count(value: Any) -> Any:
    return (value >= 0) & (value <= 2**31 - 1) & (value % 1 == 0)


def _mix(x: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser: a bijection in which each bit affects all others."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def _half_mix(x: jax.Array) -> jax.Array:
    """16 well-mixed bits, for which the middle of `_mix` is enough."""
    x *= np.uint32(0x85EBCA6B)
    return (x ^ (x >> 15)) * np.uint32(0xC2B2AE35) >> 16


def _seed(key: jax.Array, counter: jax.Array) -> Seed:
    a = _mix(key[0] + _GOLDEN)
    b = _mix(key[1] ^ a)
    a = _mix(_mix(a + b) + counter * _GOLDEN)
    return a, _mix(b + a)


def _word(seed: Seed, slot: Any) -> jax.Array:
    return _mix(_mix(seed[0] + jnp.uint32(slot) * _GOLDEN) ^ seed[1])


def _high_product(a: jax.Array, b: jax.Array) -> jax.Array:
    """The upper 32 bits of `a * b`, with no 64-bit type."""
    middle = (a >> 16) * (b & 0xFFFF) + ((a & 0xFFFF) * (b & 0xFFFF) >> 16)
    other = (a & 0xFFFF) * (b >> 16) + (middle & 0xFFFF)
    return (a >> 16) * (b >> 16) + (middle >> 16) + (other >> 16)


def _below(seed: Seed, slot: Any, n: jax.Array) -> jax.Array:
    """A uniform integer below n. From 32 bits, rows would differ in chance by up to n / 2**32."""
    word = _word(seed, slot)
    carry = word * n > ~_high_product(_mix(word ^ seed[0]), n)
    return _high_product(word, n) + carry


def _distinct(seed: Seed, size: int, n: jax.Array) -> jax.Array:
    """Draw each row's rank among those left, then make room for the rows drawn before it."""
    rows = [_below(seed, slot, n - slot) for slot in range(size)]
    for earlier in reversed(range(size)):
        for later in range(earlier + 1, size):
            rows[later] += rows[later] >= rows[earlier]
    return jnp.stack(rows, axis=1)


def _permuted(seed: Seed, positions: jax.Array, n: jax.Array) -> jax.Array:
    """A keyed permutation of range(n) at these positions: a Feistel network with cycle walking.

    The rounds add, on a grid of at least 8 × 8: XOR, or a smaller grid, is biased at small n. The
    grid is barely larger than a large n, so few values land outside and must walk again.
    """
    bits = jnp.maximum((32 - lax.clz(n - 1)) // 2, 3)
    mask, height = (1 << bits) - 1, jnp.maximum(((n - 1) >> bits) + 1, 8)

    def two_rounds(turn: jax.Array, values: jax.Array) -> jax.Array:
        first, second = (_word(seed, 2 * turn + half) for half in (0, 1))
        high, low = values >> bits, values & mask
        high += _half_mix(low ^ first) * height >> 16
        high = jnp.minimum(high, high - height)
        return high << bits | (low + _half_mix(high ^ second)) & mask

    def walk(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        values, fresh = state
        walked = lax.fori_loop(jnp.uint32(0), jnp.uint32(_ROUNDS // 2), two_rounds, values)
        return jnp.where(fresh | (values >= n), walked, values), jnp.bool_(False)

    start = positions, jnp.bool_(True)
    return lax.while_loop(lambda state: state[1] | (state[0].max() >= n), walk, start)[0]
