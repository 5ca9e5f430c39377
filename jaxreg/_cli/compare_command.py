"""`jaxreg compare`"""

from argparse import Namespace
from itertools import pairwise

import jaxreg

from .._model.display import aligned, printable
from .inputs import Input, load_model
from .settings import refuse
from .summarize_command import summary_of


def run(args: Namespace) -> None:
    refuse(args, "svmlight", "does not go with compare")
    models = {name: load_model(name) for name in args.models}
    whole = "A model with absorbed effects" * any(model.fixed for model in models.values())
    rows = Input.of(args, [args.file], args.stream, whole)
    if args.lr_test and (len(models) < 2 or args.format != "text"):
        raise ValueError("--lr-test needs two or more models, and --format text.")
    summaries = {name: summary_of(model, rows, args)[0] for name, model in models.items()}
    table = jaxreg.compare(summaries)
    if args.format != "text":
        print(table.to_html() if args.format == "html" else table.to_latex())
        return
    pairs = pairwise(summaries if args.lr_test else ())
    tests = [f"{b} against {a}: {jaxreg.lr_test(summaries[a], summaries[b])}" for a, b in pairs]
    lines = aligned([["", *table.columns], *table.itertuples()])
    print("\n".join([*lines, *[""] * bool(tests), *map(printable, tests)]))
