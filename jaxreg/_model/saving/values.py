"""Records become JSON and named arrays, and back. Only what `RECORDS` lists is ever built."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.loss import Loss
from ..._solvers.descent.optimizers import KNOWN_OPTIMIZERS, factory_name
from .migrations import is_retired, migrated
from .records import RECORDS
from .unsaved import UnsavedFunction, UnsavedLoss

_NAMES = {record.type: name for name, record in RECORDS.items()}


def to_json(value: Any, arrays: dict[str, np.ndarray], place: str = "") -> Any:
    """`value` as plain data. Its arrays are added to `arrays`, each named for its place."""
    if isinstance(value, np.ndarray | np.number | np.bool_ | jax.Array):
        array = np.asarray(value)
        # NumPy's format has no bfloat16, which an optimizer may keep its state in.
        arrays[place] = array.astype(np.float32) if array.dtype == jnp.bfloat16 else array
        return {"array": place, "dtype": array.dtype.name}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value

    def part(name: object, item: Any) -> Any:
        return to_json(item, arrays, f"{place}.{name}" if place else str(name))

    if name := _NAMES.get(type(value)):
        return {"type": name} | {
            key: part(key, own) for key, own in RECORDS[name].write(value).items()
        }
    if isinstance(value, Loss):
        return to_json(UnsavedLoss.of(value), arrays, place)
    if callable(value) or callable(getattr(value, "init", None)):
        name = factory_name(value)
        return {"optax": name} if name else to_json(UnsavedFunction.of(value), arrays, place)
    if isinstance(value, tuple | list):
        if all(type(item) is str for item in value):  # There may be millions of labels.
            return list(value)
        return [part(*item) for item in enumerate(value)]
    raise TypeError(f"The model's {place} is a {type(value).__name__}, which cannot be saved.")


def from_json(saved: Any, read_array: Callable[[str], np.ndarray], version: int) -> Any:
    """The inverse of `to_json`, with tuples for lists and NumPy's arrays for JAX's."""
    match saved:
        case str():
            return saved
        case list():
            return tuple(from_json(item, read_array, version) for item in saved)
        case {"array": str(name), "dtype": dtype}:
            array = read_array(name)
            return (array.astype(jnp.bfloat16) if dtype == "bfloat16" else array)[()]
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case {"optax": name} if name in KNOWN_OPTIMIZERS:
            import optax

            return getattr(optax, name, UnsavedFunction(f"optax.{name}"))
        case {"type": str(name)} if name in RECORDS or is_retired(name, version):
            parts = {k: from_json(v, read_array, version) for k, v in saved.items() if k != "type"}
            current, parts = migrated(name, parts, version)
            return parts if current is None else _build(current, parts)
        case dict():
            raise ValueError(f"it holds an unknown record, {str(saved)[:60]!r}")
    return saved


def _build(name: str, parts: dict[str, Any]) -> Any:
    if odd := parts.keys() ^ set(RECORDS[name].fields):
        raise ValueError(f"its {name} has a missing or unknown field, {min(odd)!r}")
    return RECORDS[name].read(parts)
