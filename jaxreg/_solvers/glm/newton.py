"""Newton's method, which forms a Hessian only when the one it has stops serving.

A Hessian costs several passes for the gradient. That of the null model comes free with the moments,
and BFGS updates keep it useful for as long as the steps make good progress.
"""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve

from ..._core.linalg import dot, epsilon, ratio
from ..._core.penalties import Terms
from ..._core.rows import Rows
from ..._runtime.messages import InputError
from ..._runtime.programs import compiled
from ..._runtime.pytrees import pytree, static
from ..gram import GramFactor
from ..lasso.active_set import minimize_quadratic, steepest_slope
from ..problem import Spec
from .barrier import is_sharp
from .base import LineSearchSolver
from .hessian import HessianSums, Whitening, hessian_of, hessian_sums
from .objectives import Objective, Point

MOST_PARAMETERS = 12_000
"""The Hessian of this many takes a gigabyte."""
_GRACE = 3
"""The first steps are slow for being far from the optimum, which no Hessian would mend."""


@pytree
class Newton(LineSearchSolver):
    """Newton's method with a line search, for any loss and penalty.

    With an L1 penalty or bounds, each step solves its penalised quadratic exactly. A quantile loss
    is solved by an interior-point method.

    Args:
        tol: Stop when a step would change no standardized coefficient by more than this share of
            the largest. By default, 1e-8 in float64 and 1e-5 in float32.
        max_steps: Warn and stop after this many steps.
    """

    def full_gram(self, spec: Spec, n_rows: int, n_features: int) -> bool:
        size = n_features * spec.loss.n_outputs(1)
        if size > MOST_PARAMETERS:
            raise InputError(
                "`Newton()` would need the Hessian of {size} coefficients, and the limit is "
                "{limit}; "
                "use `{other}`.",
                size=size,
                limit=MOST_PARAMETERS,
                other="GradientDescent()" if spec.loss.is_piecewise_linear else "LBFGS()",
            )
        return True

    def method(self, objective: Objective, gram: GramFactor | None) -> "_Newton":
        assert gram is not None
        problem = objective.problem
        one = jnp.full(1, problem.spec.intercept, problem.dtype)
        if objective.smooth:
            basis = Whitening.of(problem, gram)
            ridge = dot(gram.root.T * problem.terms.l2[:, 0], gram.root)
            null = _bordered(
                jnp.eye(problem.n_features, dtype=one.dtype) - ridge, jnp.ones_like(one)
            )
        else:
            basis, null = None, _bordered(problem.gram(), one)
        size = (problem.spec.is_real.sum() + 1) * problem.spec.loss.n_outputs(1)
        penalised = problem.spec.penalty is not None
        return _Newton(basis, null, penalised, is_sharp(objective.loss).any(), size // 40)


def _bordered(matrix: jax.Array, corner: jax.Array) -> jax.Array:
    return jax.scipy.linalg.block_diag(matrix, corner[:, None])


def _factor(hessian: jax.Array) -> jax.Array:
    """Its Cholesky factor. Where the loss is flat, rounding can leave a slightly negative
    curvature, so the diagonal is raised until there is one."""
    size, tiny = jnp.diag(hessian).mean(), jnp.finfo(hessian.dtype).tiny

    def failed(state: tuple[jax.Array, jax.Array]) -> jax.Array:
        return ~jnp.isfinite(state[1]).all() & (
            state[0] < 30 * len(hessian) * jnp.abs(hessian).max() + 2 * tiny
        )

    def attempt(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        raised = hessian + state[0] * jnp.eye(len(hessian), dtype=hessian.dtype)
        extra = jnp.maximum(30 * state[0], len(hessian) * epsilon(size) * size + tiny)
        return extra, lax.linalg.cholesky(raised, symmetrize_input=False)

    return lax.while_loop(failed, attempt, (0 * size, hessian * jnp.nan))[1]


class _Memory(NamedTuple):
    hessian: jax.Array
    """Of the mean loss, in the basis."""
    heading: jax.Array
    """The whole of the last step, in the basis."""
    age: jax.Array
    """The steps since the Hessian was formed from the rows."""
    stale: jax.Array
    radius: jax.Array
    """No step goes farther, however flat the loss is."""


@pytree
class _Newton:
    basis: Whitening | None
    """With a smooth penalty, steps are found in a basis where the features are uncorrelated. It
    leaves out the directions of lost rank, so the answer has the least norm."""
    gram: jax.Array
    penalised: bool = static()
    exact: jax.Array
    """Whether the curvature changes so fast that each step needs its own Hessian."""
    lifetime: jax.Array
    """The steps that a Hessian must serve for: the more it costs, the longer to do without."""

    patience: ClassVar[int] = 4
    rounds_penalty: ClassVar[bool] = True

    def remember(self, at: Point) -> _Memory:
        size = len(at.theta)
        radius = 100 * (1 + jnp.linalg.norm(at.theta))
        return _Memory(
            jnp.zeros((size, size), radius.dtype),
            0 * at.theta,
            jnp.int32(-_GRACE),
            jnp.array(False),
            radius,
        )

    def learn(
        self, memory: _Memory, terms: Terms, old: Point, new: Point, length: jax.Array
    ) -> _Memory:
        before, after = self._slope(terms, old), self._slope(terms, new)
        move = length * memory.heading
        moved = jnp.linalg.norm(move)
        radius = jnp.where((length > 0) & (length < 0.05), 4 * moved, 4 * memory.radius)
        radius = jnp.minimum(radius, 1 / epsilon(radius) ** 2)
        hessian = self._updated(memory.hessian, move, old, new)
        first = length == 0
        hessian = jnp.where(first, self._null_hessian(new.curvature), hessian)
        due = memory.age + _GRACE * (length < 1) >= self.lifetime
        stale = ~first & due & ((length < 1) | (after > before / 3))
        return _Memory(hessian, move, memory.age + 1, stale | self.exact, radius)

    def is_stale(self, memory: _Memory) -> jax.Array:
        return memory.stale

    def refresh(
        self, rows: Rows, objective: Objective, theta: jax.Array, memory: _Memory
    ) -> _Memory:
        return _refreshed(
            self, objective, theta, memory, rows.fold(hessian_sums, objective, theta, self.basis)
        )

    def aim(self, memory: _Memory, terms: Terms, at: Point) -> tuple[_Memory, jax.Array, jax.Array]:
        hessian, size, k = memory.hessian, len(at.theta), len(at.curvature)
        diagonal = jnp.diag(hessian)
        damping = self._slope(terms, at) / memory.radius
        rounding = epsilon(hessian) * (4 + size / 8) * (diagonal + diagonal.mean())
        hessian += jnp.diag(damping + rounding)
        if k > 1:  # Shifting all classes alike changes no probability, so give that a cost.
            open_ = (terms.l1 + terms.l2 == 0) & jnp.isinf(terms.lower) & jnp.isinf(terms.upper)
            held = open_[: size // k] | (self.basis is not None)
            hessian += jnp.kron(
                jnp.ones((k, k), hessian.dtype), jnp.diag(held * diagonal.mean() / k)
            )
        if self.basis is None:
            linear = dot(hessian, at.theta) - at.gradient
            target, _, solved = minimize_quadratic(hessian, linear, terms, at.theta, 0)
            move = target - at.theta
        else:
            if self.penalised:
                ridge = dot(self.basis.matrix.T * terms.l2[: size // k], self.basis.matrix)
                hessian += jnp.kron(jnp.eye(k, dtype=ridge.dtype), ridge)
            lower = _factor(hessian)
            move = -cho_solve((lower, True), self._into(at.gradient + terms.l2 * at.theta))
            target, solved = at.theta + self._out_of(move), jnp.array(True)
        # A step that is short because the radius held it back says nothing of the optimum.
        trusted = solved & (10 * damping * dot(move, move) <= dot(move, dot(hessian, move)))
        return memory._replace(heading=move), target, trusted

    def confine(self, terms: Terms, at: Point, theta: jax.Array) -> jax.Array:
        return theta

    def _slope(self, terms: Terms, at: Point) -> jax.Array:
        slope = steepest_slope(at.theta, at.gradient + terms.l2 * at.theta, terms)
        return jnp.linalg.norm(self._into(slope))

    def _null_hessian(self, curvature: jax.Array) -> jax.Array:
        """As if all rows had the mean curvature."""
        k = len(curvature)
        if k == 1:
            return curvature * self.gram
        centring = jnp.eye(k, dtype=curvature.dtype) - 1 / k
        return jnp.kron(dot(centring * curvature, centring) * k / (k - 1), self.gram)

    def _updated(self, hessian: jax.Array, move: jax.Array, old: Point, new: Point) -> jax.Array:
        """By BFGS, after following the change in the mean curvature."""
        hessian *= ratio(new.curvature.sum(), old.curvature.sum())
        change, expected = self._into(new.gradient - old.gradient), dot(hessian, move)
        bend, expected_bend = dot(move, change), dot(move, expected)
        updated = (
            hessian
            + jnp.outer(change, ratio(change, bend))
            - jnp.outer(expected, ratio(expected, expected_bend))
        )
        # Along a flat face, the expected bend is all rounding error, and must not be divided by.
        resolved = expected_bend > epsilon(bend) ** 0.7 * jnp.diag(hessian).max() * dot(move, move)
        sound = (bend > 1e-3 * expected_bend) & resolved
        return jnp.where(sound, updated, hessian)

    def _into(self, gradient: jax.Array) -> jax.Array:
        if self.basis is None:
            return gradient
        return dot(gradient.reshape(-1, len(self.gram)), self.basis.matrix).ravel()

    def _out_of(self, move: jax.Array) -> jax.Array:
        assert self.basis is not None
        return dot(move.reshape(-1, len(self.gram)), self.basis.matrix.T).ravel()


@compiled
def _refreshed(
    method: _Newton, objective: Objective, theta: jax.Array, memory: _Memory, sums: HessianSums
) -> _Memory:
    hessian = hessian_of(objective, sums, method.basis)
    if objective.barrier is not None:
        hessian += jax.vmap(jnp.diag)(objective.rounded_penalty(theta)[2])
    return memory._replace(hessian=hessian, age=0 * memory.age, stale=jnp.zeros_like(memory.stale))
