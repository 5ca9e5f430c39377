"""The result of a fit."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import jax
import jaxlib
import numpy as np

from .._core.loss import Loss
from .._core.penalties import Penalty
from .._core.status import Status
from .._data.absorbed import FixedEffects
from .._data.coding import Coding
from .._data.schema import Schema
from .._data.terms import Label
from .._runtime.pytrees import is_traced, pytree, static
from .._solvers.solver import Solver
from .._solvers.training import Fitted
from .._version import __version__
from .display import Grid, Page, is_numeric, spelt

_TERMS_SHOWN = 12
_OUTPUTS_SHOWN = 6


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
    has_exposure: bool = False
    has_trials: bool = False
    first_column: int = 0
    """The number of the first column, which an svmlight file may give as 1."""


@cache
def current_provenance(
    scaling: str | None, intercept: bool, dtype: Any, *roles: bool
) -> Provenance:
    versions = ("jaxreg", __version__), ("jax", jax.__version__), ("jaxlib", jaxlib.__version__)
    device = jax.devices()[0].device_kind
    return Provenance(scaling, intercept, dtype.name, device, versions, *roles)


@pytree
class Model(Fitted):
    """A fitted linear model: an immutable pytree, which holds no training rows.

    `coef` and `intercept` are in original units, with shapes `(p,)` and `()`, or `(p, k)` and
    `(k,)` for k targets or classes. `info` tells how the fit went. A model from `jax.vmap` holds
    many fits, of which `models[i]` is one.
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
    fixed: FixedEffects | None = static(default=None)

    @property
    def effects(self) -> dict[Any, Any]:
        """For each absorbed column or combination, a Series of its levels' effects."""
        return {
            own.name: own.series().dropna() for own in (self.fixed.factors if self.fixed else ())
        }

    @property
    def feature_names(self) -> tuple[str, ...]:
        """One name for each coefficient. The columns of an array are x0, x1 and so on."""
        if self.schema is not None:
            return self.schema.feature_names
        return tuple(f"x{j + self.provenance.first_column}" for j in range(self.center.shape[-1]))

    @property
    def params(self) -> Any:
        """The intercept and then the coefficients, by name: a Series, or a DataFrame with a column
        for each target or class."""
        import pandas as pd

        if np.ndim(self.center) != 1:
            raise ValueError("This model holds many fits; pick one, as in models[0].")
        table = pd.DataFrame(term_values(self), term_names(self), output_index(self))
        return table.iloc[:, 0] if self.coef.ndim == 1 else table

    @property
    def formula(self) -> str | None:
        return None if self.coding.formula is None else self.coding.formula.text

    @property
    def transform(self) -> str | None:
        """The function of a formula's target that predictions undo, if any."""
        return (
            None
            if self.coding.formula is None or self.loss.classifies
            else self.coding.formula.transform
        )

    @property
    def coding(self) -> Coding:
        """How new rows become the numbers that the model takes."""
        return Coding(self.schema, self.center.shape[-1], self.classes, self.targets, self.fixed)

    def __len__(self) -> int:
        if np.ndim(self.center) < 2:
            raise TypeError(
                "This model is one fit. Only the many fits of a jax.vmap can be counted or picked."
            )
        return len(self.center)

    def __getitem__(self, index: Any) -> Self:
        """One fit of a `jax.vmap`, or some of them, as from a NumPy array of fits."""
        if len(self) and not is_traced(index):  # JAX would take the nearest, for one out of range.
            np.empty(self.center.shape[:-1], bool)[index]
        return jax.tree.map(lambda leaf: leaf[index], self)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return _described(self).text()

    def _repr_html_(self) -> str:
        return _described(self).html()


def term_names(model: Model) -> list[str]:
    """The intercept, if there is one, under a name that no feature has, and then the features."""
    intercept = "intercept"
    while intercept in model.feature_names:
        intercept = f"({intercept})"
    return [intercept] * model.provenance.intercept + list(model.feature_names)


