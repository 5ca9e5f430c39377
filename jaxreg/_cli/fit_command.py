"""`jaxreg fit`"""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import jaxreg

from .._data.formulas.parsing import categories_named, has_dot
from .._data.formulas.syntax import split_absorbed
from .._data.options import Roles, looks_like_formula
from .._data.schema import Schema
from .._model.model import Model
from .._runtime.messages import InputError
from .inputs import Input, load_model
from .output import check_image, check_outputs, print_json, write_image
from .report import as_text, report_of
from .settings import given, model_settings, refuse
from .svmlight import columns_of, is_svmlight, read_svmlight


def run(args: Namespace) -> None:
    if args.json:
        refuse(args, "ask", "does not go with --json; use jaxreg predict on the saved model")
    earlier = load_model(args.resume) if args.resume else None
    settings = model_settings(args, earlier)
    if is_svmlight(args, args.files):
        _run_sparse(args, settings, earlier)
        return
    absorbs = bool(args.absorb or split_absorbed(args.formula or "")[1])
    if absorbs and args.cv is not None:
        raise ValueError("--absorb, or a | in the formula, does not go with --cv.")
    table = Input.of(args, args.files, args.stream, "Absorbing effects" * absorbs)
    check_outputs([args.save, args.plot], [*table.file_names, args.validation, args.resume])
    check_image(args.plot)
    terms = _absorbed(args, table)
    absorbed = [name for term in terms for name in term]
    roles = _roles(args, table, earlier.schema if earlier else None, absorbed)
    roles |= {"absorb": terms} if terms else {}
    codes = [*(roles["categorical"] or ()), *categories_named(args.formula), *absorbed]
    if args.validation:
        settings["validation"] = table.read_alike(args.validation, codes), roles["y"]
    X = table.read(codes)
    if args.plot and not table.is_streamed and _can_track(settings.get("solver"), X, codes):
        settings["solver"] = replace(settings["solver"], track=True)
    is_default = not (args.target or args.formula) and not (earlier and earlier.schema)
    if is_default:
        _refuse_date(table.first_rows([roles["y"]]) if table.is_streamed else X, roles["y"])

    try:
        model, search = _train(args, X, roles | settings)
    except InputError as error:
        if is_default and error.option == "y":
            hint = "{inner} It is the first column, {column!r}, unless --target names another."
            raise InputError(hint, inner=error.message, column=roles["y"]) from error
        raise
    _hand_over(args, model, partial(report_of, model, X, None, table.index, search), is_default)
    if args.plot:
        rows = table.first_rows(codes=model.coding.text_columns) if table.is_streamed else X
        write_image(_panels(model, rows, search, table.is_streamed), args.plot)
    if args.ask:
        from .predict_command import ask

        print(flush=True)
        ask(model)


def _run_sparse(args: Namespace, settings: dict[str, Any], earlier: Model | None) -> None:
    check_outputs([args.save], [*args.files, args.validation, args.resume])
    X, y, first = read_svmlight(args, args.files, columns_of(earlier) if earlier else None)
    if args.validation:
        settings["validation"] = read_svmlight(args, [args.validation], (first, X.shape[1]))[:2]
    model, search = _train(args, X, settings | {"y": y})
    model = replace(model, provenance=replace(model.provenance, first_column=first))
    _hand_over(args, model, partial(report_of, model, X, y, [], search), False)


def _hand_over(args: Namespace, model: Model, report: Callable[[], Any], is_default: bool) -> None:
    if args.save:  # First, so that nothing that fails later can cost the fit.
        jaxreg.save(_untracked(model), args.save)
    if args.json:
        print_json(report())
    else:
        print(as_text(model, report(), is_default), flush=True)


def _absorbed(args: Namespace, table: Input) -> list[tuple[str, ...]]:
    terms, known = split_absorbed(args.formula or "")[1], table.columns + table.index
    for word in args.absorb or ():
        terms += [
            (term,) if term in known else tuple(term.split(":"))
            for term in ([word] if word in known else word.split(","))
        ]
    return [tuple(table.named(term, "--absorb")) for term in terms]


def _can_track(solver: Any, X: Any, codes: list[Any]) -> bool:
    """Whether it is a descent whose path will take little memory."""
    if not isinstance(solver, jaxreg.GradientDescent):
        return False
    width = sum(X[c].nunique() if c in codes or X[c].dtype.kind == "O" else 1 for c in X)
    return solver.budget(len(X)) // solver.record_every * width <= 2**25


