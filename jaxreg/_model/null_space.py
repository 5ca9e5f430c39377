"""The directions of the coefficients that a fit's rows say nothing of."""

from typing import Any

import numpy as np


def null_space(root: np.ndarray, involved: Any) -> np.ndarray:
    """Orthonormal columns at right angles to those of `root`, and 0 outside the `involved` rows.

    `root` has a column of zeros for each of them, and for each row of zeros that is not involved.
    """
    count = (~root.any(axis=0)).sum() - (~root.any(axis=1) & ~involved).sum()
    null = np.zeros((len(root), min(count, involved.sum())))
    if null.size:
        lengths = np.linalg.norm(root, axis=0)
        vectors = np.linalg.svd(root[involved] / np.where(lengths > 0, lengths, 1))[0]
        null[involved] = vectors[:, -null.shape[1] :]
    return null
