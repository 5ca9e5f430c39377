"""`GradientDescent`: its settings, and what they imply."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.batching import check_batches, steps_per_epoch
from ..._core.block import Params
from ..._core.checks import is_labelled, require
from ..._core.keys import needs_key
from ..._core.rows import Access, Rows
from ..._core.tuning import Padding
from ..._runtime.messages import InputError
from ..._runtime.pytrees import is_traced
from ..._runtime.user_code import UserCode
from ..problem import Problem, Spec
from ..solver import Run, Solution, Solver, is_wide
from .checkpoint import require_same_settings
from .optimizers import Update, factory_name
from .run import Settings, descend

_MOST_STEPS = 2**31 - 2**20
_MAY_BE_CODE = ("learning_rate", "optimizer")


@jax.tree_util.register_pytree_with_keys_class
@dataclass(frozen=True)
class GradientDescent(Solver):
    """Gradient descent on the scaled data, by all rows or by mini-batches.

    With no rate and no optimizer it chooses its own step, and reaches the optimum or warns. With
    either, and `steps` or `epochs`, it takes exactly that many steps, as they are written.

    Args:
        learning_rate: A number, or a schedule: a function of the step, counted from 0.
        optimizer: An optax transformation, or a factory such as `optax.adam`, which is given the
            learning rate. With a factory, a new rate is not compiled again.
        batch_size: The rows in each step. By default all of them; fewer need a key.
        steps: How many to take, or how many more with `resume`.
        epochs: The same in passes over the rows, each of `ceil(n / batch_size)` steps.
        sampling: "shuffle" uses each row once in an epoch, "subset" draws distinct rows afresh at
            each step, and "replace" draws with replacement.
        init: "zeros", "uniform" (coefficients in [0, 1), which needs a key), a `Params`, or one
            number for each feature, in scaled units.
        tol: Stop when the parameters are estimated to be within this share of the optimum's.
        patience: Stop after this many records with no better validation loss, and return the
            parameters that had the best.
        record_every: The steps from one entry of the histories to the next.
        track: Keep the model after every `record_every` steps as well, in `info.path`.
    """

    learning_rate: Any = None
    optimizer: Any = None
    batch_size: int | None = None
    steps: int | None = None
    epochs: int | None = None
    sampling: str = "shuffle"
    init: Any = "zeros"
    tol: Any = None
    patience: int | None = None
    record_every: int = 1
    track: bool = False
    stepwise: ClassVar[bool] = True
    _digests: ClassVar[tuple[str, str]] = ("", "")
    """Of the schedule and the optimizer, once `refreshed` has found them."""

    def __post_init__(self) -> None:
        least = {"batch_size": 1, "steps": 0, "epochs": 0, "patience": 1, "record_every": 1}
        for name, floor in least.items():
            if (value := getattr(self, name)) is not None or name == "record_every":
                object.__setattr__(self, name, _whole_number(name, value, floor))
        if self.steps is not None and self.epochs is not None:
            raise InputError("Pass steps or epochs, not both.")
        check_batches(1, 1, self.sampling)
        if not isinstance(self.track, bool | np.bool_):
            raise TypeError(f"track must be True or False, not {self.track!r}.")
        if self.learning_rate is not None and not callable(self.learning_rate):
            _check_positive("learning_rate", self.learning_rate)
        if self.tol is not None:
            _check_positive("tol", self.tol)
        _check_optimizer(self.optimizer, self.learning_rate)
        object.__setattr__(self, "init", _checked_init(self.init))

    @property
    def is_automatic(self) -> bool:
        return self.learning_rate is None and self.optimizer is None

    @property
    def must_converge(self) -> bool:
        """Whether stopping short of the optimum deserves a warning."""
        return self.is_automatic or (self.steps is None and self.epochs is None)

    @property
    def converges(self) -> bool:
        return self.must_converge and self.patience is None

    @property
    def padding(self) -> Padding:
        """A step's cost grows with each column. Other optimizers may tell zeros from nothing."""
        known = factory_name(self.optimizer) not in (None, "lbfgs")
        return "fine" if known or self.optimizer is None else "none"

    @property
    def draws_batches(self) -> bool:
        return self.batch_size is not None

    @property
    def update(self) -> Update:
        scheduled = callable(self.learning_rate)
        return Update(
            None if scheduled else self.learning_rate,
            UserCode(self.learning_rate if scheduled else None, self._digests[0]),
            UserCode(self.optimizer, self._digests[1]),
        )

    def refreshed(self, optimizer: bool = True) -> Self:
        """The solver as it is now: a schedule or an optimizer may read variables."""
        update = self.update
        digests = (
            update.schedule_digest(),
            update.optimizer_digest() if optimizer else self._digests[1],
        )
        return self._with(_digests=digests)

    def by_name(self, in_order: Callable[[Any, str, float], Any]) -> Self:
        if isinstance(self.init, Params) and is_labelled(self.init.coef):
            return replace(self, init=self.init._replace(coef=in_order(self.init.coef, "init", 0)))
        return (
            replace(self, init=in_order(self.init, "init", 0)) if is_labelled(self.init) else self
        )

    def resized(self, run: Run, n_features: int, width: int) -> tuple[Self, Run]:
        if run.state is not None:
            require_same_settings(f"features={run.state.n_features}", f"features={n_features}")
            run = replace(run, state=run.state.resized(width))
        if isinstance(self.init, str):
            return self, run
        coef, intercept = self.init if isinstance(self.init, Params) else (self.init, 0.0)
        if np.shape(coef)[:1] != (n_features,):
            raise _misshapen(np.shape(coef), np.shape(intercept), f"{n_features} features")
        if width > n_features:
            coef = np.pad(coef, [(0, width - n_features)] + [(0, 0)] * (np.ndim(coef) - 1))
        return self._with(init=Params(coef, intercept)), run  # type: ignore[arg-type]

    def _with(self, **changes: Any) -> Self:
        """`replace` without the checks, which a solver that JAX has mapped over may fail."""
        solver = object.__new__(type(self))
        vars(solver).update(vars(self), **changes)
        return solver

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {name: UserCode(getattr(self, name)) for name in _MAY_BE_CODE}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, **{name: state[name].code for name in _MAY_BE_CODE})

    def batch_on(self, n_rows: int) -> int | None:
        """The batch size, or None if each step uses all rows."""
        if self.batch_size is None or (self.batch_size == n_rows and self.sampling != "replace"):
            return None
        return self.batch_size

    def budget(self, n_rows: int) -> int:
        """The most steps to take."""
        if self.steps is not None:
            return self.steps
        epoch = steps_per_epoch(n_rows, self.batch_size)
        if self.epochs is not None:
            return self.epochs * epoch
        return min(min(max(2**17 // epoch, 200), 20_000) * epoch, _MOST_STEPS)

    def check(self, spec: Spec, n_rows: int, run: Run, validating: bool) -> None:
        if self.batch_size is not None:
            check_batches(n_rows, self.batch_size, self.sampling)
        if self.budget(n_rows) > _MOST_STEPS:
            raise ValueError(f"A run takes at most {_MOST_STEPS} steps; ask for fewer.")
        if self.patience is not None and not validating:
            raise InputError("`patience` watches held-out rows, so pass `validation=(X, y)`.")
        if run.key is None and run.state is None:
            if self.batch_on(n_rows) is not None:
                raise needs_key("Mini-batches are")
            if isinstance(self.init, str) and self.init == "uniform":
                raise needs_key('`init="uniform"` is')
        elif run.key is None and run.state.key is None and self.batch_on(n_rows) is not None:
            raise InputError("The model to resume used all rows at each step; drop `batch_size`.")

    def full_gram(self, spec: Spec, n_rows: int, n_features: int) -> bool:
        if is_wide(n_rows, n_features):
            return False
        if self.must_converge or self.tol is not None:
            return True
        # The moments give squared loss its steps and its gap, if they cost no more than the run.
        visits = self.budget(n_rows) * (self.batch_size or n_rows)
        cheap = n_rows * n_features <= max(48 * visits, 2**26 // (n_features + 1))
        return cheap and spec.loss.quadratic

    def solve(self, problem: Problem, rows: Rows, run: Run, validation: Rows | None) -> Solution:
        rows, batch_size = rows.for_steps(), self.batch_on(rows.n_rows)
        if rows.access < Access.RANDOM and batch_size is not None and self.sampling != "shuffle":
            raise InputError(
                "`sampling={given!r}` draws from all rows at each step, which a stream longer than "
                'its buffer_rows cannot; use `sampling="shuffle"`.',
                given=self.sampling,
            )
        settings = Settings(
            None if self.is_automatic else self.update,
            batch_size,
            self.sampling,
            self.budget(rows.n_rows),
            self.must_converge,
            _start_of(self.init, problem),
            self.tol,
            self.patience,
            self.record_every,
            self.track,
        )
        return descend(settings, problem, rows, run, validation)

    def tree_flatten_with_keys(self) -> tuple[list, tuple]:
        """A rate and a start are traced if they are numbers, and static if a function or a word."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        traced = [n for n in self._traced if not callable(values[n]) and type(values[n]) is not str]
        leaves = [(jax.tree_util.GetAttrKey(name), values.pop(name)) for name in traced]
        return leaves, (tuple(traced), (*values.items(), ("_digests", self._digests)))

    @classmethod
    def tree_unflatten(cls, static: tuple, leaves: Any) -> Self:
        solver = object.__new__(cls)  # JAX passes placeholders, which the checks would refuse.
        vars(solver).update(static[1], **dict(zip(static[0], leaves, strict=True)))
        return solver

    _traced: ClassVar[tuple[str, ...]] = ("learning_rate", "init", "tol")


def _start_of(init: Any, problem: Problem) -> Any:
    if isinstance(init, str):
        return init
    (size, k), coef, intercept = problem.shape, *map(np.shape, init)
    if coef not in ((size - 1,), (size - 1, k)) or intercept not in ((), (k,)):
        raise _misshapen((None, *coef[1:]), intercept, f"{k} output(s)")
    xp: Any = jnp if is_traced(init) else np
    return Params(
        xp.broadcast_to(xp.reshape(init.coef, (size - 1, -1)), (size - 1, k)), init.intercept
    )


def _misshapen(coef: tuple, intercept: tuple, wanted: str) -> InputError:
    return InputError(
        "`init` has coefficients of shape {coef} and an intercept of shape {intercept}, but the "
        "fit has {wanted}.",
        coef=str(coef).replace("None", "features"),
        intercept=intercept,
        wanted=wanted,
    )


def _whole_number(name: str, value: Any, least: int) -> int:
    if is_traced(value):
        raise TypeError(f"{name} fixes the shapes of a run, so it cannot be traced; loop over it.")
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    if not is_number or not value >= least or value % 1:
        raise InputError(
            "`{option}` must be a whole number of at least {least}, not {value!r}.",
            option=name,
            least=least,
            value=value,
        )
    return int(value)


def _check_positive(name: str, value: Any) -> None:
    if isinstance(value, str | tuple | list) or np.ndim(value):
        raise InputError(
            "`{option}` must be one number, not {value!r}. To try several, use jax.vmap.",
            option=name,
            value=value,
        )
    require(value, lambda x: (x > 0) & (x < np.inf), f"`{name}` must be finite and above 0")


def _check_optimizer(optimizer: Any, rate: Any) -> None:
    if optimizer is None:
        return
    if hasattr(optimizer, "init") and hasattr(optimizer, "update"):
        if rate is not None:
            raise InputError(
                "This optimizer has its own learning rate. Drop `learning_rate`, or pass a "
                "factory: optimizer=optax.adam, with no call."
            )
    elif not callable(optimizer):
        raise TypeError(f"optimizer must be such as optax.adam(0.01), not {optimizer!r}.")
    elif rate is None:
        try:
            inspect.signature(optimizer).bind()
        except TypeError:
            raise InputError("This optimizer factory needs a `learning_rate`.") from None


def _checked_init(init: Any) -> Any:
    if isinstance(init, str):
        if init not in ("zeros", "uniform"):
            raise InputError(
                "`init` must be 'zeros', 'uniform' or coefficients, not {init!r}.", init=init
            )
        return init
    if isinstance(init, Params):
        return Params(*map(_checked_init, init))
    if is_labelled(init):  # `fit` puts it in the order of the features.
        return dict(init.items())
    values = jnp.asarray(init) if is_traced(init) else np.array(init, float)
    require(values, lambda x: abs(x) < np.inf, "`init` must be finite")
    return values
