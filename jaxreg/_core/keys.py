"""The forms that a key may take, reduced to one."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._runtime.messages import InputError
from .._runtime.modes import is_key
from .._runtime.pytrees import is_traced


def key_words(key: Any) -> Any:
    """The two uint32 words of a typed key, a raw key or an integer seed.

    Seed s, `jax.random.key(s)` and `jax.random.PRNGKey(s)` all give the same words.
    """
    if is_key(key):
        key = jax.random.key_data(key)
    xp: Any = jnp if is_traced(key) else np
    words = xp.asarray(key)
    if words.shape == (4,) and words.dtype == np.uint32:  # The rbg kinds have two more.
        words = words[:2]
    if words.dtype.kind not in "iu" or words.shape not in ((), (2,)):
        raise InputError(
            "`key` must be one JAX key or an integer seed from 0 to 2**32 - 1, not {key!r}. To use "
            "several keys, jax.vmap over them.",
            key=key,
        )
    if xp is np and not ((words >= 0) & (words < 2**32)).all():
        raise InputError("`key` must be a seed from 0 to 2**32 - 1, not {key}.", key=key)
    words = words.astype(np.uint32)
    return words if words.ndim else xp.stack([xp.zeros_like(words), words])


def needs_key(what_is: str) -> InputError:
    return InputError(what_is + " drawn at random, so pass a key, such as `key=0`.")
