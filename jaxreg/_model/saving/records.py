"""The contract of a saved file: the records that it may hold, and their fields.

These names are the format's own, and never change. `saved=attribute` says where a field is in
memory if that differs, so a class can be renamed or rebuilt without touching any file.
"""

from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, NamedTuple

from ..._core import penalties
from ..._core.block import Params
from ..._core.loss import Loss
from ..._core.losses import built_in_losses
from ..._core.scaling import Scaler
from ..._core.statistics import Moments
from ..._data.absorbed import Absorbed, FixedEffects
from ..._data.formulas.bases import Basis
from ..._data.formulas.expressions import Expression
from ..._data.formulas.formula import Factor, Formula, Part
from ..._data.schema import Schema
from ..._data.streams.tallies import Tally
from ..._data.terms import Column
from ..._solvers.descent.checkpoint import Checkpoint
from ..._solvers.descent.solver import GradientDescent
from ..._solvers.exact import Exact
from ..._solvers.glm.lbfgs import LBFGS
from ..._solvers.glm.newton import Newton
from ..._solvers.glm.newton_cg import NewtonCG
from ..._solvers.lasso.solver import CoordinateDescent
from ..._solvers.training import Covariance, Info
from ..model import Model, Provenance
from .descent import DESCENT_FIELDS, checkpoint_from, checkpoint_to
from .unsaved import UnsavedFunction, UnsavedLoss

VERSION = 2

Fields = dict[str, Any]


class Record(NamedTuple):
    type: type
    fields: tuple[str, ...]
    write: Callable[[Any], Fields]
    read: Callable[[Fields], Any]


def _record(cls: type, listed: str) -> Record:
    attributes = {field.partition("=")[0]: field.rpartition("=")[2] for field in listed.split()}

    def read(saved: Fields) -> Any:
        values = {attributes[name]: value for name, value in saved.items()}
        if not is_dataclass(cls):
            return cls(**values)
        # A constructor would refuse the many rates or starts that a model from vmap has.
        value: Any = object.__new__(cls)
        vars(value).update(
            {f.name: f.default for f in fields(cls) if f.default is not MISSING} | values
        )
        return value

    return Record(
        cls,
        tuple(attributes),
        lambda value: {name: getattr(value, own) for name, own in attributes.items()},
        read,
    )


def _of_loss(cls: type[Loss]) -> Record:
    """A built-in loss is saved by its public name and arguments."""
    return _record(cls, " ".join(f.name for f in fields(cls) if f.name != "digest"))


RECORDS = {
    "Model": _record(
        Model,
        "coef intercept center level=at_center scaler y_scaler covariance estimate info state "
        "loss penalty solver key provenance schema classes targets fixed",
    ),
    "FixedEffects": _record(FixedEffects, "factors n_singletons n_zero_rows"),
    "Absorbed": _record(Absorbed, "columns labels keys effects"),
    "Covariance": _record(Covariance, "root drift residual_sd heaviest share withheld information"),
    "Scaler": _record(Scaler, "shift remainder scale names"),
    "Info": _record(
        Info, "status steps rank n_rows weight loss gap aliased history validation_history path"
    ),
    "Provenance": _record(
        Provenance,
        "scaling intercept dtype device versions weighted has_offset has_exposure has_trials "
        "first_column",
    ),
    "Schema": _record(Schema, "columns impute target offset weights formula exposure trials"),
    "Formula": _record(Formula, "text target transform offset intercept factors products parts"),
    "Factor": _record(Factor, "name expression is_category basis reference"),
    "Expression": _record(Expression, "text tree"),
    "Basis": _record(Basis, "kind size degree knots lower upper recurrence"),
    "Part": _record(Part, "term factors reduced"),
    "Column": _record(Column, "name kind levels fill baseline zone"),
    **{name: _of_loss(cls) for name, cls in built_in_losses().items()},
    "UnsavedLoss": _record(UnsavedLoss, "description has_link"),
    "Ridge": _record(penalties.Ridge, "alpha factors lower upper"),
    "Lasso": _record(penalties.Lasso, "alpha factors lower upper"),
    "ElasticNet": _record(penalties.ElasticNet, "alpha l1_ratio factors lower upper"),
    "Exact": _record(Exact, ""),
    "Newton": _record(Newton, "tol max_steps"),
    "NewtonCG": _record(NewtonCG, "tol max_steps"),
    "LBFGS": _record(LBFGS, "tol max_steps"),
    "CoordinateDescent": _record(CoordinateDescent, "tol max_steps"),
    "GradientDescent": _record(
        GradientDescent,
        "learning_rate optimizer batch_size steps epochs sampling init tol patience record_every "
        "track",
    ),
    "Params": _record(Params, "coef intercept"),
    "UnsavedFunction": _record(UnsavedFunction, "description"),
    "Descent": Record(Checkpoint, DESCENT_FIELDS, checkpoint_to, checkpoint_from),
    "Tally": _record(
        Tally, "schema orders moments extremes named flat targets has_offset heaviest given"
    ),
    "Moments": _record(Moments, "weight count shift remainder spread correlation"),
}

WHOLE = (Model, Tally)
"""What a file may hold at its top."""
