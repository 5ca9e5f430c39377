"""The area under the ROC curve: the chance that a positive row is ranked above a negative one."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.block import Block
from .._runtime.programs import compiled
from .new_rows import Predictor

_MOST_KEPT = 2**23
"""Beyond this many scores, a stream pools neighbours, which moves the area by under 1e-6."""


def ranks(block: Block, predictor: Predictor) -> jax.Array:
    """A kernel, `(n, 3, k)`: each row's score, and its weight as a positive and as a negative."""
    linear, loss = predictor.linear(block), predictor.loss
    y, weights = loss.observed(linear, block.y), block.weights[:, None]
    scores = jax.nn.log_softmax(linear) if loss.coupled else linear
    return jnp.stack([scores, weights * y, weights * (1 - y)], axis=1)


def merged_ranks(a: Any, b: Any) -> np.ndarray:
    both = np.concatenate([a, b])
    if len(both) * both.shape[2] <= _MOST_KEPT:
        return both
    return np.stack([_pooled(own, _MOST_KEPT // both.shape[2] // 4) for own in both.T], axis=2)


def _pooled(own: np.ndarray, count: int) -> np.ndarray:
    """In `count` bins of about equal weight. Equal scores stay together."""
    scores, positive, negative = own[:, np.argsort(own[0])]
    before = np.cumsum(positive + negative) - (positive + negative)
    bins = (before[np.searchsorted(scores, scores)] / (before[-1] or 1) * (count - 1)).astype(int)
    tops = np.zeros(count)
    tops[bins] = scores
    return np.column_stack([tops, *(np.bincount(bins, w, count) for w in (positive, negative))])


def auc_of(ranked: Any) -> Any:
    """Ties count half. Several classes each stand against the rest. NaN if one is absent."""
    return _area(ranked, np) if isinstance(ranked, np.ndarray) else _compiled_area(ranked)


@compiled
def _compiled_area(ranked: jax.Array) -> jax.Array:
    return _area(jax.lax.stop_gradient(ranked), jnp)


def _area(ranked: Any, xp: Any) -> Any:
    def of_class(own: Any) -> Any:
        scores, positive, negative = own[:, xp.argsort(own[0])].astype(float)
        below = xp.pad(xp.cumsum(negative), (1, 0))
        beaten = sum(below[xp.searchsorted(scores, scores, side)] for side in ("left", "right")) / 2
        with np.errstate(invalid="ignore", divide="ignore"):
            return (positive * beaten).sum() / (positive.sum() * below[-1])

    return xp.stack([of_class(own) for own in ranked.T]).mean().astype(ranked.dtype)
