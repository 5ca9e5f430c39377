"""Penalties and bounds on the coefficients. The intercept is never penalised."""

from collections.abc import Callable
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from .._runtime.messages import InputError
from .._runtime.pytrees import is_traced, pytree
from .checks import is_labelled, require, unmasked

_BY_FEATURE = {"factors": 1.0, "lower": -np.inf, "upper": np.inf}
"""The settings that may differ between coefficients, with their defaults."""


class Terms(NamedTuple):
    """A penalty as solvers see it: `Σ l1·|w| + l2·w²/2` within bounds. Each field is like coef."""

    l1: jax.Array
    l2: jax.Array
    lower: jax.Array
    upper: jax.Array

    def value(self, coef: jax.Array) -> jax.Array:
        # coef·sign(coef) has derivative 0 at 0, where jnp.abs has 1.
        return (self.l1 * coef * jnp.sign(coef) + self.l2 * coef**2 / 2).sum()

    def with_intercept(self) -> "Terms":
        """The terms for θ, whose last row is free."""
        pairs = zip(self, (0, 0, -jnp.inf, jnp.inf), strict=True)
        return Terms(
            *(jnp.pad(term, ((0, 1), (0, 0)), constant_values=free) for term, free in pairs)
        )

    def prox(self, coef: jax.Array, step: ArrayLike) -> jax.Array:
        """The proximal step of the L1 part and the bounds. The L2 part belongs in the gradient."""
        threshold = step * self.l1
        return jnp.clip(coef - jnp.clip(coef, -threshold, threshold), self.lower, self.upper)


@pytree
class Penalty:
    """`alpha · Σ factor·(l1_ratio·|w| + (1 - l1_ratio)·w²/2)` on the scaled features' coefficients.

    `factors`, `lower` and `upper` are each one number, one for each coefficient, or a dict or
    Series by the name of a column or coefficient. The bounds are in the features' original units.
    """

    alpha: ArrayLike = 1.0
    _: KW_ONLY
    factors: Any = None
    lower: Any = None
    upper: Any = None
    has_l1: ClassVar[bool] = True

    @property
    def l1_share(self) -> ArrayLike:
        return float(self.has_l1)

    @property
    def smooth(self) -> bool:
        """Whether plain gradients reach the optimum: no L1 part, and no bounds."""
        return not self.has_l1 and self.lower is None and self.upper is None

    def with_arrays(self, in_order: Callable[[Any, str, float], Any]) -> Self:
        """With an array for each list, whose every item would be an argument of a kernel.

        Labelled numbers become `in_order(values, setting, default)`.
        """
        arrays = {
            name: _array(in_order(values, name, default) if is_labelled(values) else values)
            for name, default in _BY_FEATURE.items()
            if (values := getattr(self, name)) is not None
        }
        return replace(self, **arrays)

    def resized(self, n_features: int, width: int) -> Self:
        """With settings for `width` features, of which those past `n_features` are padding."""

        def padded(name: str, values: Any) -> Any:
            if np.shape(values) != (n_features,):
                raise _misshapen(name, np.shape(values), n_features)
            return np.pad(values, (0, width - n_features), constant_values=_BY_FEATURE[name])

        return self._with_each(padded) if width > n_features else self

    def strengths(self, n_features: int) -> np.ndarray:
        """Alpha times each feature's factor, for concrete settings."""
        factors = 1 if self.factors is None else np.asarray(self.factors)
        return np.broadcast_to(np.asarray(self.alpha) * factors, n_features)

    def among(self, chosen: np.ndarray) -> Self:
        """With the settings of only these features."""
        return self._with_each(lambda _, values: values[chosen])

    def _with_each(self, change: Callable[[str, Any], Any]) -> Self:
        given = {name: getattr(self, name) for name in _BY_FEATURE}
        return replace(self, **{name: change(name, v) for name, v in given.items() if np.ndim(v)})

    def terms(self, like: jax.Array) -> Terms:
        """The terms for `(p, k)` coefficients."""
        factors, lower, upper = (self._by_feature(*pair, like) for pair in _BY_FEATURE.items())
        strength = jnp.asarray(self.alpha, like.dtype) * factors
        share = jnp.asarray(self.l1_share, like.dtype)
        return Terms(strength * share, strength * (1 - share), lower, upper)

    def in_range(self) -> ArrayLike:
        """Whether the settings make sense. Concrete ones that do not raise."""
        ok = require(self.alpha, _is_strength, "`alpha` must be finite and at least 0")
        ok &= require(
            self.l1_share, lambda r: (r >= 0) & (r <= 1), "`l1_ratio` must be from 0 to 1"
        )
        if self.factors is not None:
            ok &= require(_array(self.factors), _is_strength, "`factors` must be at least 0")
        lower = -np.inf if self.lower is None else _array(self.lower)
        upper = np.inf if self.upper is None else _array(self.upper)
        for bound in (lower, upper):
            ok &= require(bound, lambda b: b == b, "A bound must be a number, or ±inf for none")
        return ok & require(
            upper - lower,
            lambda gap: gap >= 0,
            "The gap from `lower` up to `upper` must be at least 0",
        )

    def _by_feature(self, name: str, default: float, like: jax.Array) -> jax.Array:
        given = getattr(self, name)
        values = jnp.asarray(default if given is None else given, like.dtype)
        if values.shape not in ((), like.shape[:1]):
            raise _misshapen(name, values.shape, len(like))
        return jnp.broadcast_to(values[..., None], like.shape)


def _misshapen(name: str, shape: tuple[int, ...], n_features: int) -> InputError:
    return InputError(
        "`{option}` has shape {shape}; pass one number, or {count}: one for each coefficient, "
        "where a category has one for each level.",
        option=name,
        shape=shape,
        count=n_features,
    )


def _is_strength(value: Any) -> Any:
    return (value >= 0) & (value < np.inf)


def _array(values: Any) -> Any:
    return jnp.asarray(values) if is_traced(values) else np.asarray(unmasked(values), float)


@pytree
class Ridge(Penalty):
    """`alpha · Σ factor·w²/2`. With `alpha=0`, bounds alone, as in non-negative least squares."""

    has_l1 = False


@pytree
class Lasso(Penalty):
    """`alpha · Σ factor·|w|`, which sets weak coefficients to exactly 0."""


@pytree
class ElasticNet(Penalty):
    """`alpha · Σ factor·(l1_ratio·|w| + (1 - l1_ratio)·w²/2)`."""

    l1_ratio: ArrayLike = 0.5

    @property
    def l1_share(self) -> ArrayLike:
        return self.l1_ratio
