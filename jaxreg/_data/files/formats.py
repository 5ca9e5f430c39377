"""A file's format, told by its first bytes once any compression is undone."""

import bz2
import gzip
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import IO

import pyarrow as pa

from ..._runtime.messages import InputError

DAMAGE = (EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
"""What the decompressors raise for a damaged file, besides OSError."""

_ZIP = rb"PK\x03\x04"
_COMPRESSIONS: dict[bytes, Callable[[str], object]] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9]1AY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(path, compression="zstd"),
}
_FORMATS = {
    "Parquet": rb"PAR1[\x00\x15]",
    "workbook": _ZIP + rb"|\xd0\xcf\x11\xe0",
    "Stata": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01",
    "JSON": rb'(\xef\xbb\xbf)?\s*(\[\s*[\[{\]]|\{\s*")',
}
_WORKBOOK_PARTS = {"[Content_Types].xml", "mimetype"}


class Content:
    """The bytes of a local file, which may be compressed or be the one file in a zip archive."""

    def __init__(self, path: str) -> None:
        self.path = os.path.expanduser(path)
        if os.path.exists(self.path) and not os.path.isfile(self.path):
            raise InputError("this is a folder or a pipe. Pass the path of one file.")
        with open(self.path, "rb") as file:
            start = file.read(8)
        self._unpack = next((f for key, f in _COMPRESSIONS.items() if re.match(key, start)), None)
        if re.match(_ZIP, start) and not _is_workbook(self.path):
            self._unpack = _open_member
        with self.open() as file:
            start = file.read(256)
        self.format = next((name for name, key in _FORMATS.items() if re.match(key, start)), "text")

    @property
    def is_packed(self) -> bool:
        return self._unpack is not None

    def open(self) -> pa.NativeFile:
        """The bytes, to be read in order."""
        if self._unpack is None:
            return pa.OSFile(self.path)
        file = self._unpack(self.path)
        return file if isinstance(file, pa.NativeFile) else pa.PythonFile(file, mode="r")

    def open_seekable(self) -> pa.NativeFile:
        """The bytes, to be read in any order."""
        if self._unpack is None:
            return self.open()
        with self.open() as file:
            return pa.BufferReader(file.read())


def _is_workbook(path: str) -> bool:
    with zipfile.ZipFile(path) as archive:
        return not _WORKBOOK_PARTS.isdisjoint(archive.namelist())


def _open_member(path: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        # macOS adds a hidden file for each that it packs.
        files = [info.filename for info in archive.infolist() if not info.is_dir()]
        files = [name for name in files if not PurePosixPath(name).name.startswith(".")]
        if len(files) != 1:
            raise ValueError(
                f"this zip archive holds {len(files)} files, {files[:10]}. Unzip it, and pass the "
                "one with the table."
            )
        try:
            return archive.open(files[0])
        except RuntimeError as error:  # It is encrypted, or packed by a rare method.
            raise ValueError(f"this zip archive cannot be opened ({error}). Unzip it.") from error
