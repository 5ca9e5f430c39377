"""Naming the column or level that gives y away, once a solver has found that something does."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.block import Block
from .._core.loss import Loss
from .._data.dataset import Dataset
from .._data.formulas.expansion import expanded
from .._data.host.rows import HostRows
from .._data.schema import Schema
from .._data.table import Table, on_host
from .._runtime.modes import eagerly
from .model import Model


def separating_features(model: Model, data: Dataset) -> list[str]:
    """The unpenalised levels and columns that separate some rows by themselves."""
    pieces = data.outline.numbers
    if data.outline.is_sparse or not all(getattr(a, "is_fully_addressable", True) for a in pieces):
        return []
    schema, p = model.coding.named, len(model.center)

    def combine(a: list[Any], b: list[Any]) -> list[Any]:
        return list(map(np.maximum, a, b))

    blocked = data.total(lambda table: _blocked(model, schema, on_host(table)), combine) or []
    free = np.ones(p, bool) if model.penalty is None else model.penalty.strengths(p) == 0
    found: list[str] = []
    for term, facts in zip(schema.terms, blocked, strict=True):
        if term.has_values or not free[term.place].all():
            continue
        if term.n_levels:
            found += [
                name
                for name, own in zip(term.levels, facts.T, strict=True)
                if name and own[-1] and not own[:-1].all()
            ]
        else:
            found += [
                name for name, own in zip(term.features, facts, strict=True) if _has_threshold(*own)
            ]
    return found


def _blocked(model: Model, schema: Schema, table: Table) -> list[np.ndarray]:
    """For each level, whether it has a row of each kind of `_blocking`, and for each numeric
    column, the ends of its range among those rows."""
    with eagerly(np.float64):
        rows = HostRows(
            Table(table.n_rows, (np.empty((table.n_rows, 0)),), (), table.y, table.weights),
            np.float64,
        )
        blocking = rows.map(_blocking, model.loss.refreshed(), np.eye(model.at_center.size)).T
    table = table if schema.formula is None else expanded(schema, table)
    codes, numbers = iter(table.codes), (x for piece in table.numbers for x in piece.T)

    def of_levels(own: np.ndarray, count: int) -> Any:
        return [np.bincount(own, rows, count) > 0 for rows in blocking]

    def of_numbers(x: np.ndarray) -> Any:
        return [[side[rows].max(initial=-np.inf) for rows in blocking] for side in (x, -x)]

    return [
        np.array(
            of_levels(next(codes), term.n_levels)
            if term.n_levels
            else [of_numbers(next(numbers).astype(float)) for _ in term.features]
        )
        for term in schema.terms
    ]


def _blocking(block: Block, loss: Loss, changes: jax.Array) -> jax.Array:
    """Which rows would lose by raising each output, then by lowering each; last, all that count."""

    def loses(change: jax.Array) -> jax.Array:
        return (loss.margin(jnp.tile(change, (len(block.y), 1)), block.y) < 0).any(axis=1)

    counts = block.weights > 0
    return (jnp.vstack([jax.vmap(loses)(jnp.vstack([changes, -changes])), counts]) & counts).T


def _has_threshold(highest: np.ndarray, negated_lowest: np.ndarray) -> bool:
    """Whether the rows that block raising an output lie to one side of those against lowering."""
    (top_up, top_down), (low_up, low_down) = (
        np.split(a[:-1], 2) for a in (highest, -negated_lowest)
    )
    varies = highest[-1] > -negated_lowest[-1]
    return bool(varies and ((top_up <= low_down) | (top_down <= low_up)).any())
