"""Applying a model to new rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any, Literal, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from .._core.block import Block, Params
from .._core.design import centred
from .._core.entry import in_usual_modes
from .._core.losses import Loss, Multinomial
from .._core.pytrees import cast, is_traced, pytree
from .._core.rows import Rows
from .._data.faults import find_fault
from .._data.narrowing import (
    centred_features,
    feature_origin,
    weight_unit,
    with_weights_over,
    would_narrow,
)
from .._data.placement import Placement, place
from .._data.schema import is_frame
from .._data.streams.reading import Reading
from .._data.streams.sources import Stream
from .inputs import Data, check_outputs, matching_data
from .model import Model
from .streams.data import codes_of, columns_in_use
from .streams.surveys import Roles

T = TypeVar("T")


@singledispatch
@in_usual_modes
def predict(
    model: Model,
    X: Any,
    *,
    offset: Any = None,
    unseen: Literal["raise", "average"] = "raise",
    output: Literal["mean", "linear", "label"] = "mean",
) -> Any:
    """The prediction for each row of X, in y's original units.

    Args:
        model: The result of `fit` or `load`.
        X: An array in the training order of columns, or a frame with their names. A dict is one
            row, and so is a flat sequence, whose prediction has no row axis. For a `stream`, all
            the predictions are held in memory; its `map` gives them chunk by chunk.
        offset: The known term of the linear prediction. If the fit named a column as its offset,
            that is the default. After any other offset it must be given; 0 leaves it out.
        unseen: For a level that training did not see, "raise", or use the "average" level.
        output: "mean" is the expected y, so probabilities for a classifier: of `classes[1]` for
            `Logistic`. "linear" comes before the link, and "label" is the likeliest class.
    """
    if output not in KERNELS:
        raise ValueError(f"output must be 'mean', 'linear' or 'label', not {output!r}.")
    if output == "label" and not model.loss.classifies:
        raise ValueError("output='label' needs a model fitted with Logistic() or Multinomial().")
    if isinstance(X, Stream):
        return _predict_stream(model, X, offset=offset, unseen=unseen, output=output)
    X = np.asarray(X) if isinstance(X, int | float) else X
    one_row = getattr(X, "ndim", None) == 0 or is_one_row(model, X)
    new = new_rows(model, as_one_row(X) if one_row else X, offset=offset, unseen=unseen)
    with new.placement.scope():
        values = new.map(KERNELS[output])
        if new.placement.kind != "traced" and not _all_finite(values):
            new.raise_fault()
        if model.coef.ndim == 1 or (output == "label" and isinstance(model.loss, Multinomial)):
            values = values[:, 0]
        values = values[0] if one_row else values
        if output == "label":
            return labels_of(model.classes, values, new.placement)
        return values if new.placement.kind == "numpy" else new.placement.results(values)


def _predict_stream(model: Model, stream: Stream, *, offset: Any, **options: Any) -> np.ndarray:
    require_one_model(model)
    Roles(offset=offset).check(stream.source)
    columns = columns_in_use(model.schema, offset := offset_for(model, stream, offset))
    reading = Reading(stream.source, columns, codes_of(model.schema), every_row=True)
    parts = list(reading.each(lambda chunk: predict(model, chunk.X, offset=offset, **options)))
    if parts:
        return np.concatenate(parts)
    return np.zeros((0, *(() if options["output"] == "label" else model.coef.shape[1:])))


def default_roles(model: Model) -> Roles:
    """The columns that were y, the weights and the offset in training."""
    if (schema := model.schema) is None:
        return Roles()
    several = model.coef.ndim == 2 and isinstance(schema.target, tuple)
    return Roles(list(schema.target) if several else schema.target, schema.weights, schema.offset)  # type: ignore[arg-type]


def offset_for(model: Model, X: Any, offset: Any) -> Any:
    """The offset of new rows: the one given, or else the column that the fit named."""
    if offset is not None or not model.provenance.has_offset:
        return offset
    if (name := default_roles(model).offset) is not None and (is_frame(X) or isinstance(X, Stream)):
        return name
    raise ValueError(
        "The model was fitted with an offset, which these rows lack. Pass offset= for them, or "
        "offset=0 to leave it out, which after a log link gives rates."
    )


def target_for(model: Model, X: Any, y: Any) -> Any:
    """The target of new rows: the one given, or else the column that the fit named."""
    y = default_roles(model).y if y is None and is_frame(X) else y
    if y is None:
        raise (ValueError if model.schema and is_frame(X) else TypeError)(
            "y is missing; pass the target's values, or the name of its column in X. A model looks "
            "up only a column that the fit was given by name."
        )
    return y


def require_one_model(model: Model) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"The first argument must be a fitted Model, not {type(model).__name__}.")
    if model.center.ndim != 1:
        raise ValueError("This model holds many fits; use jax.vmap over it, or pick one of them.")


@pytree
class Predictor:
    """All of a model that prediction needs. One array, as each argument of a kernel costs time."""

    numbers: jax.Array
    """The centre beside the coefficients, above one row with the level."""
    loss: Loss

    @classmethod
    def of(cls, center: Any, coef: Any, level: Any, loss: Loss) -> Self:
        """From a model's numbers, which may be those of many, stacked."""
        xp: Any = _arrays(coef)
        center = xp.asarray(center)[..., None]
        level = xp.asarray(level).reshape(*center.shape[:-2], 1, -1)
        coef = xp.asarray(coef).reshape(*center.shape[:-1], level.shape[-1])
        rows = [xp.concatenate(pair, axis=-1) for pair in ((center, coef), (level[..., :1], level))]
        return cls(xp.concatenate(rows, axis=-2), loss)

    def linear(self, block: Block) -> jax.Array:
        numbers = self.numbers.astype(block.y.dtype)
        center, params = numbers[:-1, 0], Params(numbers[:-1, 1:], numbers[-1, 1:])
        return replace(block, X=centred(block.X, center)).linear(params)


