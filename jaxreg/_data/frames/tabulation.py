"""Frames become numbers: `learn` finds a schema in training, and `encode` applies it later."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..._runtime.messages import InputError, column_named
from ..arrays import shared_index
from ..options import DataOptions, as_list
from ..schema import Baselines, Clash, Column, Label, Order, Schema, declared_order
from ..table import Table
from .cells import Cells, infer, split_cells, to_days, to_numbers, zone_of
from .frame import Frame
from .levels import check_width, find_levels, missing_text
from .roles import ROLES, Role, read_role, refuse_leak
from .selection import Selection


def learn(X: Any, options: DataOptions, baselines: Baselines = "all") -> tuple[Schema, Table]:
    """The schema of a training frame, and its numbers.

    Under `missing="raise"`, NaN is left in the numbers for the fitting pass to find.

    >>> from jaxreg._data.options import Roles
    >>> frame = {"g": ["b", "a", "b"], "x": [1, 2, 4], "y": [3, 5, 9]}
    >>> schema, table = learn(frame, DataOptions(Roles("y")))
    >>> schema.feature_names, table.codes[0].tolist()
    (('g[b]', 'x'), [1, 0, 1])
    """
    schema, rows, _ = learn_rows(X, options)
    schema = schema.with_baselines(baselines)
    return schema, rows.table(schema, unseen="raise")


def learn_rows(
    X: Any, options: DataOptions, whole: bool = True, texts: Collection[Label] = ()
) -> tuple[Schema, Selection, tuple[Order, ...]]:
    """The schema with every level, the rows that take part, and each column's order of levels.

    A chunk that is not the `whole` may have no row that counts, and cannot show that text is an
    ID. `texts` are categories, although some chunks look like numbers.
    """
    frame, missing = Frame(X), options.missing
    roles = read_roles(frame, *options.roles)
    positions = feature_positions(frame, roles, options.features)
    declared = {
        frame.find(name, "listed in `categorical`") for name in as_list(options.categorical)
    }
    read = (_read(frame, i, i in declared, whole, texts) for i in positions)
    columns, data, orders = map(list, zip(*read, strict=True))

    rows = Selection(frame, positions, data, roles, missing)
    if whole:
        rows.require_some(columns)
    fills = iter(rows.means()) if missing == "impute" else None
    for i, (column, cells, order) in enumerate(zip(columns, data, orders, strict=True)):
        if isinstance(cells, Cells):
            vouched, ordered = order is not None or not whole, bool(order) and whole
            levels = find_levels(
                column.name, cells, rows.counted, declared=vouched, ordered=ordered
            )
            if None in levels and missing == "raise":
                raise missing_text(column.name, rows.first(cells.codes < 0), has_y=True)
            columns[i] = replace(column, levels=levels or (None,))
        elif fills is not None:
            columns[i] = replace(column, fill=next(fills))
    check_width(columns)

    target, weights, offset = (role.name if role.positions else None for role in roles)
    schema = Schema(tuple(columns), missing == "impute", target, offset, weights)
    return schema, rows, tuple(orders)


def _read(
    frame: Frame, position: int, declared: bool, whole: bool, texts: Collection[Label]
) -> tuple[Column, Any, Order]:
    name, values = frame.names[position], frame.values(position)
    what = column_named(name)
    order: Order = (
        declared_order(values) if declared or isinstance(values, pd.Categorical) else None
    )
    if declared or name in texts:
        return Column(name, "category"), split_cells(values, what), order
    try:
        kind, read = infer(values, what, frame.row, ", or list the column in `categorical`")
    except InputError as error:
        if whole:
            raise
        raise Clash(error.message) from None
    return Column(name, kind, zone=zone_of(values) if kind == "date" else None), read, order


def encode(schema: Schema, X: Any, options: DataOptions) -> Table:
    """The numbers of a frame, with its columns and levels matched to `schema` by label.

    Gaps in the features are filled if the schema imputes. Only `missing="drop"` drops rows.
    """
    (y, weights, offset), missing = options.roles, options.missing
    names = tuple(column.name for column in schema.columns)
    frame = Frame(X, expected=names)
    positions = [frame.find(name, "a feature of the model") for name in names]
    if isinstance(offset, int) and frame.matches(offset) and offset in names:
        offset = float(offset)  # As in offset=0, beside a feature that is numbered 0.
    roles = read_roles(frame, y, weights, offset)
    data: list[np.ndarray | Cells] = []
    for column, position in zip(schema.columns, positions, strict=True):
        values, what = frame.values(position), column_named(column.name)
        if column.kind == "category":
            cells = split_cells(values, what)
            # A few new rows cannot show, as the training file did, that NA stands for a gap.
            data.append(cells.without_markers(column.levels) if schema.impute else cells)
        elif column.kind == "date":
            data.append(to_days(values, what, frame.row, column.zone))
        else:
            data.append(to_numbers(values, what, frame.row))
    policy = "raise" if missing != "drop" else "impute" if schema.impute else "drop"
    return Selection(frame, positions, data, roles, policy).table(schema, options.unseen)


def read_roles(frame: Frame, *given: Any) -> list[Role]:
    if frame.index is None:
        shared_index(*given)
    return [read_role(frame, role, data) for role, data in zip(ROLES, given, strict=True)]


def feature_positions(frame: Frame, roles: list[Role], features: Any) -> list[int]:
    if features is None:
        refuse_leak(frame, roles[0])
        taken = {position for role in roles for position in role.positions}
        features = [frame.names[i] for i in range(frame.n_columns) if i not in taken]
    positions = [frame.find(name, "listed in `features`") for name in as_list(features)]
    seen = set(roles[0].positions)
    for position in positions:
        if position in seen:
            fault = "is the target" if position in roles[0].positions else "is listed twice"
            raise InputError(
                "Column {column!r} {fault}; correct `features`.",
                column=frame.names[position],
                fault=fault,
            )
        seen.add(position)
    if not positions:
        raise ValueError(f"There is no column to use as a feature among {frame.names}.")
    return positions
