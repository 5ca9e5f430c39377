"""`fit_groups`: a model for each group of a frame's rows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd

from ..._core.block import Block
from ..._core.custom_loss import LossLike, as_loss
from ..._core.keys import key_words
from ..._core.losses import SQUARED
from ..._core.penalties import Penalty
from ..._core.status import FAILED, Status
from ..._data.counts import check_counts
from ..._data.dataset import InMemory
from ..._data.faults import find_fault
from ..._data.formulas.checking import checked
from ..._data.formulas.parsing import has_dot
from ..._data.frames.frame import Frame, as_pandas
from ..._data.imputation import leaving_gaps
from ..._data.inputs import training_data
from ..._data.labels import warn_of_twin_labels
from ..._data.options import DataOptions, Roles, looks_like_formula
from ..._data.placement import place
from ..._data.schema import is_frame, plain
from ..._data.table import take
from ..._model.display import Grid, Page
from ..._model.model import Model
from ..._model.new_rows import Predictor, known_terms
from ..._model.prediction import KERNELS, check_output, expected_successes, labels_of, predict
from ..._model.task import Request, Task
from ..._runtime.messages import InputError, column_named
from ..._runtime.modes import in_usual_modes
from ..._runtime.pytrees import pytree, static
from ..._solvers.solver import Run, Solver
from ..statuses import report_all
from ..subsets import gapped_numbers, indexed, require_eager
from .batched import Fits, fit_each
from .levels import GroupLevels

_SHOWN = 10


class Groups(Mapping[Any, Model]):
    """A mapping from each group's label, or tuple of labels, to its `Model`."""

    def __init__(self, labels: pd.Index, batches: list[Fits], levels: GroupLevels) -> None:
        self._labels, self._batches, self._levels = labels, batches, levels
        self._places = np.full((len(labels), 2), -1)
        for number, (groups, models) in enumerate(batches):
            self._places[groups, 0], self._places[groups, 1] = number, np.arange(len(groups))
            if levels.present:  # A level that a group lacks is not a constant column of its own.
                aliased = models.info.aliased & levels.own_columns(groups)
                sound = ~aliased.any(axis=1) * np.int32(Status.RANK_DEFICIENT)
                info = replace(models.info, aliased=aliased, status=models.info.status & ~sound)
                batches[number] = Fits(groups, replace(models, info=info))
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
        batch, place = self._places[number]
        if batch < 0:  # Any model has the right form.
            model = indexed(self._batches[0].models, 0)
            nothing = {n: getattr(model, n) * np.nan for n in ("coef", "intercept", "at_center")}
            info: Any = {"status": self._status[number], "n_rows": 0, "weight": 0.0, "loss": np.nan}
            return replace(model, **nothing, info=replace(model.info, **info), state=None)
        return self._levels.narrowed(indexed(self._batches[batch].models, place), number)

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html()

    def _page(self) -> Page:
        table, flagged = (
            self.table.iloc[:_SHOWN, :_SHOWN].drop(columns="loss"),
            np.count_nonzero(self._status),
        )
        rows: list[list[Any]] = [["", *table.columns]]
        for label, status, count, *values in table.itertuples():
            rows.append(
                [plain(label), Status(status).name, count, *(f"{value:.6g}" for value in values)]
            )
        hidden = [
            f"{count - _SHOWN:,} more {what}"
            for count, what in zip(self.table.shape, ("groups", "columns"), strict=True)
            if count > _SHOWN
        ]
        title = f"{len(self):,} groups by {list(self._labels.names)}" + (
            f", {flagged:,} not OK" if flagged else ""
        )
        return Page(
            title,
            [Grid(rows)],
            [f"and {' and '.join(hidden)} in .table"] * bool(hidden),
            self._batches[0].models.formula,
        )

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each group: `status`, `n_rows`, `loss`, `intercept` and the coefficients.

        A level that a group lacks, or is coded against, has NaN.
        """
        model, schema = self._batches[0].models, self._levels.schema
        facts = {
            "status": self._status,
            "n_rows": self._gathered(lambda m: m.info.n_rows, 0),
            "loss": self._gathered(lambda m: m.info.loss),
        }
        coef = self._gathered(lambda m: m.coef)
        coef[~self._levels.own_columns(np.arange(len(self)))] = np.nan
        values = np.hstack([self._gathered(lambda m: m.intercept)[:, None], coef])
        taken = (*facts, "intercept")
        names = ["intercept", *(f"coef[{n}]" if n in taken else n for n in schema.feature_names)]
        if coef.ndim == 3:
            outputs: Any = model.classes if model.loss.coupled else model.targets
            outputs = outputs if isinstance(outputs, tuple) else range(coef.shape[2])
            names = [f"{name}:{output}" for name in names for output in outputs]
        learned = pd.DataFrame(values.reshape(len(self), -1), self._labels, names)
        return pd.concat([pd.DataFrame(facts, self._labels), learned], axis=1)

    def predict(
        self,
        X: Any,
        *,
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
        unseen: Literal["raise", "average"] = "raise",
        output: Literal["mean", "linear", "label"] = "mean",
    ) -> np.ndarray:
        """Each row's prediction by its own group's model, which is NaN if that fit failed.

        X is a frame with the `by` columns. The options are those of `jaxreg.predict`.
        """
        model, schema = self._batches[0].models, self._levels.schema
        check_output(output, model.loss)
        groups = self._route(X)
        roles = Roles(None, None, offset, exposure, trials)
        check_counts(roles._replace(y=model.formula), model.loss)
        reading = leaving_gaps(schema) if schema.impute else replace(schema, formula=None)
        table = replace(model.coding, schema=reading).table(
            X, DataOptions(known_terms(model, X, roles, has_y=False), unseen=unseen)
        )
        checked(schema, table := self._levels.translate(table, groups, unseen))
        failed = self._status[groups] & FAILED != 0
        if output == "label" and failed.any():
            label = plain(self._labels[groups[failed.argmax()]])
            raise ValueError(f"The fit of group {label!r} failed, so its rows have no label.")
        placement = place(table, model.coding, also=(model.coef.dtype,), padding="fine")
        with placement.scope():
            rows = placement.rows(replace(table, sides={"group": groups}))
            predictors = Predictor.of(*self._numbers, model, placement)
            values = rows.map(_routed, _Routes(predictors, KERNELS[output]))
        if not np.isfinite(values[~failed]).all() and (fault := find_fault(table, schema, None)):
            raise fault
        if model.coef.ndim == 2 or (output == "label" and model.loss.coupled):
            values = values[:, 0]
        return (
            labels_of(model.classes, values, placement)
            if output == "label"
            else expected_successes(values, table, output)
        )

    @cached_property
    def _numbers(self) -> tuple[Any, Any, Any]:
        """Those that predict, for a power of two of groups, as each count is compiled."""
        groups = np.arange(1 << max(len(self) - 1, 255).bit_length()) % len(self)
        center, coef, at_center = (
            self._gathered(attrgetter(n))[groups] for n in ("center", "coef", "at_center")
        )
        return center, coef, at_center

    def _route(self, X: Any) -> np.ndarray:
        source, keys = _keys(X, list(self._labels.names))
        wanted = pd.MultiIndex.from_frame(keys) if keys.shape[1] > 1 else pd.Index(keys.iloc[:, 0])
        groups = self._labels.get_indexer(wanted)
        if (groups < 0).any():
            row = int(groups.argmin())
            raise InputError(
                "The group {shown!r} of {at} was not in training, so it has no model; correct or "
                "remove that row.",
                shown=plain(wanted[row]),
                at=source.row(row),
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
    exposure: Any = None,
    trials: Any = None,
    features: Any = None,
    categorical: Any = None,
    missing: str = "raise",
) -> Groups:
    """Fit a model to each group of rows that agree in the column, or list of columns, `by`.

    The other arguments are those of `fit`, and each group's model is that of `fit` on its rows,
    except that a formula's knots and polynomials are learned from all rows.
    A fit that fails has NaN coefficients and its own status, and one warning lists all such.

    >>> rows = {"shop": list("aabb"), "x": [1, 2, 1, 2], "y": [1, 3, 5, 4]}
    >>> fit_groups(rows, "y", by="shop").table["x"].round(9).to_dict()
    {'a': 2.0, 'b': -1.0}
    """
    require_eager("fit_groups", y, weights, offset, loss, penalty, solver, key)
    source, keys = _keys(frame, by if isinstance(by, list) else [by])
    numbers, labels = _numbered(keys)
    for depth, name in enumerate(keys):
        warn_of_twin_labels(column_named(name), labels.get_level_values(depth).unique().tolist())
    if missing == "raise" and (numbers < 0).any():
        raise InputError(
            '`by` has a missing value in {at}; fill it in, or fit with `missing="drop"`.',
            at=source.row(numbers.argmin()),
        )
    if features is None and not (
        looks_like_formula(y) and not source.matches(y) and not has_dot(y)
    ):
        frame = as_pandas(frame)
        frame = frame.iloc[:, [i for i, name in enumerate(source.names) if name not in keys]]
    request = Request(as_loss(loss), penalty, solver, scaling, intercept)
    options = DataOptions(
        Roles(y, weights, offset, exposure, trials), features, categorical, missing
    )
    data = training_data(frame, options, request.purpose)
    schema = data.coding.named
    table = replace(data.outline, numbers=gapped_numbers(data, frame) or data.outline.numbers)
    numbers = numbers if table.kept is None else numbers[table.kept]
    if (numbers < 0).any():
        table, numbers = take(table, np.flatnonzero(numbers >= 0)), numbers[numbers >= 0]
    levels = GroupLevels.of(schema, table, numbers, len(labels))
    own = InMemory(levels.translate(table, numbers), data.coding)
    task = Task.of(own, request, Run(None if key is None else key_words(key)), many=True)
    with task.placement.scope():
        batches = fit_each(task, request, numbers, len(labels))
    if not batches:
        raise InputError("No row has both a group and a weight; there is nothing to fit.")
    groups = Groups(labels, batches, levels)
    invalid = (groups._status & Status.INVALID_INPUT).any()
    if invalid and (fault := find_fault(data.outline, schema, task.request.loss)):
        raise fault
    if groups._status.any():
        report_all(groups._status, [plain(label) for label in labels], "groups")
    return groups


def _keys(frame: Any, names: list[Any]) -> tuple[Frame, pd.DataFrame]:
    if not is_frame(frame) or not names or not all(map(pd.api.types.is_hashable, names)):
        raise TypeError("Groups need a DataFrame, and `by` must name one or more of its columns.")
    source = Frame(frame)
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
    def one(arrays: list[jax.Array]) -> jax.Array:
        row, every = block.with_arrays(values[None] for values in arrays), routes.predictors
        group = row.sides["group"][0]
        return routes.kernel(
            row, replace(every, center=every.center[group], theta=every.theta[group])
        )[0]

    return jax.vmap(one)(block.arrays())
