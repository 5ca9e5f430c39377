"""Each group has levels and stand-ins for gaps of its own, within the schema of the whole frame."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np

from ..._data.formulas.expansion import row_products
from ..._data.formulas.formula import Factor
from ..._data.imputation import filled, imputed_means, with_fills
from ..._data.schema import Schema
from ..._data.table import Table
from ..._data.terms import Column, Label
from ..._model.model import Model
from ..._runtime.messages import InputError
from ..subsets import weights_of


@dataclass(frozen=True)
class GroupLevels:
    """All groups are fitted on the frame's design, where the columns that one lacks are 0."""

    schema: Schema
    present: tuple[np.ndarray, ...]
    """For each categorical column, which levels each group has."""
    fills: np.ndarray | None
    """For each group, what stands in for a gap in each numeric column."""

    @classmethod
    def of(cls, schema: Schema, table: Table, groups: np.ndarray, n_groups: int) -> Self:
        """`table` still has its gaps."""
        counted = slice(None) if table.weights is None else table.weights != 0
        present = []
        for codes, count in zip(
            table.codes, (len(c.levels) for c in schema.columns if c.levels), strict=True
        ):
            present.append(np.zeros((n_groups, count), bool))
            present[-1][groups[counted], codes[counted]] = True
        if not schema.impute:
            return cls(schema, tuple(present), None)
        fills = imputed_means(table.numbers, weights_of(table), groups, n_groups)
        return cls(schema, tuple(present), fills)

    def translate(self, table: Table, groups: np.ndarray, unseen: str = "average") -> Table:
        """Fill the gaps, and code each row as its group would: against that group's first level."""
        translated, reduced = [], []
        for column, present, codes in zip(self._categories, self.present, table.codes, strict=True):
            count = len(column.levels)
            known = np.pad(present, ((0, 0), (0, 1)), constant_values=True)[groups, codes]
            strange = ~known & (codes < count - (column.levels[-1] is None))
            if unseen == "raise" and strange.any():
                row = int(strange.argmax())
                raise InputError(
                    "Column {column!r} holds {levels!r} in {at}, a level that its group did not "
                    'have in training. Correct it, or predict with `unseen="average"`.',
                    column=column.name,
                    levels=column.levels[codes[row]],
                    at=table.row(row),
                )
            if table.weights is not None:  # A row that does not count may have any level.
                codes, known = np.where(known, codes, 0), np.True_
            codes = np.where(known, codes, count).astype(np.int32)
            reduced.append(np.where(codes == present.argmax(axis=1)[groups], 0, codes))
            translated.append(reduced[-1] if column.baseline else codes)
        numbers = table.numbers if self.fills is None else filled(table.numbers, self.fills, groups)
        return replace(
            table,
            numbers=numbers,
            codes=tuple(translated),
            reduced_codes=tuple(reduced) if self.schema.formula else (),
        )

    def own_columns(self, groups: np.ndarray) -> np.ndarray:
        """Which columns of the design each of these groups has."""
        formula, ones = self.schema.formula, np.ones((len(groups), 1), bool)
        present = {
            c.name: has[groups] for c, has in zip(self._categories, self.present, strict=True)
        }

        def of_levels(name: Label, reduced: bool) -> np.ndarray:
            return (
                (present[name] & (present[name].cumsum(axis=1) > 1))[:, 1:]
                if reduced
                else present[name]
            )

        def of_factor(factor: Factor, reduced: bool) -> np.ndarray:
            if factor.is_category and factor.expression.is_column:
                return of_levels(factor.expression.tree[1], reduced)
            return ones.repeat(len(factor.labels(self.schema.columns)) - reduced, axis=1)

        if formula is None:
            parts = [
                of_levels(c.name, c.baseline) if c.levels else ones for c in self.schema.columns
            ]
        else:
            parts = [
                row_products(
                    [
                        of_factor(formula.factors[i], i in part.reduced)
                        for own in formula.in_order(part)
                        for i in own
                    ]
                )
                for part in formula.parts
            ]
        return np.hstack([ones[:, :0], *parts])

    def narrowed(self, model: Model, group: int) -> Model:
        """A group's model with only its own columns and levels."""
        present = (has[group] for has in self.present)
        columns = tuple(
            replace(c, levels=tuple(c.levels[i] for i in np.flatnonzero(next(present))))
            if c.levels
            else c
            for c in self.schema.columns
        )
        schema = replace(self.schema, columns=columns)
        schema = schema if self.fills is None else with_fills(schema, self.fills[group])
        own: Any = self.own_columns(np.array([group]))[0]
        if own.all():
            return replace(model, schema=schema)
        if (covariance := model.covariance) is not None:
            covariance = replace(
                covariance,
                root=_among(covariance.root, own),
                information=jax.tree.map(
                    lambda a: _among(a, np.r_[True, own]), covariance.information
                ),
                drift=covariance.drift[own],
                withheld=covariance.withheld[own],
            )
        return replace(
            model,
            schema=schema,
            coef=model.coef[own],
            center=model.center[own],
            scaler=replace(model.scaler[own], names=schema.feature_names),
            info=replace(model.info, aliased=model.info.aliased[own]),
            penalty=model.penalty and model.penalty.among(own),
            covariance=covariance,
            state=None,
        )

    @property
    def _categories(self) -> list[Column]:
        return [column for column in self.schema.columns if column.levels]


def _among(root: Any, kept: np.ndarray) -> Any:
    """Some rows of a factor, made square again with the same `root @ root.T`."""
    triangle: Any = np.linalg.qr(np.asarray(root)[..., kept, :].mT, mode="r")
    return triangle.mT
