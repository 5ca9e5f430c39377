"""Frames become numbers: `learn` finds a schema in training, and `encode` applies it later."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..._runtime.messages import InputError, column_named
from ..arrays import shared_index
from ..formulas.checking import checked
from ..formulas.expressions import Expression
from ..formulas.formula import Formula
from ..imputation import imputed_means
from ..options import DataOptions, Roles, as_list, role_of
from ..schema import Clash, Order, Schema, declared_order
from ..table import Table
from ..terms import Baselines, Column, Kind, Label
from .cells import Cells, infer, split_cells, to_days, to_numbers, zone_of
from .formula_columns import computed_role, formula_in, transformed, uses_of, with_kinds
from .frame import Frame
from .levels import check_width, find_levels, missing_text
from .roles import Role, read_role, refuse_leak, reserved_positions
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
    table = rows.table(schema, unseen="raise")
    return checked(schema, table, may_learn=True), table


def learn_rows(
    X: Any, options: DataOptions, whole: bool = True, texts: Collection[Label] = ()
) -> tuple[Schema, Selection, tuple[Order, ...]]:
    """The schema with every level, the rows that take part, and each column's order of levels.

    A chunk that is not the `whole` may have no row that counts, and cannot show that text is an
    ID. `texts` are categories, although some chunks look like numbers.
    """
    frame, missing = Frame(X), options.missing
    formula = formula_in(frame, options)
    roles = read_roles(frame, options.roles, formula)
    declared = {
        frame.find(name, "listed in `categorical`") for name in as_list(options.categorical)
    }
    uses: list[tuple[int, Kind | None]]
    if formula is None:
        uses = [
            (i, "category" if i in declared else None)
            for i in feature_positions(frame, roles, options)
        ]
    else:
        uses = uses_of(formula, frame, declared)
    read = [(i, *_read(frame, i, kind, whole, texts)) for i, kind in uses]
    categories = {column.name for _, column, *_ in read if column.kind == "category"}
    categories -= {
        column.name
        for (_, column, *_), use in zip(read, uses, strict=True)
        if column.kind != "category" and use[1] is None
    }
    distinct = {
        (column.name, column.kind == "category"): (i, column, *rest) for i, column, *rest in read
    }
    lists: Any = ([each[i] for each in distinct.values()] for i in range(4))
    positions, columns, data, orders = lists

    rows = Selection(frame, positions, data, roles, missing)
    if whole:
        rows.require_some(columns)
    fills = (
        iter(imputed_means(rows.pieces, rows.counted_weights())[0].tolist())
        if missing == "impute"
        else None
    )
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

    target, weights, offset, *counts = (role.name if role.positions else None for role in roles)
    formula = formula and with_kinds(formula, categories, columns, whole)
    schema = Schema(tuple(columns), missing == "impute", target, offset, weights, formula, *counts)
    return schema, rows, tuple(orders)


def _read(
    frame: Frame, position: int, kind: Kind | None, whole: bool, texts: Collection[Label]
) -> tuple[Column, Any, Order]:
    name, values = frame.names[position], frame.values(position)
    what, declared = column_named(name), kind == "category"
    if kind == "number" and values.dtype.kind not in "Mm":
        return Column(name, "number"), to_numbers(values, what, frame.row), None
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
    missing = options.missing
    names = tuple(column.name for column in schema.columns)
    frame = Frame(X, expected=names)
    positions = [frame.find(name, "a feature of the model") for name in names]
    constants = {  # As in offset=0 or exposure=1, beside features that have those numbers.
        role: float(given)
        for role, given in options.roles._asdict().items()
        if role != "y"
        and isinstance(given, int)
        and str(given) != str(getattr(schema, role))
        and not set(frame.matches(given)).isdisjoint(positions)
    }
    roles = read_roles(frame, options.roles._replace(**constants), schema.formula, learning=False)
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
    table = Selection(frame, positions, data, roles, policy).table(schema, options.unseen)
    checked(schema, table)
    return table


def read_roles(
    frame: Frame, given: Roles, formula: Formula | None, learning: bool = True
) -> list[Role]:
    if frame.index is None:
        shared_index(*given)
    if formula is not None and isinstance(given.y, str) and given.y == formula.text:
        given = given._replace(y=role_of(formula.target))
    if formula is not None and formula.offset is not None and learning:
        given = given._replace(offset=role_of(formula.offset))
    y, *others = (
        computed_role(frame, data) if isinstance(data, Expression) else read_role(frame, role, data)
        for role, data in given._asdict().items()
    )
    return [
        transformed(frame, y, formula.transform) if formula and formula.transform else y,
        *others,
    ]


def feature_positions(frame: Frame, roles: list[Role], options: DataOptions) -> list[int]:
    if not (chosen := (features := options.features) is not None):
        refuse_leak(frame, roles[0])
        taken = {*roles[0].positions, *reserved_positions(frame, options)}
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
    if not positions and not chosen:
        raise ValueError(f"There is no column to use as a feature among {frame.names}.")
    return positions
