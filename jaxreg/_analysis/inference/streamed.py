"""What inference needs of a stream beyond `fold`."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from ..._core.block import Block
from ..._core.losses import Squared
from ..._data.frames.sources import Source
from ..._data.schema import is_frame
from ..._data.streams.reading import Chunk
from ..._data.streams.rows import StreamRows, refuse_second_pass
from ..._data.streams.sources import Stream
from ..._data.table import Table
from ..._model.model import Model
from ..._model.prediction import NewRows, default_roles, offset_for, predictor_of
from ..._model.streams.data import FLOAT64, Matcher, measured_data
from ..._model.streams.surveys import Roles
from .clusters import factorized, require_clusters
from .sums import Point

_SCORE_CELLS = 2**22


def check_stream(stream: Stream, model: Model, kind: str, cluster: Any) -> None:
    """Refuse what is known to fail, before any row is read."""
    if cluster is not None and not pd.api.types.is_scalar(cluster):
        raise TypeError("With a stream, cluster must be the name of a column.")
    if not stream.source.rereadable and not (
        kind == "classical" and isinstance(model.loss, Squared)
    ):
        refuse_second_pass()


def streamed_rows(
    model: Model, stream: Stream, roles: Roles, missing: str, cluster: Any
) -> tuple[NewRows, float | None]:
    """After one pass: the rows, and the sum of the logarithms of any weights that they have."""
    p, defaults = len(model.center), default_roles(model)
    roles = roles._replace(offset=offset_for(model, stream, roles.offset))
    matcher = Matcher(
        model.schema, model.classes, p, roles, missing, "raise", defaults, model.targets
    )
    with FLOAT64.scope():
        rows = matcher.rows(stream, cluster)
        data, found = measured_data(matcher, rows, model.loss, model.level.size, True)
    new = NewRows(data, FLOAT64, data.rows, predictor_of(model, model.center))  # type: ignore[arg-type]
    return new, found.log_weights if found.weighted else None


def streamed_scatter(rows: StreamRows, point: Point, cluster: Any) -> tuple[np.ndarray, int]:
    """As `sums.cluster_scatter`, with the number of clusters. It holds a sum for each of them."""
    k, q = len(point.params.intercept), rows.n_features + 1
    shape = (1, (k - 1) * q) if point.coupled else (k, q)

    def labelled(chunk: Chunk, table: Table) -> Table:
        """With `kept` as the rows that count, and `labels` as their clusters."""
        if not is_frame(chunk.X):
            raise TypeError(f"cluster={cluster!r} names a column, which needs chunks of frames.")
        source = Source(chunk.X)
        labels = np.asarray(source.values(source.find(cluster, "given as cluster")), object)
        codes, found = factorized(table, labels)
        # One file may hold the cluster 7 as a number, and another as text.
        names = np.array([str(label).removesuffix(".0") for label in found], object)
        return replace(table, labels=names[codes], kept=table.counted)

    def of_table(table: Any) -> pd.DataFrame:
        host, size = rows.in_memory(table), max(_SCORE_CELLS // (k * q), 512)
        size = size if table.n_rows > 4096 else 512
        parts = [pd.DataFrame(np.zeros((0, shape[0] * shape[1])))]
        for start in range(0, len(table.kept), size):
            own = table.kept[start : start + size]
            scores = np.asarray(_scores(host.take(np.resize(own, size)), point))[: len(own)]
            parts.append(pd.DataFrame(scores).groupby(table.labels[start : start + size]).sum())
        return _added(*parts)

    sums: Any = rows.changed(labelled).total(of_table, _added)
    require_clusters(len(sums))
    by_target = sums.to_numpy().reshape(-1, *shape).transpose(1, 2, 0)
    return by_target @ by_target.mT, len(sums)


def _added(*sums: pd.DataFrame) -> pd.DataFrame:
    return pd.concat(sums).groupby(level=0).sum()


@jax.jit
def _scores(block: Block, point: Point) -> jax.Array:
    return point.scores(block).reshape(len(block.y), -1)
