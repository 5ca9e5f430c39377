"""Arithmetic with twice the digits, for the residuals of iterative refinement.

A number is a pair whose sum is its value. Only exact products are formed, so it does not matter
whether the compiler fuses a multiplication with an addition.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._runtime.modes import on_cpu


class Pair(NamedTuple):
    high: jax.Array
    low: jax.Array

    def rounded(self) -> jax.Array:
        return self.high + self.low

    def each(self, change: Callable[[jax.Array], jax.Array]) -> "Pair":
        return Pair(change(self.high), change(self.low))


def exact(value: jax.Array) -> Pair:
    return Pair(value, jnp.zeros_like(value))


def two_sum(a: jax.Array, b: jax.Array) -> Pair:
    """`a + b`, and what rounding took from it. XLA folds that away if either is a constant."""
    total = a + b
    b_part = total - a
    return Pair(total, (a - (total - b_part)) + (b - b_part))


def add(a: Pair, b: Pair) -> Pair:
    total = two_sum(a.high, b.high)
    return Pair(total.high, total.low + (a.low + b.low))


def multiply(a: Pair, b: Pair) -> Pair:
    (a1, a2), (b1, b2) = _halves(a.high), _halves(b.high)
    product = two_sum(a1 * b1, a1 * b2 + a2 * b1)
    return Pair(product.high, product.low + a2 * b2 + (a.high * b.low + a.low * b.high))


def inner(a: Pair, b: Pair, parts: int = 1) -> Pair:
    """The sum of `a * b` over the first axis.

    A CPU does not vectorise such a sum, so it first adds this many parts of it elementwise.
    """
    n = len(a.high)
    parts = min(parts, n) if on_cpu() else 1

    def in_parts(values: jax.Array) -> jax.Array:
        padding = [(0, -n % parts)] + [(0, 0)] * (values.ndim - 1)
        return jnp.pad(values, padding).reshape(parts, -(-n // parts), *values.shape[1:])

    def add_part(terms: Pair, part: tuple[Pair, Pair]) -> tuple[Pair, None]:
        return add(terms, multiply(*part)), None

    zero = jnp.zeros((), a.high.dtype)
    if parts <= 1:
        terms = multiply(a, b)
    else:
        a, b = jax.tree.map(in_parts, (a, b))
        zeros = exact(jnp.zeros_like(a.high[0] * b.high[0]))
        terms = lax.scan(add_part, zeros, (a, b))[0]
    return two_sum(*lax.reduce(terms, Pair(zero, zero), add, (0,)))


def _halves(value: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Two numbers of half the digits each, so that their products are exact."""
    bits = jnp.finfo(value.dtype)
    upper = lax.reduce_precision(value, bits.nexp, (bits.nmant - 1) // 2)
    return upper, value - upper
