"""`marginal_effects`: how the mean prediction changes with each column.

Each effect is a function of θ, so its error comes from its gradient, which JAX finds.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import jax
import numpy as np
import pandas as pd

from ..._core.block import Block
from ..._core.design import WithIntercept
from ..._data.formulas.expansion import RawColumns
from ..._data.inputs import require_in_memory
from ..._data.options import DataOptions, Roles, columns_named
from ..._data.schema import Schema
from ..._data.sparse.matrices import is_sparse
from ..._data.table import Table, on_host, take
from ..._model.model import Model, output_index
from ..._model.new_rows import (
    NewRows,
    Predictor,
    data_for,
    default_roles,
    known_terms,
    usual_missing,
)
from ..._model.prediction import KERNELS
from ..._runtime.messages import InputError
from ..._runtime.modes import in_usual_modes
from .hypotheses import require_summary
from .intervals import roots_of, unit_of
from .sample import check_level, check_model, refuse_absorbed
from .summarizing import summarize, table_of_tests
from .summary import COLUMNS, Summary

_CELLS = 2**21
_STEP = 2.0**-100
"""An imaginary step this small gives a formula's derivative to the last digit."""


@in_usual_modes
def marginal_effects(
    model: Model,
    X: Any,
    *,
    summary: Summary | None = None,
    level: float = 0.95,
    weights: Any = None,
    offset: Any = None,
    exposure: Any = None,
    missing: str | None = None,
) -> pd.DataFrame:
    """The change in `predict` with each input column, averaged over the rows of X.

    For a number it is the derivative, through every term that the column is in. For a level it is
    the difference from the first level. Several targets or classes make an outer index level.

    Args:
        model: A fit with no penalty.
        X: Any rows, with `offset` and `exposure` as for `predict`.
        summary: That of the model, whose covariance to use. By default the classical one.
        level: The coverage of the limits.
        weights: Those to average the rows with.
        missing: By default, incomplete rows of a frame are left out. "raise" refuses them.
    """
    check_model(model, X, weights, offset, exposure)
    check_level(level)
    refuse_absorbed(model, "marginal_effects")
    require_in_memory(X)
    if is_sparse(X):
        raise TypeError("marginal_effects needs a frame or a dense X.")
    _refuse_moving_offset(model, X, offset, exposure)
    options = DataOptions(
        Roles(None, weights, offset, exposure),
        missing=missing or usual_missing(model),
    )
    data = data_for(model, X, options, has_y=False)
    new, table = NewRows.of(model, data, may_move=False), on_host(data.outline)
    new.raise_fault()
    if not table.n_rows:
        raise InputError("`X` has no complete rows to average over.")
    shares = np.ones(table.n_rows) if table.weights is None else np.asarray(table.weights, float)
    table = replace(table, weights=shares / shares.sum())
    size, schema = _CELLS // min(len(model.center) + 1, 64), model.coding.named
    with new.placement.scope():
        parts = [
            list(_effects(new, schema, take(table, slice(i, i + size))))
            for i in range(0, table.n_rows, size)
        ]
    effects, gradients = (
        np.sum([[own[i] for own in part] for part in parts], axis=0) for i in (1, 2)
    )
    names: Any = [name for name, *_ in parts[0]]
    if not names:
        raise InputError("The model has no column whose effect could be measured.")
    variances, freedom = _variances(model, X, summary, gradients)
    if len(outputs := output_index(model)) > 1:
        names = pd.MultiIndex.from_product([outputs, names])
    with np.errstate(divide="ignore", invalid="ignore"):
        tests = table_of_tests(effects.T.ravel(), np.sqrt(variances.T.ravel()), freedom, level)
    return pd.DataFrame(tests, names, ["effect", *COLUMNS[1:]])


def _refuse_moving_offset(model: Model, X: Any, offset: Any, exposure: Any) -> None:
    """An effect is that of the terms alone, which is not the change in `predict` then."""
    usual = known_terms(model, X, Roles(None, None, offset, exposure), has_y=False)
    features = model.coding.named.names
    for option, given in ("offset", offset), ("exposure", exposure):
        for name in columns_named(getattr(usual, option) if given is None else None):
            if name in features:
                raise InputError(
                    "{column!r} is a feature and also makes the {option}. Pass `{option}`, which "
                    "is then held fixed.",
                    column=name,
                    option=option,
                )


