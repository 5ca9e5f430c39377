"""Sharing small results among the processes of `jax.distributed`."""

import pickle
from collections.abc import Callable

import jax
import numpy as np

from ..._runtime.messages import InputError


def from_each_process[T](work: Callable[[], T]) -> list[T]:
    """What `work` gives in each process, in their order. Every process must call this.

    If it fails in one, it fails in all, which would otherwise wait for ever.
    """
    if jax.process_count() == 1:
        return [work()]
    try:
        own = pickle.dumps((jax.device_get(work()), None))
    except Exception as error:
        _gather(pickle.dumps((None, _portable(error))))
        raise
    # The processes are one program, and already trust each other with their memory.
    outcomes = [pickle.loads(message) for message in _gather(own)]
    for _, failure in outcomes:
        if failure is not None:
            raise failure
    return [result for result, _ in outcomes]


def _portable(error: Exception) -> Exception:
    if isinstance(error, InputError):
        return InputError(
            "In process {number}: {inner}", number=jax.process_index(), inner=error.message
        )
    kind = ValueError if isinstance(error, ValueError) else RuntimeError
    return kind(f"In process {jax.process_index()}: {error}")


def _gather(message: bytes) -> list[bytes]:
    from jax.experimental.multihost_utils import process_allgather

    lengths = process_allgather(np.uint32(len(message)))
    size = 1 << int(lengths.max()).bit_length()  # Each new size is compiled.
    padded = process_allgather(np.frombuffer(message.ljust(size, b"\0"), np.uint8))
    return [row[:length].tobytes() for row, length in zip(padded, lengths, strict=True)]
