"""`fit` with absorbed effects."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from .._core.loss import Loss
from .._core.losses import Poisson
from .._core.scaling import Statistics
from .._core.status import Status
from .._data.absorbed import LEAST_EFFECT, Absorbed, FixedEffects, tags_of
from .._data.coding import Coding
from .._data.dataset import InMemory
from .._data.formulas.syntax import split_absorbed
from .._data.frames.absorbing import learn_factors
from .._data.frames.frame import Frame
from .._data.inputs import training_data
from .._data.options import DataOptions, as_list, looks_like_formula
from .._data.placement import Placement
from .._data.schema import is_frame
from .._data.table import Table, n_columns, on_host
from .._data.terms import Label
from .._runtime.messages import InputError
from .._runtime.pytrees import is_traced
from .._solvers.absorbing.newton import Absorption, Panel, absorb
from .._solvers.absorbing.pruning import Pruning, prune
from .._solvers.absorbing.within import shortfall
from .._solvers.problem import Coefficients, Problem, center_of
from .._solvers.solver import Run, Solution
from .._solvers.training import fitted_of
from .model import Model
from .new_rows import data_for
from .reporting import report
from .task import Request, Task


def fit_absorbing(X: Any, options: DataOptions, request: Request, given: Any) -> Model:
    """`given` is `absorb=`. More terms may stand in a formula."""
    _refuse_others(X, options, request)
    text = options.roles.y
    options, terms = _terms_of(Frame(X), options, given)
    data = training_data(X, options, request.purpose)
    if n_columns(data.outline.y) > 1:
        raise InputError("`absorb` takes one target; fit each by itself.")
    if data.coding.formula is not None and not data.coding.formula.intercept:
        raise InputError(
            "The effects of `absorb` include the intercept; take the 0 out of the formula."
        )
    table, factors, codes = learn_factors(on_host(data.outline), terms, options.missing)
    if not table.n_rows:
        raise InputError("No row has all the labels that `absorb` needs.")
    task = Task.of(InMemory(table, data.coding), request, Run(), many=True)
    with task.placement.scope():
        panel, pruning = panel_of(table, task.placement, codes, factors, request.loss)
        statistics = Statistics.of(panel.rows, request.loss, False, request.scaling == "minmax")
        problem = task.problem(statistics)
        mean = float(jax.device_get(statistics.moments).mean[-1])
        start = (mean, 0.0) if request.loss.quadratic else (0.0, mean / 10)
        found = absorb(panel, panel.start(request.loss, center_of(problem), *start))
        effects, at_center = _all_effects(panel, pruning, found)
        model = task.model(fitted_of(problem, _solution(problem, found, at_center), task.job.flat))
    each = zip(factors, np.split(effects, panel.ends[1:-1]), strict=True)
    n_zero_rows = len(table.counted) - pruning.n_singletons - int(pruning.is_used.sum())
    fixed = FixedEffects(
        tuple(replace(own, effects=a) for own, a in each), pruning.n_singletons, n_zero_rows
    )
    report(model := replace(model, fixed=fixed, schema=_with_text(model.coding, text)), task.data)
    return model


def panel_of(
    table: Table, placement: Placement, codes: list[np.ndarray], factors: list[Absorbed], loss: Loss
) -> tuple[Panel, Pruning]:
    """Rows that tell nothing get weight 0."""
    codes, ends, pruning = _pruned(table, codes, factors, loss)
    weights = np.ones(table.n_rows) if table.weights is None else table.weights.astype(float)
    if not pruning.is_used.any():
        raise InputError(
            "Every row is alone in a level of `absorb`, or has only counts of 0 there, so none is "
            "left."
        )
    if not pruning.is_used.all():
        table = replace(table, weights=(weights := weights * pruning.is_used))
    rows = placement.rows(replace(table, sides={str(i): own for i, own in enumerate(codes)}))
    return Panel(rows, codes, ends, weights, placement.columns.n_features), pruning


def rows_used(model: Model, X: Any) -> np.ndarray:
    """The positions of the rows that took part in the fit, in the frame that it was given."""
    fixed = model.fixed
    assert fixed is not None
    options = DataOptions(missing="drop", tags=tags_of(fixed.columns))
    table = data_for(replace(model, fixed=None), X, options, has_weights=True).outline
    table, factors, codes = learn_factors(table, [own.columns for own in fixed.factors], "drop")
    used = np.flatnonzero(_pruned(table, codes, factors, model.loss)[2].is_used)
    return used if table.kept is None else table.kept[used]


def _pruned(
    table: Table, codes: list[np.ndarray], factors: list[Absorbed], loss: Loss
) -> tuple[list[np.ndarray], np.ndarray, Pruning]:
    """With the levels of all factors numbered in one series, and where each factor's end."""
    ends, y = np.cumsum([0, *(len(own.keys) for own in factors)]), np.ravel(np.asarray(table.y))
    codes = [own + np.int32(first) for own, first in zip(codes, ends, strict=False)]
    counted = np.ones(table.n_rows, bool) if table.weights is None else table.weights != 0
    return codes, ends, prune(codes, ends[-1], counted, None if loss.quadratic else y != 0)


