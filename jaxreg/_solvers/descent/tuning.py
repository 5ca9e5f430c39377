"""Sizes that change the speed of a run on each platform, and never its result."""

from typing import NamedTuple

import jax

from ..._core.entry import on_cpu


class Tuning(NamedTuple):
    leg_cells: int
    """The numbers gathered for one leg from rows that compiled code can reach."""
    traced_leg_cells: int
    """The same under a transform, where an unknown number of lanes multiplies it."""
    fetched_leg_cells: int
    """The same from rows that Python must fetch."""
    leg_steps: int
    """The most steps in a leg."""
    resident_cells: int
    """Host data up to this size is copied once, so that compiled code can gather from it."""
    unroll: int
    """The steps in each turn of the inner loop."""
    indexed_steps: int
    """Up to this many steps, a differentiable leg indexes its batches and does not scan them."""
    spelled_cells: int
    """A product up to this size is spelled out term by term, which fuses with its neighbours."""
    summed_cells: int
    """Up to this size it is a multiply and a sum, and above it a matmul."""
    early_cells: float
    """Batches up to this size are scaled before the loop, and larger ones each in its own step."""
    rowwise_widths: range
    """The numbers of parameters at which `run_rowwise` beats the general loop."""


_CPU = Tuning(
    leg_cells=2**16,
    traced_leg_cells=2**10,
    fetched_leg_cells=2**19,
    leg_steps=2**14,
    resident_cells=2**20,
    unroll=1,
    indexed_steps=32,
    spelled_cells=64,
    summed_cells=0,
    early_cells=256,
    # Later versions compile the general loop to native code as well.
    rowwise_widths=range(11, 129) if jax.__version_info__ < (0, 11) else range(0),
)
_ACCELERATOR = Tuning(
    leg_cells=2**25,
    traced_leg_cells=2**14,
    fetched_leg_cells=2**23,
    leg_steps=2**12,
    resident_cells=2**24,
    unroll=8,
    indexed_steps=0,
    spelled_cells=64,
    summed_cells=2**16,
    early_cells=float("inf"),
    rowwise_widths=range(0),
)


def tuning() -> Tuning:
    return _CPU if on_cpu() else _ACCELERATOR
