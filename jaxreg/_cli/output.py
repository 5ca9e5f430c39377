"""What the commands write: CSV, JSON and pictures, and never over what they read."""

import json
import math
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from .._data.files.writing import replacing
from .._model.display import printable

_FORMULA = re.compile(r"[\t\r\n]|\s*[=@＝＠＋－]|\s*[+-](?!\d+([.,]\d+)*([eE][+-]?\d+)?\Z)")
_IMAGES = ("png", "svg", "pdf", "jpg", "jpeg", "webp")


def check_outputs(outputs: Iterable[str | None], inputs: Iterable[str | Path | None]) -> None:
    """Refuse, before any work is done, a file that cannot be written or that is in use."""
    read = [Path(name).expanduser() for name in inputs if name]
    written: set[Path] = set()
    for name in filter(None, outputs):
        path = Path(os.path.realpath(os.path.expanduser(name)))
        if path.is_file() and any(other.exists() and path.samefile(other) for other in read):
            raise ValueError(f"{name} is an input of this command; write to another file.")
        if path in written:
            raise ValueError(f"{name} is given for two results; write each to its own file.")
        if path.is_dir() or not path.parent.is_dir():
            fault = "is a folder" if path.is_dir() else "is in a folder that does not exist"
            raise ValueError(f"{name} {fault}; give the name of a file to write.")
        written.add(path)


def write_csv(frames: Iterable[pd.DataFrame], file: BinaryIO) -> None:
    """UTF-8, with every digit of the numbers, and text that no spreadsheet takes for a formula."""
    safe = (lambda text: printable(_inert(text))) if file.isatty() else _inert
    for number, frame in enumerate(frames):
        if number == 0:
            header = (_quoted(safe(str(name))) for name in frame.columns)
            file.write(",".join(header).encode() + b"\n")
        columns = [_column(values, safe) for _, values in frame.items()]
        table, text = pa.table(columns, names=[""] * len(columns)), pa.BufferOutputStream()
        pyarrow.csv.write_csv(table, text, pyarrow.csv.WriteOptions(include_header=False))
        file.write(text.getvalue())


def _column(values: pd.Series, safe: Callable[[str], str]) -> pa.Array:
    if values.dtype.kind in "fiu":
        return pa.array(values)
    codes, distinct = pd.factorize(values)
    texts = pa.array([safe(text) for text in distinct.astype(str)], pa.string())
    return texts.take(pa.array(codes, mask=codes < 0))


def _inert(text: str) -> str:
    """
    >>> [_inert(text) for text in ("=1+1", "-5", "-5+A1", "a=b")]
    ["'=1+1", '-5', "'-5+A1", 'a=b']
    """
    return f"'{text}" if _FORMULA.match(text) else text


def _quoted(name: str) -> str:
    return name if re.fullmatch(r"[\w .\[\]]*", name) else '"{}"'.format(name.replace('"', '""'))


def print_json(report: dict[str, Any]) -> None:
    print(json.dumps(_plain(report), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict | pd.Series):
        return {str(name): _plain(item) for name, item in value.items()}
    if hasattr(value, "tolist"):
        value = np.asarray(value).tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def check_image(path: str | None) -> None:
    if path is None:
        return
    from ..plot._canvas import require_matplotlib

    require_matplotlib()
    if Path(path).suffix[1:].lower() not in _IMAGES:
        raise ValueError(f"--plot needs a file that ends in .png, .svg or .pdf, not {path!r}.")


def write_image(panels: Sequence[Callable[..., Any]], path: str) -> None:
    """One picture of these plots, each called with its `ax`. It needs no display."""
    from matplotlib.figure import Figure

    n_columns = len(panels) if len(panels) <= 3 else math.ceil(len(panels) / 2)
    n_rows = math.ceil(len(panels) / n_columns)
    figure = Figure((5.6 * n_columns, 4.4 * n_rows), layout="constrained")
    # Each in its own subfigure, so that the long names of one do not squeeze its neighbours.
    parts = figure.subfigures(n_rows, n_columns, squeeze=False).flat
    for draw, part in zip(panels, parts, strict=False):
        draw(ax=part.subplots())
    with replacing(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower(), dpi=130)
