"""Host rows whose design is computed from their raw columns, a window at a time."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..padding import Columns
from ..table import Table, take
from .fields import Field
from .rows import HostRows
from .windows import Shape

_MOST_KEPT = 2**24
"""How many numbers of the windows are kept from one pass for the next."""


class DerivedRows(HostRows):
    def __init__(
        self, table: Table, dtype: Any, columns: Columns, derive: Callable[[Table], Table]
    ) -> None:
        columns = replace(columns, is_small=False)
        super().__init__(derive(take(table, slice(2))), dtype, columns)
        self._table, self._derive, self._count = table, derive, table.n_rows
        self.shape = Shape.of(self.fields, self.n_rows, columns)
        self._kept: dict[tuple[int, int], list[Field]] = {}

    @property
    def _is_as_given(self) -> bool:
        return False

    @property
    def _is_read_in_place(self) -> bool:
        return False

    def _read(self, rows: Any) -> tuple[list[Field], Any]:
        source = self._located(rows)
        key = (source.start, source.stop) if isinstance(source, slice) else None
        fields = self._kept.get(key) or self._fields_of(self._derive(take(self._table, source)))  # type: ignore[arg-type]
        if key is not None and key[1] * self.row_cells <= _MOST_KEPT:
            self._kept[key] = fields
        return fields, slice(0, len(source) if key is None else key[1] - key[0])
