"""Streams and moments as the data of a fit, or in the terms of a fitted model."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from ..._core.block import Block
from ..._core.losses import Loss
from ..._core.rows import Rows
from ..._core.scaling import extremes_of
from ..._core.statistics import Moments, merge_moments, moments_of
from ..._data.labels import learn_classes, refuse_one_outcome, warn_of_twins
from ..._data.placement import Placement, layout_of
from ..._data.schema import Baselines, Label, Schema, is_frame
from ..._data.streams.reading import Chunk, Reading
from ..._data.streams.rows import StreamRows, refuse_second_pass
from ..._data.streams.sources import Stream
from ..._data.streams.tallies import Extremes, Tally
from ..._data.table import Table, on_host
from ..._solvers.problem import CheckedTargets, Goal, Problem, problem_of
from ..._solvers.rowless import needs_one_pass
from ..inputs import Data, check_outputs, matching_data, too_large
from .surveys import (
    NO_ROLES,
    Dealer,
    Findings,
    Roles,
    Survey,
    columns_named,
    raise_fault,
)

FLOAT64 = Placement("numpy", np.dtype(np.float64))
"""That of every stream: a later chunk may be wider than the first, and digits save passes."""


@dataclass(frozen=True)
class StreamData(Data):
    """Its `table` has the row count and the shapes of the whole, but holds no rows."""

    rows: StreamRows
    moments: Moments | None
    """None if they must be taken again, now that the classes are known."""
    extremes: Extremes = None
    folds: dict[Any, Tally] = field(default_factory=dict)

    def tables(self) -> Iterable[Table]:
        return () if self.rows.per_process else self.rows.tables()

    def problem(self, goal: Goal, rows: Rows, pairwise: bool) -> Problem:
        return problem_of(goal, *self.statistics(goal, pairwise), self.n_features)

    def statistics(self, goal: Goal, pairwise: bool) -> tuple[Moments, Extremes]:
        """From the first pass, unless that could not give them."""
        moments, extremes = self.moments, self.extremes if goal.scaling == "minmax" else None
        if moments is None or (pairwise and moments.correlation is None):
            view = CheckedTargets(goal.loss)
            moments = measure(self.rows, self.schema, goal.loss, view, pairwise).moments
            extremes = extremes and extremes_of(self.rows)  # type: ignore[arg-type]
        elif not pairwise and self.rows.rereadable:
            moments = replace(moments, correlation=None)
        return moments, extremes

    def fault(self, loss: Loss | None) -> ValueError:
        """The first pass has named any bad value, while it had the chunk."""
        return too_large()


@dataclass(frozen=True)
class Matcher:
    """Turns a chunk into a table for a schema, or for `n_features` columns with no names."""

    schema: Schema | None
    classes: tuple[Label, ...] | None
    n_features: int
    roles: Roles
    missing: str = "raise"
    unseen: str = "raise"
    defaults: Roles = NO_ROLES
    """The columns to use for the roles that neither the caller nor the chunk fills."""
    targets: Label = None

    def __call__(self, chunk: Chunk) -> Table:
        y, weights, offset = self.roles.of(chunk, self.defaults if is_frame(chunk.X) else NO_ROLES)
        options = {"weights": weights, "offset": offset}
        options |= {"missing": self.missing, "unseen": self.unseen, "targets": self.targets}
        data = matching_data(self.schema, self.classes, self.n_features, chunk.X, y, **options)
        return on_host(data.table)

    def rows(self, stream: Stream, *also: Any) -> StreamRows:
        """The rows of a stream, not yet counted. The labels named in `also` are read too."""
        self.roles.check(stream.source)
        roles = (b if a is None else a for a, b in zip(self.roles, self.defaults, strict=True))
        codes = codes_of(self.schema) + columns_named(*also)
        reading = Reading(stream.source, columns_in_use(self.schema, *roles, *also), codes)
        return StreamRows(reading, self, layout_of(self.schema), 0, self.n_features)


def columns_in_use(schema: Schema | None, *roles: Any) -> list[Any] | None:
    if schema is None:
        return None
    return list(dict.fromkeys([column.name for column in schema.columns] + columns_named(*roles)))


def codes_of(schema: Schema | None) -> list[Label]:
    """The categories whose levels are text, and which a file must therefore give as written."""
    columns = schema.columns if schema else ()
    return [c.name for c in columns if any(isinstance(level, str) for level in c.levels)]


class Measure(NamedTuple):
    moments: Moments
    n_rows: int
    weighted: bool
    log_weights: float
    """The sum of the logarithms of the weights above 0, which a likelihood needs."""

    def merged(self, other: "Measure") -> "Measure":
        moments = merge_moments(self.moments, other.moments)
        n_rows, log_weights = self.n_rows + other.n_rows, self.log_weights + other.log_weights
        return Measure(moments, n_rows, self.weighted or other.weighted, log_weights)


def measure(
    rows: StreamRows,
    schema: Schema | None,
    loss: Loss,
    view: Callable[[Block], Block],
    pairwise: bool,
    n_outputs: int | None = None,
) -> Measure:
    """One pass for the moments of a view, which also counts the rows and names a bad one."""

    def of_table(table: Table) -> Measure:
        if n_outputs is not None:
            check_outputs(table, loss, n_outputs)
        moments = jax.device_get(moments_of(rows.in_memory(table), view, pairwise=pairwise))
        if not moments.finite:
            raise_fault(table, schema, loss)
        weights = np.ones(0) if table.weights is None else table.weights[table.weights > 0]
        return Measure(moments, table.n_rows, len(weights) > 0, np.log(weights, dtype=float).sum())

    total = rows.total(of_table, Measure.merged)
    if total is None or not total.moments.count:
        raise _no_rows()
    return total


def measured_data(
    matcher: Matcher, rows: StreamRows, loss: Loss, n_outputs: int, pairwise: bool
) -> tuple[StreamData, Measure]:
    """One pass over rows in the terms of a fit that has been, or is being, made."""
    found = measure(rows, matcher.schema, loss, CheckedTargets(loss), pairwise, n_outputs)
    y = np.zeros((0, len(found.moments.shift) - rows.n_features))
    table = Table(found.n_rows, (np.zeros((0, rows.n_features)),), y=y)
    rows = replace(rows, n_rows=found.n_rows)
    return StreamData(table, matcher.schema, matcher.classes, rows, found.moments), found


def watched_data(matcher: Matcher, stream: Stream, loss: Loss, n_outputs: int) -> StreamData:
    if not stream.source.rereadable:
        refuse_second_pass()
    return measured_data(matcher, matcher.rows(stream), loss, n_outputs, False)[0]


def _no_rows() -> ValueError:
    return ValueError("X has no rows, or none that is complete and has a weight above 0.")


def stream_data(
    X: Stream | Tally,
    y: Any,
    loss: Loss,
    solver: Any,
    scaling: str | None,
    *,
    weights: Any = None,
    offset: Any = None,
    features: Any = None,
    categorical: Any = None,
    missing: str = "raise",
    baselines: Baselines = "all",
    dealer: Dealer | None = None,
) -> StreamData:
    """As `training_data`. For a stream, this is the first pass."""
    roles, reading = Roles(y, weights, offset), None
    if isinstance(X, Tally):
        if missing != "raise" or any(a is not None for a in (*roles, features, categorical)):
            raise TypeError(
                "These moments already hold y, the weights and the choice of columns and rows; "
                "pass those to jaxreg.moments."
            )
        if not needs_one_pass(loss, solver):
            refuse_second_pass(from_moments=True)
        findings = Findings({None: X}, X.n_rows, frozenset())
    else:
        if not X.source.rereadable and not needs_one_pass(loss, solver):
            refuse_second_pass()
        if X.source.per_process and getattr(solver, "batch_size", None) is not None:
            raise ValueError(
                "Mini-batches are not drawn across processes; leave out batch_size, or use "
                "solver=None."
            )
        survey = Survey(roles, features, categorical, missing, loss, scaling == "minmax", dealer)
        reading = survey.reading(X.source)
        findings = survey.run(reading)
    tally = findings.total
    if not tally.n_rows:
        raise _no_rows()
    settled = tally.settled().with_baselines(baselines)
    _refuse_ids(tally)
    schema = settled if tally.named else None
    classes = _classes(findings.labels, findings.class_order, loss)
    warn_of_twins(schema, classes)
    moments, extremes = tally.design(settled)
    p = len(moments.shift) - tally.n_targets
    if not loss.classifies:  # Counts are all 0 if their mean is.
        means: Any = (moments.shift + moments.remainder)[None, p:]
        refuse_one_outcome(Table(1, (), y=means), loss)

    table_of = Matcher(
        schema, classes, p, roles, "raise" if missing == "raise" else "drop", targets=tally.targets
    )
    rows = StreamRows(reading, table_of, layout_of(schema), findings.n_rows, p)
    y_shape = (0,) if tally.flat else (0, tally.n_targets)
    offsets = np.zeros(0) if tally.has_offset else None
    weights = None if tally.heaviest is None else np.array([tally.heaviest])
    numbers = np.zeros((0, sum(count == 0 for count in settled.layout)))
    table = Table(
        findings.n_rows, (numbers,), (), np.zeros(y_shape), weights, offsets, targets=tally.targets
    )
    # A classifier's first pass saw labels, which serve only if they are the class numbers.
    numbered = classes is None or (findings.labels <= set(range(len(classes))) and offset is None)
    numbered = numbered and (classes is None or classes == tuple(range(len(classes))))
    known = moments if numbered else None
    return StreamData(table, schema, classes, rows, known, extremes, findings.tallies)


def _classes(
    labels: frozenset[Label], order: tuple[Label, ...] | None, loss: Loss
) -> tuple[Label, ...] | None:
    if not loss.classifies:
        return None
    is_text = any(isinstance(label, str) for label in labels)
    y = np.array(list(labels), object if is_text else None)
    table = Table(len(y), (), y=y, class_order=order or ())
    refuse_one_outcome(table, loss)
    return learn_classes(table, loss)


def _refuse_ids(tally: Tally) -> None:
    """Only the count of all rows shows that a column of text is an ID."""
    for column, order in zip(tally.schema.columns, tally.orders, strict=True):
        if order is None and (levels := [level for level in column.levels if level is not None]):
            from ..._data.frames.levels import refuse_id

            refuse_id(column.name, len(levels), tally.n_rows, levels[0])
