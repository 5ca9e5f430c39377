"""The first pass over a stream, which learns the schema and takes the moments together."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple

import jax
import numpy as np

from ..._core.losses import SQUARED
from ..._core.rows import Rows
from ..._core.scaling import Statistics
from ..._runtime.messages import Absent, column_named
from ..arrays import table_of
from ..coding import Purpose, training_frame
from ..faults import find_fault, too_large
from ..formulas.expansion import expansion_of
from ..formulas.parsing import categories_named, has_dot, parse
from ..labels import with_class_numbers
from ..options import DataOptions, as_list, columns_named, looks_like_formula
from ..padding import Columns, resized_statistics
from ..placement import Placement
from ..schema import Clash, numbered_schema
from ..sparse.rows import sparse_rows
from ..table import Table, on_host, take
from ..terms import MAX_WIDTH, Label, Term
from .column_keys import keys_of, picked, positions, relaid
from .listing import first_with_rows, reader_of
from .reading import Chunk, ChunkSource, Reading, role_columns
from .rows import refuse_second_pass
from .tallies import Tally, empty_tally

_MOST_PAIRED = 8192
"""More numeric columns than this get no p × p moments unless a solver asks for them."""
_MOST_PAIRED_SPARSE = 256

_FRACTIONS_KEPT = 8


class Findings(NamedTuple):
    tallies: dict[Any, Tally]
    """By fold, or under None."""
    n_rows: int
    """Those of weight 0 included."""
    labels: frozenset[Label]
    """For a classifier, the values of y."""
    class_order: tuple[Label, ...] | None = None
    """The order that all rows so far have declared for them, or () if they do not agree."""
    is_sparse: bool = False

    def merged(self, other: "Findings") -> "Findings":
        tallies = dict(self.tallies)
        for fold, tally in other.tallies.items():
            tallies[fold] = tallies[fold].merged(tally) if fold in tallies else tally
        orders = {self.class_order, other.class_order} - {None}
        order = () if len(orders) > 1 else next(iter(orders), None)
        labels = _fewer(self.labels | other.labels)
        return Findings(
            tallies, self.n_rows + other.n_rows, labels, order, self.is_sparse or other.is_sparse
        )

    @property
    def total(self) -> Tally:
        return reduce(Tally.merged, self.tallies.values(), empty_tally())


@dataclass(frozen=True)
class FirstPass:
    options: DataOptions
    purpose: Purpose = Purpose(SQUARED)  # noqa: RUF009 (It is immutable.)
    texts: frozenset[Label] = frozenset()
    fills: Mapping[Label, float] = field(default_factory=dict)
    is_only: bool = False
    """Whether there is one chunk."""

    def reading(self, source: ChunkSource) -> Reading:
        source.check(options := self.options)
        codes = as_list(options.categorical)
        if text := self._formula_text(source):
            formula = parse(text, others=as_list(options.features))
            codes += categories_named(text)
            parts = (
                formula.target,
                formula.offset,
                *(factor.expression for factor in formula.factors),
            )
            used = columns_named(*parts, codes, role_columns(source, options.roles))
            return Reading(
                source, None if has_dot(text) and options.features is None else used, codes
            )
        if options.features is None or source.in_memory:
            return Reading(source, codes=codes)
        return Reading(
            source,
            columns_named(
                as_list(options.features),
                codes,
                options.roles.y,
                role_columns(source, options.roles),
            ),
            codes,
        )

    def _formula_text(self, source: ChunkSource) -> str | None:
        """Only files need to know of a formula before they are read."""
        if source.files is None or not looks_like_formula(text := self.options.roles.y):
            return None
        first = first_with_rows(source.files, source.options)
        return (
            None if text in reader_of(source.files, source.options).header(first.path)[0] else text
        )

    def run(self, reading: Reading) -> Findings:
        own = replace(self, is_only=reading.source.in_memory)
        if (
            looks_like_formula(self.options.roles.y)
            and self.options.missing == "impute"
            and not own.is_only
        ):
            if not reading.source.rereadable:
                refuse_second_pass()
            own = replace(own, fills=_means(reading, self.options))
        return own._run(reading)

    def _run(self, reading: Reading) -> Findings:
        """If a column proves to be text after it looked like numbers, this starts again."""
        try:
            return reading.total(self._findings, Findings.merged) or Findings({}, 0, frozenset())
        except Clash as error:
            source, clash = reading.source, error
            if not source.rereadable or source.per_process or clash.column in self.texts:
                raise
        reading.codes.add(clash.column)
        try:
            findings = replace(self, texts=self.texts | {clash.column})._run(reading)
        except ValueError as error:
            raise (error if isinstance(error, Clash) else clash) from None
        if not _is_text(findings.total, clash.column):
            raise clash
        return findings

    def _findings(self, chunk: Chunk) -> Findings:
        options, loss = self.options.with_roles(chunk.roles(self.options.roles)), self.purpose.loss
        if options.roles.y is None:
            raise Absent("`y` is missing; pass its column's name, or let the stream yield (X, y).")
        if named := (frame := training_frame(chunk.X, options)) is not None:
            from ..frames.chunk_schema import learn_chunk

            schema, table, orders, gaps = learn_chunk(
                frame, options, self.texts, self.fills, self.is_only
            )
        else:
            table = on_host(table_of(chunk.X, *options.roles))
            schema, gaps = numbered_schema(table.numbers[0].shape[1]), ()
            orders = (None,) * len(schema.columns)
        if not table.n_rows:
            return Findings({}, 0, frozenset())
        table, labels = self._without_labels(replace(table, start=chunk.start))
        heaviest = None if table.weights is None else float(table.weights.max())
        roles = table.is_flat, table.targets, table.offset is not None, heaviest, table.given
        like = Tally(schema, orders, empty_tally().moments, None, named, *roles)
        whole = replace(table, numbers=table.numbers + gaps)
        folds = [(None, None)] if self.purpose.dealer is None else self.purpose.dealer(chunk, table)
        tallies = {
            fold: self._tally(like, whole if rows is None else take(whole, rows), bool(gaps))
            for fold, rows in folds
        }
        if not all(tally.moments.finite for tally in tallies.values()):
            if fault := find_fault(
                table, schema if named else None, None if loss.classifies else loss
            ):
                raise fault
            if any(tally.n_rows and not tally.moments.finite for tally in tallies.values()):
                raise too_large()
        tallies = {fold: tally for fold, tally in tallies.items() if tally.n_rows}
        return Findings(tallies, table.n_rows, labels, table.class_order, table.is_sparse)

    def _without_labels(self, table: Table) -> tuple[Table, frozenset[Label]]:
        """Class numbers are not known until the end, so labels other than numbers become 0."""
        y: Any = table.y
        if not self.purpose.loss.classifies:
            return with_class_numbers(table, None), frozenset()
        counted = y if table.weights is None else y[table.weights > 0]
        if y.dtype.kind in "OUST":
            return replace(table, y=np.zeros(y.shape)), frozenset(counted.ravel().tolist())
        return table, _fewer(np.unique(counted[np.isfinite(counted)]).tolist())

    def _tally(self, like: Tally, table: Table, has_gaps: bool) -> Tally:
        schema, loss = like.schema, self.purpose.loss
        loss = SQUARED if loss.classifies else loss
        if table.is_sparse and len(schema.columns) > _MOST_PAIRED_SPARSE:
            rows: Rows = sparse_rows(table, np.dtype(float), traced=False)
            found = jax.device_get(Statistics.of(rows, loss, False, self.purpose.extremes))
            return replace(like, moments=found.moments, extremes=found.extremes)
        old: list[Any] = keys_of(schema, gaps=has_gaps)
        gaps = [Term("", slice(0), ("",), ())] * (len(old) - len(schema.feature_names))
        terms = [*schema.terms, *gaps] if any(term.n_levels for term in schema.terms) else []
        columns = Columns.of((table.start or 0) + table.n_rows, len(old), terms, "coarse")
        full_gram = bool(terms) or schema.impute or len(old) <= _MOST_PAIRED
        rows = Placement("numpy", np.dtype(float), columns, expand=expansion_of(schema)).rows(table)
        found = Statistics.of(rows, loss, full_gram, self.purpose.extremes)
        moments, extremes = resized_statistics(found, columns.width, len(old))
        new = keys_of(schema, gaps=True)
        tally = replace(like, moments=relaid(moments, old, new, {}))
        if extremes is None:
            return tally
        if has_gaps:  # What fills a column that is all gaps is none of its values.
            old = [key if tally.present(key[0]) else None for key in old]
        places = positions(old, new, len(moments.shift))
        return replace(tally, extremes=tuple(picked(side, places, -np.inf) for side in extremes))


def _means(reading: Reading, options: DataOptions) -> dict[Label, float]:
    """A pass for what fills the gaps of each numeric column, which a formula's terms depend on."""
    from ..frames.tabulation import learn_rows

    def sums(chunk: Chunk) -> dict[Label, np.ndarray]:
        schema, rows, _ = learn_rows(chunk.X, options.with_roles(chunk.roles(options.roles)), False)
        weights = rows.counted_weights()
        pairs = zip(
            (c for c in schema.columns if not c.levels),
            (x for piece in rows.pieces for x in piece.T),
            strict=True,
        )
        return {c.name: np.array([c.fill, 1]) * weights[np.isfinite(x)].sum() for c, x in pairs}

    totals = (
        reading.total(sums, lambda a, b: {name: a.get(name, 0) + b.get(name, 0) for name in a | b})
        or {}
    )
    return {
        name: float(total / weight) if weight else 0.0 for name, (total, weight) in totals.items()
    }


def _fewer(labels: Iterable[Any]) -> frozenset[Label]:
    """Proportions are no classes and may all differ, so keep only the least and the greatest."""
    labels = list(labels)
    if len(labels) > MAX_WIDTH and all(isinstance(label, int | float) for label in labels):
        fractions = sorted(label for label in labels if label % 1)
        if fractions:
            labels = [min(labels), *fractions[:_FRACTIONS_KEPT], max(labels)]
    return frozenset(labels)


def _is_text(tally: Tally, name: Label) -> bool:
    """Whether the whole column would count as a category, judged by the shares of its levels."""
    from ..frames.cells import infer

    levels = next(c.levels for c in tally.schema.columns if c.name == name and c.levels)
    counts = [np.ceil(10**5 * tally.mean((name, level))) or 1 for level in levels]
    try:
        cells = np.repeat(np.array(levels, object), np.array(counts, int))
        return infer(cells, column_named(name), Table(0, ()).row, "")[0] == "category"
    except ValueError:
        return False
