"""svmlight files, which hold a target and a sparse X, and no names."""

import re
from argparse import Namespace
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._model.model import Model
from .inputs import READ_FLAGS
from .settings import refuse

_NAME = re.compile(r"\.(svm|svmlight|libsvm)(\.(gz|bz2))?\Z", re.IGNORECASE)


class Svmlight(NamedTuple):
    X: Any
    y: np.ndarray
    first_column: int


def is_svmlight(args: Namespace, paths: Sequence[str | None]) -> bool:
    return args.svmlight or all(_NAME.search(path or "") for path in paths)


def columns_of(model: Model) -> tuple[int, int]:
    """The number of its first, and their count."""
    return model.provenance.first_column, len(model.center)


def read_svmlight(
    args: Namespace, paths: Sequence[str], known: tuple[int, int] | None = None
) -> Svmlight:
    """The files' rows, end to end. Columns count from 1 unless a 0 is used, or they are `known`.

    A column that training never had is left out, as it would have had the coefficient 0.
    """
    from scipy import sparse

    try:
        from sklearn.datasets import load_svmlight_files
    except ModuleNotFoundError:
        raise ImportError(
            "svmlight files need scikit-learn; run pip install 'jaxreg[sklearn]'."
        ) from None

    columns = (
        "formula target features exclude categorical absorb weights offset exposure trials missing"
    )
    flags = f"{READ_FLAGS} {columns} keep ask stream groups cluster effects plot".split()
    refuse(
        args, " ".join(name for name in flags if name in args), "does not go with an svmlight file"
    )
    try:
        parts = load_svmlight_files(paths, zero_based=True)
    except (ValueError, EOFError) as error:
        raise ValueError(f"{', '.join(paths)} cannot be read as svmlight: {error}.") from None
    X, y = sparse.vstack(parts[::2], "csr"), np.concatenate(parts[1::2])
    first = int(X.indices.all()) if known is None else known[0]
    if known is not None:
        X.resize(len(y), sum(known))
    return Svmlight(X[:, first:], y.astype(int) if (y % 1 == 0).all() else y, first)
