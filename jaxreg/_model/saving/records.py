"""The contract of a saved file: the records that it may hold, and their fields.

A name here is never changed or reused, whatever becomes of the class. A field that is added needs
a default in its class, which older files then get, and a new `VERSION`.
"""

from typing import NamedTuple

from ..._core import losses, penalties
from ..._core.block import Params
from ..._core.scaling import Scaler
from ..._core.statistics import Moments
from ..._data.schema import Column, Schema
from ..._data.streams.tallies import Tally
from ..._solvers.coordinate import CoordinateDescent
from ..._solvers.descent import GradientDescent
from ..._solvers.descent.automatic import Search
from ..._solvers.descent.checkpoint import Checkpoint
from ..._solvers.descent.legs import Best
from ..._solvers.descent.textbook import Position
from ..._solvers.exact import Exact
from ..._solvers.glm.lbfgs import LBFGS
from ..._solvers.glm.newton import Newton
from ..._solvers.training import Covariance, Info
from ..model import Model, Provenance
from .unsaved import UnsavedFunction, UnsavedLoss

VERSION = 2


class Record(NamedTuple):
    type: type
    fields: tuple[str, ...]


def _record(cls: type, fields: str = "") -> Record:
    return Record(cls, tuple(fields.split()))


RECORDS = {
    "Model": _record(
        Model,
        "coef intercept center level scaler y_scaler covariance info state "
        "loss penalty solver key provenance schema classes targets",
    ),
    "Covariance": _record(Covariance, "root drift residual_sd heaviest share withheld"),
    "Scaler": _record(Scaler, "shift remainder scale names"),
    "Info": _record(
        Info, "status steps rank n_rows weight loss gap aliased history validation_history"
    ),
    "Provenance": _record(
        Provenance, "scaling intercept dtype device versions weighted has_offset"
    ),
    "Schema": _record(Schema, "columns impute target offset weights"),
    "Column": _record(Column, "name kind levels fill baseline zone"),
    "Squared": _record(losses.Squared),
    "Huber": _record(losses.Huber, "delta"),
    "Quantile": _record(losses.Quantile, "q"),
    "Logistic": _record(losses.Logistic),
    "Multinomial": _record(losses.Multinomial, "n_classes"),
    "Poisson": _record(losses.Poisson),
    "Gamma": _record(losses.Gamma),
    "Tweedie": _record(losses.Tweedie, "power"),
    "UnsavedLoss": _record(UnsavedLoss, "description has_link"),
    "Ridge": _record(penalties.Ridge, "alpha factors lower upper"),
    "Lasso": _record(penalties.Lasso, "alpha factors lower upper"),
    "ElasticNet": _record(penalties.ElasticNet, "alpha l1_ratio factors lower upper"),
    "Exact": _record(Exact),
    "Newton": _record(Newton, "tol max_steps"),
    "LBFGS": _record(LBFGS, "tol max_steps"),
    "CoordinateDescent": _record(CoordinateDescent, "tol max_steps"),
    "GradientDescent": _record(
        GradientDescent,
        "learning_rate optimizer batch_size steps epochs sampling init tol patience record_every",
    ),
    "Params": _record(Params, "coef intercept"),
    "UnsavedFunction": _record(UnsavedFunction, "description"),
    "Checkpoint": _record(
        Checkpoint,
        "position step key best ceiling fingerprint history validation_history settings",
    ),
    "Position": _record(Position, "theta optimizer"),
    "Search": _record(
        Search, "theta slope anchor anchor_loss anchor_slope move rate streak flattest width"
    ),
    "Best": _record(Best, "theta loss step"),
    "Tally": _record(
        Tally, "schema orders moments extremes named flat targets has_offset heaviest"
    ),
    "Moments": _record(Moments, "weight count shift remainder spread correlation"),
}

WHOLE = (Model, Tally)
"""What a file may hold at its top."""

OPTIMIZERS = (
    *("adabelief", "adadelta", "adagrad", "adam", "adamax", "adamw", "amsgrad", "lamb", "lbfgs"),
    *("lion", "nadam", "nadamw", "radam", "rmsprop", "rprop", "sgd", "yogi"),
)
"""The optax factories that are saved by name. A file can name no other function."""