@dataclass(frozen=True)
class NewRows:
    """Rows in a model's terms, ready for kernels. Use them inside `placement.scope()`."""

    data: Data
    placement: Placement
    rows: Rows
    predictor: Predictor
    weight_unit: Any = None
    """What the weights of `rows` were divided by, if anything."""

    def map(self, kernel: Callable[..., jax.Array], *args: Any) -> Any:
        """`kernel(block, predictor, *args)` for each row."""
        if self.rows.n_rows == 0:
            empty = jax.eval_shape(kernel, self.rows.whole(), self.predictor, *args)
            return np.zeros(empty.shape, empty.dtype)
        return self.rows.map(kernel, self.predictor, *args)

    def raise_fault(self) -> None:
        """Name the bad value, if there is one: a result can also overflow by itself."""
        loss = None if self.data.table.y is None else self.predictor.loss
        if fault := find_fault(self.data.table, self.data.schema, loss):
            raise fault


def new_rows(model: Model, X: Any, y: Any = None, *, offset: Any = None, **options: Any) -> NewRows:
    """Match rows to a model. The options are those of `matching_data`."""
    require_one_model(model)
    schema, p = model.schema, len(model.center)
    offset = offset_for(model, X, offset)
    data = matching_data(
        schema, model.classes, p, X, y, offset=offset, targets=model.targets, **options
    )
    table, center, coef = data.table, model.center, model.coef
    check_outputs(table, model.loss, coef.shape[1] if coef.ndim == 2 else 1)
    placement = place(table, coef, also=(coef.dtype,))
    if table.n_rows and any(would_narrow(piece, placement.dtype) for piece in table.numbers):
        origin = feature_origin(table, schema, placement.dtype)
        table, center = (
            centred_features(table, schema, origin),
            _arrays(coef).asarray(center) - origin,
        )
    unit = weight_unit(table.weights, placement.dtype)
    rows = placement.rows(with_weights_over(table, unit), schema)
    return NewRows(
        data, placement, rows, predictor_of(model, center, needs_loss=y is not None), unit
    )


def predictor_of(model: Model, center: Any, needs_loss: bool = True) -> Predictor:
    loss = model.loss.refreshed() if needs_loss else model.loss
    return Predictor.of(center, model.coef, model.level, loss)


def _arrays(coef: Any) -> Any:
    return jnp if is_traced(coef) else np


def _linear(block: Block, predictor: Predictor) -> jax.Array:
    return predictor.linear(block)


def _mean(block: Block, predictor: Predictor) -> jax.Array:
    own = predictor.linear(replace(block, offset=None))
    mean = cast(predictor.loss, own.dtype).mean(own if block.offset is None else own + block.offset)
    # A link may map infinity to a finite mean. That is right for the log of an exposure of 0, but
    # would hide a bad feature.
    return jnp.where(jnp.isfinite(own), mean, jnp.nan)


def class_numbers(linear: jax.Array, loss: Loss) -> jax.Array:
    many = isinstance(loss, Multinomial)
    return (linear.argmax(axis=1, keepdims=True) if many else linear > 0).astype(linear.dtype)


def _label(block: Block, predictor: Predictor) -> jax.Array:
    linear = predictor.linear(block)
    finite = jnp.isfinite(linear).all(axis=1, keepdims=True)
    return jnp.where(finite, class_numbers(linear, predictor.loss), jnp.nan)


KERNELS = {"mean": _mean, "linear": _linear, "label": _label}


def labels_of(labels: Any, numbers: Any, placement: Placement) -> Any:
    classes = np.array(labels)
    if placement.kind == "numpy" or classes.dtype.kind == "U":
        return classes[np.asarray(numbers, np.intp)]
    return jnp.asarray(classes)[jnp.asarray(numbers, jnp.int32)]


def _all_finite(values: Any) -> bool:
    return bool((np if isinstance(values, np.ndarray) else jnp).isfinite(values).all())


def as_one_row(X: Any) -> Any:
    return X[None] if hasattr(X, "ndim") else [X]


def is_one_row(model: Model, X: Any) -> bool:
    if not isinstance(model, Model) or is_frame(X):
        return False
    if isinstance(X, list | tuple):
        flat = bool(X) and np.ndim(X[0]) == 0
    else:
        flat = getattr(X, "ndim", None) == 1
    return flat and (len(model.schema.columns) if model.schema else model.center.shape[-1]) > 1