def _refuse_others(X: Any, options: DataOptions, request: Request) -> None:
    refused = {
        "a stream, or an array for X": not is_frame(X),
        "jit, vmap or grad": is_traced([a for a in options.roles if hasattr(a, "dtype")]),
        f"the loss {request.loss.name}": not (
            request.loss.quadratic or type(request.loss) is Poisson
        ),
        "a penalty": request.penalty is not None,
        "a solver, validation or resume": request.solver is not None,
        "intercept=False": not request.intercept,
    }
    for what in (what for what, is_given in refused.items() if is_given):
        raise InputError(
            "`absorb` is for least squares and Poisson on a frame in memory, and does not go with "
            "{what}.",
            what=what,
        )


def _terms_of(
    frame: Frame, options: DataOptions, given: Any
) -> tuple[DataOptions, list[tuple[Label, ...]]]:
    """The options without them, and the columns of each absorbed term."""
    y: Any = options.roles.y
    terms: list[Any] = []
    if looks_like_formula(y):
        y, terms = split_absorbed(y)
    for term in as_list(given):
        if not isinstance(term, str | int | tuple):
            raise TypeError("absorb takes names of columns, such as ['firm', 'firm:year'].")
        is_crossed = isinstance(term, str) and not frame.matches(term)
        terms.append(term.split(":") if is_crossed else as_list(term))  # type: ignore[union-attr]
    named = (
        tuple(frame.names[frame.find(name, "listed in `absorb`")] for name in term)
        for term in terms
    )
    terms = list({frozenset(term): tuple(dict.fromkeys(term)) for term in named}.values())
    tags = tags_of([name for term in terms for name in term])
    return replace(options, roles=options.roles._replace(y=y), tags=tags), terms


def _all_effects(panel: Panel, pruning: Pruning, found: Absorption) -> tuple[np.ndarray, float]:
    """With the prediction at the centre. A row that was alone gets the effect that fits it, a level
    of zeros gets -inf, and a level of no row that counts NaN."""
    within, n_levels = found.within, panel.ends[-1]
    effects, mean = found.between.normalised(np.asarray(within.effects)[:n_levels])
    at_center, is_known = float(within.at_center[0]) + mean, found.between.totals > 0
    if pruning.singletons:
        bare: Any = {"effects": 0 * within.effects, "at_center": np.full(1, at_center)}
        lacks = panel.rows.map(shortfall, replace(within, **bare))
        effects[pruning.empty] = LEAST_EFFECT
        for rows, levels in reversed(pruning.singletons):
            others = sum(effects[own[rows]] for own in panel.codes)
            effects[levels] = np.maximum(lacks[rows], LEAST_EFFECT) - others
            is_known[[own[rows] for own in panel.codes]] = True
    if pruning.empty.any():
        rows = np.logical_or.reduce([pruning.empty[own] for own in panel.codes])
        is_known[[own[rows] for own in panel.codes]] = True
    return np.where(pruning.empty, -np.inf, np.where(is_known, effects, np.nan)), at_center


def _solution(problem: Problem, found: Absorption, at_center: float) -> Solution:
    coef, center = np.asarray(found.within.coef), np.asarray(found.within.center)
    coefs: Any = coef, at_center - center @ coef, np.full(1, at_center)
    loss: Any = found.loss / float(problem.moments.weight)
    if problem.spec.loss.quadratic:
        loss *= 2 / np.asarray(problem.y_scaler.scale)[0] ** 2
    return Solution(
        Coefficients(*coefs),
        np.float64(loss),
        np.int32(found.status),
        np.int32(found.steps),
        0.0 if found.status == Status.OK else np.nan,
        aliased=np.pad(~found.is_kept, (0, len(coef) - len(found.is_kept))),  # type: ignore[arg-type]
    )


def _with_text(coding: Coding, text: str) -> Any:
    """The schema, with a formula as it was written."""
    schema = coding.named
    return (
        schema
        if schema.formula is None
        else replace(schema, formula=replace(schema.formula, text=text))
    )
