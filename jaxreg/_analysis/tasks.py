"""What the many fits of a path, a cross-validation or a set of groups have in common."""

from dataclasses import dataclass, replace
from typing import Self

import jax

from .._core.rows import Rows
from .._data.placement import Placement
from .._data.table import Table
from .._model.inputs import Data
from .._model.model import Model
from .._model.origins import Origin
from .._model.running import model_of, placement_of
from .._solvers.training import Fitted, Job


@dataclass(frozen=True)
class Task:
    """Use it inside `placement.scope()`."""

    data: Data
    job: Job
    placement: Placement
    origin: Origin

    @classmethod
    def of(cls, data: Data, job: Job) -> Self:
        placement = placement_of(data, job)
        return cls(data, job, placement, Origin.of(data, job, placement.dtype))

    def rows(self, table: Table) -> Rows:
        table = self.origin.subtract(replace(self.data, table=table))
        return self.placement.rows(table, self.data.schema)

    def models(self, stacked: Fitted) -> Model:
        """Many fits on `rows`, as one model whose learned numbers are stacked."""
        if self.origin.moves:
            scaled = self.job.goal.scaling is not None
            stacked = jax.vmap(lambda fitted: self.origin.restore(fitted, scaled))(stacked)
        return model_of(self.placement.results(stacked), self.job, self.data)


def indexed(models: Model, index: int | None) -> Model:
    """The model with this index applied to each of its learned numbers."""
    learned = {name: getattr(models, name) for name in Fitted.__dataclass_fields__}
    return replace(models, **jax.tree.map(lambda stacked: stacked[index].copy(), learned))
