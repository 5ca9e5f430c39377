"""Memory that JAX can share, and that is used again: fresh pages cost as much as filling them."""

import weakref
from collections import defaultdict
from typing import Any

import numpy as np

ALIGNMENT = 64

_POOLED = range(2**16, 2**25)
_MOST_SPARE = 2**27

_spare: defaultdict[int, list[np.ndarray]] = defaultdict(list)


def aligned_empty(size: int, dtype: Any) -> np.ndarray:
    length = size * np.dtype(dtype).itemsize
    raw = np.empty(length + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + length].view(dtype)


def borrowed(size: int, dtype: np.dtype) -> np.ndarray:
    """A flat array, whose memory comes back once neither a view of it nor JAX holds it."""
    if (length := size * dtype.itemsize) not in _POOLED:
        return aligned_empty(size, dtype)
    length += -length % (1 << length.bit_length() - 3)
    try:
        memory = _spare[length].pop()
    except IndexError:
        memory = aligned_empty(length, np.uint8)
    lent = np.frombuffer(memory.data, dtype, size)  # Any view of it keeps this very array alive.
    weakref.finalize(lent, _give_back, memory).atexit = False
    return lent


def _give_back(memory: np.ndarray) -> None:
    if sum(length * len(kept) for length, kept in list(_spare.items())) > _MOST_SPARE:
        _spare.clear()
    _spare[len(memory)].append(memory)
