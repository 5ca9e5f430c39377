"""Descent that chooses its own step, and converges at any batch size.

Each round takes the full gradient at an anchor and moves from there: by one proximal step, or by
an epoch of variance-reduced ones (SVRG). A round that overshoots is undone, and the step halved.
Nesterov's momentum places the next anchor, and restarts when it points uphill.
"""

from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from ..._core import step
from ..._core.block import Block
from ..._core.design import Design
from ..._core.linalg import epsilon, ratio
from ..._core.loss import Loss
from ..._core.rows import MAX, Rows
from ..._runtime.programs import compiled
from ..._runtime.pytrees import pytree, select, static
from ..glm.barrier import Rounded
from ..mean_loss import Slope, slope_at, slope_of
from ..problem import Problem
from .gradients import Batches, Source
from .inner_loop import Group, run_steps
from .method import Method
from .stopping import Spectrum, has_arrived, proximal_move

_CORNER = 0.05
"""How wide a sharp corner is made, in standard deviations of y."""


class _Difference(Loss):
    """A loss less its tangent at the anchor, which makes SVRG's step a plain gradient."""

    loss: Loss
    at_anchor: jax.Array
    """Each row's G there."""

    @property
    def homogeneity(self) -> int | None:  # type: ignore[override]
        return self.loss.homogeneity

    def gradient(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return self.loss.gradient(linear, y) - self.at_anchor


@pytree
class Round:
    theta: jax.Array
    """The end of the last accepted round."""
    slope: jax.Array
    """The gradient there."""
    anchor: jax.Array
    anchor_loss: jax.Array
    anchor_slope: jax.Array
    move: jax.Array
    """From the anchor, so far in this round."""
    rate: jax.Array
    streak: jax.Array
    """The rounds since momentum restarted."""
    flattest: jax.Array
    """The least curvature along the recent moves."""


@pytree
class Automatic(Method):
    problem: Problem
    tolerance: Any
    spectrum: Spectrum
    rate: jax.Array
    """A safe step for a loss of curvature 1."""
    batched: bool = static()
    anchors: ClassVar[bool] = True

    @property
    def reviews(self) -> bool:
        return True

    @property
    def loss(self) -> Loss:
        """The loss to descend. A sharp corner is rounded, and Newton's method finishes there."""
        loss = self.problem.loss
        return (
            Rounded(loss, jnp.asarray(_CORNER, self.problem.dtype))
            if loss.is_piecewise_linear
            else loss
        )

    def start(self, theta: jax.Array) -> Round:
        if terms := self.problem.theta_terms:
            theta = jnp.clip(theta, terms.lower, terms.upper)
        zero, zeros = jnp.zeros((), theta.dtype), jnp.zeros_like(theta)
        losses = jnp.zeros(len(self.problem.user_y_scale), theta.dtype)
        return Round(theta, zeros, theta, losses, zeros, zeros, self.rate, zero, zero + jnp.inf)

    def current(self, state: Round) -> jax.Array:
        under_way = state.move.any() & jnp.isfinite(state.move).all()
        return jnp.where(under_way, state.anchor + state.move, state.theta)

    def begin(self, state: Round, rows: Rows) -> Round:
        slope = self._slope(rows, state.anchor)
        return replace(state, anchor_loss=slope.loss, anchor_slope=slope.gradient)

    def advance(
        self, state: Round, source: Source | None, group: Group
    ) -> tuple[Round, jax.Array, Any]:
        def moved(move: jax.Array, gradient: jax.Array, note: jax.Array) -> tuple[jax.Array, Any]:
            before = self.current(replace(state, move=move)) if group.track else None
            move = proximal_move(
                state.anchor, move - state.rate * gradient, state.rate, self.problem
            )
            return move, (note, before)

        def whole_step(move: jax.Array, *_: Any) -> tuple[jax.Array, Any]:
            return moved(move, state.anchor_slope, state.anchor_loss)

        if not isinstance(source, Batches):
            move, (losses, thetas) = run_steps(whole_step, state.move, None, group)
            return replace(state, move=move), losses, thetas

        def batch_step(move: jax.Array, _: jax.Array, item: Any) -> tuple[jax.Array, Any]:
            batch, at_anchor = source.batch(item[0]), item[1]
            prediction = at_anchor + batch.X.times(move)
            difference = _Difference(self.loss, self.loss.gradient(at_anchor, batch.y))
            return moved(
                move, step.gradient(batch, difference, prediction) + state.anchor_slope, prediction
            )

        items = source.items
        at_anchor = jax.vmap(lambda item: step.linear_prediction(source.batch(item), state.anchor))(
            items
        )
        move, (notes, thetas) = run_steps(batch_step, state.move, (items, at_anchor), group)
        return replace(state, move=move), source.losses(notes), thetas

    def review(self, state: Round, rows: Rows) -> tuple[Round, jax.Array]:
        return _reviewed(self, state, self._slope(rows, _end_of(state)))

    def _slope(self, rows: Rows, theta: jax.Array) -> Slope:
        if self.problem.spec.loss.is_piecewise_linear:
            return rows.fold(_rounded_slope, self, theta)
        return slope_at(rows, self.problem, theta)


def _rounded_slope(block: Block[Design], method: Automatic, theta: jax.Array) -> Slope:
    """With the true loss, which the history shows."""
    batch = method.problem.scale(block)
    return slope_of(batch, method.loss, theta)._replace(
        loss=slope_of(batch, method.problem.loss, theta).loss
    )


@compiled
def _end_of(state: Round) -> jax.Array:
    return state.anchor + state.move


@compiled
def _reviewed(method: Automatic, state: Round, slope: Slope) -> tuple[Round, jax.Array]:
    terms, theta = method.problem.theta_terms, state.anchor + state.move
    eps, stride = epsilon(theta), theta - state.theta
    uphill = (state.move * stride).sum() < 0
    if method.batched:  # An epoch may overshoot a little, which momentum would build on.
        climb = ((state.slope + slope.gradient) * stride).sum() / 2
        uphill |= climb + _penalty_rise(method, state.theta, stride) > 0
    streak = jnp.where(uphill, 0, state.streak)
    anchor = theta + streak / (streak + 3) * stride
    bend = ((slope.gradient - state.slope) * stride).sum()
    if terms is not None:
        anchor = jnp.clip(anchor, terms.lower, terms.upper)
        bend += (terms.l2 * stride**2).sum()

    length = (stride**2).sum()
    along = jnp.maximum(ratio(bend, length), 0)
    flattest = jnp.minimum(along, jnp.maximum(1.1 * state.flattest, 1e-3 * along))
    measured = (length > (100 * eps) ** 2 * (theta**2).sum()) & state.slope.any()
    flattest = jnp.where(measured, flattest, 1.1 * state.flattest)

    rate = 1.1 * state.rate
    if method.batched:
        rate = jnp.minimum(1.4 * state.rate, method.rate / slope.curvature.mean())
    accepted = replace(
        state,
        theta=theta,
        slope=slope.gradient,
        anchor=anchor,
        rate=rate,
        streak=streak + 1,
        flattest=flattest,
    )
    # An anchor that overflowed is momentum's doing. Any other failure is the step's.
    sound = jnp.isfinite(state.anchor_slope).all() & jnp.isfinite(state.anchor_loss).all()
    refused = replace(
        state,
        anchor=jnp.where(sound, state.anchor, state.theta),
        streak=state.streak * sound,
        rate=state.rate / jnp.where(jnp.isfinite(slope.gradient).all(), 2, 16),
    )
    good = _went_down(method, state, slope)
    new = replace(select(good, accepted, refused), move=jnp.zeros_like(theta))

    tolerance = method.tolerance
    if method.problem.spec.loss.is_piecewise_linear:
        tolerance = jnp.maximum(tolerance, _CORNER / 10)
    arrived = has_arrived(method.problem, theta, slope, method.spectrum, tolerance, flattest)
    hopeless = ~method.problem.valid  # Under vmap, one fit of bad input must not hold up the rest.
    return replace(new, theta=jnp.where(arrived, theta, new.theta)), arrived | hopeless


def _went_down(method: Automatic, state: Round, slope: Slope) -> jax.Array:
    """Judged by gradients, since near the optimum a difference of losses is all rounding."""
    move, before, after = state.move, state.anchor_slope, slope.gradient
    finite = jnp.isfinite(after).all() & jnp.isfinite(slope.loss).all()
    if not method.batched:
        return finite & (state.rate * ((after - before) * move).sum() <= (move**2).sum())
    rise, start = _penalty_rise(method, state.anchor, move), state.anchor_loss.sum()
    slack = (
        epsilon(move) ** 0.5 * (1 + jnp.abs(start))
        + _CORNER * method.problem.spec.loss.is_piecewise_linear
    )
    promised, gained = ((along * move).sum() + rise for along in (before, (before + after) / 2))
    return (
        finite
        & (gained <= jnp.minimum(promised / 4, 0))
        & (slope.loss.sum() + rise <= start + slack)
    )


def _penalty_rise(method: Automatic, start: jax.Array, move: jax.Array) -> jax.Array:
    """The change in the penalty, in a form that does not cancel."""
    if (terms := method.problem.theta_terms) is None:
        return jnp.zeros((), move.dtype)
    same_side = start * (start + move) > 0
    longer = jnp.where(same_side, jnp.sign(start) * move, abs(start + move) - abs(start))
    return (terms.l1 * longer + terms.l2 * move * (start + move / 2)).sum()


def safe_rate(
    problem: Problem, rows: Rows, spectrum: Spectrum, n_rows: Any, batch_size: int | None
) -> jax.Array:
    heaviest = None if batch_size is None else rows.fold(_heaviest, problem, by=MAX)
    return _safe_rate(problem, spectrum, heaviest, n_rows, batch_size)


def _heaviest(block: Block[Design], problem: Problem) -> jax.Array:
    """The greatest of the rows' weighted squared lengths."""
    return block.weigh(1 + problem.scale(block).X.features.row_squares()[:, None]).max()


@compiled
def _safe_rate(
    problem: Problem, spectrum: Spectrum, heaviest: jax.Array | None, n_rows: Any, batch_size: Any
) -> jax.Array:
    if heaviest is None:
        return 1 / spectrum.greatest
    n, b = (jnp.asarray(count, heaviest.dtype) for count in (n_rows, batch_size))
    one_row = heaviest * n / problem.moments.weight
    stable = 1 / (2 * one_row / b + spectrum.greatest)
    # A step longer than it takes to cross the flattest direction in one epoch only adds noise.
    return jnp.minimum(stable, 4 * b / (n * spectrum.least))
