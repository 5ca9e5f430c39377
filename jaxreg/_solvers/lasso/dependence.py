"""Columns that nearly depend on each other, where the penalty does not tell them apart."""

import jax
import jax.numpy as jnp
from jax import lax

from ..._core.linalg import epsilon
from ..problem import Problem
from .active_set import Gram, System, resting


def lacks_digits(
    problem: Problem, system: System, coef: jax.Array, aliased: jax.Array
) -> jax.Array:
    """Whether the free coefficients have a direction so flat that rounding error decides it.

    A penalty that is not itself tiny settles such a direction. Indicators and `aliased` columns
    depend on each other exactly, which does no harm.
    """
    terms, flattest = problem.terms, max(50 * epsilon(coef), 1e-10)
    weak = ((terms.l1**2 + terms.l2 < flattest) & ~resting(coef, terms)).any(axis=1)
    weak &= ~problem.spec.is_level & problem.usable & ~aliased
    count = len(coef) if isinstance(system, Gram) else min(system.X.shape)

    def by_cholesky(_: tuple) -> tuple:
        chosen = jnp.argsort(~weak)[:count]
        own = weak[chosen]
        gram = jnp.where(own[:, None] & own, system.among(chosen), jnp.diag(~own))
        lower = jnp.linalg.cholesky(gram - flattest * jnp.eye(count, dtype=gram.dtype))
        return jnp.bool(False), ~jnp.isfinite(lower).all()

    return lax.while_loop(lambda state: state[0], by_cholesky, (weak.sum() > 1, jnp.bool(False)))[1]
