"""The one way in: whatever users pass as X becomes a `Dataset`, to train on or to match a model."""

import os
from os import PathLike
from typing import Any

from .coding import Coding, Matcher, Purpose, learn_table
from .counts import check_counts
from .dataset import Dataset, InMemory
from .options import NO_ROLES, DataOptions, Roles
from .streams.opening import Stream
from .streams.streamed import learn_stream, match_stream
from .streams.tallies import Tally


def training_data(X: Any, options: DataOptions, purpose: Purpose) -> Dataset:
    """The data with a coding that is learned from it. For a stream, this is the first pass."""
    _refuse_path(X)
    check_counts(options.roles, purpose.loss)
    if isinstance(X, Stream | Tally):
        return learn_stream(X, options, purpose)
    return InMemory(*learn_table(X, options, purpose.loss, purpose.baselines))


def matching_data(
    X: Any, options: DataOptions, coding: Coding, defaults: Roles = NO_ROLES, has_y: bool = True
) -> Dataset:
    """New rows in a known coding. A frame's `defaults` serve for the roles that are not given."""
    matcher = Matcher(coding, options, defaults, has_y)
    if isinstance(X, Stream):
        return match_stream(X, matcher)
    require_in_memory(X)
    return InMemory(matcher.table(X, options.roles), coding)


def is_streamed(X: object) -> bool:
    return isinstance(X, Stream | Tally)


def require_in_memory(X: object) -> None:
    _refuse_path(X)
    if is_streamed(X):
        raise TypeError(f"This needs its rows in memory, so pass a frame or an array, not {X!r}.")


def _refuse_path(X: object) -> None:
    if isinstance(X, str) and "~" in X[1:] and not os.path.exists(X):
        raise TypeError(f"The data comes first, and then the formula: fit(frame, {X!r}).")
    if isinstance(X, str | PathLike):
        raise TypeError("X is a path; pass jaxreg.read_frame(path) or jaxreg.stream(path).")
