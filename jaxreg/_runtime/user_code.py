"""A user's loss, schedule or optimizer as part of a compiled program.

JAX finds a program again by the identity of its functions. One that reads a variable would so keep
that variable's first value. Here a function is also known by what it computes just now.
"""

import hashlib
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from .modes import is_key
from .pytrees import is_traced


@dataclass(frozen=True)
class UserCode:
    code: Any
    digest: str = ""
    """From `digest_of`, or empty for code that reads no variable of the user's."""

    def __hash__(self) -> int:
        return hash(self.digest)

    def __reduce__(self) -> tuple:
        """Plain pickle cannot hold a closure, which each optax optimizer is."""
        import cloudpickle

        return _unpickled, (cloudpickle.dumps(self.code), self.digest)


def _unpickled(code: bytes, digest: str) -> UserCode:
    import cloudpickle

    return UserCode(cloudpickle.loads(code), digest)


def digest_of(function: Callable[..., Any], *examples: Any) -> str:
    """A hash of the operations and constants of `function(*examples)`, traced afresh.

    Where those cannot be had, it is one that is never repeated.
    """
    try:
        traced = jax.make_jaxpr(lambda *args: function(*args))(*examples)
    except Exception:  # The examples may not suit it. A real fault shows when it is used.
        return secrets.token_hex(16)
    if is_traced(traced.consts):
        return secrets.token_hex(16)
    digest = hashlib.sha256(str(traced.jaxpr).encode())
    for constant in traced.consts:
        digest.update(
            np.asarray(jax.random.key_data(constant) if is_key(constant) else constant).tobytes()
        )
    return digest.hexdigest()[:32]
