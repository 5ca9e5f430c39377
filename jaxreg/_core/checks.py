"""Checks on settings, which may be numbers or traced values."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._runtime.messages import InputError
from .._runtime.pytrees import is_traced


def require(value: Any, condition: Callable[[Any], Any], message: str) -> Any:
    """Raise if a concrete `value` fails `condition`. For a traced one, return whether it passes."""
    if is_traced(value):
        return condition(value).all()
    if not np.all(condition(np.asarray(value))):
        raise InputError(message + ", not {value}.", value=value)
    return True


def is_labelled(values: object) -> bool:
    """Whether these numbers go by name: a dict, or a Series with an index of its own."""
    if hasattr(values, "iloc") and np.ndim(values) == 1:  # type: ignore[arg-type]
        return list(values.index) != list(range(len(values)))  # type: ignore[attr-defined, arg-type]
    return isinstance(values, Mapping)


def unmasked(values: Any) -> np.ndarray:
    """A plain array, with NaN for whatever was masked."""
    if not np.ma.is_masked(values):
        return np.asarray(values)
    is_text = values.dtype.kind in "OU"
    return values.astype(object if is_text else np.result_type(values.dtype, "f4")).filled(np.nan)
