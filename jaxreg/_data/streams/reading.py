"""Passes over a stream: reading while computing, showing progress, and noticing a change."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import jax
import numpy as np

from ..._runtime.messages import InputError, locate
from ..._runtime.modes import usual_modes, x64_is_on
from ..._runtime.threads import submit
from ..files import NoRows, ReadOptions
from ..options import DataOptions, Roles, columns_named, names_in
from ..schema import is_frame
from ..sparse.matrices import canonical, is_sparse
from .checksums import checksum
from .listing import File, is_header_of, reader_of
from .processes import from_each_process

_QUIET_SECONDS = 1.0
_END = object()


class Chunk(NamedTuple):
    X: Any
    y: Any = None
    weights: Any = None
    place: str | None = None
    """What a message calls it."""
    start: int = 0
    """How many rows this process read before it."""
    n_rows: int = 0

    def roles(self, given: Roles) -> Roles:
        """Those given, and those that it brings beside its X."""
        for role in ("y", "weights"):
            if getattr(given, role) is not None and getattr(self, role) is not None:
                raise TypeError(f"The stream yields its own {role}, so do not pass {role} too.")
        return given.otherwise(Roles(self.y, self.weights))


@dataclass
class ChunkSource:
    """Where the chunks of a stream come from: `files`, or else `opened()`."""

    opened: Callable[[], Iterable[Any]] = list
    files: list[File] | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    rereadable: bool = True
    in_memory: bool = False
    """Whether it is one chunk, which stays as it is."""
    per_process: bool = False
    buffer_rows: int | None = None
    wide: bool = field(default_factory=x64_is_on)
    """The x64 setting of the user's own code, which makes the chunks."""
    started: bool = False
    n_rows: int | None = None

    def check(self, options: DataOptions) -> None:
        for role, given in (options.roles._asdict() | dict(options.tags)).items():
            if not self.in_memory and names_in(given) is None:
                other = " Or let the stream yield (X, y) or (X, y, weights)." * (
                    role in Roles._fields
                )
                raise TypeError(f"With a stream, {role} must be the name of a column.{other}")


