"""Frames become numbers: `learn` finds a schema in training, and `encode` applies it later."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import shared_index
from ..schema import Baselines, Clash, Column, Label, Order, Schema, declared_order
from ..table import Table
from .cells import Cells, infer, split_cells, to_days, to_numbers, zone_of
from .levels import check_width, find_levels, missing_text
from .roles import ROLES, Role, read_role, refuse_leak
from .selection import Rows, means
from .sources import Source


def learn(X: Any, y: Any, *, baselines: Baselines = "all", **options: Any) -> tuple[Schema, Table]:
    """The schema of a training frame, and its numbers. The options are those of `learn_rows`.

    Under `missing="raise"`, NaN is left in the numbers for the fitting pass to find.

    >>> schema, table = learn({"g": ["b", "a", "b"], "x": [1, 2, 4], "y": [3, 5, 9]}, "y")
    >>> schema.feature_names, table.codes[0].tolist()
    (('g[b]', 'x'), [1, 0, 1])
    """
    schema, rows, _ = learn_rows(X, y, **options)
    schema = schema.with_baselines(baselines)
    return schema, rows.table(schema, unseen="raise")


def learn_rows(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    features: Any = None,
    categorical: Any = None,
    missing: str = "raise",
    whole: bool = True,
    texts: Collection[Label] = (),
) -> tuple[Schema, Rows, tuple[Order, ...]]:
    """The schema with every level, the rows that take part, and each column's order of levels.

    A chunk that is not the `whole` may have no row that counts, and cannot show that text is an
    ID. `texts` are categories, although some chunks look like numbers.
    """
    check_choice("missing", missing, ("raise", "drop", "impute"))
    source = Source(X)
    roles = read_roles(source, y, weights, offset)
    positions = feature_positions(source, roles, features)
    declared = {source.find(name, "listed in `categorical`") for name in as_list(categorical)}
    read = (_read(source, i, i in declared, whole, texts) for i in positions)
    columns, data, orders = map(list, zip(*read, strict=True))

    rows = Rows(source, positions, data, roles, missing)
    if whole:
        rows.require_some(columns)
    fills = means(rows) if missing == "impute" else None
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
    source: Source, position: int, declared: bool, whole: bool, texts: Collection[Label]
) -> tuple[Column, Any, Order]:
    name, values = source.names[position], source.values(position)
    what = f"Column {name!r}"
    order: Order = (
        declared_order(values) if declared or isinstance(values, pd.Categorical) else None
    )
    if declared or name in texts:
        return Column(name, "category"), split_cells(values, what), order
    try:
        kind, read = infer(values, what, source.row, ", or list the column in `categorical`")
    except ValueError as error:
        if whole:
            raise
        raise Clash(str(error), name) from None
    return Column(name, kind, zone=zone_of(values) if kind == "date" else None), read, order


def encode(
    schema: Schema,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    offset: Any = None,
    missing: str = "raise",
    unseen: str = "raise",
) -> Table:
    """The numbers of a frame, with its columns and levels matched to `schema` by label.

    Gaps in the features are filled if the schema imputes. Only `missing="drop"` drops rows.
    """
    check_choice("missing", missing, ("raise", "drop", "impute"))
    check_choice("unseen", unseen, ("raise", "average"))
    names = tuple(column.name for column in schema.columns)
    source = Source(X, expected=names)
    positions = [source.find(name, "a feature of the model") for name in names]
    if isinstance(offset, int) and source.matches(offset) and offset in names:
        offset = float(offset)  # As in offset=0, beside a feature that is numbered 0.
    roles = read_roles(source, y, weights, offset)
    data: list[np.ndarray | Cells] = []
    for column, position in zip(schema.columns, positions, strict=True):
        values, what = source.values(position), f"Column {column.name!r}"
        if column.kind == "category":
            cells = split_cells(values, what)
            # A few new rows cannot show, as the training file did, that NA stands for a gap.
            data.append(cells.without_markers(column.levels) if schema.impute else cells)
        elif column.kind == "date":
            data.append(to_days(values, what, source.row, column.zone))
        else:
            data.append(to_numbers(values, what, source.row))
    policy = "raise" if missing != "drop" else "impute" if schema.impute else "drop"
    return Rows(source, positions, data, roles, policy).table(schema, unseen)


def read_roles(source: Source, *given: Any) -> list[Role]:
    if source.index is None:
        shared_index(*given)
    return [read_role(source, role, data) for role, data in zip(ROLES, given, strict=True)]


def feature_positions(source: Source, roles: list[Role], features: Any) -> list[int]:
    if features is None:
        refuse_leak(source, roles[0])
        taken = {position for role in roles for position in role.positions}
        features = [source.names[i] for i in range(source.n_columns) if i not in taken]
    positions = [source.find(name, "listed in `features`") for name in as_list(features)]
    seen = set(roles[0].positions)
    for position in positions:
        if position in seen:
            fault = "is the target" if position in roles[0].positions else "is listed twice"
            raise ValueError(f"Column {source.names[position]!r} {fault}; correct `features`.")
        seen.add(position)
    if not positions:
        raise ValueError(f"There is no column to use as a feature among {source.names}.")
    return positions


def as_list(names: Any) -> list[Any]:
    return [] if names is None else [names] if pd.api.types.is_scalar(names) else list(names)


def check_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{option}={value!r} is not one of {', '.join(map(repr, choices))}.")
