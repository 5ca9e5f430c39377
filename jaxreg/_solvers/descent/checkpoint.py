"""What a model keeps so that its descent can go on, and the checks that it may."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.linalg import epsilon
from ..._runtime.messages import InputError
from ..._runtime.programs import compiled
from ..._runtime.pytrees import pytree, static
from ..problem import Problem
from .loop import Best

_SEPARATOR = "; "


@pytree
class Fingerprint:
    """Numbers that other data or another loss would change."""

    counts: jax.Array
    """Of the rows and their weight, and then the loss's settings."""
    features: jax.Array
    """Each one's mean beside its deviation."""
    targets: jax.Array

    @classmethod
    def of(cls, problem: Problem, n_rows: Any) -> Self:
        moments, settings = jax.lax.stop_gradient(
            (problem.moments, jax.tree.leaves(problem.spec.loss))
        )
        counts = [jnp.asarray(n_rows) % 1024, n_rows, moments.weight, *settings]
        columns, p = jnp.stack([moments.mean, moments.spread], axis=1), problem.n_features
        plain = jnp.concatenate([jnp.asarray(count, problem.dtype).ravel() for count in counts])
        return cls(plain, columns[:p], columns[p:].ravel())

    @compiled
    def matches(self, other: Self) -> jax.Array:
        """Within the rounding by which two devices, or two orders of summing, may differ."""
        ours, theirs = (
            jnp.vstack([each.features, each.targets.reshape(-1, 2)]) for each in (self, other)
        )
        sizes = ours[:, 1:] + jnp.abs(ours) * jnp.array([0.01, 0], ours.dtype)
        tolerance = epsilon(ours) ** 0.6
        counts = jnp.abs(self.counts - other.counts) <= tolerance * jnp.abs(self.counts)
        return counts.all() & (jnp.abs(ours - theirs) <= tolerance * sizes).all()


@pytree
class Checkpoint:
    """Plain arrays only, so that it is saved with no pickle."""

    position: Any
    """The method's state."""
    step: jax.Array
    key: jax.Array | None
    best: Best | None
    ceiling: jax.Array
    """The objective that divergence is measured against."""
    fingerprint: Fingerprint
    settings: str = static()
    """All that a further run must share with this one, in words."""

    @property
    def n_features(self) -> int:
        return self.fingerprint.features.shape[-2]

    def resized(self, width: int) -> Self:
        """For a design with features of zeros added at its end, or taken away there."""
        p = self.n_features

        def resize(values: Any) -> Any:
            if np.ndim(values) != 2:
                return values
            kept, intercept = np.asarray(values)[: min(p, width)], np.asarray(values)[p:]
            return np.vstack([np.pad(kept, ((0, width - len(kept)), (0, 0))), intercept])

        return self if width == p else jax.tree.map(resize, self)


def settings_of(problem: Problem, **solver: object) -> str:
    spec = problem.spec
    settings = {
        "loss": type(spec.loss).__name__,
        "scaling": spec.scaling,
        "intercept": spec.intercept,
        "outputs": problem.shape[1],
        "dtype": problem.dtype.name,
        **solver,
    }
    return _SEPARATOR.join(f"{name}={value}" for name, value in settings.items())


def require_same_settings(earlier: str, now: str) -> None:
    for before, after in zip(earlier.split(_SEPARATOR), now.split(_SEPARATOR), strict=False):
        if before != after:
            raise InputError(
                "The model to resume was fitted with `{before}`, and this fit has `{after}`. Keep "
                "that setting, or start afresh without `resume`.",
                before=before,
                after=after,
                option=before.partition("=")[0],
            )
