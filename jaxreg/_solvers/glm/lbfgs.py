"""Limited-memory BFGS, for problems whose Hessian would be too large to form."""

from dataclasses import KW_ONLY
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from ..._core.linalg import dot, epsilon, ratio
from ..._core.penalties import Terms
from ..._core.rows import Rows, when
from ..._runtime.messages import InputError
from ..._runtime.programs import compiled
from ..._runtime.pytrees import pytree, select, static
from ..gram import GramFactor
from ..lasso.active_set import resting, steepest_slope, within_orthant
from ..problem import Spec
from ..solver import Run
from .base import LineSearchSolver
from .line_search import Direction, Limits, Search, begin, is_separated, search, with_overlap
from .objectives import Objective, Point
from .separation import WrongWay, overlap_along

_PAIRS = 16


@pytree
class LBFGS(LineSearchSolver):
    """Quasi-Newton steps that need no Hessian: for wide data or many classes.

    It takes every penalty, and every loss but `Quantile`.

    Args:
        tol: Stop when a step would change no standardized coefficient by more than this share of
            the largest. By default, 1e-8 in float64 and 1e-5 in float32.
        max_steps: Warn and stop after this many steps.
    """

    _: KW_ONLY
    max_steps: ArrayLike = 10_000

    def check(self, spec: Spec, n_rows: int, run: Run, validating: bool) -> None:
        super().check(spec, n_rows, run, validating)
        if spec.loss.is_piecewise_linear:
            raise InputError(
                "`LBFGS()` needs a smooth loss, which {loss} is not; use `Newton()`.",
                loss=spec.loss.name,
            )

    def full_gram(self, spec: Spec, n_rows: int, n_features: int) -> bool:
        return n_features <= 2048 and super().full_gram(spec, n_rows, n_features)

    def minimize(
        self, rows: Rows, method: Direction, objective: Objective, limits: Limits, state: Search
    ) -> Search:
        state = super().minimize(rows, method, objective, limits, state)
        if not objective.problem.spec.loss.separates:
            return state

        # If only some rows are separated, these steps are too rough to prove it. The nearest
        # direction to θ that moves no row the wrong way does.
        def prove(state: Search) -> Search:
            direction = search(rows, method, *_proof(method, objective, limits, state)).trial
            return with_overlap(state, overlap_along(rows, objective, (direction,)))

        return when(rows, _may_be_separated(objective, state), prove, state)

    def method(self, objective: Objective, gram: GramFactor | None) -> "_LBFGS":
        problem = objective.problem
        l1, l2, *_ = (part[:, 0] for part in problem.terms)
        if gram is None or not objective.smooth:
            # Steps along the gradient in the user's units end at the least norm in those units.
            basis, spread, ridge = (
                None,
                jnp.where((l1 + l2).any(), 1, problem.stretch[:, 0] ** 2),
                l2,
            )
        elif problem.spec.penalty is None:
            basis, spread, ridge = gram.root, jnp.ones_like(l2), l2
        else:
            ridge, turn = jnp.linalg.eigh(dot(gram.root.T * l2, gram.root))
            basis, spread = dot(gram.root, turn), jnp.maximum(1 - ridge, epsilon(l2))
        return _LBFGS(basis, spread, jnp.maximum(ridge, 0), objective.smooth)


@compiled
def _may_be_separated(objective: Objective, state: Search) -> jax.Array:
    """A separated fit takes many steps, and needs a feature with no penalty."""
    slow = (state.steps > _PAIRS) & ~is_separated(state)
    return slow.any() & objective.has_free_feature


@compiled
def _proof(
    method: Direction, objective: Objective, limits: Limits, state: Search
) -> tuple[Objective, Limits, Search]:
    objective = Objective(objective.problem, WrongWay(objective.loss), of_directions=True)
    start = jnp.clip(state.trial, objective.terms.lower, objective.terms.upper)
    limits = limits._replace(tol=4 * epsilon(start), max_steps=100 + 2 * state.steps.max())
    return objective, limits, begin(method, objective, start)


class _Memory(NamedTuple):
    moves: jax.Array
    """The latest steps, oldest first."""
    changes: jax.Array
    """What each did to the gradient."""
    stride: jax.Array
    """The scale of a step where no move tells of the curvature."""
    age: jax.Array


