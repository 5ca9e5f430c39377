"""One step at a time, for a training loop of the user's own."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ..._core.batching import check_batches
from ..._core.block import Params, split, stack
from ..._core.cross_check import check_shapes
from ..._core.custom_loss import LossLike, as_loss
from ..._core.keys import key_words
from ..._core.loss import Loss
from ..._core.losses import SQUARED
from ..._core.penalties import Penalty
from ..._core.scaling import no_scaling
from ..._core.tiles import ArrayRows
from ..._data.options import Roles
from ..._runtime.modes import in_usual_modes
from ..._runtime.programs import compiled, compiled_for
from ..._runtime.pytrees import cast, is_traced, pytree
from ..._solvers.descent.gradients import Batches
from ..._solvers.descent.loader import Sampler
from ..._solvers.descent.optimizers import Leaves, Update
from ..._solvers.descent.solver import GradientDescent
from .labels import matches_labels
from .precision import Arrays, follows_the_data, stays_on_host


@pytree
class TrainState:
    params: Params
    step: jax.Array
    """The steps taken so far."""
    key: jax.Array | None
    optimizer: Leaves
    solver: GradientDescent


@in_usual_modes
def init_state(params: Params, solver: GradientDescent, key: Any = None) -> TrainState:
    """The state before the first `train_step`.

    The solver gives the rate or optimizer, the batch size and the sampling. When to stop is the
    loop's affair. Mini-batches need a key.
    """
    if not isinstance(solver, GradientDescent) or solver.is_automatic:
        raise ValueError("Your own loop needs a GradientDescent with a learning_rate or optimizer.")
    solver = solver.refreshed()
    coef, intercept, leaves = _started(*params, solver)
    key = None if key is None else key_words(key)
    return TrainState(Params(coef, intercept), np.int32(0), key, leaves, solver)  # type: ignore[arg-type]


@follows_the_data
def _started(coef: Any, intercept: Any, solver: GradientDescent) -> tuple[Any, Any, Leaves]:
    return _first_state(coef, intercept, solver.update)


@compiled
def _first_state(coef: jax.Array, intercept: Any, update: Update) -> tuple[Any, Any, Leaves]:
    intercept = jnp.broadcast_to(jnp.asarray(intercept, coef.dtype), coef.shape[1:])
    return coef, intercept, update.start(stack(Params(coef, intercept), coef.dtype))


@matches_labels
@follows_the_data
def train_step(
    state: TrainState,
    X: ArrayLike,
    y: ArrayLike,
    *,
    loss: LossLike = SQUARED,
    penalty: Penalty | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    intercept: bool = True,
) -> tuple[TrainState, jax.Array]:
    """The state after one step, and the loss on that step's batch before it, as `fit` records it.

    X and y are all the rows, already scaled: the step picks its own batch. With
    `intercept=False`, the intercept is 0. The step is computed in the precision of X. Under a
    transform or on JAX arrays the state keeps its dtype, so it can be the carry of a scan.

    >>> state = init_state(Params([0.0], 0.0), GradientDescent(learning_rate=0.5))
    >>> state, loss = train_step(state, [[1.0], [-1.0]], [2.0, -2.0])
    >>> state.params.coef.tolist(), float(loss)
    ([1.0], 4.0)
    """
    loss, state = as_loss(loss), replace(state, solver=state.solver.refreshed(optimizer=False))
    data, drawn = Arrays.of(X, Roles(y, weights, offset, exposure, trials), loss), None
    if stays_on_host(data, state, loss, penalty) and (sampler := _sampler(state, len(data.X))):
        check_shapes(state.params, loss, *data)
        data, drawn = _drawn_on_host(sampler, state.step, data)
    new, value = _step(state, data, drawn, loss, penalty, bool(intercept))
    if new.params.coef.dtype != getattr(state.params.coef, "dtype", None) and (
        isinstance(X, jax.Array) or is_traced(state.params)
    ):
        params, leaves = jax.tree.map(
            lambda now, before: now.astype(jnp.result_type(before)),
            (new.params, new.optimizer),
            (state.params, state.optimizer),
        )
        new = replace(new, params=params, optimizer=leaves)
    return new, value


def _sampler(state: TrainState, n_rows: int) -> Sampler | None:
    if (batch_size := state.solver.batch_on(n_rows)) is None:
        return None
    check_batches(n_rows, batch_size, state.solver.sampling)
    if state.key is None:
        raise ValueError("Mini-batches are drawn at random, so pass a key to init_state.")
    return Sampler(state.key, n_rows, batch_size, state.solver.sampling)


class _Drawn(NamedTuple):
    """What a step must know of a batch that was picked for it."""

    real: Any
    mean_weight: Any


def _drawn_on_host(sampler: Sampler, step: Any, data: Arrays) -> tuple[Arrays, _Drawn]:
    gathered: Any = sampler.gather(data, np.asarray(sampler.indices(step, 1)))  # type: ignore[arg-type]
    mean_weight = 1.0 if data.weights is None else data.weights.mean()
    return gathered.block, _Drawn(gathered.real, mean_weight)


@compiled_for(5)
def _step(
    state: TrainState,
    data: Arrays,
    drawn: _Drawn | None,
    loss: Loss,
    penalty: Penalty | None,
    intercept: bool,
) -> tuple[TrainState, jax.Array]:
    """`data` has all rows, unless the batch is `drawn`."""
    block, solver = data.block(state.params, loss), state.solver
    n = len(block.y)
    real, mean_weight = drawn or (jnp.ones((1, n), bool), block.weights.mean())
    if drawn is None and (sampler := _sampler(state, n)):
        gathered = sampler.gather(ArrayRows(block), sampler.indices(state.step, 1))
        block, real = gathered.block, gathered.real
    theta = stack(state.params, block.y.dtype)
    scaling = no_scaling(theta[:-1, 0], mean_weight, intercept)
    source = Batches.of(block, real, scaling, 1, cast(loss, theta.dtype))
    terms = None if penalty is None else penalty.terms(theta[:-1]).with_intercept()
    item, smooth = [values[0] for values in source.items], penalty is None or penalty.smooth
    theta, leaves, note = solver.update.apply(
        theta, state.optimizer, state.step, source, item, terms, smooth
    )
    theta = theta.at[-1].multiply(intercept)
    params = split(theta[:, 0] if jnp.ndim(state.params.coef) == 1 else theta)
    value = source.losses(note[None]).mean() * (1 + loss.quadratic)
    return replace(state, params=params, step=state.step + 1, optimizer=leaves), value