def term_values(model: Model) -> np.ndarray:
    """A row for each of `term_names`, and a column for each of `output_names`."""
    coef = np.asarray(model.coef).reshape(len(model.center), np.size(model.intercept))
    return np.vstack([np.ravel(model.intercept), coef]) if model.provenance.intercept else coef


def output_index(model: Model) -> Any:
    import pandas as pd

    return pd.Index(output_names(model), tupleize_cols=False)


def output_names(model: Model) -> list[Any]:
    """A label for each column of `coef`: the classes or the targets."""
    count = model.coef.shape[1] if model.coef.ndim == 2 else 1
    target = model.targets
    if model.loss.coupled and model.classes is not None:
        return list(model.classes)
    if model.coef.ndim == 1:
        return ["y" if target is None else target]
    return list(target) if isinstance(target, tuple) else [f"y{i}" for i in range(count)]


def _described(model: Model) -> Page:
    """What was fitted, how it went and the first coefficients. Traced and batched models, and
    those whose leaves `jax.tree.map` has replaced, show only what can be known of them."""
    head = f"Model: {spelt(model.loss)}"
    head += "" if model.penalty is None else f" + {spelt(model.penalty)}"
    head += f" by {type(model.solver).__name__}"
    info = model.info
    numbers = (model.coef, model.intercept, model.center, info.n_rows, info.status)
    if is_traced(numbers):
        return Page(f"{head}, traced, with coef of shape {np.shape(model.coef)}")
    if not all(map(is_numeric, numbers)) or not np.ndim(model.coef) or not np.ndim(model.center):
        return Page(head)
    if model.center.ndim > 1:
        flagged = np.count_nonzero(np.asarray(info.status))
        fits = " × ".join(map(str, model.center.shape[:-1]))
        return Page(
            f"{head}, {fits} fits ({flagged} not OK), with coef of shape {model.coef.shape}"
        )
    head += f", {int(info.n_rows):,} rows, status {Status(int(info.status)).name}"
    page = _with_coefficients(model, head)
    return page._replace(notes=[*page.notes, *absorbed_notes(model)])


def absorbed_notes(model: Model) -> list[str]:
    if (fixed := model.fixed) is None:
        return []
    levels = (
        f"{own.name} ({np.count_nonzero(own.effects == own.effects):,} levels)"
        for own in fixed.factors
    )
    return [f"Absorbed: {', '.join(levels)}.", *left_out_notes(fixed)]


def left_out_notes(fixed: FixedEffects) -> list[str]:
    kinds = {
        "alone in a level": fixed.n_singletons,
        "in a level whose counts are all 0": fixed.n_zero_rows,
    }
    return [
        f"{count:,} row(s) were left out for being {why}." for why, count in kinds.items() if count
    ]


def _with_coefficients(model: Model, head: str) -> Page:
    """After an L1 penalty, those that are not 0 come first."""
    names, outputs, values = term_names(model), output_names(model), term_values(model)
    is_zero: Any = ~values.any(axis=1) & (model.penalty is not None and model.penalty.has_l1)
    order = np.argsort(is_zero, kind="stable")
    rows: list[list[Any]] = [["", *outputs[:_OUTPUTS_SHOWN]]] if model.coef.ndim == 2 else []
    rows += [
        [names[i], *(f"{value + 0:.6g}" for value in values[i, :_OUTPUTS_SHOWN])]
        for i in order[:_TERMS_SHOWN]
    ]
    notes, hidden = [], order[_TERMS_SHOWN:]
    if len(hidden):
        zeros = f", of which {is_zero[hidden].sum():,} are 0" if is_zero[hidden].any() else ""
        notes.append(f"and {len(hidden):,} more features in .params{zeros}")
    if outputs[_OUTPUTS_SHOWN:]:
        notes.append(f"and {len(outputs[_OUTPUTS_SHOWN:]):,} more columns in .params")
    return Page(head, [Grid(rows, headed=model.coef.ndim == 2)], notes, model.formula)