def _effects(new: NewRows, schema: Schema, table: Table) -> Iterator[tuple[str, Any, Any]]:
    """Each effect's name, these rows' share of it, and the gradient of that by θ."""
    placement, predictor, raw = (
        replace(new.placement, expand=None),
        new.predictor,
        RawColumns(schema, table),
    )
    expand = new.placement.expand or (lambda table: table)

    def fold(kernel: Any, own: Table, y: Any = None) -> Any:
        return jax.tree.map(np.asarray, placement.rows(replace(own, y=y)).fold(kernel, predictor))

    def at_level(place: int, code: int) -> Any:
        codes = list(table.codes)
        codes[place] = np.full(table.n_rows, code, np.int32)
        return fold(_mean, expand(replace(table, codes=tuple(codes))))

    design = expand(table)

    @cache
    def linear() -> np.ndarray:
        return placement.rows(design).map(KERNELS["linear"], predictor)

    @cache
    def by_output() -> list[np.ndarray]:
        """The slope along each output's linear prediction, and its gradient."""
        shape = table.n_rows, predictor.theta.shape[1]
        units = np.eye(shape[1], dtype=placement.dtype)
        each = (fold(_slope_by_design, design, np.broadcast_to(u, shape)) for u in units)
        return [np.stack(parts) for parts in zip(*each, strict=True)]

    for number, column in enumerate(schema.columns):
        if column.levels:
            first, *others = (
                at_level(raw.categories[column.name][0], i) for i in range(len(column.levels))
            )
            for name, own in zip(column.level_names[1:], others, strict=True):
                yield name, own[0] - first[0], own[1] - first[1]
            continue
        if schema.formula is None:  # It moves the linear prediction by its coefficient alone.
            (slopes, gradients), place = by_output(), schema.terms[number].place.start
            coef = np.asarray(predictor.theta)[place]
            gradient = np.tensordot(coef, gradients, 1)
            gradient[:, place] += slopes.T
            yield str(column.name), coef @ slopes, gradient
            continue
        moved = (
            (x + 1j * _STEP if name == column.name else x)[:, None]
            for name, x in raw.numbers.items()
        )
        tangent = _imaginary_part(expand(replace(table, numbers=tuple(moved))))
        slope, by_tangent = fold(_slope_by_tangent, tangent, linear())
        change = placement.rows(tangent).map(_change, predictor)
        yield str(column.name), slope, by_tangent + fold(_slope_by_design, design, change)[1]


def _imaginary_part(table: Table) -> Table:
    """The derivative of a design, in which a plain indicator has 0."""
    values = table.every_value or [np.zeros(table.n_rows)] * len(table.codes)
    numbers, own = (tuple(a.imag / _STEP for a in each) for each in (table.numbers, values))
    return replace(table, numbers=numbers, values=own)


def _change(block: Block, predictor: Predictor) -> jax.Array:
    return WithIntercept(block.X, False).times(predictor.theta.astype(block.weights.dtype))


def _with_gradient(block: Block, predictor: Predictor, values: Any) -> tuple[jax.Array, jax.Array]:
    """The total of `values(mean, predictor)`, and its Jacobian by θ."""

    def total(theta: jax.Array) -> jax.Array:
        return block.total(values(predictor.mean, replace(predictor, theta=theta)))

    theta = predictor.theta.astype(block.weights.dtype)
    return total(theta), jax.jacrev(total)(theta)


def _mean(block: Block, predictor: Predictor) -> tuple[jax.Array, jax.Array]:
    return _with_gradient(block, predictor, lambda mean, at: mean(at.linear(block)))


def _slope_by_tangent(block: Block, predictor: Predictor) -> tuple[jax.Array, jax.Array]:
    """X is the design's derivative, and y the linear prediction."""
    return _with_gradient(
        block, predictor, lambda mean, at: jax.jvp(mean, (block.y,), (_change(block, at),))[1]
    )


def _slope_by_design(block: Block, predictor: Predictor) -> tuple[jax.Array, jax.Array]:
    """X is the design, and y the derivative of the linear prediction."""
    return _with_gradient(
        block, predictor, lambda mean, at: jax.jvp(mean, (at.linear(block),), (block.y,))[1]
    )


def _variances(
    model: Model, X: Any, summary: Summary | None, gradients: np.ndarray
) -> tuple[np.ndarray, Any]:
    """For gradients of shape `(effects, outputs, width + 1, outputs)`; and the freedom of t."""
    kept, p = model.covariance, len(model.center)
    if summary is None and kept is not None and not (model.info.aliased | kept.withheld).any():
        (unit, freedom), roots = unit_of(model, False), roots_of(model, gradients.shape[2] - 1)
        own = np.einsum("ekpk->kep", gradients) @ roots
        return (own**2).sum(axis=2).T * unit**2, freedom
    if summary is None and default_roles(model).y is None:
        raise InputError("This model holds no covariance; pass `summary=summarize(model, X, y)`.")
    require_summary(summary := summary or summarize(model, X))
    if not np.array_equal(summary._model.coef, model.coef):
        raise InputError("`summary` is that of another model.")
    at_center = gradients[:, :, -1:]
    terms = np.concatenate(
        [at_center, gradients[:, :, :p] + at_center * np.asarray(model.center)[:, None]], axis=2
    )
    terms = terms[:, :, 1 - model.provenance.intercept :].swapaxes(2, 3)
    if model.loss.coupled:  # The first class's coefficients count as 0.
        terms = terms[:, :, 1:].reshape(*terms.shape[:2], -1).swapaxes(0, 1)
    else:
        terms = np.einsum("ekkp->kep", terms)
    matrices = summary._matrices
    unknown = np.isnan(matrices.diagonal(axis1=1, axis2=2))[:, None]
    variances = (terms @ np.nan_to_num(matrices) * terms).sum(axis=2)
    is_lost = (unknown & (abs(terms) > 1e-12 * abs(terms).max(axis=2, keepdims=True))).any(axis=2)
    return np.where(is_lost, np.nan, variances).T, summary._freedom
