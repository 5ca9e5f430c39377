"""Which rows take part, and the table that they make: dropping, filling and coding."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..._runtime.messages import InputError, Message
from ..counts import with_counts
from ..imputation import filled
from ..schema import Schema
from ..table import Table, take
from ..terms import Column
from .cells import Cells
from .frame import Frame
from .levels import match_levels
from .roles import ROLES, Role


class Selection:
    """The columns in use, and which of their rows take part."""

    def __init__(
        self, frame: Frame, positions: list[int], data: list[Any], roles: list[Role], missing: str
    ) -> None:
        self.frame, self.data, self.roles = frame, data, roles
        self.pieces = _pieces(frame, positions, data)
        self.weights, trials = roles[1].values, roles[-1].values
        if trials is not None and roles[0].values is not None:
            self.weights = trials if self.weights is None else self.weights * trials

        self.complete: np.ndarray | None = None
        """Which rows are kept, unless all are."""
        if missing != "raise":
            checked: list[Any] = [role.values for role in roles if role.values is not None]
            if missing == "drop":
                checked += self.pieces + [read for read in data if isinstance(read, Cells)]
            gaps = np.zeros(frame.n_rows, dtype=bool)
            for values in checked:
                gaps |= _gaps(values)
            self.complete = ~gaps if gaps.any() else None

        self.counted = self.complete
        """Which rows are kept and have weight, unless all do."""
        if self.weights is not None:
            weighty = self.weights != 0  # The fit refuses a negative weight, and says why.
            self.counted = weighty if self.complete is None else weighty & self.complete

    def first(self, rows: np.ndarray) -> Message:
        """The name of the first of these rows that counts."""
        return self.frame.row((rows if self.counted is None else rows & self.counted).argmax())

    def require_some(self, columns: list[Column]) -> None:
        if not self.frame.n_rows:
            raise InputError("`X` has no rows; there is nothing to fit.")
        if self.complete is not None and not self.complete.any():
            named = [(f"column {c.name!r}", d) for c, d in zip(columns, self.data, strict=True)]
            named += [(n, r.values) for n, r in zip(ROLES, self.roles, strict=True)]
            gaps = [
                (int(_gaps(values).sum()), name) for name, values in named if values is not None
            ]
            worst = ", ".join(f"{name} ({n:,})" for n, name in sorted(gaps)[:-4:-1] if n)
            raise InputError(
                "No rows are left, as all {n_rows:,} have a missing value, most often in {worst}. "
                'Leave such columns out of `features`, or use `missing="impute"`.',
                n_rows=self.frame.n_rows,
                worst=worst,
            )
        if self.counted is not None and not self.counted.any():
            raise InputError("`weights` are all zero; give some row a positive weight.")

    def counted_weights(self) -> np.ndarray:
        weights = np.ones(self.frame.n_rows) if self.weights is None else self.weights
        return np.where(
            (True if self.counted is None else self.counted) & np.isfinite(weights), weights, 0
        )

    def table(self, schema: Schema, unseen: str) -> Table:
        row = self.frame.row
        codes = [
            match_levels(
                column,
                read,
                self.counted,
                row,
                impute=schema.impute,
                unseen=unseen,
                has_y=self.roles[0].values is not None,
            )
            for column, read in zip(schema.columns, self.data, strict=True)
            if isinstance(read, Cells)
        ]
        y, weights, offset, *counts = (role.values for role in self.roles)
        if y is not None and y.dtype == object and self.complete is None and _gaps(y).any():
            raise InputError(
                '`y` has a missing label in {at}. Fill it in, or pass `missing="drop"` to leave '
                "out such rows.",
                at=row(_gaps(y).argmax()),
            )
        for role in (role for role in self.roles if role.fault is not None):
            # An offset of -inf is the log of no exposure, which new rows may have.
            wrong = np.isinf(role.values) if y is not None else np.isposinf(role.values)  # type: ignore[arg-type]
            if (wrong := wrong if self.complete is None else wrong & self.complete).any():
                raise role.fault(wrong.argmax())  # type: ignore[misc]
        fills = np.array([[column.fill for column in schema.columns if not column.levels]], float)
        pieces = filled(self.pieces, fills) if schema.impute else self.pieces
        index: Any = self.frame.index
        if isinstance(index, pd.RangeIndex) and (index.start, index.step) == (0, 1):
            index = None
        table = Table(self.frame.n_rows, tuple(pieces), tuple(codes), y, weights, offset, index)
        table = replace(table, targets=self.roles[0].name, class_order=self.roles[0].order)
        if self.complete is None:
            return with_counts(table, *counts)
        kept = np.flatnonzero(self.complete)
        labels: Any = kept if index is None else index.take(kept)
        table = replace(take(table, kept), labels=labels, kept=kept)
        return with_counts(table, *(own if own is None else own[kept] for own in counts))


def _pieces(frame: Frame, positions: list[int], data: list[Any]) -> list[np.ndarray]:
    """The numeric columns as 2-D views, with neighbours in the frame's one block kept together."""
    numeric = [
        (i, read) for i, read in zip(positions, data, strict=True) if type(read) is not Cells
    ]
    block = frame.block
    if block is None or not all(np.may_share_memory(read, block) for _, read in numeric):
        return [
            (read.view(np.uint8) if read.dtype == bool else read)[:, None] for _, read in numeric
        ]
    runs: list[list[int]] = []
    for position, _ in numeric:
        if runs and runs[-1][1] == position:
            runs[-1][1] += 1
        else:
            runs.append([position, position + 1])
    return [block[:, start:stop] for start, stop in runs]


def _gaps(values: np.ndarray | Cells) -> np.ndarray:
    """Which rows have a missing value."""
    gaps = values.codes < 0 if isinstance(values, Cells) else pd.isna(values)
    return gaps if gaps.ndim == 1 else np.asarray(gaps.any(axis=1))
