"""Rows in the terms of a fitted model, ready for kernels that apply it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from .._core.block import Batch, Block
from .._core.design import Design, WithIntercept, centred
from .._core.loss import Loss
from .._core.rows import Rows
from .._core.step import linear_prediction
from .._data.counts import check_counts
from .._data.dataset import Dataset
from .._data.faults import find_fault
from .._data.inputs import is_streamed, matching_data
from .._data.options import DataOptions, Roles, role_of
from .._data.placement import Placement, place
from .._data.schema import is_frame
from .._runtime.messages import InputError
from .._runtime.pytrees import cast, is_traced, pytree, static
from .model import Model


@pytree
class Predictor:
    """All of a model that prediction needs."""

    center: jax.Array
    theta: jax.Array
    """For the features less `center`."""
    loss: Loss
    transform: str | None = static(default=None)
    """That of a formula's target."""

    @classmethod
    def of(cls, center: Any, coef: Any, at_center: Any, model: Model, placement: Placement) -> Self:
        """From numbers like the model's, which may be those of many, stacked."""
        xp: Any = np if placement.on_host else jnp
        columns, origin = placement.columns, placement.origin.X
        last = xp.asarray(at_center).reshape(*np.shape(center)[:-1], 1, -1)
        theta = xp.concatenate(
            [xp.asarray(coef).reshape(*np.shape(center), last.shape[-1]), last], axis=-2
        )
        center = columns.padded((jnp if is_traced(center) else np).asarray(center), -1)
        return cls(
            center if origin is None else center - origin,
            columns.padded(theta, -2),
            model.loss,
            model.transform,
        )

    def in_own_units(self, values: jax.Array) -> jax.Array:
        return undone(self.transform, values, jnp)

    def mean(self, linear: jax.Array) -> jax.Array:
        """What `predict` gives."""
        return self.in_own_units(cast(self.loss, linear.dtype).mean(linear))

    def batch(self, block: Block[Design]) -> Batch:
        X = WithIntercept(centred(block.X, self.center.astype(block.y.dtype)), True)
        return replace(block, X=X)  # type: ignore[arg-type, return-value]

    def linear(self, block: Block[Design]) -> jax.Array:
        return linear_prediction(self.batch(block), self.theta.astype(block.y.dtype))


@dataclass(frozen=True)
class NewRows:
    """Use them inside `placement.scope()`."""

    data: Dataset
    placement: Placement
    rows: Rows
    predictor: Predictor

    @classmethod
    def of(cls, model: Model, data: Dataset, may_move: bool = True, as_dense: bool = False) -> Self:
        table, coef = data.outline, model.coef
        table.check_outputs(model.loss, coef.shape[1] if coef.ndim == 2 else 1)
        placement = place(table, data.coding, coef, also=(coef.dtype,), as_dense=as_dense).centred(
            table, may_move
        )
        model = model if table.y is None else replace(model, loss=model.loss.refreshed())
        with placement.scope():
            predictor = Predictor.of(model.center, coef, model.at_center, model, placement)
        return cls(data, placement, data.rows(placement), predictor)

    def projected(self) -> Self:
        """The quickest form for kernels that use X only in `predictor.linear`."""
        center, theta = self.predictor.center, self.predictor.theta
        if not self.placement.on_host or (rows := self.rows.projected(center, theta[:-1])) is None:
            return self
        kept: Any = np.vstack([np.ones_like(theta[-1]), theta[-1]])
        return replace(
            self, rows=rows, predictor=replace(self.predictor, center=center[:1] * 0, theta=kept)
        )

    def map(self, kernel: Callable[..., jax.Array], *args: Any) -> Any:
        """`kernel(block, predictor, *args)` for each row."""
        return self.rows.map(kernel, self.predictor, *args)

    def raise_fault(self) -> None:
        """Name the bad value, if there is one: a result can also overflow by itself."""
        table = self.data.outline
        if fault := find_fault(
            table, self.data.coding.schema, None if table.y is None else self.predictor.loss
        ):
            raise fault


def undone(transform: str | None, values: Any, xp: Any) -> Any:
    """By the plain inverse. No root is negative, so such a prediction counts as 0."""
    if transform == "sqrt":
        return xp.maximum(values, 0) ** 2
    if transform in ("log2", "log10"):
        return float(transform[3:]) ** values
    return (
        values if transform is None else xp.exp(values) if transform == "log" else xp.expm1(values)
    )


def data_for(
    model: Model, X: Any, options: DataOptions, has_y: bool = True, has_weights: bool = False
) -> Dataset:
    """Match rows to a model. The roles that they are to have default to the columns of the fit."""
    require_one_model(model)
    check_counts(options.roles._replace(y=model.formula), model.loss)
    roles, defaults = known_terms(model, X, options.roles, has_y), default_roles(model)
    defaults = Roles(defaults.y if has_y else None, defaults.weights if has_weights else None)
    return matching_data(X, options.with_roles(roles), model.coding, defaults, has_y)


def usual_missing(model: Model) -> str:
    """Where rows are only described, a frame's incomplete ones are left out."""
    return "drop" if model.schema else "raise"


def default_roles(model: Model) -> Roles:
    """The columns that had a role in training."""
    if (schema := model.schema) is None:
        return Roles()
    target: Any = (
        list(schema.target)
        if model.coef.ndim == 2 and isinstance(schema.target, tuple)
        else schema.target
    )
    offset = schema.offset
    if (formula := schema.formula) is not None:
        target, offset = (
            role_of(formula.target),
            offset if formula.offset is None else role_of(formula.offset),
        )
    return Roles(target, schema.weights, offset, schema.exposure, schema.trials)


def known_terms(model: Model, X: Any, given: Roles, has_y: bool = True) -> Roles:
    """With the offset, exposure and trials that new rows need, from the columns that the fit named.

    If the fit had only one of the first two, either stands for it. `offset=0` leaves out both.
    """
    made, defaults = model.provenance, default_roles(model)
    needed = {"offset": made.has_offset, "exposure": made.has_exposure}
    is_zero = isinstance(given.offset, int | float) and given.offset == 0
    has_one = given.offset is not None or given.exposure is not None
    if is_zero or (has_one and not all(needed.values())):
        needed = {}
    needed["trials"] = made.has_trials and has_y
    for role in (role for role, needs in needed.items() if needs and getattr(given, role) is None):
        if (name := getattr(defaults, role)) is None or not (is_frame(X) or is_streamed(X)):
            rates = ", or `offset=0` to leave it out, which after a log link gives rates"
            raise InputError(
                "The model was fitted with {what}, which these rows lack. Pass `{option}=` for them"
                + f"{rates * (role != 'trials')}.",
                what=role if role == "trials" else f"an {role}",
                option=role,
            )
        given = given._replace(**{role: name})
    return given


def require_one_model(model: Model) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"The first argument must be a fitted Model, not {type(model).__name__}.")
    if model.center.ndim != 1:
        raise InputError(
            "This model holds many fits; use jax.vmap over it, or pick one, as in models[0]."
        )
