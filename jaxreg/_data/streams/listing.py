"""The files that a path, a pattern or a partitioned folder stands for."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

from ..files import NoRows, ReadOptions

if TYPE_CHECKING:
    from ..files.reader import Reader

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_WILDCARD = re.compile(r"[*?[]")


class File(NamedTuple):
    path: str
    partition: dict[str, str | None]
    """The columns that its folders name, as in `year=2024/`."""

    def frames(self, columns: Sequence[Any] | None, reader: "Reader") -> Iterator[Any]:
        """Its rows in chunks, with these columns or else all."""
        stored = columns
        if columns is not None and self.partition:
            names = reader.header(self.path)[0]
            stored = [c for c in columns if c not in self.partition or c in names] or names[:1]
        for frame in reader.chunks(self.path, stored):
            for name, value in self.partition.items():
                if name not in frame and (columns is None or name in columns):
                    frame[name] = value
            yield frame

    def stamp(self) -> tuple[int, int]:
        """What changes when the file is written."""
        status = os.stat(self.path)
        return status.st_size, status.st_mtime_ns


def list_files(paths: Iterable[str | os.PathLike[str]]) -> list[File]:
    """In the order given, and by name within each pattern or folder."""
    return [file for path in paths for file in _files(os.path.expanduser(path))]


def reader_of(
    files: Sequence[File],
    options: ReadOptions,
    codes: Collection[str] = (),
    every_row: bool = False,
) -> "Reader":
    """A reader of these files as one table. It is made here, as it brings in pandas and Arrow."""
    from ..files.reader import Reader

    return Reader([file.path for file in files], options, codes, every_row)


def first_with_rows(files: Sequence[File], options: ReadOptions) -> File:
    """The first file that is more than a header, or else the last."""
    for file in files[:-1]:
        with suppress(NoRows):
            reader_of([file], options).header(file.path)
            return file
    return files[-1]


def is_header_of(names: Sequence[str], files: Sequence[File], options: ReadOptions) -> bool:
    """Whether these files have such columns, which shows that a lone row of words is no data."""
    options = options | {"names": None, "text": None, "index": False}
    columns, _ = reader_of(files, options).header(first_with_rows(files, options).path)
    return set(names) <= set(columns)


def _files(path: str) -> list[File]:
    if os.path.isfile(path):
        return [File(path, {})]
    if os.path.isdir(path):
        root, matches = Path(path), [path]
    else:
        root, matches = Path(path), sorted(glob.glob(path, recursive=True))
        while _WILDCARD.search(str(root)):
            root = root.parent
    found = dict.fromkeys(file for match in matches for file in _below(Path(match)))
    places = {file: file.relative_to(root).parts for file in found}
    # Spark and its kin keep their own records under such names, beside the data.
    data = [
        file
        for file, parts in places.items()
        if not any(part[0] in "._" and "=" not in part for part in parts)
    ]
    # A file that links also lead to counts once, and by its own path if that is among them.
    own, by_target = root.resolve(), dict[Path, Path]()
    for file in data:
        target = file.resolve()
        if target not in by_target or target == own.joinpath(*places[file]):
            by_target[target] = file
    kept = set(by_target.values())
    files = [File(str(file), _partition(places[file][:-1])) for file in data if file in kept]
    if not files:
        raise FileNotFoundError(f"There is no file to read at {path!r}.")
    return files


def _below(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    files: list[Path] = []
    entered: set[Path] = set()
    for folder, inner, names in os.walk(path, onerror=_raise, followlinks=True):
        entered.add(Path(folder).resolve())
        links = (name for name in inner if Path(folder, name).is_symlink())
        again = {name for name in links if Path(folder, name).resolve() in entered}  # Or a circle.
        inner[:] = [name for name in inner if name not in again]
        files += (Path(folder, name) for name in names)
    return sorted(files)


def _raise(error: OSError) -> None:
    raise error


def _partition(folders: Sequence[str]) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(name): None if text == _NO_VALUE else unquote(text) for name, text in pairs}
