"""What the commands read: models, and tables either whole or as streams."""

import os
from argparse import Namespace
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

import jaxreg

from .._data.files.formats import Content
from .._data.files.reader import Reader
from .._data.streams.listing import File, first_with_rows, list_files, reader_of
from .._data.streams.opening import stream
from .._model.model import Model
from .._runtime.messages import listing
from .settings import given

READ_FLAGS = "encoding separator decimal dates header names skip na_values text sheet index"
LARGE_BYTES = 256 << 20
"""A file is streamed if it is thought to hold more than this."""

_PACKING_RATIO = 4


def read_options(args: Namespace) -> dict[str, Any]:
    options = given(args, READ_FLAGS)
    if len(options.get("names", ())) == 1:
        options["names"] = options["names"][0].split(",")
    return options


def load_model(path: str) -> Model:
    model = jaxreg.load(path)
    if not isinstance(model, Model):
        raise ValueError(f"{path} holds moments, not a model; in Python, fit(moments) makes one.")
    if np.ndim(model.center) != 1:
        raise ValueError(f"{path} holds many fits; save one of them by itself.")
    return model


def named(wanted: Sequence[str] | None, known: Sequence[str], asker: str) -> list[str]:
    """The columns that were asked for, each by itself or several with commas between."""
    found = []
    for name in wanted or ():
        parts = [name] if name in known else [part.strip() for part in name.split(",")]
        if unknown := [part for part in parts if part not in known]:
            spellings = {other.casefold(): other for other in known}
            close = get_close_matches(unknown[0].casefold(), spellings, n=1)
            hint = f" Did you mean {spellings[close[0]]!r}?" if close else ""
            raise ValueError(
                f"There is no column {unknown[0]!r}, which {asker} needs.{hint} The columns as "
                f"read are {listing(known, most=100)}. If they look wrong, see --encoding, "
                f"--header and --names."
            )
        found += parts
    return found


@dataclass(frozen=True)
class Input:
    """The table in some files."""

    paths: Sequence[str]
    """Files, folders or patterns, as they were given."""
    files: list[File]
    options: Any
    columns: list[str]
    index: list[str]
    """The columns that only label the rows. They are used only if they are asked for."""
    is_streamed: bool
    reader: Reader
    """The one that read the header."""

    @classmethod
    def of(
        cls, args: Namespace, paths: Sequence[str], streamed: bool | None, whole: str = ""
    ) -> "Input":
        """`whole` names whatever needs the rows in memory."""
        for path in paths:
            if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
                raise ValueError(f"{path} is a pipe or a device; save the rows to a file first.")
        options: Any = read_options(args)
        files = list_files(paths)
        texts = options.pop("text", None)
        reader = reader_of(files, options)
        columns, index = reader.header(first_with_rows(files, options).path)
        options["text"] = named(texts, index + columns, "--text")
        columns += [name for name in files[0].partition if name not in columns + index]
        several = len(files) > 1 or bool(files[0].partition)
        if several and streamed is False:
            raise ValueError("Several files are always streamed; leave out --no-stream.")
        if whole and (several or streamed):
            raise ValueError(f"{whole} needs all rows in memory: one file, and no --stream.")
        streamed = False if whole else streamed
        streamed = several or (_is_large(files[0].path) if streamed is None else streamed)
        return cls(paths, files, options | {"index": False}, columns, index, streamed, reader)

    @property
    def file_names(self) -> list[str]:
        return [file.path for file in self.files]

    def named(self, wanted: Sequence[str] | None, asker: str) -> list[str]:
        return named(wanted, [*self.index, *self.columns], asker)

    def read(self, codes: Collection[Any] = ()) -> Any:
        """A stream, or else a frame that has its `codes` as written. Rows go by their positions."""
        if self.is_streamed:
            return stream(list(self.paths), **self.options)
        return self.read_alike(self.files[0].path, codes)

    def read_alike(self, path: str, codes: Collection[Any]) -> pd.DataFrame:
        """Any one file, whole, with the reading flags of this table."""
        return self.reader.afresh(self.options, codes).whole(path)

    def first_rows(
        self, columns: Sequence[str] | None = None, codes: Collection[Any] = ()
    ) -> pd.DataFrame:
        reader = reader_of(self.files, self.options, codes)
        return next(first_with_rows(self.files, self.options).frames(columns, reader))


def _is_large(path: str) -> bool:
    content = Content(path)
    if content.format not in ("text", "Parquet"):  # The others can only be read whole.
        return False
    is_packed = content.is_packed or content.format == "Parquet"
    return os.path.getsize(path) * (_PACKING_RATIO if is_packed else 1) > LARGE_BYTES