def _untracked(model: Model) -> Model:
    """A path that was kept only to be drawn is not saved."""
    if model.info.path is None:
        return model
    solver: Any = model.solver
    return replace(model, solver=replace(solver, track=False), info=replace(model.info, path=None))


def _refuse_date(rows: Any, first: str) -> None:
    """A date in the first column labels the rows, as a row number does."""
    if rows[first].dtype.kind == "M":
        raise ValueError(
            f"The first column, {first!r}, holds dates. Name the target with --target."
        )


def _train(args: Namespace, X: Any, options: dict[str, Any]) -> tuple[Model, Any]:
    if args.cv is None:
        return jaxreg.fit(X, **options), None
    if args.forward:
        options["folds"] = _forward(X, args.cv)
    search = jaxreg.cross_validate(X, **options)
    if not args.one_se:
        return search.model, search
    return search.path[search.alphas.tolist().index(search.alpha_1se)], search


def _forward(X: Any, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Equal runs of rows at the end, each to be predicted from all rows before it."""
    if not hasattr(X, "shape") or not 0 < count < X.shape[0]:
        raise ValueError(
            "--forward needs one file in memory (--no-stream), with more rows than folds."
        )
    rows, size = np.arange(X.shape[0]), X.shape[0] // (count + 1)
    return [(rows[:start], rows[start : start + size]) for start in rows[-count * size :: size]]


def _roles(
    args: Namespace, table: Input, earlier: Schema | None, absorbed: list[str]
) -> dict[str, Any]:
    """The arguments of `fit` that name columns. A resumed fit keeps those that it had."""

    def chosen(flag: str, before: Any = None) -> list[str]:
        names = getattr(args, flag) or before
        names = names if isinstance(names, list | tuple | None) else [names]
        return table.named(names and list(map(str, names)), f"--{flag}")

    columns = earlier.columns if earlier else ()
    brought = {"offset"} if earlier and earlier.formula and earlier.formula.offset else set()
    terms = {
        role: chosen(role, None if role in brought else getattr(earlier, role, None))
        for role in Roles._fields[1:] + ("groups",) * bool(args.groups)
    }
    excluded = chosen("exclude")
    categorical = chosen(
        "categorical",
        [c.name for c in columns if all(o.levels for o in columns if o.name == c.name)],
    )
    free = [name for name in table.index if name in categorical] + table.columns
    free = [
        name for name in free if name not in excluded + absorbed and [name] not in terms.values()
    ]
    formula = args.formula or (earlier.formula.text if earlier and earlier.formula else None)
    if formula:
        refuse(args, "target", "does not go with --formula, which names the target")
        if not looks_like_formula(formula):
            raise ValueError("--formula must have the form 'target ~ terms'.")
        if not has_dot(formula):
            refuse(args, "exclude", "needs a . in the formula")
    targets = (
        [formula]
        if formula
        else (
            chosen("target", earlier and earlier.target)
            or [n for n in free if n in table.columns][:1]
        )
    )
    features = chosen("features", earlier and earlier.names) or [
        n for n in free if n not in targets
    ]
    features = [name for name in features if name not in excluded]
    if not targets or not features:
        raise ValueError(
            f"A fit needs a target and at least one feature, but the columns to use are {free}. "
            f"If they were not told apart, pass --separator."
        )
    if any(len(names) > 1 for names in terms.values()):
        raise ValueError(
            "--weights, --offset, --exposure, --trials and --groups each take one column."
        )
    return {
        "y": targets if len(targets) > 1 else targets[0],
        "features": None if formula and not (has_dot(formula) or args.features) else features,
        "categorical": categorical or None,
        **given(args, "missing"),
        **{role: names[0] for role, names in terms.items() if names},
    }


def _panels(model: Model, X: Any, search: Any, is_sample: bool) -> list[Any]:
    from ..plot._trails import can_draw_path

    plot = jaxreg.plot
    panels: list[Any] = [partial(plot.predictions, model, X), partial(plot.residuals, model, X)]
    panels += [] if model.loss.classifies else [partial(plot.qq, model, X)]
    panels.append(partial(plot.coefficients, model))
    if np.size(model.info.history):
        panels.append(partial(plot.loss_curves, model, **({} if is_sample else {"X": X})))
    if model.info.path is not None and can_draw_path(model) and not is_sample:
        panels.append(partial(plot.descent_path, model, X))
    if search is not None and model.penalty is not None:
        panels += [partial(plot.cross_validation, search), partial(plot.path, search.path)]
    return panels
