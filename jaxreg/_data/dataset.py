"""What the layers above ask of any data, whether it is in memory or streamed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from .._core.loss import Loss
from .._core.losses import SQUARED
from .._core.rows import Rows
from .._core.scaling import Statistics
from .._runtime.messages import InputError
from .coding import Coding
from .faults import find_fault, too_large
from .placement import Placement
from .table import Table

_FEW = 2**17


class Dataset(Protocol):
    """One or more tables in one coding."""

    outline: Table
    """The rows' count, dtypes and roles, and their greatest weight. It may hold no rows."""
    coding: Coding
    is_whole: ClassVar[bool]
    """Whether `outline` holds all the rows."""

    def each[T](self, work: Callable[[Table], T]) -> Iterable[T]:
        """One pass: `work` on each table that this process can read, in order."""

    def total[T](self, work: Callable[[Table], T], combine: Callable[[T, T], T]) -> T | None:
        """One pass: `work` on all tables of all processes, combined. None if there are no rows."""

    def measured(self, loss: Loss, n_outputs: int, full_gram: bool) -> "Dataset":
        """The data once its rows are counted, which all that follows needs."""

    def require_passes(self) -> None:
        """Refuse, before any is read, rows that can be read only once."""
        return

    def log_weights(self) -> float:
        """The sum of the logarithms of the weights above 0."""

    def rows(self, placement: Placement) -> Rows: ...

    def statistics(self, rows: Rows, loss: Loss, full_gram: bool, extremes: bool) -> Statistics:
        """Those of `rows`, which came from the method of that name."""

    def fault(self, loss: Loss | None) -> InputError:
        """The error for rows whose statistics are not finite."""


@dataclass
class InMemory(Dataset):
    outline: Table
    coding: Coding
    is_whole: ClassVar[bool] = True

    def each[T](self, work: Callable[[Table], T]) -> Iterable[T]:
        return [work(self.outline)]

    def total[T](self, work: Callable[[Table], T], combine: Callable[[T, T], T]) -> T | None:
        return work(self.outline) if self.outline.n_rows else None

    def measured(self, loss: Loss, n_outputs: int, full_gram: bool) -> Dataset:
        self.outline.check_outputs(loss, n_outputs)
        return self

    def log_weights(self) -> float:
        return log_weights_of(self.outline)

    def rows(self, placement: Placement) -> Rows:
        return placement.rows(self.outline)

    def statistics(self, rows: Rows, loss: Loss, full_gram: bool, extremes: bool) -> Statistics:
        y, offset = self.outline.y, self.outline.offset
        if (
            isinstance(y, np.ndarray)
            and y.size <= _FEW
            and (offset is None or loss.homogeneity)
            and not rows.traced
        ):
            # The loss then only tells which y to refuse. If none, one program serves every loss.
            loss = SQUARED if np.all(loss.accepts(y)) else loss  # type: ignore[arg-type]
        return Statistics.of(rows, loss, full_gram, extremes)

    def fault(self, loss: Loss | None) -> InputError:
        return find_fault(self.outline, self.coding.schema, loss) or too_large()


def log_weights_of(table: Table) -> float:
    weights = np.ones(0) if table.weights is None else np.asarray(table.weights)
    return float(np.log(weights[weights > 0], dtype=float).sum())
