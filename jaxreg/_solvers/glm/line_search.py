"""The loop that Newton's method and L-BFGS share: step, backtrack, and decide when to stop.

Each turn makes one pass over the rows, at a trial point, which it accepts or pulls back.
"""

from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ..._core.linalg import dot, epsilon, ratio
from ..._core.penalties import Terms
from ..._core.rows import Rows, fused, repeat, when
from ..._runtime.programs import compiled
from ..._runtime.pytrees import select
from ..lasso.active_set import steepest_slope
from .objectives import Objective, Point, measure, penalty_change
from .separation import Overlap, overlap_along

_FIRST_SUSPICION = 6
"""Most fits have finished by this step, and so never pay for a test of separation."""
_MOST_RETREATS = 40


class Direction(Protocol):
    """A pytree that turns what it remembers of the curvature into steps.

    All but `refresh` see one group.
    """

    @property
    def patience(self) -> int:
        """How many passes without progress show that only rounding error is left."""

    @property
    def rounds_penalty(self) -> bool:
        """Whether the corner of an L1 penalty should be rounded along with that of the loss."""

    def remember(self, at: Point) -> Any:
        """The memory to start with."""

    def learn(self, memory: Any, terms: Terms, old: Point, new: Point, length: jax.Array) -> Any:
        """The memory after a step that went `length` of the way to its target."""

    def is_stale(self, memory: Any) -> jax.Array: ...

    def refresh(self, rows: Rows, objective: Objective, theta: jax.Array, memory: Any) -> Any:
        """The memory of all groups, renewed at θ."""

    def aim(self, memory: Any, terms: Terms, at: Point) -> tuple[Any, jax.Array, jax.Array]:
        """The memory, where the optimum seems to be, and whether to trust the distance to it."""

    def confine(self, terms: Terms, at: Point, theta: jax.Array) -> jax.Array:
        """The point that stands for θ on the way from `at`."""


class Limits(NamedTuple):
    tol: ArrayLike
    max_steps: ArrayLike
    unit: jax.Array
    """For each group, a change of prediction that matters however small the coefficients are."""
    enough: jax.Array
    """For each group, a fall in the objective that is not worth another step."""


class Search(NamedTuple):
    """Each field has a group axis."""

    at: Point
    memory: Any
    target: jax.Array
    trial: jax.Array
    """The point to measure next, or at the end the answer."""
    length: jax.Array
    """How far `trial` is on the way to `target`. It is 0 before the first pass."""
    retreats: jax.Array
    steps: jax.Array
    fall: jax.Array
    """What the objective would lose by the whole step, to first order."""
    least_fall: jax.Array
    idle: jax.Array
    overlap: Overlap
    converged: jax.Array
    done: jax.Array


def begin(method: Direction, objective: Objective, theta: jax.Array) -> Search:
    zero, count = jnp.zeros_like(theta[:, 0]), jnp.zeros(len(theta), jnp.int32)
    curvature = objective.grouped(objective.problem.zeros()[-1])
    at = Point(theta, zero, jnp.zeros_like(theta), curvature, zero)
    memory, no = jax.vmap(method.remember)(at), count > 0
    far, overlap = zero + jnp.inf, Overlap.unknown(zero)
    return Search(at, memory, theta, theta, zero, count, count, zero, far, count, overlap, no, no)


def again(state: Search, which: jax.Array) -> Search:
    """A new search from the trial point in these groups, after the objective has changed."""
    fresh = state._replace(
        length=jnp.zeros_like(state.length),
        least_fall=jnp.full_like(state.least_fall, jnp.inf),
        converged=jnp.zeros_like(which),
        done=jnp.zeros_like(which),
    )
    return jax.vmap(select)(which, fresh, state)


def search(
    rows: Rows, method: Direction, objective: Objective, limits: Limits, state: Search
) -> Search:
    """The search at its end. Wherever it suspects separation, it stops to test for it."""

    def test(carried: tuple[Search, Any]) -> tuple[Search, Any]:
        state = with_overlap(carried[0], overlap_along(rows, objective, _candidates(carried[0])))
        return state, carried[1]

    def turn(carried: tuple[Search, Any]) -> tuple[Search, Any]:
        state, suspect, go_on = _advance(rows, method, objective, limits, carried[0])
        return when(rows, suspect, test, (state, go_on))

    if not objective.loss.separates:
        return _advance(rows, method, objective, limits, state)[0]
    return repeat(rows, lambda carried: carried[1], turn, (state, True))[0]


