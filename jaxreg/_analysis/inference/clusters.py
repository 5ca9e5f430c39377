"""Cluster labels become numbers, in memory and in each chunk of a stream."""

from typing import Any

import numpy as np
import pandas as pd

from ..._data.table import Table


def factorized(table: Table, labels: Any) -> tuple[np.ndarray, Any]:
    """A number for each row that counts, and their labels. `labels` includes the dropped rows."""
    counted = table.counted
    codes, found = pd.factorize(labels[counted if table.kept is None else table.kept[counted]])
    if (codes < 0).any():
        row = table.row_name(counted[codes.argmin()])
        raise ValueError(f"cluster has a missing label in row {row}; give every row a cluster.")
    return codes, found


def require_clusters(count: int) -> None:
    if count < 2:
        raise ValueError("cluster has only one label; clustered errors need many clusters.")
