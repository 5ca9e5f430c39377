"""Moments together with the names of their columns and levels, which can be merged by label."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..._core.scaling import Statistics
from ..._core.statistics import Moments
from ..._runtime.messages import InputError
from ..._runtime.modes import eagerly
from ..padding import resized_statistics, rounded_width
from ..schema import Clash, Order, Schema, ranks_in
from ..terms import VALUE, Column, Label
from .column_keys import ColumnKey, keys_of, picked, positions, relaid

_KINDS = {"number": "numbers", "date": "dates", "category": "text"}


@dataclass(frozen=True, eq=False, repr=False)
class Tally:
    """What `moments` returns: all that least squares needs of some rows, in O(p²) numbers."""

    schema: Schema
    """Its levels are all those seen, and its fills those that `moments` were taken with."""
    orders: tuple[Order, ...]
    moments: Moments
    """Of the `keys` and the targets, as float64 NumPy arrays."""
    extremes: Any
    named: bool
    """Whether the columns had names of their own."""
    flat: bool
    """Whether y had no target axis."""
    targets: Label = None
    """The labels that y came with."""
    has_offset: bool | None = False
    """None if that is not known."""
    heaviest: float | None = None
    """The greatest weight of a row, or None if the rows had no weights."""
    given: tuple[str, ...] = ()
    """As for a `Table`."""

    @property
    def n_rows(self) -> int:
        """The rows that count: not those dropped, nor those of weight 0."""
        return int(self.moments.count)

    @cached_property
    def keys(self) -> list[ColumnKey]:
        return keys_of(self.schema, gaps=True)

    @property
    def n_targets(self) -> int:
        return len(self.moments.shift) - len(self.keys if self.named else self.schema.columns)

    def __repr__(self) -> str:
        return f"<moments of {self.n_rows:,} rows and {len(self.schema.columns):,} columns>"

    def mean(self, key: ColumnKey, less: float = 0.0) -> float:
        place = self._places.get(key)
        if place is None:
            return 0.0
        return float(self.moments.shift[place] - less + self.moments.remainder[place])

    def present(self, name: Label) -> float:
        """The share of the weight whose rows have a value in this column."""
        share = 1 - self.mean((name, None))
        return share if share > 1e-13 else 0.0

    def settled(self) -> Schema:
        """The schema that `fit` would learn from these rows."""
        if not self.named:
            return self.schema
        columns = []
        for column, order in zip(self.schema.columns, self.orders, strict=True):
            if order:
                column = replace(column, levels=_in_order(column, order))
            elif column.fill is not None and self.schema.formula is None:
                share, gap = self.present(column.name), self.mean((column.name, VALUE), column.fill)
                column = replace(column, fill=column.fill + gap / share if share else 0.0)
            columns.append(column)
        return replace(self.schema, columns=tuple(columns))

    def design(self, schema: Schema) -> Statistics:
        """The moments and extremes of the design of `schema`, and of the targets."""
        if not self.named:
            return Statistics(self.moments, self.extremes)
        keys = keys_of(schema, gaps=False)
        moments, extremes = self._as(schema, keys)
        if extremes is None:
            return Statistics(moments, None)
        terms = [term for term in schema.terms for _ in term.keys]
        is_level = np.array([term.is_category for term in terms] + [False] * self.n_targets)
        has_zeros = np.array([term.has_values for term in terms] + [False] * self.n_targets)
        extremes = [np.where(has_zeros, np.maximum(side, 0), side) for side in extremes]
        high, low = (np.where(np.isinf(side), 0, side) for side in extremes)
        return Statistics(moments, (np.where(is_level, 1.0, high), np.where(is_level, 0.0, low)))

    def merged(self, other: Self) -> Self:
        if not other.n_rows or not self.n_rows:
            return self if self.n_rows else other
        _require_alike(self, other)
        if self.named or other.named:
            schema, orders, a, b = self._in_one_schema(other)
        else:  # There may be millions of columns, which go by position.
            schema, orders = self.schema, self.orders
            a, b = (Statistics(tally.moments, tally.extremes) for tally in (self, other))
        if a.extremes is None or b.extremes is None:
            a, b = a._replace(extremes=None), b._replace(extremes=None)
        p = len(a.moments.shift) - self.n_targets
        with eagerly(np.float64):
            padded = (resized_statistics(part, p, rounded_width(p)) for part in (a, b))
            moments, extremes = resized_statistics(Statistics.merged(*padded), rounded_width(p), p)
        targets = other.targets if self.targets is None else self.targets
        heaviest = (self.heaviest or other.heaviest) and max(
            t.heaviest or 1.0 for t in (self, other)
        )
        return replace(
            self,
            schema=schema,
            orders=tuple(orders),
            moments=moments,
            extremes=extremes,
            named=self.named or other.named,
            targets=targets,
            has_offset=other.has_offset if self.has_offset is None else self.has_offset,
            heaviest=heaviest,
        )

    def _in_one_schema(self, other: Self) -> tuple[Schema, Any, Statistics, Statistics]:
        """With the levels of both, its orders, and the statistics of each in it."""
        _require_same_formula(self.schema, other.schema)
        theirs = dict(
            zip(
                _identities(other.schema),
                zip(other.settled().columns, other.orders, strict=True),
                strict=True,
            )
        )
        columns, orders = [], []
        for own, column, order in zip(
            _identities(self.schema), self.settled().columns, self.orders, strict=True
        ):
            their_column, their_order = theirs[own]
            weights = [t.present(column.name) * float(t.moments.weight) for t in (self, other)]
            columns.append(_joined(column, their_column, *weights))
            orders.append(order if order == their_order else ())
        ours = self.schema
        names = {
            role: getattr(other.schema, role)
            for role in ("target", "offset", "weights", "exposure")
            if getattr(ours, role) is None
        }
        schema = replace(ours, columns=tuple(columns), **names)
        if any(column.levels for column in columns):
            from ..frames.levels import check_width

            check_width(columns)
        keys = keys_of(schema, gaps=True)
        a, b = (Statistics(*tally._as(schema, keys)) for tally in (self, other))
        return schema, orders, a, b

    @cached_property
    def _places(self) -> dict[ColumnKey, int]:
        return {key: place for place, key in enumerate(self.keys)}

    def _as(self, schema: Schema, keys: list[ColumnKey]) -> tuple[Any, Any]:
        """For `keys` of a schema that has all these levels, however it spells them."""
        wanted = dict(zip(_identities(schema), schema.columns, strict=True))
        columns, refills = [], {}
        for own, column in zip(_identities(self.schema), self.schema.columns, strict=True):
            theirs = wanted[own]
            if column.fill is not None and theirs.fill is not None:
                refills[column.name] = theirs.fill - column.fill
            columns.append(replace(column, levels=_respelled(column, theirs)))
        old = keys_of(replace(self.schema, columns=tuple(columns)), gaps=True)
        places = positions(old, keys, len(self.moments.shift))
        extremes: Any = self.extremes and tuple(picked(e, places, -np.inf) for e in self.extremes)
        return relaid(self.moments, old, keys, refills), extremes


def empty_tally() -> Tally:
    none = np.zeros(0)
    moments: Any = np.float64(0), np.int64(0), none, none, none, np.zeros((0, 0))
    return Tally(Schema(()), (), Moments(*moments), (none, none), False, True)


def _identities(schema: Schema) -> list[Any]:
    """What tells its columns apart. Without a formula, a blank one may yet change its kind."""
    return [c.name if schema.formula is None else (c.name, bool(c.levels)) for c in schema.columns]


def _require_same_formula(a: Schema, b: Schema) -> None:
    if a.formula is None and b.formula is None:
        return
    ours, theirs = (
        (
            s.formula.target.tree,
            s.formula.transform,
            s.formula.intercept,
            s.formula.products,
            [f.expression.tree for f in s.formula.factors],
        )
        if s.formula
        else None
        for s in (a, b)
    )
    if ours != theirs or a.formula is None or b.formula is None:
        raise InputError("These rows were taken with different formulas; give all the same one.")
    for one, other in zip(a.formula.factors, b.formula.factors, strict=True):
        if one.is_category != other.is_category:
            raise Clash(
                "Column {column!r} holds numbers in some rows and text in others. Correct it, or "
                "write it as C(...).",
                column=one.expression.columns[0],
            )
        if one.basis != other.basis:
            raise InputError(
                "{name} was learned from each part of the rows by itself, so they cannot be "
                "merged. Give a spline knots, lower_bound and upper_bound, and poly raw=True.",
                name=one.name,
            )
    if {c.name: c.fill for c in a.columns if not c.levels} != {
        c.name: c.fill for c in b.columns if not c.levels
    }:
        raise InputError(
            "Each part filled its gaps with its own means, so the terms of a formula cannot be "
            'merged; use `missing="drop"`.'
        )


def _require_alike(a: Tally, b: Tally) -> None:
    names = [set(tally.schema.names if a.schema is not b.schema else ()) for tally in (a, b)]
    if odd := sorted(names[0] ^ names[1], key=str):
        raise InputError(
            "Only some of the rows have the column(s) {shown}; give all the same columns, or name "
            "the shared ones in `features`.",
            shown=", ".join(map(repr, odd[:10])),
        )
    for role, ours, theirs in (
        ("target", a.targets, b.targets),
        ("offset", a.schema.offset, b.schema.offset),
    ):
        if ours != theirs and None not in (ours, theirs):
            raise ValueError(f"The {role} is {ours!r} for some rows and {theirs!r} for others.")
    if {a.has_offset, b.has_offset} == {True, False}:
        raise InputError("Only some of the rows have an offset; give all one, or none.")
    if ("exposure" in a.given) != ("exposure" in b.given):
        raise InputError("Only some of the rows have an exposure; give all one, or none.")
    if a.n_targets != b.n_targets:
        raise InputError(
            "`y` has {n_targets} column(s) in some rows and {other} in others.",
            n_targets=a.n_targets,
            other=b.n_targets,
        )
    if a.schema.impute != b.schema.impute:
        raise InputError('Only some of these moments were taken with `missing="impute"`.')


def _joined(a: Column, b: Column, a_weight: float, b_weight: float) -> Column:
    """One column from two, whose values have these weights. One that is blank has no say."""
    if a.kind != b.kind and a_weight and b_weight:
        example = next((f", such as {c.levels[0]!r}," for c in (a, b) if c.levels), "")
        first, second = sorted((a.kind, b.kind))
        raise Clash(
            "Column {column!r} holds {kinds}{example} in some rows and {other} in others. Correct "
            "it, or list the column in `categorical`.",
            column=a.name,
            kinds=_KINDS[first],
            example=example,
            other=_KINDS[second],
        )
    # Times with no zone are counted as if in UTC.
    if a_weight and b_weight and {None} < {a.zone, b.zone} != {None, "UTC"}:
        raise InputError(
            "Column {column!r} has the time zone {zone} in only some rows. Give all of them one, "
            "as with tz_localize.",
            column=a.name,
            zone=a.zone or b.zone,
        )
    lead = min((not a_weight, a.kind, 0, a), (not b_weight, b.kind, 1, b))[-1]
    if lead.kind == "category":
        blank = () if a.kind == b.kind else (None,)
        levels = a.levels + b.levels + blank
        return a if a.levels == b.levels else replace(lead, levels=_distinct(a.name, levels))
    if a.fill is None or b.fill is None or not (a_weight and b_weight):
        return lead
    return replace(a, fill=a.fill + (b.fill - a.fill) * b_weight / (a_weight + b_weight))


def _cells(labels: tuple[Label, ...]) -> Any:
    from ..frames.cells import Cells

    codes = [-1 if label is None else code for code, label in enumerate(labels)]
    return Cells(list(labels), np.array(codes))


def _distinct(name: Label, labels: tuple[Label, ...]) -> tuple[Label, ...]:
    from ..frames.levels import find_levels

    return find_levels(
        name, _cells(tuple(dict.fromkeys(labels))), None, declared=True, ordered=False
    )


def _respelled(column: Column, model: Column) -> tuple[Label, ...]:
    """The column's levels as `model` spells them: beside text, the number 1 becomes "1"."""
    known = set(model.levels)
    return tuple(level if level in known else _text(level) for level in column.levels)


def _text(level: Label) -> Label:
    return None if level is None else str(level)


def _in_order(column: Column, order: tuple[Label, ...]) -> tuple[Label, ...]:
    rank = ranks_in(order)
    return tuple(sorted(column.levels, key=lambda level: rank.get(level, len(order))))
