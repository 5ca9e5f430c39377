"""JAX's threads do not survive a fork, so a child that computes would wait for them for ever."""

import os

_started = _is_orphaned = False


def note_start() -> None:
    """JAX has started its threads in this process."""
    global _started
    _started = True


def refuse_forked_child() -> None:
    if _is_orphaned:
        raise RuntimeError(
            "This process was forked after jaxreg had computed, and JAX cannot run in such a "
            "child. "
            'Start workers with spawn, as in multiprocessing.get_context("spawn").Pool().'
        )


def _after_fork() -> None:
    global _is_orphaned
    _is_orphaned = _started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
