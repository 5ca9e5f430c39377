"""The sample of a model with absorbed effects: its rows within their levels, with no intercept."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._data.absorbed import tags_of
from ..._data.dataset import InMemory
from ..._data.frames.absorbing import effects_of, learn_factors
from ..._data.inputs import require_in_memory
from ..._data.options import DataOptions
from ..._data.placement import place
from ..._data.table import on_host
from ..._model.absorbing import panel_of
from ..._model.model import Model
from ..._model.new_rows import NewRows, Predictor, data_for
from ..._runtime.messages import InputError
from ..._solvers.absorbing.within import Equivalent, ViewedRows
from .sample import Levels, Sample, require_weights


def absorbed_sample(model: Model, X: Any, options: DataOptions, kind: str, counts: bool) -> Sample:
    fixed = model.fixed
    assert fixed is not None
    require_in_memory(X)
    if kind not in ("classical", "HC0", "HC1", "cluster") or counts:
        raise InputError(
            "With `absorb`, the errors are classical, HC0, HC1 or clustered, and weights are "
            "precisions, so it does not go with {what}.",
            what="weights that are counts" if counts else kind,
        )
    options = replace(options, tags={**options.tags, **tags_of(fixed.columns)})
    data = data_for(replace(model, fixed=None), X, options, has_weights=True)
    given, effects = effects_of(fixed, on_host(data.outline), options)
    require_weights(model, options, given)
    _, factors, codes = learn_factors(given, [own.columns for own in fixed.factors], "raise")
    table = replace(
        given, offset=effects if given.offset is None else np.ravel(given.offset) + effects
    )
    placement = place(table, data.coding, also=(np.dtype(float),), padding="fine")
    with placement.scope():
        panel, pruning = panel_of(table, placement, codes, factors, model.loss)
        at = Predictor.of(model.center, model.coef, model.at_center, model, placement)
        within = replace(
            panel.start(model.loss, at.center, float(at.theta[-1, 0])), coef=at.theta[:-1]
        )
        within = panel.demeaned(within, between := panel.between(within))[0]
        rows = ViewedRows(
            panel.rows, Equivalent(within, placement.columns.padded(~model.info.aliased))
        )
    zeros: Any = {name: 0 * getattr(model, name) for name in ("center", "at_center", "intercept")}
    bare = replace(
        model, **zeros, fixed=None, provenance=replace(model.provenance, intercept=False)
    )
    predictor = Predictor.of(bare.center, bare.coef, bare.at_center, bare, placement)
    sizes = np.add.reduceat(between.totals > 0, panel.ends[:-1], dtype=int)
    y = np.ravel(np.asarray(given.y)) - (
        0 if given.offset is None else np.ravel(given.offset) * model.loss.quadratic
    )
    mean = np.average(y, weights=panel.weights)
    levels = Levels(
        {own.name: int(size) for own, size in zip(factors, sizes, strict=True)},
        [own[pruning.is_used] for own in codes],
        float(mean),
        float(np.average((y - mean) ** 2, weights=panel.weights)),
    )
    outline = replace(table, weights=panel.weights)
    return Sample(
        bare, NewRows(InMemory(outline, data.coding), placement, rows, predictor), False, levels
    )
