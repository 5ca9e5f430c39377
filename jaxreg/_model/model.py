"""The result of a fit."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jaxlib

from .._core.losses import Loss
from .._core.penalties import Penalty
from .._core.pytrees import pytree, static
from .._data.schema import Label, Schema
from .._solvers.solver import Solver
from .._solvers.training import Fitted
from .._version import __version__
from .display import describe


@dataclass(frozen=True)
class Provenance:
    """With a model's loss, penalty, solver and key, what it takes to reproduce it."""

    scaling: str | None
    intercept: bool
    dtype: str
    device: str
    versions: tuple[tuple[str, str], ...]
    weighted: bool
    has_offset: bool


@cache
def current_provenance(
    scaling: str | None, intercept: bool, dtype: Any, weighted: bool, has_offset: bool
) -> Provenance:
    versions = ("jaxreg", __version__), ("jax", jax.__version__), ("jaxlib", jaxlib.__version__)
    device = jax.devices()[0].device_kind
    return Provenance(scaling, intercept, dtype.name, device, versions, weighted, has_offset)


@pytree
class Model(Fitted):
    """A fitted linear model: an immutable pytree, which holds no training rows.

    `coef` and `intercept` are in original units, with shapes `(p,)` and `()`, or `(p, k)` and
    `(k,)` for k targets or classes. `info` tells how the fit went.
    """

    loss: Loss
    penalty: Penalty | None
    solver: Solver
    key: jax.Array | None
    """The fit's key as two uint32 words, which is itself a valid `key`."""
    provenance: Provenance = static()
    schema: Schema | None = static()
    """The columns of the training frame, if it was one."""
    classes: tuple[Label, ...] | None = static()
    targets: Label = static()
    """The name that y came with, if any: a tuple of names for a y with a target axis."""

    @property
    def feature_names(self) -> tuple[str, ...]:
        """One name for each coefficient. The columns of an array are x0, x1 and so on."""
        if self.schema is not None:
            return self.schema.feature_names
        return tuple(f"x{column}" for column in range(self.center.shape[-1]))

    def __repr__(self) -> str:
        return describe(self)
