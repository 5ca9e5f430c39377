"""The textbook update: a plain rate, a schedule or an optax optimizer, with the penalty."""

import re
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.entry import is_key
from ..._core.penalties import Penalty, Terms
from ..._core.pytrees import pytree, static
from ..._core.user_code import UserCode, digest_of
from ..problem import Problem
from ..quadratic.active_set import steepest_slope, within_orthant
from .sources import Quadratic, Source, split, stack

Leaves = tuple[jax.Array, ...]


@pytree
class Regulariser:
    """A penalty's terms for `theta`, whose last row is free."""

    terms: Terms
    smooth: bool = static()

    @classmethod
    def of(cls, penalty: Penalty | None, terms: Callable[[], Terms]) -> Self | None:
        if penalty is None:
            return None
        pairs = zip(terms(), (0, 0, -jnp.inf, jnp.inf), strict=True)
        rows = (jnp.pad(term, ((0, 1), (0, 0)), constant_values=free) for term, free in pairs)
        return cls(Terms(*rows), penalty.smooth)


def regulariser_of(problem: Problem) -> Regulariser | None:
    return Regulariser.of(problem.goal.penalty, lambda: problem.terms)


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
        name = getattr(self.optimizer, "__name__", "")
        if self.optimizer is getattr(sys.modules.get("optax"), name, None):  # None, or its factory.
            return ""

        def step(theta: jax.Array, rate: jax.Array) -> tuple:
            update = self if self.rate is None else replace(self, rate=rate)
            source = Quadratic(theta @ theta.T, theta, theta[0])
            return update.apply(theta, update.start(theta), jnp.int32(0), source, None, None)

        with jax.enable_x64(True):
            return digest_of(step, np.ones((3, 1)), 1.0)

    @property
    def is_constant(self) -> bool:
        return self.schedule is None and self.optimizer is None

    def rate_at(self, step: jax.Array, dtype: Any) -> jax.Array:
        return jnp.asarray(self.schedule(step) if self.schedule else self.rate, dtype)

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
        step: jax.Array,
        source: Source,
        item: Any,
        penalty: Regulariser | None,
    ) -> tuple[jax.Array, Leaves, jax.Array]:
        """The parameters and the optimizer's state after one step, and the source's note."""
        gradient, note = source.slope(item, theta)
        if penalty is not None:
            gradient += penalty.terms.l2 * theta
        if self.optimizer is None:
            rate = self.rate_at(step, theta.dtype)
            theta = theta - rate * gradient
            smooth = penalty is None or penalty.smooth
            return theta if smooth else penalty.terms.prox(theta, rate), leaves, note  # type: ignore[union-attr]

        import optax

        def penalised(value: jax.Array, theta: jax.Array) -> jax.Array:
            return value if penalty is None else value + penalty.terms.value(theta)

        if penalty is not None and not penalty.smooth:
            # An optimizer's step length is its own secret, so a proximal step after it would use
            # the wrong threshold and settle at another α. This is as in orthant-wise L-BFGS.
            gradient = steepest_slope(theta, gradient, penalty.terms)
        # Adam and its kin take the root of a squared gradient, whose derivative at 0 is NaN.
        gradient = jnp.where(gradient == 0, 0, gradient)
        with jax.default_matmul_precision("highest"):
            change, state = optax.with_extra_args_support(self._transformation(theta)).update(
                split(gradient),
                self._state(theta, leaves),
                split(theta),
                value=penalised(source.level(item, note), theta),
                grad=split(gradient),
                value_fn=lambda at: penalised(source.value(item, stack(at)), stack(at)),
            )
        moved = theta + stack(change).astype(theta.dtype)
        if penalty is not None and not penalty.smooth:
            moved = within_orthant(theta, moved, gradient, penalty.terms)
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
            return stack(contrib.schedule_free_eval_params(part, split(theta))).astype(theta.dtype)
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