@fused
def _advance(
    rows: Rows, method: Direction, objective: Objective, limits: Limits, state: Search
) -> tuple[Search, Any, Any]:
    """The search where it next stops, whether it suspects separation, and whether to go on."""

    def refresh(state: Search) -> Search:
        return state._replace(memory=method.refresh(rows, objective, state.at.theta, state.memory))

    def turn(carried: tuple[Search, Any, Any]) -> tuple[Search, Any, Any]:
        state = carried[0]
        point = Point(state.trial, *rows.fold(measure, objective, state.trial))
        state, stale = _judge(method, objective, state, point)
        return _propose(method, objective, limits, when(rows, stale, refresh, state), stale)

    def goes_on(carried: tuple[Search, Any, Any]) -> Any:
        return carried[2] & ~carried[1] if rows.traced else carried[2] and not carried[1]

    return repeat(rows, goes_on, turn, (state, False, True))


def is_separated(state: Search) -> jax.Array:
    """By proof, or because a search that never settled was all but separating the rows."""
    return state.overlap.proves_separation | (state.overlap.is_slight & ~state.converged)


@compiled
def doubt_corners(objective: Objective, limits: Limits, state: Search) -> Search:
    """At a corner the steps shrink although the slope does not. So a short step counts as arrival
    only if the loss's true curvature would use up the slope within about that distance."""
    at, terms, eps = state.at, objective.terms, epsilon(state.trial)
    slope = jnp.abs(steepest_slope(at.theta, at.gradient + terms.l2 * at.theta, terms))
    distance = (limits.tol + 8 * eps) * (jnp.linalg.norm(at.theta, axis=1) + limits.unit)
    allowed = (
        10
        * distance[:, None]
        * ((objective.problem.spec.is_real.sum() + 1) * at.curvature + terms.l2)
    )
    level = (slope <= allowed + 100 * eps * at.pull[:, None]).all(axis=1)
    return state._replace(converged=state.converged & level)


@compiled
def _judge(
    method: Direction, objective: Objective, state: Search, new: Point
) -> tuple[Search, jax.Array]:
    if objective.barrier is not None:
        value, slope, _ = objective.rounded_penalty(new.theta)
        new = new._replace(loss=new.loss + value.sum(axis=1), gradient=new.gradient + slope)
    if objective.tilt is not None:
        loss = new.loss + (objective.tilt * new.theta).sum(axis=1)
        new = new._replace(loss=loss, gradient=new.gradient + objective.tilt)
    likelihood = objective.loss.is_likelihood and objective.loss.homogeneity is None
    judged = jax.vmap(partial(_judge_one, method, likelihood))(objective.terms, state, new)
    state = jax.vmap(select)(state.done, state, judged)
    stale = jax.vmap(method.is_stale)(state.memory) & (state.retreats == 0) & ~state.done
    return state, stale.any()


def _judge_one(method: Direction, cancels: bool, terms: Terms, state: Search, new: Point) -> Search:
    old, first, eps = state.at, state.length == 0, epsilon(new.loss)
    move = new.theta - old.theta
    penalty = penalty_change(terms, old.theta, new.theta)
    bend = dot(terms.l2 * move, move) / 2
    slope = dot(old.gradient, move) + penalty - bend
    end_slope = dot(new.gradient, move) + penalty + bend
    rise = new.loss - old.loss + penalty
    # Where the values differ by little more than their rounding error, the slopes still tell.
    noise = 1000 * jnp.abs(old.loss) + 30 * cancels * old.curvature.sum()
    noise = eps * (noise + 4 * old.pull * jnp.linalg.norm(old.theta))
    blurred = jnp.abs(rise) <= noise
    falls = jnp.where(blurred, end_slope <= -0.5 * slope, rise <= 1e-4 * slope) & (slope <= 0)
    finite = jnp.isfinite(new.loss) & jnp.isfinite(new.gradient).all()

    learnt = method.learn(state.memory, terms, select(first, new, old), new, state.length)
    accepted = state._replace(
        at=new,
        memory=learnt,
        length=jnp.ones_like(state.length),
        retreats=jnp.zeros_like(state.retreats),
        steps=state.steps + ~first,
        done=~finite,
    )
    shrink = jnp.where(blurred, ratio(slope, slope - end_slope), ratio(slope, 2 * (slope - rise)))
    shrink = jnp.where(finite & (shrink > 0.1), jnp.minimum(shrink, 0.5), 0.1)
    rejected = state._replace(length=state.length * shrink, retreats=state.retreats + 1)
    return select(first | (falls & finite), accepted, rejected)


