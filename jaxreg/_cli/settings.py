"""Flags become the loss, penalty and solver. A flag that would have no effect is refused."""

from argparse import Namespace
from dataclasses import MISSING, fields, replace
from typing import Any

import jaxreg

from .._core.loss import Loss
from .._core.losses import built_in_losses
from .._core.penalties import Penalty
from .._model.model import Model
from .._solvers.descent.optimizers import KNOWN_OPTIMIZERS
from .._solvers.solver import Solver
from .messages import PENALTIES, SOLVERS, flag

_DESCENT_FLAGS = (
    "learning_rate optimizer steps epochs batch_size sampling init patience record_every"
)


def given(args: Namespace, names: str) -> dict[str, Any]:
    """Those of these flags that the user gave."""
    return {name: value for name in names.split() if (value := getattr(args, name)) is not None}


def refuse(args: Namespace, names: str, reason: str) -> None:
    for name, value in given(args, names).items():
        if value is not False:
            raise ValueError(f"{flag(name)} {reason}.")


def model_settings(args: Namespace, earlier: Model | None) -> dict[str, Any]:
    """The arguments of `fit` or `cross_validate` that do not name columns."""
    settings: dict[str, Any] = {} if earlier is None else {"resume": earlier}
    chosen = {"loss": _loss(args), "penalty": _penalty(args), "solver": _solver(args, earlier)}
    chosen |= {"key": args.seed, "intercept": args.intercept}
    settings |= {name: value for name, value in chosen.items() if value is not None}
    if args.penalty == "none":
        settings.setdefault("penalty", None)
    if args.scaling:
        settings["scaling"] = None if args.scaling == "none" else args.scaling
    if args.cv is None:
        refuse(args, "alphas one_se groups forward", "needs --cv")
        return settings
    refuse(args, "alpha", "is what --cv chooses; leave one of them out")
    refuse(args, f"resume validation {_DESCENT_FLAGS}", "does not go with --cv")
    if args.penalty == "none":
        refuse(args, "alphas one_se", "needs a penalty")
    if args.forward:
        refuse(args, "groups seed", "does not go with --forward")
    if args.alphas:
        is_count = len(args.alphas) == 1 and args.alphas[0].is_integer()
        settings["alphas"] = int(args.alphas[0]) if is_count else args.alphas
    return settings | {"folds": args.cv}


def _loss(args: Namespace) -> Loss | None:
    """Each argument of a loss has a flag of its own, which alone may imply that loss."""
    kinds = {name.lower(): kind for name, kind in built_in_losses().items()}
    owners = {
        f.name: name
        for name, kind in kinds.items()
        for f in fields(kind)
        if getattr(args, f.name, None) is not None
    }
    name = args.loss and args.loss.lower().replace("-", "").replace("_", "")
    name = name or next(
        iter(owners.values()), "logistic" if args.trials and not args.resume else None
    )
    if name is None:
        return None
    if name not in kinds:
        raise ValueError(f"--loss must be one of {', '.join(kinds)}, not {name!r}.")
    for setting, other in owners.items():
        if other != name:
            refuse(args, setting, f"belongs to --loss {other}, not {name}")
    for field in fields(kinds[name]):
        if field.default is MISSING and field.name not in owners:
            raise ValueError(f"--loss {name} needs {flag(field.name)}.")
    return kinds[name](**given(args, " ".join(owners)))


def _penalty(args: Namespace) -> Penalty | None:
    name = args.penalty or (args.l1_ratio is not None and "elasticnet") or (args.cv and "lasso")
    each = {k: v[0] if len(v) == 1 else v for k, v in given(args, "factors lower upper").items()}
    if not name or name == "none":
        refuse(args, "alpha factors l1_ratio", "needs --penalty ridge, lasso or elasticnet")
        refuse(args, "lower upper" if args.cv else "", "does not go with --cv and no penalty")
        return jaxreg.Ridge(0.0, **each) if each else None
    if name != "elasticnet":
        refuse(args, "l1_ratio", f"belongs to --penalty elasticnet, not {name}")
    if args.alpha is None and args.cv is None:
        raise ValueError(f"--penalty {name} needs its strength: --alpha, or --cv 10 to choose it.")
    return getattr(jaxreg, PENALTIES[name])(**given(args, "alpha l1_ratio"), **each)


def _solver(args: Namespace, earlier: Model | None) -> Solver | None:
    descends = given(args, f"{_DESCENT_FLAGS} validation resume")
    name = args.solver or ("descent" if descends else None)
    if name is None:
        refuse(args, "tol max_steps", "needs a --solver")
        return None
    if name != "descent":
        refuse(args, " ".join(descends), f"belongs to --solver descent, not {name}")
    kind = getattr(jaxreg, SOLVERS[name])
    options = given(args, f"{_DESCENT_FLAGS} tol max_steps")
    foreign = options.keys() - {field.name for field in fields(kind)}
    refuse(args, " ".join(sorted(foreign)), f"does not apply to --solver {name}")
    if args.optimizer is not None:
        options["optimizer"] = _optimizer(args.optimizer)
    if earlier is None:
        return kind(**options)
    if not isinstance(earlier.solver, kind):
        raise ValueError(f"{args.resume} was not fitted by descent, so there is nothing to resume.")
    budget = {"steps": None, "epochs": None} if given(args, "steps epochs") else {}
    return replace(earlier.solver, **budget | options)


def _optimizer(name: str) -> Any:
    if name not in KNOWN_OPTIMIZERS:
        raise ValueError(f"--optimizer must be one of {', '.join(KNOWN_OPTIMIZERS)}, not {name!r}.")
    import optax

    return getattr(optax, name)
