"""The one way that data reaches a solver: fold a function over blocks of rows."""

import enum
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._runtime.programs import compiled
from .block import Block
from .design import Design


@dataclass(frozen=True)
class Reduction:
    """How the results of two blocks become one, in any order."""

    combine: Callable[[Any, Any], Any]
    identity: float = 0

    def start[T](self, shapes: T) -> T:
        return jax.tree.map(lambda like: jnp.full(like.shape, self.identity, like.dtype), shapes)


def _add[T](a: T, b: T) -> T:
    return jax.tree.map(jnp.add, a, b)


def _maximum[T](a: T, b: T) -> T:
    return jax.tree.map(jnp.maximum, a, b)


SUM = Reduction(_add)
MAX = Reduction(_maximum, -math.inf)


class Access(enum.IntEnum):
    """What some rows allow. Each kind allows all that those before it do."""

    NONE = 0
    """Only their moments are left."""
    PASSES = 1
    """`fold` and `batches`, each of which reads them all again."""
    RANDOM = 2
    """`map`, `take` and `whole` too: they are in memory."""


class Rows(Protocol):
    """A data set in memory, on devices or in files.

    A `kernel` is a pure function `kernel(block, *args)`. It is compiled once, so it must be
    defined at module level, and all that varies must come in `args`.
    """

    @property
    def n_rows(self) -> Any:
        """An int, or inside compiled code perhaps a traced one."""

    @property
    def n_features(self) -> int:
        """With any columns of padding."""

    @property
    def row_cells(self) -> int:
        """About how many numbers are stored for each row of X."""
        return self.n_features

    @property
    def access(self) -> Access:
        return Access.RANDOM

    @property
    def traced(self) -> bool:
        """Whether the caller is inside compiled code, and so cannot branch on a result."""
        return False

    def resident(self) -> "Rows | None":
        """The rows as a pytree that can enter compiled code, or None if they are too many."""
        return None

    def fold[T](self, kernel: Callable[..., T], *args: Any, by: Reduction = SUM) -> T:
        """The kernel's results on all blocks, combined."""

    def map(self, kernel: Callable[..., jax.Array], *args: Any) -> Any:
        """The kernel's results on all blocks, one row for each row."""

    def accumulate[T](self, kernel: Callable[..., T], zeros: T, *args: Any) -> T:
        """Sums too large to make anew for each block. `kernel(sums, block, *args)` adds to them."""
        return kernel(zeros, self.whole(), *args)

    def remembering(self, name: str, kernel: Callable[..., jax.Array], *args: Any) -> "Rows":
        """Rows whose blocks may have the kernel's results among their `sides`, if that pays."""
        return self

    def total[T](self, work: "Callable[[Rows], T]", combine: Callable[[T, T], T]) -> T:
        """`work` on each part of the rows that is in memory at once, combined."""
        return work(self)

    def take(self, indices: Any) -> Block[Design]:
        """The rows at these positions, which are all valid."""
        raise TypeError("These rows come only in their order.")

    def whole(self) -> Block[Design]:
        """All rows as one block, perhaps padded. This may copy them."""
        return self.take(np.arange(self.n_rows, dtype=np.int32))

    def sample(self) -> Block[Design] | None:
        """A few evenly spaced rows, or None if a full pass serves better."""
        return None

    def for_steps(self) -> "Rows":
        """The form that suits many passes or mini-batches: in memory, if a stream is short."""
        return self

    def batches(self, key: Any, batch_size: int, capacity: int) -> "BatchQueue":
        """Mini-batches of rows that cannot be taken by position, and so shuffle themselves."""
        raise TypeError("These rows are taken by position.")

    @property
    def is_wide_by_column(self) -> bool:
        """Whether `transposed` gives rows that are far quicker to read than these."""
        return False

    def transposed(self, beside: np.ndarray) -> "tuple[Rows, Block[Design]] | None":
        """X's columns as rows, with `beside` for their y, and all but X as one block.

        None unless that spares a copy of a large X.
        """
        return None

    def projected(self, center: Any, coef: Any) -> "Rows | None":
        """The rows with (X - center)·coef for X, or None unless a pass over those is quicker."""
        return None


class BatchQueue(Protocol):
    def __call__(self, step: int, count: int) -> tuple[Block[Design], np.ndarray]:
        """The rows of the steps from `step` on, and which are real: those of `count` steps."""

    def close(self) -> None: ...


def fused[**P, T](function: Callable[Concatenate[Rows, P], T]) -> Callable[Concatenate[Rows, P], T]:
    """Run a function of rows as one program if they can enter one, and else in Python.

    It loops with `repeat` and branches with `when`, and so is written once for both.
    """
    program = compiled(function)

    @functools.wraps(function)
    def call(rows: Rows, *args: Any) -> T:
        resident = rows.resident()
        return function(rows, *args) if resident is None else program(resident, *args)  # type: ignore[call-arg]

    return call  # type: ignore[return-value]


def repeat[T](rows: Rows, condition: Callable[[T], Any], step: Callable[[T], T], state: T) -> T:
    """A while loop whose step folds over `rows`: compiled if they are traced, else in Python."""
    if rows.traced:
        return lax.while_loop(condition, step, state)
    while condition(state):
        state = step(state)
    return state


def when[T](rows: Rows, condition: Any, step: Callable[[T], T], state: T) -> T:
    """`step(state)` if `condition` holds, else `state`. In Python, it is compiled if taken."""
    # Under vmap, `lax.cond` would always take the step. A loop takes it only if some fit must.
    return repeat(rows, lambda s: s[0], lambda s: (False, step(s[1])), (condition, state))[1]