@compiled
def _propose(
    method: Direction, objective: Objective, limits: Limits, state: Search, refreshed: jax.Array
) -> tuple[Search, jax.Array, jax.Array]:
    """The next trial, whether to test for separation, and whether to go on."""
    propose = partial(_propose_one, method, objective.problem.n_features)
    axes = (Limits(None, None, 0, 0), 0, 0)  # type: ignore[arg-type]
    proposed = jax.vmap(propose, axes)(limits, objective.terms, state)
    state = jax.vmap(select)(state.done, state, proposed)
    suspect = refreshed & ((state.steps >= _FIRST_SUSPICION) & ~state.converged).any()
    # If every feature is penalised, only an intercept can run away, and that shows.
    far = jnp.abs(objective.unpack(state.trial)[-1]) > 5
    suspect &= (objective.has_free_feature | far.any()) & objective.loss.separates
    return state, suspect, ~state.done.all() & objective.problem.valid


def _propose_one(method: Direction, p: int, limits: Limits, terms: Terms, state: Search) -> Search:
    at, eps = state.at, epsilon(state.trial)
    memory, target, trusted = method.aim(state.memory, terms, at)
    target = jnp.where(state.retreats > 0, state.target, target)
    end, move = method.confine(terms, at, target), target - at.theta
    trial = jnp.where(
        state.length == 1, end, method.confine(terms, at, at.theta + state.length * move)
    )
    fall = jnp.abs(dot(at.gradient, end - at.theta) + penalty_change(terms, at.theta, end))

    size = jnp.abs(at.theta.reshape(-1, p + 1)[:, :-1]).max(initial=0) + limits.unit
    distance = jnp.abs(move).max(initial=0)
    arrived = (distance <= limits.tol * size) | (fall < limits.enough)
    slope = jnp.abs(steepest_slope(at.theta, at.gradient + terms.l2 * at.theta, terms)).max()
    arrived = (arrived & trusted & (state.retreats == 0)) | (slope == 0)

    # What rounding the predictions, and the sums of the gradient, would seem to offer.
    blur = 8 * eps * (jnp.linalg.norm(at.theta) + limits.unit)
    noise = at.curvature.max() * blur**2 + 4 * eps * at.pull * jnp.abs(move).sum()
    at_floor, progress = fall <= noise, fall < 0.7 * state.least_fall
    idle = jnp.where(progress, 0, state.idle + 1)
    exhausted = at_floor & (idle >= method.patience)
    # A direction that nearly separates the rows is flat too, but the steps along it stay long.
    drifting = (state.overlap.of_all < 1e-3) & (distance > 1e-3 * size)
    converged = arrived | (exhausted & ~drifting)
    stuck = (state.retreats >= _MOST_RETREATS) | ~jnp.isfinite(fall)
    done = arrived | exhausted | stuck | (state.steps >= limits.max_steps)
    return state._replace(
        memory=memory,
        target=target,
        trial=jnp.where(done & ~(arrived & jnp.isfinite(fall)), at.theta, trial),
        fall=fall,
        least_fall=jnp.where(progress, fall, state.least_fall),
        idle=idle,
        converged=converged,
        done=done,
    )


@compiled
def _candidates(state: Search) -> tuple[jax.Array, ...]:
    """θ separates all the rows if anything does. If only some can be, the steps come to."""
    return state.at.theta, state.target - state.at.theta


@compiled
def with_overlap(state: Search, overlap: Overlap) -> Search:
    """The search, which ends where a direction of this overlap proves separation."""
    overlap = overlap.least(state.overlap)
    return state._replace(overlap=overlap, done=state.done | overlap.proves_separation)
