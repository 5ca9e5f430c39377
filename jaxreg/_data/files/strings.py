"""Operations on Arrow arrays of text."""

from collections.abc import Callable, Iterable

import pyarrow as pa
import pyarrow.compute as pc


def matches(cells: pa.Array, pattern: str) -> pa.Array:
    """Whether each cell matches `pattern` from end to end."""
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def among(cells: pa.Array, texts: Iterable[str]) -> pa.Array:
    return pc.is_in(cells, pa.array(list(texts), pa.string()))


def without(cells: pa.Array, texts: Iterable[str]) -> pa.Array:
    """`cells`, with null in place of each of these texts."""
    found = among(cells, texts)
    return (
        pc.if_else(found, pa.scalar(None, pa.string()), cells) if pc.any(found).as_py() else cells
    )


def rewritten(cells: pa.Array, rewrite: Callable[[str], str]) -> pa.Array:
    """`cells` after `rewrite`, which must leave ASCII as it is. It sees each distinct cell once."""
    if pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        return cells
    distinct = pc.unique(cells).drop_null()
    return pc.take(pa.array(map(rewrite, distinct.to_pylist())), pc.index_in(cells, distinct))
