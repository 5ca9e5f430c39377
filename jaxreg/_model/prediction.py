"""Applying a model to new rows."""

from dataclasses import replace
from functools import singledispatch
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from .._core.block import Block
from .._core.loss import Loss
from .._data.dataset import InMemory
from .._data.options import DataOptions, Roles, check_choice
from .._data.placement import Placement
from .._data.schema import is_frame
from .._data.sparse.matrices import filled_in, is_sparse
from .._data.table import Table
from .._runtime.messages import InputError
from .._runtime.modes import in_usual_modes
from .model import Model
from .new_rows import NewRows, Predictor, data_for, require_one_model


@singledispatch
@in_usual_modes
def predict(
    model: Model,
    X: Any,
    *,
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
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
        exposure: Likewise. An exposure of 1 gives rates.
        trials: If given, a probability is multiplied by them, which gives the expected successes.
        unseen: For a level that training did not see, "raise", or use the "average" level.
        output: "mean" is the expected y, so probabilities for a classifier: of `classes[1]` for
            `Logistic`. "linear" comes before the link and on the scale that a formula's
            target was fitted on, and "label" is the likeliest class.
    """
    require_one_model(model)
    check_output(output, model.loss)
    X, one_row = as_rows(model, X)
    options = DataOptions(Roles(None, None, offset, exposure, trials), unseen=unseen)
    data = data_for(model, X, options, has_y=False)

    def predicted(table: Table) -> Any:
        new = NewRows.of(model, InMemory(table, data.coding)).projected()
        placement = new.placement
        with placement.scope():
            values = new.map(KERNELS[output])
            if placement.kind != "traced" and not _all_finite(values):
                new.raise_fault()
            if model.coef.ndim == 1 or (output == "label" and model.loss.coupled):
                values = values[:, 0]
            values = expected_successes(values, table, output)
            values = values[0] if one_row else values
            if output == "label":
                return labels_of(model.classes, values, placement)
            return values if placement.kind == "numpy" else placement.results(values)

    parts = list(data.each(predicted)) or [predicted(data.outline)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def expected_successes(values: Any, table: Table, output: str) -> Any:
    if table.trials is None or output != "mean":
        return values
    return (values.T * table.trials.astype(values.dtype)).T


def check_output(output: str, loss: Loss) -> None:
    check_choice("output", output, tuple(KERNELS))
    if output == "label" and not loss.classifies:
        raise InputError(
            "`output='label'` needs a model fitted with `Logistic()` or `Multinomial()`."
        )


def _linear(block: Block, predictor: Predictor) -> jax.Array:
    return predictor.linear(block)


def _mean(block: Block, predictor: Predictor) -> jax.Array:
    own = predictor.linear(replace(block, offset=None))
    mean = predictor.mean(own if block.offset is None else own + block.offset)
    # A link may map infinity to a finite mean. That is right for the log of an exposure of 0, but
    # would hide a bad feature.
    return jnp.where(jnp.isfinite(own), mean, jnp.nan)


def _label(block: Block, predictor: Predictor) -> jax.Array:
    linear = predictor.linear(block)
    finite = jnp.isfinite(linear).all(axis=1, keepdims=True)
    return jnp.where(finite, predictor.loss.label(linear), jnp.nan)


KERNELS = {"mean": _mean, "linear": _linear, "label": _label}


def labels_of(labels: Any, numbers: Any, placement: Placement) -> Any:
    classes = np.array(labels)
    if placement.kind == "numpy" or classes.dtype.kind == "U":
        return classes[np.asarray(numbers, np.intp)]
    return jnp.asarray(classes)[jnp.asarray(numbers, jnp.int32)]


def _all_finite(values: Any) -> bool:
    return bool((np if isinstance(values, np.ndarray) else jnp).isfinite(values).all())


def as_rows(model: Model, X: Any) -> tuple[Any, bool]:
    """X with a row axis, and whether it was one row that had none."""
    X = np.asarray(X) if isinstance(X, int | float) else X
    X = filled_in(X) if is_sparse(X) and X.ndim == 1 else X
    if getattr(X, "ndim", None) == 0 or _is_one_row(model, X):
        return X[None] if hasattr(X, "ndim") else [X], True
    return X, False


def _is_one_row(model: Model, X: Any) -> bool:
    if is_frame(X):
        return False
    if isinstance(X, list | tuple):
        flat = bool(X) and np.ndim(X[0]) == 0
    else:
        flat = getattr(X, "ndim", None) == 1
    return flat and (len(model.schema.names) if model.schema else model.center.shape[-1]) > 1
