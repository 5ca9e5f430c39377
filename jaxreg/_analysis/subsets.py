"""What the many fits of a path, a cross-validation or a set of groups have in common."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from .._core.checks import unmasked
from .._data.dataset import Dataset
from .._data.imputation import leaving_gaps
from .._data.options import DataOptions
from .._data.placement import Placement
from .._data.schema import is_frame
from .._data.table import Table, take
from .._model.model import Model
from .._runtime.modes import usual_modes
from .._runtime.pytrees import is_traced
from .._runtime.threads import in_parallel
from .._solvers.training import Fitted


def require_eager(name: str, *inputs: Any) -> None:
    if is_traced(inputs):
        raise TypeError(f"{name} works only outside jit, vmap and grad; use `fit` inside them.")


def weights_of(table: Table) -> np.ndarray:
    return np.ones(table.n_rows) if table.weights is None else np.asarray(table.weights)


def order_by(parts: np.ndarray, n_parts: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows' positions, part by part, and where each part begins and the last one ends."""
    order = np.argsort(parts.astype(np.min_scalar_type(n_parts)), kind="stable")  # A radix sort.
    return order, np.append(0, np.bincount(parts, minlength=n_parts).cumsum())


def gapped_numbers(data: Dataset, X: Any) -> tuple[np.ndarray, ...] | None:
    """The numeric columns as they were before imputation, or None if it changed nothing."""
    schema, kept = data.coding.schema, data.outline.kept
    if schema is None or not schema.impute:
        return None
    X = X if is_frame(X) else unmasked(X).reshape(len(X), -1)
    table = replace(data.coding, schema=leaving_gaps(schema)).table(
        X, DataOptions(unseen="average")
    )
    numbers = (table if kept is None else take(table, kept)).numbers
    return numbers if any(np.isnan(piece).any() for piece in numbers) else None


def on_every_core[T](
    placement: Placement, work: Callable[[Any], T], items: Sequence[Any]
) -> list[T]:
    def run(item: Any) -> T:
        with placement.scope():
            return jax.block_until_ready(work(item))

    return in_parallel(run, items)


def indexed(models: Model, index: int | None) -> Model:
    """Of a model whose learned numbers are stacked and whose settings are not, one fit."""

    def pick(stacked: Any) -> Any:
        own = np.asarray(stacked)[index].copy()
        return (
            jax.device_put(own, next(iter(stacked.devices())))
            if isinstance(stacked, jax.Array)
            else own
        )

    learned = {name: getattr(models, name) for name in Fitted.__dataclass_fields__}
    with usual_modes(x64=models.coef.dtype == np.float64):
        learned = jax.tree.map(pick, learned)
    return replace(models, **learned, loss=models.loss.with_estimate(learned["estimate"]))
