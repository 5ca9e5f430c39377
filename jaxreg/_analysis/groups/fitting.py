"""`fit_groups`: a model for each group of a frame's rows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from ..._core.block import Block
from ..._core.entry import in_usual_modes
from ..._core.keys import key_words
from ..._core.losses import SQUARED, LossLike, Multinomial, as_loss
from ..._core.penalties import Penalty
from ..._core.pytrees import pytree, static
from ..._core.rows import rows_of
from ..._core.status import FAILED, Status
from ..._data.faults import find_fault
from ..._data.frames.sources import Source, as_pandas
from ..._data.labels import warn_of_twin_labels
from ..._data.placement import place
from ..._data.schema import baselines_of, is_frame, plain
from ..._data.table import take
from ..._model.inputs import matching_data, training_data
from ..._model.jobs import goal_of, job_of
from ..._model.model import Model
from ..._model.prediction import KERNELS, Predictor, labels_of, offset_for, predict
from ..._solvers.solver import Run, Solver
from ..statuses import report_all
from ..subsets import gapped_numbers, leaving_gaps, require_eager
from ..tasks import Task, indexed
from .dialects import Dialects
from .lanes import Batch, fit_each


class Groups(Mapping[Any, Model]):
    """A mapping from each group's label, or tuple of labels, to its `Model`."""

    def __init__(self, labels: pd.Index, batches: list[Batch], dialects: Dialects) -> None:
        self._labels, self._batches, self._dialects = labels, batches, dialects
        self._places = np.full((len(labels), 2), -1)
        for number, (groups, models) in enumerate(batches):
            self._places[groups, 0], self._places[groups, 1] = number, np.arange(len(groups))
            if dialects.present:  # A level that a group lacks is not a constant column of its own.
                aliased = models.info.aliased & dialects.own_columns(groups)
                sound = ~aliased.any(axis=1) * np.int32(Status.RANK_DEFICIENT)
                info = replace(models.info, aliased=aliased, status=models.info.status & ~sound)
                batches[number] = Batch(groups, replace(models, info=info))
        self._status = self._gathered(lambda m: m.info.status, int(Status.INVALID_INPUT))

    def __len__(self) -> int:
        return len(self._labels)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._labels)

    def __contains__(self, label: object) -> bool:
        return self._number(label) >= 0

    def __getitem__(self, label: Any) -> Model:
        if (number := self._number(label)) < 0:
            raise KeyError(f"There is no group {label!r} of {list(self._labels.names)}.")
        batch, lane = self._places[number]
        if batch < 0:  # Any model has the right form.
            model = indexed(self._batches[0].models, 0)
            nothing = {n: getattr(model, n) * np.nan for n in ("coef", "intercept", "level")}
            info: Any = {"status": self._status[number], "n_rows": 0, "weight": 0.0, "loss": np.nan}
            return replace(model, **nothing, info=replace(model.info, **info), state=None)
        return self._dialects.narrowed(indexed(self._batches[batch].models, lane), number)

    def __repr__(self) -> str:
        return f"{len(self):,} groups by {list(self._labels.names)}\n{self.table}"

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each group: `status`, `n_rows`, `loss`, `intercept` and the coefficients.

        A level that a group lacks, or is coded against, has NaN.
        """
        model, schema = self._batches[0].models, self._dialects.schema
        facts = {
            "status": self._status,
            "n_rows": self._gathered(lambda m: m.info.n_rows, 0),
            "loss": self._gathered(lambda m: m.info.loss),
        }
        coef = self._gathered(lambda m: m.coef)
        coef[~self._dialects.own_columns(np.arange(len(self)))] = np.nan
        values = np.hstack([self._gathered(lambda m: m.intercept)[:, None], coef])
        taken = (*facts, "intercept")
        names = ["intercept", *(f"coef[{n}]" if n in taken else n for n in schema.feature_names)]
        if coef.ndim == 3:
            outputs: Any = model.classes if isinstance(model.loss, Multinomial) else model.targets
            outputs = outputs if isinstance(outputs, tuple) else range(coef.shape[2])
            names = [f"{name}:{output}" for name in names for output in outputs]
        learned = pd.DataFrame(values.reshape(len(self), -1), self._labels, names)
        return pd.concat([pd.DataFrame(facts, self._labels), learned], axis=1)

    def predict(
        self,
        X: Any,
        *,
        offset: Any = None,
        unseen: Literal["raise", "average"] = "raise",
        output: Literal["mean", "linear", "label"] = "mean",
    ) -> np.ndarray:
        """Each row's prediction by its own group's model, which is NaN if that fit failed.

        X is a frame with the `by` columns. The options are those of `jaxreg.predict`.
        """
        model, schema = self._batches[0].models, self._dialects.schema
        allowed = [name for name in KERNELS if name != "label" or model.loss.classifies]
        if output not in allowed:
            raise ValueError(f"For this loss, output must be one of {allowed}, not {output!r}.")
        groups = self._route(X)
        offset = offset_for(model, X, offset)
        reading = leaving_gaps(schema) if schema.impute else schema
        table = matching_data(reading, None, 0, X, offset=offset, unseen=unseen).table
        table = self._dialects.translate(table, groups, unseen)
        failed = self._status[groups] & FAILED != 0
        if output == "label" and failed.any():
            label = plain(self._labels[groups[failed.argmax()]])
            raise ValueError(f"The fit of group {label!r} failed, so its rows have no label.")
        placement = place(table, also=(model.coef.dtype,))
        with placement.scope():
            # Each row's group rides in the place of y.
            rows = placement.rows(replace(table, y=groups), schema)
            values = rows.map(_routed, _Routes(self._predictor, KERNELS[output]))
        if not np.isfinite(values[~failed]).all() and (fault := find_fault(table, schema, None)):
            raise fault
        if model.coef.ndim == 2 or (output == "label" and isinstance(model.loss, Multinomial)):
            values = values[:, 0]
        return labels_of(model.classes, values, placement) if output == "label" else values

    @cached_property
    def _predictor(self) -> Predictor:
        center, coef, level = (self._gathered(attrgetter(n)) for n in ("center", "coef", "level"))
        return Predictor.of(center, coef, level, self._batches[0].models.loss)

    def _route(self, X: Any) -> np.ndarray:
        source, keys = _keys(X, list(self._labels.names))
        wanted = pd.MultiIndex.from_frame(keys) if keys.shape[1] > 1 else pd.Index(keys.iloc[:, 0])
        groups = self._labels.get_indexer(wanted)
        if (groups < 0).any():
            row = int(groups.argmin())
            raise ValueError(
                f"The group {plain(wanted[row])!r} of {source.row(row)} was not in training, so it "
                f"has no model; correct or remove that row."
            )
        return groups

    def _number(self, label: Any) -> int:
        found = self._labels.get_loc(label) if label in self._labels else None
        return int(found) if isinstance(found, int | np.integer) else -1

    def _gathered(self, pick: Any, absent: float = np.nan) -> np.ndarray:
        """`pick(model)` of each group."""
        like = pick(self._batches[0].models)
        values = np.full((len(self), *like.shape[1:]), absent, like.dtype)
        for groups, models in self._batches:
            values[groups] = pick(models)
        return values


predict.register(Groups, Groups.predict)


@in_usual_modes
def fit_groups(
    frame: Any,
    y: Any = None,
    *,
    by: Any,
    loss: LossLike = SQUARED,
    penalty: Penalty | None = None,
    solver: Solver | None = None,
    key: Any = None,
    scaling: str | None = "standard",
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    features: Any = None,
    categorical: Any = None,
    missing: str = "raise",
) -> Groups:
    """Fit a model to each group of rows that agree in the column, or list of columns, `by`.

    The other arguments are those of `fit`, and each group's model is that of `fit` on its rows.
    A fit that fails has NaN coefficients and its own status, and one warning lists all such.

    >>> rows = {"shop": list("aabb"), "x": [1, 2, 1, 2], "y": [1, 3, 5, 4]}
    >>> fit_groups(rows, "y", by="shop").table["x"].round(9).to_dict()
    {'a': 2.0, 'b': -1.0}
    """
    require_eager("fit_groups", y, weights, offset, loss, penalty, solver, key)
    source, keys = _keys(frame, by if isinstance(by, list) else [by])
    numbers, labels = _numbered(keys)
    for depth, name in enumerate(keys):
        warn_of_twin_labels(f"Column {name!r}", labels.get_level_values(depth).unique().tolist())
    if missing == "raise" and (numbers < 0).any():
        raise ValueError(
            f"`by` has a missing value in {source.row(numbers.argmin())}; fill it in, or fit with "
            f'missing="drop".'
        )
    if features is None:
        frame = as_pandas(frame)
        frame = frame.iloc[:, [i for i, name in enumerate(source.names) if name not in keys]]
    loss = as_loss(loss)
    data = training_data(
        frame,
        y,
        loss,
        weights=weights,
        offset=offset,
        features=features,
        categorical=categorical,
        missing=missing,
        baselines=baselines_of(penalty, intercept),
    )
    assert data.schema is not None
    table = replace(data.table, numbers=gapped_numbers(data, frame) or data.table.numbers)
    numbers = numbers if table.kept is None else numbers[table.kept]
    if (numbers < 0).any():
        table, numbers = take(table, np.flatnonzero(numbers >= 0)), numbers[numbers >= 0]
    dialects = Dialects.of(data.schema, table, numbers, len(labels))
    own = replace(data, table=dialects.translate(table, numbers))
    goal = goal_of(data, loss, penalty, scaling, intercept)
    run = Run(None if key is None else key_words(key))
    job = job_of(own, goal, solver, run)
    job.solver.check(goal, table.n_rows, run, False)
    task = Task.of(own, job)
    with task.placement.scope():
        batches = fit_each(task, solver, numbers, len(labels))
    if not batches:
        raise ValueError("No row has both a group and a weight; there is nothing to fit.")
    groups = Groups(labels, batches, dialects)
    invalid = (groups._status & Status.INVALID_INPUT).any()
    if invalid and (fault := find_fault(data.table, data.schema, goal.loss)):
        raise fault
    if groups._status.any():
        report_all(groups._status, [plain(label) for label in labels], "groups")
    return groups


def _keys(frame: Any, names: list[Any]) -> tuple[Source, pd.DataFrame]:
    if not is_frame(frame) or not names or not all(map(pd.api.types.is_hashable, names)):
        raise TypeError("Groups need a DataFrame, and `by` must name one or more of its columns.")
    source = Source(frame)
    positions = [source.find(name, "listed in `by`") for name in names]
    return source, pd.DataFrame({source.names[i]: source.values(i) for i in positions}, copy=False)


def _numbered(keys: pd.DataFrame) -> tuple[np.ndarray, pd.Index]:
    """Each row's group, or -1 if a key is missing, and the groups' sorted labels."""
    if keys.shape[1] == 1:
        numbers, labels = keys.iloc[:, 0].factorize(sort=True)
        return numbers, pd.Index(labels, name=keys.columns[0])
    grouped = keys.groupby(list(keys.columns), observed=True)
    return grouped.ngroup().fillna(-1).to_numpy(np.intp), grouped.size().index


@pytree
class _Routes:
    predictors: Predictor
    kernel: Any = static()


def _routed(block: Block, routes: _Routes) -> jax.Array:
    def one(row: Block) -> jax.Array:
        numbers = routes.predictors.numbers[row.y[0, 0].astype(jnp.int32)]
        return routes.kernel(row, replace(routes.predictors, numbers=numbers))[0]

    return jax.vmap(one)(rows_of(block, lambda values: values[:, None]))
