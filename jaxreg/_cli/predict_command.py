"""`jaxreg predict`"""

import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import pandas as pd

from .._data.files.writing import replacing
from .._data.options import columns_named
from .._data.streams.reading import Chunk, Reading
from .._model.model import Model, output_names
from .._model.new_rows import default_roles
from .._model.prediction import predict
from .inputs import READ_FLAGS, Input, load_model
from .output import check_outputs, write_csv
from .prompts import converse
from .settings import given, refuse
from .svmlight import columns_of, is_svmlight, read_svmlight


def run(args: Namespace) -> None:
    model = load_model(args.model)
    if args.kind in ("labels", "probabilities") and not model.loss.classifies:
        raise ValueError(
            f"--{args.kind} needs a model fitted with --loss logistic, probit or multinomial."
        )
    if args.kind == "intervals":
        refuse(args, "unseen", "does not go with --intervals: a new level has no limits")
    else:
        refuse(args, "level weights weights_are", "needs --intervals")
    options = given(args, "unseen offset exposure trials level weights weights_are")
    if args.file is None:
        refuse(args, f"output keep {READ_FLAGS}", "needs a FILE of rows to predict")
        ask(model, args.kind, **options)
        return
    chunks: Iterable[pd.DataFrame]
    if is_svmlight(args, [args.file]):
        X, names = read_svmlight(args, [args.file], columns_of(model)).X, [args.file]
        chunks = [predictions(model, X, args.kind, **options)]
    else:
        table = Input.of(args, [args.file], streamed=True)
        chunks, names = _predicted_chunks(model, table, args, options), table.file_names
    check_outputs([args.output], [args.model, *names])
    with replacing(args.output) if args.output else nullcontext(sys.stdout.buffer) as file:
        write_csv(chunks, file)


def ask(model: Model, kind: str | None = None, **options: Any) -> None:
    def answer(row: pd.DataFrame) -> pd.DataFrame:
        table = predictions(model, row, kind, **options)
        target = model.targets if model.formula else model.schema and model.schema.target
        is_mean = isinstance(target, str) and kind != "linear"
        return table.rename(columns={"prediction": f"predicted {target}"}) if is_mean else table

    converse(model, answer, _known_terms(model, kind, options), options.get("unseen", "raise"))


def predictions(model: Model, X: Any, kind: str | None, **options: Any) -> pd.DataFrame:
    """The columns that the command writes for these rows."""
    if kind == "intervals":
        from .._analysis.inference.intervals import predict_interval

        limits = predict_interval(model, X, **options)
        if limits.columns.nlevels == 1:
            return limits
        return limits.set_axis([f"{name}[{target}]" for target, name in limits.columns], axis=1)  # type: ignore[str-unpack]

    def columns(title: str, output: Any, names: list[Any]) -> dict[str, Any]:
        values = predict(model, X, output=output, **options)
        if values.ndim == 1:
            return {title: values}
        return {f"{title}[{name}]": own for name, own in zip(names, values.T, strict=True)}

    names, table = output_names(model), {}
    if kind == "linear":
        table = columns("linear", "linear", names)
    elif not model.loss.classifies:
        table = columns("prediction", "mean", names)
    else:
        if kind != "probabilities":
            table |= columns("prediction", "label", names)
        if kind != "labels":
            second = f"[{model.classes[1]}]" if model.classes and np.ndim(model.coef) == 1 else ""
            table |= columns(
                "successes" if "trials" in options else f"probability{second}", "mean", names
            )
    return pd.DataFrame(table, getattr(X, "index", None))


def _known_terms(model: Model, kind: str | None, options: dict[str, Any]) -> tuple[Any, ...]:
    """The columns that a prediction needs besides the features."""
    roles = ["offset", "exposure"] + ["trials"] * ("trials" in options)
    if len(given := options.keys() & {"offset", "exposure"}) == 1 and not (
        model.provenance.has_offset and model.provenance.has_exposure
    ):
        roles = [role for role in roles if role in given or role == "trials"]
    if kind == "intervals" and options.get("weights_are") != "count" and model.loss.quadratic:
        roles.append("weights")
    return tuple(
        columns_named(*(options.get(role, getattr(default_roles(model), role)) for role in roles))
    )


def _predicted_chunks(
    model: Model, table: Input, args: Namespace, options: dict[str, Any]
) -> Iterator[pd.DataFrame]:
    kept = table.named(args.keep, "--keep")
    terms = [str(name) for name in _known_terms(model, args.kind, options)]
    if model.schema is None:  # Fitted on arrays, so it goes by position.
        features = [name for name in table.columns if name not in kept + terms]
    else:
        features = list(map(str, model.coding.inputs))
    used = list(dict.fromkeys(table.named(features + terms, "the model")))

    fills_gaps = model.schema is not None and model.schema.impute

    def predicted(chunk: Chunk) -> pd.DataFrame:
        rows = chunk.X[used]
        # Unless the model fills gaps, a row with no value at all gets a line with no prediction.
        rows = rows if fills_gaps or not used else rows.dropna(how="all")
        found = predictions(model, rows, args.kind, **options).reindex(chunk.X.index)
        return pd.concat([chunk.X[kept], found], axis=1)

    codes = [*model.coding.text_columns, *(name for name in kept if name not in used)]
    return Reading(
        table.read().source, used + kept or table.columns[:1], codes, every_row=True
    ).each(predicted)
