"""The first pass over a stream, which learns the schema and takes the moments together."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ..._core.design import Layout
from ..._core.entry import to_numpy
from ..._core.losses import SQUARED, Loss
from ..._core.scaling import extremes_of
from ..._core.statistics import moments_of
from ..._data.arrays import table_of
from ..._data.faults import find_fault
from ..._data.host import HostRows
from ..._data.labels import with_class_numbers
from ..._data.schema import MAX_WIDTH, Clash, Label, Schema, is_frame
from ..._data.streams.reading import Chunk, Reading, Source
from ..._data.streams.slots import VALUE, Slot, picked, positions, relaid, slots_of
from ..._data.streams.tallies import Tally, empty_tally
from ..._data.table import Table, on_host, take
from ..._solvers.problem import CheckedTargets
from ..inputs import is_flat, numbered_schema, refuse_names, too_large, training_frame

Dealer = Callable[[Chunk, Table], Iterable[tuple[Any, np.ndarray]]]
"""Gives each fold that a chunk has rows in, with the positions of those rows in its table."""

_MOST_PAIRED = 8192
"""More numeric columns than this get no p × p moments unless a solver asks for them."""
_FRACTIONS_KEPT = 8


class Roles(NamedTuple):
    """y, weights and offset as the user passed them."""

    y: Any = None
    weights: Any = None
    offset: Any = None

    def check(self, source: Source) -> None:
        for role, given in zip(self._fields, self, strict=True):
            if not source.in_memory and _names(given) is None:
                raise TypeError(
                    f"With a stream, {role} must be the name of a column. Or let the stream yield "
                    f"(X, y) or (X, y, weights)."
                )

    def of(self, chunk: Chunk, defaults: tuple = (None, None, None)) -> "Roles":
        """With what the chunk brings beside its X, and else with the `defaults`."""
        for role in ("y", "weights"):
            if getattr(self, role) is not None and getattr(chunk, role) is not None:
                raise TypeError(f"The stream yields its own {role}, so do not pass {role} too.")
        choices = zip(self, (chunk.y, chunk.weights, None), defaults, strict=True)
        roles = Roles(*(next((c for c in each if c is not None), None) for each in choices))
        if roles.y is None:
            raise TypeError("y is missing; pass its column's name, or let the stream yield (X, y).")
        return roles


NO_ROLES = Roles()


def columns_named(*given: Any) -> list[Any]:
    """The distinct column names among these arguments."""
    return list(dict.fromkeys(name for names in given for name in _names(names) or ()))


def _names(given: Any) -> list[Any] | None:
    if isinstance(given, list | tuple):
        return list(given) if all(isinstance(name, str | int) for name in given) else None
    return [] if given is None else [given] if np.isscalar(given) else None


class Findings(NamedTuple):
    tallies: dict[Any, Tally]
    """By fold, or under None."""
    n_rows: int
    """Those of weight 0 included."""
    labels: frozenset[Label]
    """For a classifier, the values of y."""
    class_order: tuple[Label, ...] | None = None
    """The order that all rows so far have declared for them, or () if they do not agree."""

    def merged(self, other: "Findings") -> "Findings":
        tallies = dict(self.tallies)
        for fold, tally in other.tallies.items():
            tallies[fold] = tallies[fold].merged(tally) if fold in tallies else tally
        orders = {self.class_order, other.class_order} - {None}
        order = () if len(orders) > 1 else next(iter(orders), None)
        labels = _fewer(self.labels | other.labels)
        return Findings(tallies, self.n_rows + other.n_rows, labels, order)

    @property
    def total(self) -> Tally:
        return reduce(Tally.merged, self.tallies.values(), empty_tally())


@dataclass(frozen=True)
class Survey:
    roles: Roles
    features: Any = None
    categorical: Any = None
    missing: str = "raise"
    loss: Loss = SQUARED
    extremes: bool = True
    dealer: Dealer | None = None
    texts: frozenset[Label] = frozenset()

    def reading(self, source: Source) -> Reading:
        self.roles.check(source)
        codes = [self.categorical] if np.isscalar(self.categorical) else self.categorical
        codes = () if codes is None else codes
        if self.features is None or source.in_memory:
            return Reading(source, codes=codes)
        features = [self.features] if np.isscalar(self.features) else list(self.features)
        return Reading(source, columns_named(features, self.categorical, *self.roles), codes)

    def run(self, reading: Reading) -> Findings:
        """If a column proves to be text after it looked like numbers, this starts again."""
        try:
            return reading.total(self._findings, Findings.merged) or Findings({}, 0, frozenset())
        except Clash as error:
            source, clash = reading.source, error
            if not source.rereadable or source.per_process or clash.name in self.texts:
                raise
        reading.codes.add(clash.name)
        try:
            findings = replace(self, texts=self.texts | {clash.name}).run(reading)
        except ValueError as error:
            raise (error if isinstance(error, Clash) else clash) from None
        if not _is_text(findings.total, clash.name):
            raise clash
        return findings

    def _findings(self, chunk: Chunk) -> Findings:
        X, (y, weights, offset) = chunk.X, self.roles.of(chunk)
        named = is_frame(X) or self.missing != "raise"
        refuse_names(X, self.features, self.categorical)
        if named:
            from ..._data.frames.pieces import learn_piece

            schema, table, orders, gaps = learn_piece(
                training_frame(X, y, weights, offset),
                y,
                weights=weights,
                offset=offset,
                features=self.features,
                categorical=self.categorical,
                missing=self.missing,
                texts=self.texts,
            )
        else:
            table = on_host(table_of(X, y, weights, offset))
            schema, gaps = numbered_schema(table.numbers[0].shape[1]), ()
            orders = (None,) * len(schema.columns)
        if not table.n_rows:
            return Findings({}, 0, frozenset())
        table, labels = self._without_labels(table)
        heaviest = None if table.weights is None else float(table.weights.max())
        roles = is_flat(table), table.targets, table.offset is not None, heaviest
        like = Tally(schema, orders, empty_tally().moments, None, named, *roles)
        whole = replace(table, numbers=table.numbers + gaps)
        folds = [(None, None)] if self.dealer is None else self.dealer(chunk, table)
        tallies = {
            fold: self._tally(like, whole if rows is None else take(whole, rows), bool(gaps))
            for fold, rows in folds
        }
        if not all(tally.moments.finite for tally in tallies.values()):
            raise_fault(
                table, schema if named else None, None if self.loss.classifies else self.loss
            )
            if any(tally.n_rows and not tally.moments.finite for tally in tallies.values()):
                raise too_large()
        tallies = {fold: tally for fold, tally in tallies.items() if tally.n_rows}
        return Findings(tallies, table.n_rows, labels, table.class_order)

    def _without_labels(self, table: Table) -> tuple[Table, frozenset[Label]]:
        """Class numbers are not known until the end, so labels other than numbers become 0."""
        y: Any = table.y
        if not self.loss.classifies:
            return with_class_numbers(table, None), frozenset()
        counted = y if table.weights is None else y[table.weights > 0]
        if y.dtype.kind in "OUST":
            return replace(table, y=np.zeros(y.shape)), frozenset(counted.ravel().tolist())
        return table, _fewer(np.unique(counted[np.isfinite(counted)]).tolist())

    def _tally(self, like: Tally, table: Table, has_gaps: bool) -> Tally:
        layout, old = _padded(like.schema, has_gaps)
        rows = HostRows(table, np.float64, layout)
        view = CheckedTargets(SQUARED if self.loss.classifies else self.loss)
        pairwise = layout is not None or like.schema.impute or len(old) <= _MOST_PAIRED
        moments = to_numpy(moments_of(rows, view, pairwise=pairwise))
        new, extremes = slots_of(like.schema, gaps=True), None
        tally = replace(like, moments=relaid(moments, old, new, {}))
        if self.extremes:
            if has_gaps:  # What fills a column that is all gaps is none of its values.
                old = [s if s and tally.present(s[0]) else None for s in old]
            places = positions(old, new, len(moments.shift))
            high, low = (picked(side, places, -np.inf) for side in to_numpy(extremes_of(rows)))
            extremes = high, low
        return replace(tally, extremes=extremes)


def raise_fault(table: Table, schema: Schema | None, loss: Loss | None) -> None:
    """Name the bad value in a chunk, if there is one. It is no fault to have no weight."""
    if table.weights is not None and not table.weights.any():
        table = replace(table, weights=None)
    if fault := find_fault(table, schema, loss):
        raise fault


def _padded(schema: Schema, has_gaps: bool) -> tuple[Layout | None, list[Slot | None]]:
    """A chunk's layout and its slots, with spare levels so that few programs serve all chunks."""
    counts, slots = [], []
    for column in schema.columns:
        own: list[Slot | None] = [(column.name, key) for key in column.levels or (VALUE,)]
        step = min(1 << max(len(own) - 1, 7).bit_length(), 256)
        counts.append(-(-len(column.levels) // step) * step)
        slots += own + [None] * (counts[-1] - len(own))
    gaps = [(c.name, None) for c in schema.columns if has_gaps and c.kind != "category"]
    counts += [0] * len(gaps)
    layout = Layout(tuple(counts), tuple(max(n, 1) for n in counts)) if any(counts) else None
    return layout, [*slots, *gaps]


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
    from ..._data.frames.cells import infer

    levels = next(column.levels for column in tally.schema.columns if column.name == name)
    counts = [np.ceil(10**5 * tally.mean((name, level))) for level in levels]
    try:
        cells = np.repeat(np.array(levels, object), np.array(counts, int))
        return infer(cells, "", str, "")[0] == "category"
    except ValueError:
        return False
