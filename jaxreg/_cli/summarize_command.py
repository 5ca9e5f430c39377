"""`jaxreg summarize`"""

from argparse import Namespace
from dataclasses import fields
from functools import partial
from typing import Any

import jaxreg

from .inputs import Input, load_model
from .output import check_image, check_outputs, print_json, write_image
from .settings import given


def run(args: Namespace) -> None:
    model, table = load_model(args.model), Input.of(args, args.files, args.stream)
    check_outputs([args.plot], [args.model, *table.file_names])
    check_image(args.plot)
    if model.schema is None and args.target is None:
        raise ValueError("This model was fitted on arrays, so name the target's column: --target.")
    X = table.read([*model.coding.text_columns, args.cluster])
    if model.schema is None and not table.is_streamed:  # It goes by position.
        X = X.drop(columns=table.index)
    rows = given(args, "weights weights_are offset") | {"y": args.target}
    summary = jaxreg.summarize(model, X, **rows, **given(args, "cov cluster level use_t"))
    if args.json:
        print_json(_as_data(summary))
    else:
        print(str(summary).replace("use_t=True", "--use-t"), flush=True)
    if args.plot:
        panels = [partial(jaxreg.plot.coefficients, summary)]
        if not table.is_streamed:  # Which would take a number for every row.
            panels += _influence_panels(jaxreg.influence(model, X, **rows))
        write_image(panels, args.plot)


def _influence_panels(table: Any) -> list[Any]:
    table = table.set_axis(table.index + 1)  # The command's messages count rows from 1 too.
    if table.columns.nlevels == 1:
        return [partial(jaxreg.plot.influence, table)]
    return [partial(jaxreg.plot.influence, table[name]) for name in table.columns.unique(0)]


def _as_data(summary: Any) -> dict[str, Any]:
    table = summary.table
    terms = table.rename_axis(["output", "term"][-table.index.nlevels :]).reset_index()
    public = (
        field.name for field in fields(summary) if not field.name.startswith(("_", "identified"))
    )
    return {name: getattr(summary, name) for name in public} | {"table": terms.to_dict("records")}
