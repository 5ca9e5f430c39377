"""The update at a plain rate, on a schedule or by an optax optimizer."""

import re
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._core import step
from ..._core.block import Params, split, stack
from ..._core.penalties import Terms
from ..._runtime.modes import is_key
from ..._runtime.pytrees import pytree, static
from ..._runtime.user_code import UserCode, digest_of
from ..lasso.active_set import steepest_slope, within_orthant
from ..mean_loss import Quadratic
from .gradients import FromMoments, Source

Leaves = tuple[jax.Array, ...]


@pytree
class Update:
    rate: Any
    user_schedule: UserCode = static()
    user_optimizer: UserCode = static()

    @property
    def schedule(self) -> Callable[[jax.Array], Any] | None:
        return self.user_schedule.code

    @property
    def optimizer(self) -> Any:
        """An optax transformation, a factory of one, or None."""
        return self.user_optimizer.code

    def schedule_digest(self) -> str:
        with jax.enable_x64(True):
            return "" if self.schedule is None else digest_of(self.schedule, np.int32(0))

    def optimizer_digest(self) -> str:
        if self.optimizer is None or factory_name(self.optimizer):
            return ""

        def one_step(theta: jax.Array, rate: jax.Array) -> tuple:
            update = self if self.rate is None else replace(self, rate=rate)
            source = FromMoments(Quadratic(theta @ theta.T, theta, theta[0]))
            return update.apply(theta, update.start(theta), jnp.int32(0), source, None, None, True)

        with jax.enable_x64(True):
            return digest_of(one_step, np.ones((3, 1)), 1.0)

    @property
    def is_constant(self) -> bool:
        return self.schedule is None and self.optimizer is None

    def rate_at(self, number: jax.Array, dtype: Any) -> jax.Array:
        return jnp.asarray(self.schedule(number) if self.schedule else self.rate, dtype)

    def start(self, theta: jax.Array) -> Leaves:
        """The optimizer's state, flat so that it can be saved as plain arrays."""
        if self.optimizer is None:
            return ()
        leaves = jax.tree.leaves(self._transformation(theta).init(split(theta)))
        return tuple(map(_plain, leaves))

    def name(self, theta: jax.Array) -> str:
        """Tells apart the optimizers whose states do not fit each other."""
        if self.optimizer is None:
            return "None"
        template = self._template(theta)
        names = re.findall(r"\w+State\b", str(jax.tree.structure(template)))
        return f"{'+'.join(names)} of {len(jax.tree.leaves(template))} arrays"

    def apply(
        self,
        theta: jax.Array,
        leaves: Leaves,
        number: jax.Array,
        source: Source,
        item: Any,
        penalty: Terms | None,
        smooth: bool,
    ) -> tuple[jax.Array, Leaves, jax.Array]:
        """θ and the optimizer's state after step `number`, and the source's note."""
        gradient, note = source.gradient(item, theta)
        if self.optimizer is None:
            return (
                step.update(theta, gradient, self.rate_at(number, theta.dtype), penalty),
                leaves,
                note,
            )
        import optax

        def penalised(value: jax.Array, theta: jax.Array) -> jax.Array:
            return value if penalty is None else value + penalty.value(theta)

        def value_at(params: Params) -> jax.Array:
            at = stack(params, theta.dtype)
            return penalised(source.value(item, at), at)

        gradient = gradient if penalty is None else gradient + penalty.l2 * theta
        if penalty is not None and not smooth:
            # An optimizer's step length is its own secret, so a proximal step after it would use
            # the wrong threshold and settle at another α. This is as in orthant-wise L-BFGS.
            gradient = steepest_slope(theta, gradient, penalty)
        # Adam and its kin take the root of a squared gradient, whose derivative at 0 is NaN.
        gradient = jnp.where(gradient == 0, 0, gradient)
        with jax.default_matmul_precision("highest"):
            change, state = optax.with_extra_args_support(self._transformation(theta)).update(
                split(gradient),
                self._state(theta, leaves),
                split(theta),
                value=penalised(source.noted_value(item, note), theta),
                grad=split(gradient),
                value_fn=value_at,
            )
        moved = theta + stack(change, theta.dtype)
        if penalty is not None and not smooth:
            moved = within_orthant(theta, moved, gradient, penalty)
        pairs = zip(jax.tree.leaves(state), leaves, strict=True)
        return moved, tuple(_plain(new).astype(old.dtype) for new, old in pairs), note

    def answer(self, theta: jax.Array, leaves: Leaves) -> jax.Array:
        """The parameters to report. A schedule-free optimizer takes its gradients elsewhere."""
        if self.optimizer is None:
            return theta
        from optax import contrib

        state = self._state(theta, leaves)

        def is_free(part: object) -> bool:
            return isinstance(part, contrib.ScheduleFreeState)

        for part in filter(is_free, jax.tree.leaves(state, is_free)):  # Also within a chain.
            return stack(contrib.schedule_free_eval_params(part, split(theta)), theta.dtype)
        return theta

    def _transformation(self, like: jax.Array) -> Any:
        if not callable(self.optimizer):
            return self.optimizer
        if self.rate is None and self.schedule is None:
            return self.optimizer()
        return self.optimizer(self.schedule or jnp.asarray(self.rate, like.dtype))

    def _template(self, theta: jax.Array) -> Any:
        return jax.eval_shape(lambda at: self._transformation(at).init(split(at)), theta)

    def _state(self, theta: jax.Array, leaves: Leaves) -> Any:
        template = self._template(theta)
        state = jax.tree.unflatten(jax.tree.structure(template), leaves)
        return jax.tree.map(
            lambda leaf, like: jax.random.wrap_key_data(leaf) if is_key(like) else leaf,
            state,
            template,
        )


def _plain(leaf: Any) -> jax.Array:
    leaf = jnp.asarray(leaf)
    return jax.random.key_data(leaf) if is_key(leaf) else leaf.astype(leaf.dtype)


KNOWN_OPTIMIZERS = (
    *("adabelief", "adadelta", "adagrad", "adam", "adamax", "adamw", "amsgrad", "lamb", "lbfgs"),
    *("lion", "nadam", "nadamw", "radam", "rmsprop", "rprop", "sgd", "yogi"),
)
"""The optax factories that a file or the command may name. Columns of zeros do not affect them."""


def factory_name(value: Any) -> str | None:
    """The name under which optax has this very factory, if it is a known one."""
    optax = sys.modules.get("optax")
    return next((name for name in KNOWN_OPTIMIZERS if getattr(optax, name, False) is value), None)
