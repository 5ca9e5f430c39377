"""The types of a table's columns, which hold for every row of every file that it is read from."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

import pyarrow as pa

from ..._runtime.messages import InputError, InputWarning, Message, warn
from ..markers import MISSING_AMONG_VALUES
from .cells import Cells, ColumnType
from .evidence import Evidence
from .options import ReadOptions

Block = Mapping[str, Cells]
"""The same rows of some columns, by name."""

_MEND = Message("Mend that cell, list it in `na_values`, or list the column in `text`.")


class Inference:
    """It observes blocks of rows, and converts each by what all that it has seen point to.

    Args:
        options: Those of `read_frame`.
        codes: Columns of labels, in which two cells that differ must stay different.
        read_ahead: Gives all the blocks of a stream. It is called if the rows so far leave a doubt.
    """

    def __init__(
        self,
        options: ReadOptions,
        codes: Collection[str] = (),
        read_ahead: Callable[[], Iterable[Block]] = tuple,
    ) -> None:
        self._decimal, self._texts = options.get("decimal"), options.get("text") or ()
        self._codes, self._read_ahead = codes, read_ahead
        self._evidence: dict[str, Evidence] = defaultdict(lambda: Evidence(options.get("dates")))
        self._used: dict[str, ColumnType] = {}
        self.separators: set[str] = set()
        """Those of the files. Commas hint at a decimal point, and semicolons put it in doubt."""

    def observe(self, block: Block) -> None:
        for name, cells in block.items():
            if name not in self._texts:
                self._evidence[name].add(cells)

    def observe_whole(self, block: Block) -> None:
        """Observe all the rows of some columns, in place of their sample."""
        for name in block:
            self._evidence.pop(name, None)
        self.observe(block)

    def types(self, names: Iterable[str]) -> dict[str, ColumnType]:
        """The types that the rows observed so far point to."""
        numeric = {name: e for name, e in self._evidence.items() if e.unit is not None}
        marks = {e.mark for name, e in numeric.items() if name not in self._codes} - {""}
        # A table that writes NA for a missing number means the same by it among words.
        missing = {marker for evidence in numeric.values() for marker in evidence.markers}
        return {name: self._type(name, marks, missing) for name in names}

    def convert_whole(self, block: Block) -> dict[str, pa.Array]:
        """All the rows of a table, once they are observed. A bad cell leaves its column as text."""
        columns = {}
        for name, to in self.types(block).items():
            self._report_doubt(name, block[name], to)
            columns[name], bad = block[name].convert(to)
            if bad is not None and to.kind in ("date", "duration"):
                _warn(
                    name,
                    Message(
                        "it holds {to}, but also {at}. {remedy}",
                        to=to,
                        at=block[name].locate(bad),
                        remedy=_MEND,
                    ),
                )
        return columns

    def convert_next(self, block: Block) -> dict[str, pa.Array]:
        """The next rows of a stream. Those before are gone, so these must be read as they were."""
        self.observe(block)
        types = self.types(block)
        if any(self._is_open(name, to) for name, to in types.items()):
            blocks, self._read_ahead = self._read_ahead(), tuple
            for ahead in blocks:
                self.observe(ahead)
            types = self.types(block)
        columns = {}
        for name, to in types.items():
            to = self._used[name] = _after(self._used.get(name), to, name)
            self._report_doubt(name, block[name], to)
            columns[name], bad = block[name].convert(to)
            if bad is not None and not to.is_verbatim:
                raise InputError(
                    "column {column!r} holds {to}, but also {at}. {remedy}",
                    column=name,
                    to=to,
                    at=block[name].locate(bad),
                    remedy=_MEND,
                )
            if bad is not None:
                self._used[name] = ColumnType("text")
        return columns

    def _type(self, name: str, marks: set[str], missing: set[str]) -> ColumnType:
        if name in self._texts:
            return ColumnType("text", words=frozenset(MISSING_AMONG_VALUES))
        evidence = self._evidence[name]
        hints_at_point = "," in self.separators or not (marks or ";" in self.separators)
        if hints_at_point and "." in evidence.ambiguous:
            marks = marks | {"."}
        found = evidence.type(self._decimal, marks, missing)
        if name in self._codes and found.kind not in ("date", "duration"):
            doubt = "" if found.kind == "number" else found.doubt  # Later rows may show dates.
            return ColumnType("code", words=found.words, doubt=doubt)
        return found

    def _is_open(self, name: str, to: ColumnType) -> bool:
        """Whether later rows could well show that a column is read otherwise."""
        if name in self._texts:
            return False
        few_amounts = to.kind == "text" and self._evidence[name].has_amounts
        return bool(to.doubt or to.words or few_amounts)

    def _report_doubt(self, name: str, cells: Cells, to: ColumnType) -> None:
        if to.doubt and to.kind == "number":
            raise InputError(
                "column {column!r} has {at}, where the mark may part decimals or thousands. "
                "{doubt}",
                column=name,
                at=cells.locate(self._evidence[name].ambiguous),
                doubt=to.doubt,
            )
        if to.doubt and to.kind == "text":
            _warn(name, to.doubt)


def _after(before: ColumnType | None, now: ColumnType, name: str) -> ColumnType:
    """The type for the next rows of a column, whose earlier rows were read as `before`."""
    if before is None or before.kind == "empty" or (now.doubt and now.kind == "number"):
        return now
    numbers = {before.kind, now.kind} <= {"plain", "number"}
    if numbers and before.form in ("", now.form) and before.unit in ("", now.unit):
        return now
    if before.is_verbatim and now.is_verbatim:  # Where numbers turn to text, `fit` sees it.
        stays_text = before.kind == "text" and now.kind != "code"
        return replace(now, kind="text", form="") if stays_text else now
    if now != before:
        raise InputError(
            "column {column!r} was read as {before} in earlier rows, but now shows itself to be "
            "{now}. Write it one way throughout, pass `decimal=` or `dates=`, or list it in "
            "`text`.",
            column=name,
            before=before,
            now=now,
        )
    return now


def _warn(name: str, reason: Message | str) -> None:
    warn(InputWarning("Column {column!r} is left as text: {reason}", column=name, reason=reason))
