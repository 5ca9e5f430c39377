"""`save` and `load`. `records` is the format, `values` applies it, and `archive` holds it."""

import hashlib
import json
import os
from dataclasses import replace
from typing import Any

import numpy as np

from ..._core.custom_loss import LossLike, as_loss
from ..._data.streams.tallies import Tally
from ..._runtime.modes import in_usual_modes
from ..._runtime.pytrees import is_traced
from ..model import Model
from .archive import open_archive, write_archive
from .privacy import without_lone_rows
from .records import WHOLE
from .unsaved import UnsavedLoss
from .values import from_json, to_json


@in_usual_modes
def save(model: Model | Tally, path: str | os.PathLike[str]) -> None:
    """Write a `Model`, or the result of `moments`, to one file that later releases will open.

    The file holds no code and no training rows. If the write fails, an older file stays whole.
    """
    if not isinstance(model, WHOLE):
        raise TypeError(
            f"save(model, path) takes a Model or moments first, not {type(model).__name__}. Of "
            f"several fits, save one: cv.model, path[i] or groups[name]."
        )
    if is_traced(model):
        raise TypeError("save works only outside jit, vmap and grad; save the model they return.")
    arrays: dict[str, np.ndarray] = {}
    about = {}
    if isinstance(model, Model):
        model, about = without_lone_rows(model), {"data": _about_data(model)}
    write_archive(path, about | {"content": to_json(model, arrays)}, arrays)


def load(path: str | os.PathLike[str], *, loss: LossLike | None = None) -> Any:
    """Read what `save` wrote, as NumPy arrays of the saved dtypes. No code in the file is run.

    Args:
        path: The file.
        loss: The user's own loss, if the model was fitted with one. `score` needs it.

    Raises:
        ValueError: The file is not jaxreg's, is damaged, or comes from a newer release.
    """
    with open_archive(path) as (index, archive):
        content = from_json(index["content"], archive.array, index["version"])
        if not isinstance(content, WHOLE):
            raise ValueError("it holds neither a model nor moments")
        if isinstance(content, Model) and _about_data(content) != index["data"]:
            raise ValueError("its columns do not match its fingerprint")
    if loss is None:
        return content
    if not isinstance(content, Model) or not isinstance(content.loss, UnsavedLoss):
        raise ValueError(f"{os.fspath(path)} lacks no loss; leave `loss` out.")
    return replace(content, loss=as_loss(loss))


def _about_data(model: Model) -> dict[str, Any]:
    """The training data's shape, and a digest of that with its columns, levels and classes."""
    stacked = np.ndim(model.center) - 1
    shape = {
        "rows": np.asarray(model.info.n_rows).tolist(),
        "coefficients": list(np.shape(model.coef)[stacked:]),
    }
    schema = model.schema
    columns = schema and [[[c.name, c.kind, c.levels] for c in schema.columns], schema.target]
    text = json.dumps([*shape.values(), columns, model.classes])
    return shape | {"fingerprint": hashlib.sha256(text.encode()).hexdigest()}
