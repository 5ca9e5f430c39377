"""Any sparse matrix becomes SciPy's CSR with no repeated index, or stays a BCOO if it is traced."""

import sys
from typing import Any

import numpy as np

from ..._runtime.messages import InputError
from ..._runtime.pytrees import is_traced
from ..padding import SMALL_CELLS

MOST_PAIRED = 4096
"""The most columns of a sparse X whose products with each other are ever formed."""


def is_sparse(X: Any) -> bool:
    scipy = sys.modules.get("scipy.sparse")  # If it was never imported, X is none of its objects.
    return is_of_jax(X) or (scipy is not None and scipy.issparse(X))


def is_of_jax(X: Any) -> bool:
    sparse = sys.modules.get("jax.experimental.sparse")
    return sparse is not None and isinstance(X, sparse.JAXSparse)


def canonical(X: Any) -> Any:
    """The user's matrix is not changed. A CSR of JAX's arrays keeps their `home` device."""
    from scipy import sparse

    if X.ndim != 2 or getattr(X, "n_batch", 0) or getattr(X, "n_dense", 0):
        raise InputError(
            "A sparse `X` must have two sparse axes, rows and columns; this one has shape {shape}.",
            shape=X.shape,
        )
    if X.dtype.kind == "c":
        raise TypeError(f"X has dtype {X.dtype}; pass real numbers.")
    home = None
    if is_of_jax(X):
        if not hasattr(X, "n_batch"):
            raise TypeError(f"X is JAX's {type(X).__name__}; pass a BCOO or a BCSR.")
        X = X.to_bcoo() if hasattr(X, "to_bcoo") else X
        if is_traced(X):
            return X
        home, places = next(iter(X.data.devices())), np.asarray(X.indices)
        is_real = (places < X.shape).all(axis=1)  # JAX pads with places beyond the shape.
        values = np.asarray(X.data, None if X.dtype == np.float64 else np.float32)
        X = sparse.coo_array((values[is_real], tuple(places[is_real].T)), X.shape)
    X = sparse.csr_array(X)
    if not X.has_canonical_format:
        (X := X.copy()).sum_duplicates()
    if X.nnz >= 2**31 - 2**20:
        raise InputError("`X` has over two billion stored values; pass a stream of its rows.")
    X.home = home
    return X


def is_light(X: Any, n_rows: int) -> bool:
    """Whether it is so small, or so full, that dense windows of it are quickest."""
    if n_rows * X.shape[1] <= SMALL_CELLS and X.shape[1] <= 8192:
        return True
    return (
        not is_of_jax(X) and X.shape[1] <= min(n_rows, 1024) and 4 * X.nnz > X.shape[0] * X.shape[1]
    )


def filled_in(X: Any) -> Any:
    if is_of_jax(X):
        return X.todense()
    return X.toarray() if is_sparse(X) else X


def first_unusable(X: Any) -> tuple[int, int, Any] | None:
    """The row, column and value of the first that is not finite."""
    if (is_finite := np.isfinite(X.data)).all():
        return None
    first = is_finite.argmin()
    return int(np.searchsorted(X.indptr, first, "right")) - 1, int(X.indices[first]), X.data[first]
