"""What a table's columns are called, and which of them only label the rows."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence

import pandas as pd

from ..._runtime.messages import InputError

Index = dict[str, str | None]
"""Each column that labels the rows, and its name as an index."""

UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__")
# These say "this labels the row". The second kind may also name a real quantity.
LABEL_NAMES = re.compile(r"id|row(id|names?|num|number|no)|序号|编号|番号")
COUNTER_NAMES = re.compile(
    r"|no|nr|num|order|instant|index|idx|row|obs|observation|case|record|s[lr]?no|serial(no)?"
)


def name_columns(header: Sequence[str], names: Sequence[str] | None = None) -> list[str]:
    """The user's `names`, or else x3 for a third column that has none, and a.1 for a second a."""
    if names is not None:
        if isinstance(names, str) or not len(set(names)) == len(names) == len(header):
            raise InputError(
                "`names=` must list {count} different names, but is {names!r}.",
                count=len(header),
                names=names,
            )
        return list(names)
    found: dict[str, None] = {}
    written = set(header)
    for j, cell in enumerate(header):
        name = stem = unicodedata.normalize("NFC", cell) if cell.strip() else f"x{j + 1}"
        copies = 0
        while name in found or (name != cell and name in written):
            copies += 1
            name = f"{stem}.{copies}"
        found[name] = None
    return list(found)


def find_index(header: Mapping[str, str], sample: Callable[[str], pd.Series]) -> Index:
    """The columns that only label the rows, from each one's cell of the header and first rows."""
    index: Index = {}
    for j, (name, cell) in enumerate(header.items()):
        word = re.sub(r"[\W_]", "", cell).lower()
        unnamed = UNNAMED.fullmatch(cell.strip())
        if not (unnamed or LABEL_NAMES.fullmatch(word) or COUNTER_NAMES.fullmatch(word)):
            continue
        column = sample(name)
        numeric = column.dtype.kind in "if"
        whole = numeric and not column.hasnans and (column % 1 == 0).all()
        counts = whole and (column.diff()[1:] == 1).all()
        if unnamed and (j == 0 or cell.strip()):
            labels = whole or (not numeric and column.is_unique)
        elif LABEL_NAMES.fullmatch(word):
            labels = (whole or not numeric) and column.is_unique and (counts or len(column) > 1)
        else:
            labels = counts and len(column) > 0 and (column.iloc[0] in (0, 1) or len(column) > 2)
        if labels:
            index[name] = None if unnamed else name
    return index if len(index) < len(header) else {}
