"""Telling a person who is waiting that the compiler is the cause."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

PATIENCE_SECONDS = 2.0
_PAUSE_SECONDS = 0.5
"""Compilations with less than this between them are one wait."""

_began = _ended = -float("inf")


def is_watched() -> bool:
    """Whether standard error is a terminal or a notebook."""
    return sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)


@contextmanager
def waiting_for_the_compiler() -> Iterator[None]:
    """Say so, once, if this and the compilations just before it outlast the user's patience."""
    global _began, _ended
    now = time.monotonic()
    _began = now if now - _ended > _PAUSE_SECONDS else _began
    timer = threading.Timer(_began + PATIENCE_SECONDS - now, _tell)
    if is_watched() and (_began == now or _ended - _began < PATIENCE_SECONDS):
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
        _ended = time.monotonic()


def _tell() -> None:
    message = "jaxreg: compiling for this kind of model and data. Later calls will not wait."
    print(message, file=sys.stderr, flush=True)
