"""Sizes that suit a processor. They change speed and rounding, and no more."""

from typing import Literal, NamedTuple

from .._runtime.modes import on_cpu

WINDOW_BYTES = 2**23
"""How much of a host table one call of a kernel is given. A long pass takes twice that."""
PANEL_COLUMNS = 128
"""Columns in a panel of a symmetric product. Narrower ones lose more speed than they save work."""
STRIP_COLUMNS = 256
"""For more columns than these, the sums of `Strips` leave the cache, and BLAS is quicker."""


def is_long(n_rows: int, n_features: int) -> bool:
    """Whether a pass on a CPU takes so long that a kernel which is slower to compile pays."""
    return on_cpu() and n_rows * n_features >= 2**23


def tile_rows(n_numbers: int, n_features: int, is_long: bool = False, n_targets: int = 1) -> int:
    """How many rows a kernel sees at once: on a CPU, as many as stay in its cache."""
    least = 64 if is_long and n_numbers == n_features <= STRIP_COLUMNS else 256
    if n_targets > max(n_numbers, 128):
        n_numbers = n_features = n_targets
    if not on_cpu():
        wanted = 2**27 // (n_numbers + 8)
    elif n_features > n_numbers:  # Each tile yields a table of levels, which must not outweigh it.
        wanted = min(max(2**12, (n_features - n_numbers) ** 2 // 2), 2**22 // (n_numbers + 8))
    elif n_numbers > (STRIP_COLUMNS if is_long else 128):
        wanted = 512
    else:
        wanted = min(2**14 // max(n_numbers, 1), 2048)
    return 1 << (max(wanted, least).bit_length() - 1)


def shared_tile_rows(n_columns: int) -> int:
    """For a long pass in one program, where XLA shares out each large kernel among the cores."""
    wanted = min(2**19 // n_columns, 2**26 // n_columns**2)
    return 1 << (max(wanted, 512).bit_length() - 1)


class DescentTuning(NamedTuple):
    """The steps of a descent are taken in groups, whose rows are gathered together."""

    group_cells: int
    """The numbers gathered for one group from rows that compiled code can reach."""
    traced_group_cells: int
    """The same under a transform, where an unknown number of fits multiplies it."""
    fetched_group_cells: int
    """The same from rows that Python must fetch."""
    group_steps: int
    """The most steps in a group."""
    unroll: int
    """The steps in each turn of the inner loop."""
    indexed_steps: int
    """Up to this many steps, a differentiable group indexes its batches and does not scan them."""
    spelled_cells: int
    """A product up to this size is spelled out term by term, which fuses with its neighbours."""
    summed_cells: int
    """Up to this size it is a multiply and a sum, and above it a matmul."""
    early_cells: float
    """Batches up to this size are scaled before the loop, and larger ones each in its own step."""


_CPU = DescentTuning(
    group_cells=2**16,
    traced_group_cells=2**10,
    fetched_group_cells=2**21,
    group_steps=2**16,
    unroll=1,
    indexed_steps=32,
    spelled_cells=64,
    summed_cells=0,
    early_cells=256,
)
_ACCELERATOR = DescentTuning(
    group_cells=2**25,
    traced_group_cells=2**14,
    fetched_group_cells=2**23,
    group_steps=2**12,
    unroll=8,
    indexed_steps=0,
    spelled_cells=64,
    summed_cells=2**16,
    early_cells=float("inf"),
)


def descent_tuning() -> DescentTuning:
    return _CPU if on_cpu() else _ACCELERATOR


Padding = Literal["coarse", "fine", "none"]
"""How far a small design may be widened, so that few programs serve all widths."""