@pytree
class _LBFGS:
    basis: jax.Array | None
    """Where the moments give one: directions in which both the Gram and the ridge are diagonal."""
    gram: jax.Array
    ridge: jax.Array
    smooth: bool = static()
    patience: ClassVar[int] = _PAIRS
    rounds_penalty: ClassVar[bool] = False

    def remember(self, at: Point) -> _Memory:
        none = jnp.zeros((_PAIRS, len(at.theta)), at.theta.dtype)
        return _Memory(none, none, jnp.ones_like(at.loss), jnp.int32(0))

    def learn(
        self, memory: _Memory, terms: Terms, old: Point, new: Point, length: jax.Array
    ) -> _Memory:
        move = new.theta - old.theta
        change = new.gradient - old.gradient + terms.l2 * move
        moves, changes = (
            jnp.concatenate([pairs[1:], latest[None]])
            for pairs, latest in ((memory.moves, move), (memory.changes, change))
        )
        stride = memory.stride * jnp.where(length == 0, 1, jnp.where(length < 1, length, 4))
        stride = jnp.minimum(stride, 1 / epsilon(stride))
        return _Memory(moves, changes, stride, memory.age + 1)

    def is_stale(self, memory: _Memory) -> jax.Array:
        """There is nothing to renew, but the search takes the occasion to test for separation."""
        return memory.age % _PAIRS == 0

    def refresh(
        self, rows: Rows, objective: Objective, theta: jax.Array, memory: _Memory
    ) -> _Memory:
        return memory

    def aim(self, memory: _Memory, terms: Terms, at: Point) -> tuple[_Memory, jax.Array, jax.Array]:
        slope = steepest_slope(at.theta, at.gradient + terms.l2 * at.theta, terms)
        free = ~resting(at.theta, terms) | (slope != 0)
        moves, changes = memory.moves, memory.changes
        if not self.smooth:
            moves, changes = moves * free, changes * free
        bends = (moves * changes).sum(axis=1)
        sizes = jnp.linalg.norm(moves, axis=1) * jnp.linalg.norm(changes, axis=1)
        inverses = jnp.where(bends > epsilon(bends) ** 0.75 * sizes, 1 / bends, 0)

        def back(rest: jax.Array, i: jax.Array) -> tuple[jax.Array, jax.Array]:
            share = inverses[i] * dot(moves[i], rest)
            return rest - share * changes[i], share

        def forth(step: jax.Array, i: jax.Array) -> tuple[jax.Array, None]:
            return step + (shares[i] - inverses[i] * dot(changes[i], step)) * moves[i], None

        order = jnp.arange(_PAIRS)
        rest, shares = lax.scan(back, slope, order, reverse=True)
        step, probe = self._guess(at, jnp.stack([rest, changes[-1]])) * free
        curved = inverses[-1] > 0
        stride = jnp.where(curved, ratio(bends[-1], dot(changes[-1], probe)), memory.stride)
        step = lax.scan(forth, stride * step, order)[0]
        memory = select(curved, memory._replace(stride=stride), memory)
        # One short step may come of a poor guess at the curvature, so the last must be short too.
        settled = jnp.abs(memory.moves[-1]).max() <= 10 * jnp.abs(step).max()
        return memory, at.theta - step, settled & curved

    def confine(self, terms: Terms, at: Point, theta: jax.Array) -> jax.Array:
        """A coefficient stops on a bound or at the L1 corner, and leaves them only downhill."""
        if self.smooth:
            return theta
        slope = steepest_slope(at.theta, at.gradient + terms.l2 * at.theta, terms)
        return within_orthant(at.theta, theta, slope, terms)

    def _guess(self, at: Point, gradients: jax.Array) -> jax.Array:
        """The inverse Hessian times each gradient, were all rows of the mean curvature."""
        curvature = jnp.maximum(at.curvature, 1e-4 * at.pull + 1e-30)[:, None]
        outputs = gradients.reshape(len(gradients), len(curvature), -1)
        coef, intercept = outputs[..., :-1], outputs[..., -1:]
        if self.basis is not None:
            coef = dot(coef, self.basis)
        coef /= curvature * self.gram + self.ridge
        if self.basis is not None:
            coef = dot(coef, self.basis.T)
        return jnp.concatenate([coef, intercept / curvature], axis=-1).reshape(gradients.shape)
