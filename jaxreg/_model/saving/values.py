"""Records become JSON and named arrays, and back. Only what `RECORDS` lists is ever built."""

import math
import sys
from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.losses import Loss
from .migrations import migrated
from .records import OPTIMIZERS, RECORDS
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
            key: part(key, getattr(value, key)) for key in RECORDS[name].fields
        }
    if isinstance(value, Loss):
        return to_json(UnsavedLoss.of(value), arrays, place)
    if callable(value) or callable(getattr(value, "init", None)):
        optax = sys.modules.get("optax")
        name = next((name for name in OPTIMIZERS if getattr(optax, name, None) is value), None)
        return {"optax": name} if name else to_json(UnsavedFunction.of(value), arrays, place)
    if isinstance(value, tuple | list):
        return [part(*item) for item in enumerate(value)]
    raise TypeError(f"The model's {place} is a {type(value).__name__}, which cannot be saved.")


def from_json(saved: Any, read_array: Callable[[str], np.ndarray], version: int) -> Any:
    """The inverse of `to_json`, with tuples for lists and NumPy's arrays for JAX's."""
    match saved:
        case list():
            return tuple(from_json(item, read_array, version) for item in saved)
        case {"array": str(name), "dtype": dtype}:
            array = read_array(name)
            return (array.astype(jnp.bfloat16) if dtype == "bfloat16" else array)[()]
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case {"optax": name} if name in OPTIMIZERS:
            import optax

            return getattr(optax, name, UnsavedFunction(f"optax.{name}"))
        case {"type": str(name)} if name in RECORDS:
            parts = {k: from_json(v, read_array, version) for k, v in saved.items() if k != "type"}
            return _build(name, migrated(name, parts, version))
        case dict():
            raise ValueError(f"it holds an unknown record, {str(saved)[:60]!r}")
    return saved


def _build(name: str, parts: dict[str, Any]) -> Any:
    cls, known = RECORDS[name]
    if is_dataclass(cls):
        parts = {f.name: f.default for f in fields(cls) if f.default is not MISSING} | parts
    if odd := parts.keys() ^ set(known):
        raise ValueError(f"its {name} has a missing or unknown field, {min(odd)!r}")
    if not is_dataclass(cls):
        return cls(**parts)
    # A constructor would refuse the many rates or starts that a model from vmap has.
    record = object.__new__(cls)
    vars(record).update(parts)
    return record
