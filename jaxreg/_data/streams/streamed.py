"""Streams and moments as a `Dataset`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..._core.loss import Loss
from ..._core.rows import Rows
from ..._core.scaling import Statistics, extremes_of
from ..._runtime.messages import InputError
from ..coding import Coding, Matcher, Purpose
from ..dataset import Dataset, log_weights_of
from ..faults import find_fault, too_large
from ..labels import learn_classes, refuse_one_outcome, warn_of_twins
from ..options import DataOptions, columns_named, role_of
from ..padding import resized_statistics, rounded_width
from ..placement import Placement, place
from ..table import Table, n_columns
from ..terms import Label
from .first_pass import Findings, FirstPass
from .opening import Stream
from .reading import Reading, role_columns
from .rows import StreamRows, Tables, refuse_second_pass
from .tallies import Tally


@dataclass
class Streamed(Dataset):
    outline: Table
    coding: Coding
    tables: Tables
    known: Statistics | None = None
    """From the first pass, without padding. None if that could not give them."""
    folds: dict[Any, Tally] = field(default_factory=dict)
    logs: float = 0.0
    is_whole: ClassVar[bool] = False

    def each[T](self, work: Callable[[Table], T]) -> Iterable[T]:
        return self.tables.each(work)

    def total[T](self, work: Callable[[Table], T], combine: Callable[[T, T], T]) -> T | None:
        return self.tables.total(work, combine)

    def measured(self, loss: Loss, n_outputs: int, full_gram: bool) -> "Streamed":
        """One pass, which also names a bad value while it has the chunk."""
        p = self.coding.n_features
        width = rounded_width(p)

        def measure(table: Table) -> _Measure:
            table.check_outputs(loss, n_outputs)
            if full_gram:
                table.require_few_columns()
            rows = place(table, self.coding, as_dense=full_gram).rows(table)
            found = resized_statistics(
                Statistics.of(rows, loss, full_gram, False), rows.n_features, width
            )
            if not found.moments.finite and (fault := find_fault(table, self.coding.schema, loss)):
                raise fault
            heaviest = () if table.weights is None else (table.weights.max(),)
            return _Measure(found, table.n_rows, heaviest, log_weights_of(table))

        total = self.total(measure, _Measure.merged)
        if total is None or not int(total.statistics.moments.count):
            raise no_rows()
        known = resized_statistics(total.statistics, width, p)
        y, weights = np.zeros((0, len(known.moments.shift) - p)), np.array(total.heaviest)
        outline = replace(
            self.outline, n_rows=total.n_rows, y=y, weights=weights if weights.size else None
        )
        return replace(self, outline=outline, known=known, logs=total.log_weights)

    def require_passes(self) -> None:
        if not self.tables.rereadable:
            refuse_second_pass()

    def log_weights(self) -> float:
        return self.logs

    def rows(self, placement: Placement) -> Rows:
        if placement.kind != "numpy" or placement.dtype != np.float64:
            raise TypeError(
                "A stream is read in float64 and outside jit, vmap and grad, so all that is used "
                "with it must be float64 NumPy or a frame."
            )
        return StreamRows(self.tables, placement, self.outline.n_rows)

    def statistics(self, rows: Rows, loss: Loss, full_gram: bool, extremes: bool) -> Statistics:
        moments, ends = self.known or (None, None)
        if moments is None or (full_gram and moments.correlation is None):
            n_outputs = loss.n_outputs(n_columns(self.outline.y))
            moments, ends = self.measured(loss, n_outputs, full_gram).known  # type: ignore[misc]
        elif not full_gram and self.tables.rereadable:
            moments = replace(moments, correlation=None)
        found = resized_statistics(
            Statistics(moments, ends), self.coding.n_features, rows.n_features
        )
        return found._replace(extremes=(found.extremes or extremes_of(rows)) if extremes else None)

    def fault(self, loss: Loss | None) -> InputError:
        return too_large()


class _Measure(NamedTuple):
    statistics: Statistics
    n_rows: int
    heaviest: tuple[float, ...]
    """Empty if the rows have no weights."""
    log_weights: float

    def merged(self, other: "_Measure") -> "_Measure":
        heaviest = tuple(sorted(self.heaviest + other.heaviest)[-1:])
        statistics = self.statistics.merged(other.statistics)
        return _Measure(
            statistics, self.n_rows + other.n_rows, heaviest, self.log_weights + other.log_weights
        )


def no_rows() -> InputError:
    return InputError("`X` has no rows, or none that is complete and has a weight above 0.")


def match_stream(stream: Stream, matcher: Matcher) -> Streamed:
    """Nothing is read yet. Rows that have no y are predicted, so each of them counts."""
    coding, options = matcher.coding, matcher.options
    stream.source.check(options)
    tags, columns = columns_named(*options.tags.values()), None
    if coding.schema is not None:
        features, roles = coding.inputs, options.roles.otherwise(matcher.defaults)
        if (
            (formula := coding.schema.formula)
            and isinstance(roles.y, str)
            and roles.y == formula.text
        ):
            roles = roles._replace(y=formula.target)
        columns = list(
            dict.fromkeys(
                features + columns_named(roles.y) + role_columns(stream.source, roles) + tags
            )
        )
    reading = Reading(
        stream.source, columns, coding.text_columns + tags, every_row=not matcher.has_y
    )
    return Streamed(_no_table(coding), coding, Tables(reading, matcher))


def _no_table(coding: Coding) -> Table:
    columns = coding.schema.columns if coding.schema else ()
    count = sum(bool(column.levels) for column in columns)
    numbers = np.zeros((0, len(columns) - count if coding.schema else coding.n_features))
    return Table(0, (numbers,), (np.zeros(0, np.int32),) * count, start=0)


def learn_stream(X: Stream | Tally, options: DataOptions, purpose: Purpose) -> Streamed:
    reading, findings = _first_pass(X, options, purpose)
    tally, loss = findings.total, purpose.loss
    if not tally.n_rows:
        raise no_rows()
    settled = tally.settled()
    if tally.named:
        settled = settled.with_baselines(purpose.baselines)
        _refuse_ids(tally)
    classes, known = _classes(findings.labels, findings.class_order, loss), tally.design(settled)
    coding = Coding(
        settled if tally.named else None,
        len(settled.feature_names if tally.named else settled.columns),
        classes,
        tally.targets,
    )
    warn_of_twins(coding.schema, classes)
    if not loss.classifies:  # Counts are all 0 if their mean is.
        refuse_one_outcome(Table(1, (), y=known.moments.mean[None, coding.n_features :]), loss)  # type: ignore[arg-type]
    outline = replace(
        _no_table(coding),
        n_rows=findings.n_rows,
        y=np.zeros((0,) if tally.flat else (0, tally.n_targets)),
        weights=None if tally.heaviest is None else np.array([tally.heaviest]),
        offset=np.zeros(0) if tally.has_offset else None,
        given=tally.given,
    )
    if findings.is_sparse:
        from scipy import sparse

        outline = replace(outline, numbers=(sparse.csr_array((0, coding.n_features)),))
    # A classifier's first pass saw labels, which serve only if they are the class numbers.
    numbers = tuple(range(len(classes or ())))
    is_numbered = classes is None or (
        classes == numbers and findings.labels <= set(numbers) and not tally.has_offset
    )
    roles = options.roles
    if settled.formula is not None and settled.formula.offset is not None:
        roles = roles._replace(offset=role_of(settled.formula.offset))
    matcher = Matcher(
        coding,
        DataOptions(roles, missing="raise" if options.missing == "raise" else "drop"),
    )
    return Streamed(
        outline, coding, Tables(reading, matcher), known if is_numbered else None, findings.tallies
    )


def _first_pass(
    X: Stream | Tally, options: DataOptions, purpose: Purpose
) -> tuple[Reading | None, Findings]:
    if isinstance(X, Tally):
        if options.missing != "raise" or any(
            a is not None for a in (*options.roles, options.features, options.categorical)
        ):
            raise TypeError(
                "These moments already hold y, the weights and the choice of columns and rows; "
                "pass those to jaxreg.moments."
            )
        if purpose.needs_rows:
            refuse_second_pass(from_moments=True)
        return None, Findings({None: X}, X.n_rows, frozenset())
    if purpose.needs_rows and not X.source.rereadable:
        refuse_second_pass()
    if purpose.draws_batches and X.source.per_process:
        raise InputError(
            "Mini-batches are not drawn across processes; leave out `batch_size`, or use "
            "`solver=None`."
        )
    first_pass = FirstPass(options, purpose)
    reading = first_pass.reading(X.source)
    return reading, first_pass.run(reading)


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
            from ..frames.levels import refuse_id

            refuse_id(column.name, len(levels), tally.n_rows, levels[0])
