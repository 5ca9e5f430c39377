"""`stream`: rows that come in chunks, from files or from a function."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Unpack

from ..files import ReadOptions
from ..schema import is_frame
from .listing import list_files
from .reading import ChunkSource, Reading


class Stream:
    """Rows that are read a chunk at a time. Make one with `stream`."""

    def __init__(self, source: ChunkSource) -> None:
        self.source = source

    @property
    def paths(self) -> list[str]:
        """The files that it reads, in order."""
        return [file.path for file in self.source.files or ()]

    @property
    def n_rows(self) -> int | None:
        """How many rows this process read in its last full pass, dropped ones included."""
        return self.source.n_rows

    def map[T](
        self, function: Callable[[Any], T], columns: Sequence[Any] | None = None
    ) -> Iterator[T]:
        """`function` of each frame, or of each X, in order, while the next is being read.

        Only `columns` are read from files, if they are given.
        """
        return Reading(self.source, columns).each(lambda chunk: function(chunk.X))

    def __repr__(self) -> str:
        files = self.source.files
        return f"<Stream of {'chunks' if files is None else f'{len(files):,} file(s)'}>"


def stream(
    source: Any,
    *,
    per_process: bool = False,
    buffer_rows: int | None = None,
    **options: Unpack[ReadOptions],
) -> Stream:
    """Rows to read a chunk at a time, to pass as X where the data does not fit in memory.

    Args:
        source: A file of rows, a folder, a pattern or a list of them. Or a function that
            returns a fresh iterator of chunks, or a list of chunks, or one chunk. A chunk is a
            frame, `(X, y)` or `(X, y, weights)`. A bare iterator serves where one pass is enough.
        per_process: Under `jax.distributed`, these are this process's own rows, and each process
            makes the same call to get the result for the rows of all.
        buffer_rows: How many rows mini-batch descent shuffles at a time. By default, 32 MB of them.
        options: Those of `read_frame`.

    >>> from jaxreg import fit
    >>> fit(stream([([[1.0], [2.0]], [3.0, 5.0]), ([[4.0]], [9.0])])).coef.round(9).tolist()
    [2.0]
    """
    if buffer_rows is not None and (not isinstance(buffer_rows, int) or buffer_rows < 2):
        raise ValueError(f"buffer_rows must be a whole number of at least 2, not {buffer_rows!r}.")
    settings: dict[str, Any] = {"per_process": per_process, "buffer_rows": buffer_rows}
    paths = [source] if _is_path(source) else source
    if isinstance(paths, list | tuple) and all(map(_is_path, paths)):
        return Stream(ChunkSource(files=list_files(paths), options=options, **settings))
    if options:
        raise TypeError(f"{', '.join(options)}= applies only to a stream of files.")
    if isinstance(source, Iterator):
        return Stream(ChunkSource(lambda: source, rereadable=False, **settings))
    if isinstance(source, tuple) or hasattr(source, "shape") or _is_one_frame(source):
        return Stream(ChunkSource(lambda: [source], in_memory=True, **settings))
    if callable(source):
        return Stream(ChunkSource(source, **settings))
    if isinstance(source, Iterable):
        return Stream(ChunkSource(lambda: source, **settings))
    raise TypeError(
        f"A stream's source must be paths, or a function that returns an iterator of frames or "
        f"(X, y) pairs, not {type(source).__name__}."
    )


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_one_frame(source: object) -> bool:
    return is_frame(source) and not isinstance(source, list)