class Reading:
    """The passes of one call over some columns of a source, which must all see the same rows.

    Files give their `codes`, the columns of labels, as they are written. With `every_row`, they
    also give the rows whose cells are all empty.
    """

    def __init__(
        self,
        source: ChunkSource,
        columns: Sequence[Any] | None = None,
        codes: Collection[Any] = (),
        every_row: bool = False,
    ) -> None:
        self.source, self.columns = source, columns
        self.codes = set(codes)
        """A column may be added between passes."""
        if source.files is not None:
            self._reader = reader_of(source.files, source.options, self.codes, every_row)
        self.passes = 0
        self._stamps: dict[str, tuple[int, int]] = {}
        self._seen: tuple[int, int] | None = None

    def each[T](self, work: Callable[[Chunk], T]) -> Iterator[T]:
        """One pass: `work` on each of this process's chunks, in float64, while the next is read.

        It is the work that moves to another thread, as a database cursor, say, may not.
        """

        def run(chunk: Chunk) -> T:
            try:
                with usual_modes(x64=True):
                    return work(chunk)
            except ValueError as error:
                if chunk.place is not None:
                    locate(error, chunk.place)
                raise

        running: Future[T] | None = None
        with closing(self._chunks()) as chunks, ExitStack() as stack:  # type: ignore[type-var]
            stack.callback(lambda: wait([running] if running else []))
            for chunk in chunks:
                finished = [] if running is None else [running.result()]
                running = submit(run, chunk)
                del chunk
                yield from finished
            if running is not None:
                yield running.result()

    def total[T](self, work: Callable[[Chunk], T | None], combine: Callable[[T, T], T]) -> T | None:
        """One pass: the results for the chunks of all processes, combined. None counts as none."""
        total: T | None = None

        def both(a: T | None, b: T | None) -> T | None:
            return b if a is None else a if b is None else combine(a, b)

        def add(chunk: Chunk) -> None:
            nonlocal total
            total = both(total, work(chunk))

        def own() -> T | None:
            for _ in self.each(add):
                pass
            return total

        if not self.source.per_process:
            return own()
        with usual_modes(x64=True):
            return reduce(both, from_each_process(own))

    def _chunks(self) -> Iterator[Chunk]:
        from tqdm import tqdm

        source = self.source
        if source.started and not source.rereadable:
            raise InputError(
                "This stream's iterator has been read already; pass stream() a function that "
                "returns a fresh one."
            )
        source.started, self.passes = True, self.passes + 1
        n_rows = total = 0
        with tqdm(
            desc=f"Pass {self.passes}",
            total=source.n_rows,
            unit=" rows",
            unit_scale=True,
            leave=False,
            delay=_QUIET_SECONDS,
            disable=sys.stderr is None or not sys.stderr.isatty(),
        ) as bar:
            for chunk in self._given() if source.files is None else self._read(source.files):
                if source.files is None and source.rereadable and not source.in_memory:
                    total += _checksum(chunk, self.columns)
                if chunk.n_rows:
                    yield chunk._replace(start=n_rows)
                n_rows += chunk.n_rows
                bar.update(chunk.n_rows)
        self._require_same((n_rows, total % 2**64))
        source.n_rows = n_rows

    def _read(self, files: list[File]) -> Iterator[Chunk]:
        headers = set()
        for file in files:
            try:
                yield from self._read_one(file)
            except NoRows as error:
                names = tuple(error.names)
                if names not in headers and not is_header_of(names, files, self.source.options):
                    raise
                headers.add(names)

    def _read_one(self, file: File) -> Iterator[Chunk]:
        stamp = self._stamps.setdefault(file.path, file.stamp())
        for frame in file.frames(self.columns, self._reader):
            if file.stamp() != stamp:
                raise ValueError(
                    f"{file.path} changed while it was being used; try again on a copy, or once "
                    f"it is complete."
                )
            yield Chunk(frame, place=file.path, n_rows=len(frame))

    def _given(self) -> Iterator[Chunk]:
        source, number = self.source, 0
        with jax.enable_x64(source.wide):
            items = iter(source.opened())
        while True:
            with jax.enable_x64(source.wide):
                item = next(items, _END)
            if item is _END:
                return
            chunk = Chunk(*_parts(item))
            chunk = chunk._replace(n_rows=_length(chunk.X))
            if not source.in_memory:
                # The source may refill its buffers while this chunk is still being worked on.
                X, y, weights = map(_copy, chunk[:3])
                chunk = Chunk(X, y, weights, f"Chunk {number}", n_rows=chunk.n_rows)
            yield chunk
            number += 1

    def _require_same(self, seen: tuple[int, int]) -> None:
        first = self._seen = self._seen or seen
        if seen != first:
            change = (
                f"{first[0]:,} rows, then {seen[0]:,}" if seen[0] != first[0] else "other values"
            )
            raise ValueError(
                f"The stream changed between passes: it gave {change}. Its function must return a "
                f"fresh iterator of the same rows at each call."
            )


def _parts(item: Any) -> Sequence[Any]:
    if (is_frame(item) and not isinstance(item, tuple | list)) or hasattr(item, "shape"):
        return (item,)
    if isinstance(item, tuple | list) and len(item) in (2, 3):
        return item
    raise ValueError(
        f"A stream's chunks must be frames, (X, y) or (X, y, weights), not {type(item).__name__}."
    )


def role_columns(source: ChunkSource, roles: Roles) -> list[Any]:
    """Those named for the roles beside y. A file's names are text, so there 0 or 1 is a value."""
    names = columns_named(*roles[1:])
    return [
        name
        for name in names
        if isinstance(name, str) or (source.files is None and isinstance(name, int | np.integer))
    ]


def _length(X: Any) -> int:
    if hasattr(X, "shape") or not is_frame(X):
        return X.shape[0] if is_sparse(X) else len(X)
    from ..frames.frame import Frame

    return Frame(X).n_rows


def _copy(values: Any) -> Any:
    if is_sparse(values):
        return canonical(values).copy()
    if is_frame(values):
        from ..frames.frame import as_pandas

        if hasattr(values, "iloc"):
            return values.copy()
        frame = as_pandas(values).copy()
        is_series = hasattr(type(values), "__arrow_c_stream__") and not hasattr(values, "schema")
        return frame.iloc[:, 0].rename(getattr(values, "name", "") or None) if is_series else frame
    if isinstance(values, np.ndarray):
        return values.copy(order="K")
    if hasattr(values, "__array__"):
        return np.asarray(values).copy()
    return list(values) if isinstance(values, list) else values


def _checksum(chunk: Chunk, columns: Sequence[Any] | None) -> int:
    parts = [(role, part) for role, part in enumerate(chunk[:3]) if part is not None]
    if hasattr(chunk.X, "columns"):
        wanted = set(columns or ())
        parts[:1] = [item for item in chunk.X.items() if not wanted or item[0] in wanted]
    return checksum(parts, chunk.n_rows) if chunk.n_rows else 0
