"""`jaxreg summarize`"""

from argparse import Namespace
from dataclasses import fields
from functools import partial
from typing import Any

import jaxreg

from .._data.inputs import is_streamed
from .._model.display import aligned, printable
from .._model.model import Model
from .._model.new_rows import default_roles
from .inputs import Input, load_model
from .output import check_image, check_outputs, print_json, write_image
from .settings import given
from .svmlight import columns_of, is_svmlight, read_svmlight


def run(args: Namespace) -> None:
    model = load_model(args.model)
    whole = "--effects" if args.effects else "A model with absorbed effects" if model.fixed else ""
    table = (
        None if is_svmlight(args, args.files) else Input.of(args, args.files, args.stream, whole)
    )
    check_outputs([args.plot], [args.model, *(table.file_names if table else ())])
    check_image(args.plot)
    summary, X, rows = summary_of(model, table, args)
    tests = {text: jaxreg.wald_test(summary, text) for text in args.test or ()}
    tables = {"terms": summary.terms} if args.terms else {}
    if args.effects:
        known = given(args, "offset exposure level")
        if args.weights_are == "count":
            known["weights"] = args.weights or default_roles(model).weights
        tables["effects"] = jaxreg.marginal_effects(model, X, summary=summary, **known)
    if args.json:
        more = {name: _records(own) for name, own in tables.items()}
        print_json(
            _as_data(summary)
            | more
            | ({"tests": {k: v._asdict() for k, v in tests.items()}} if tests else {})
        )
    else:
        parts = [_with_flags(str(summary)), *(_as_text(*pair) for pair in tables.items())]
        parts += [printable(f"{text}: {test}") for text, test in tests.items()]
        print("\n\n".join(parts), flush=True)
    if args.plot:
        panels = [partial(jaxreg.plot.coefficients, summary)]
        has_influence = model.loss.is_likelihood and not model.loss.coupled and not model.fixed
        if has_influence and not is_streamed(X):  # It has a number for every row.
            panels += _influence_panels(jaxreg.influence(model, X, **rows))
        write_image(panels, args.plot)


def summary_of(
    model: Model, table: Input | None, args: Namespace
) -> tuple[Any, Any, dict[str, Any]]:
    """With the rows, and the arguments that say what they are."""
    options = given(args, "cov lags level use_t exponentiate")
    if table is None:
        X, y, _ = read_svmlight(args, args.files, columns_of(model))
        return jaxreg.summarize(model, X, y, **options), X, {"y": y}
    if model.schema is None and args.target is None:
        raise ValueError("This model was fitted on arrays, so name the target's column: --target.")
    cluster = table.named(args.cluster, "--cluster")
    X = table.read([*model.coding.text_columns, *cluster])
    if model.schema is None and not table.is_streamed:  # It goes by position.
        X = X.drop(columns=table.index)
    rows = given(args, "weights weights_are offset exposure trials") | {"y": args.target}
    return jaxreg.summarize(model, X, cluster=cluster or None, **rows, **options), X, rows


def _with_flags(text: str) -> str:
    for words in (
        ("use_t=True", "--use-t"),
        ("cov='HC1'", "--cov HC1"),
        ("NegativeBinomial()", "--loss negativebinomial"),
    ):
        text = text.replace(*words)
    return text


def _as_text(title: str, table: Any) -> str:
    rows = [[label, *(f"{value:.6g}" for value in values)] for label, *values in table.itertuples()]
    return "\n".join(aligned([[title, *table.columns], *rows]))


def _influence_panels(table: Any) -> list[Any]:
    table = table.set_axis(table.index + 1)  # The command's messages count rows from 1 too.
    if table.columns.nlevels == 1:
        return [partial(jaxreg.plot.influence, table)]
    return [partial(jaxreg.plot.influence, table[name]) for name in table.columns.unique(0)]


def _records(table: Any) -> list[dict]:
    names = ["output", "term"][-table.index.nlevels :]
    return table.rename_axis(names).reset_index().to_dict("records")


def _as_data(summary: Any) -> dict[str, Any]:
    public = (f.name for f in fields(summary) if not f.name.startswith(("_", "identified")))
    return {name: getattr(summary, name) for name in public} | {"table": _records(summary.table)}
