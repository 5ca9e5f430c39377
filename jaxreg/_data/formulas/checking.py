"""Going through a formula's factors on some rows: to learn its bases, and to refuse bad values."""

from dataclasses import replace

import numpy as np

from ..._runtime.messages import InputError, InputWarning, warn
from ..faults import find_fault
from ..schema import Schema
from ..table import Table
from .expansion import RawColumns
from .expressions import undefined
from .formula import Factor, Formula


def checked(schema: Schema, table: Table, may_learn: bool = False) -> Schema:
    """The schema, whose bases have learned from these rows what they did not know."""
    if (formula := schema.formula) is None:
        return schema
    raw = RawColumns(schema, table)
    _refuse_unseen(formula, raw)
    factors = tuple(_checked(factor, schema, raw, may_learn) for factor in formula.factors)
    return (
        schema
        if factors == formula.factors
        else replace(schema, formula=replace(formula, factors=factors))
    )


def _checked(factor: Factor, schema: Schema, raw: RawColumns, may_learn: bool) -> Factor:
    expression, basis, table = factor.expression, factor.basis, raw.table
    if expression.is_column and basis is None:  # A pass over the rows will meet any fault.
        return factor
    x = expression.values(raw)
    if not (is_finite := np.isfinite(x)).all():
        first = is_finite.argmin()
        raise find_fault(table, schema, None) or undefined(expression, raw, first, table.row(first))
    if basis is None:
        return factor
    if not basis.is_learned and not may_learn:
        raise InputError(
            "{name} would learn from all the rows, and a stream shows only a chunk at a time. "
            "Give it {remedy}.",
            name=factor.name,
            remedy="raw=True"
            if basis.kind == "poly"
            else "knots=[...], lower_bound= and upper_bound=",
            option="formula",
        )
    counted = x if table.weights is None else x[table.weights != 0]
    try:
        basis = basis.learned(counted)
    except ValueError as error:
        raise InputError(
            "{name} cannot be made: {cause}.", name=factor.name, cause=error, option="formula"
        ) from None
    if (
        basis.kind == "bs"
        and len(counted)
        and (counted.min() < basis.lower or counted.max() > basis.upper)
    ):
        first = ((x < basis.lower) | (x > basis.upper)).argmax()
        warn(
            InputWarning(
                "{name} reaches from {lower:g} to {upper:g}, but {at} has {value:g}. Beyond its "
                "range a spline goes on as a polynomial, and may be far off.",
                name=factor.name,
                lower=basis.lower,
                upper=basis.upper,
                at=table.row(first),
                value=x[first],
                column=expression.columns[0],
            )
        )
    return replace(factor, basis=basis)


def _refuse_unseen(formula: Formula, raw: RawColumns) -> None:
    """Only a category that stands alone has an average level."""
    joined = {i for product in formula.products if len(product) > 1 for i in product}
    for factor in (formula.factors[i] for i in sorted(joined)):
        if factor.is_category and factor.expression.is_column:
            unseen = raw.codes(factor, False) == len(factor.column(raw.columns).levels)
            if unseen.any():
                raise InputError(
                    "Column {column!r} has an unseen or missing level in {at}. It is part of an "
                    "interaction, which has no average level; correct that row.",
                    column=factor.expression.columns[0],
                    at=raw.table.row(unseen.argmax()),
                )
