"""The commands and their flags. Nothing here imports JAX or pandas, so `--help` is instant."""

import argparse
from typing import Any, NoReturn

from .._version import __version__
from .messages import PENALTIES, SOLVERS, tell

_COLUMN: dict[str, Any] = {"metavar": "COLUMN"}
_COLUMNS: dict[str, Any] = {"metavar": "COLUMN", "nargs": "+", "action": "extend"}
_COUNT: dict[str, Any] = {"metavar": "N", "type": int}
_NUMBER: dict[str, Any] = {"metavar": "X", "type": float}
_NUMBERS: dict[str, Any] = {"metavar": "X", "type": float, "nargs": "+"}
_SWITCH: dict[str, Any] = {"action": "store_true"}
_EITHER: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
_WEIGHTS_ARE: dict[str, Any] = {
    "choices": ("precision", "count"),
    "help": "what the fit's weights stand for (default: precision)",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        tell(f"error: {message} (see {self.prog} --help)")
        self.exit(2)


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="jaxreg", description="Fit linear models to tables, and use them.")
    parser.add_argument("--version", action="version", version=f"jaxreg {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, usage, summary, add_flags in (
        ("fit", "FILE...", "fit a model to a table, and report on it", _fit_flags),
        ("predict", "MODEL [FILE]", "write predictions as CSV, or ask for a row", _predict_flags),
        ("summarize", "MODEL FILE...", "standard errors, tests and limits", _summarize_flags),
        ("compare", "FILE MODEL...", "the summaries of models side by side", _compare_flags),
    ):
        usage = f"jaxreg {name} {usage} [options]"
        command = commands.add_parser(name, help=summary, description=summary, usage=usage)
        command.prog = f"jaxreg {name}"
        add_flags(command)
        _reading_flags(command, streams=name != "predict")
    return parser


def _fit_flags(parser: argparse.ArgumentParser) -> None:
    about = "a text, JSON, Excel, Parquet or Stata file; several files or a folder are streamed"
    parser.add_argument("files", metavar="FILE", nargs="+", help=about)

    flag = parser.add_argument_group("results").add_argument
    flag("--save", metavar="MODEL", help="write the model to this file")
    flag("--json", **_SWITCH, help="report as JSON")
    flag("--plot", metavar="IMAGE", help="draw the fit to a .png, .svg or .pdf file")
    flag("--ask", **_SWITCH, help="then ask for each feature, and print the prediction")

    flag = parser.add_argument_group("columns").add_argument
    flag("--formula", metavar="TEXT", help="such as 'log(price) ~ log(area) * kind'")
    flag("-t", "--target", **_COLUMN, action="append", help="default: the first; repeat for more")
    flag("--features", **_COLUMNS, help="default: all that have no other role")
    flag("--exclude", **_COLUMNS, help="columns to leave out")
    flag("--categorical", **_COLUMNS, help="categories, although they hold numbers")
    flag("--absorb", **_COLUMNS, help="fixed effects, such as firm or firm:year")
    flag("--weights", **_COLUMN, help="each row's weight")
    flag("--offset", **_COLUMN, help="a known term of the linear prediction")
    flag("--exposure", **_COLUMN, help="what a count is in proportion to, such as years at risk")
    flag("--trials", **_COLUMN, help="how many trials the target counts the successes of")
    flag("--missing", choices=("raise", "drop", "impute"), help="default: raise an error")

    flag = parser.add_argument_group("model").add_argument
    flag("--loss", metavar="NAME", help="squared (default), huber, logistic, poisson and others")
    flag("--delta", **_NUMBER, help="where the Huber loss turns linear, in the target's units")
    flag("--quantile", dest="q", **_NUMBER, help="the quantile to fit (default: 0.5)")
    flag("--power", **_NUMBER, help="the Tweedie power")
    flag("--theta", **_NUMBER, help="the negative binomial's (default: estimated)")
    flag("--scaling", choices=("standard", "minmax", "none"), help="default: standard")
    flag("--intercept", **_EITHER, help="default: with one")

    flag = parser.add_argument_group("penalty").add_argument
    flag(
        "--penalty",
        choices=(*PENALTIES, "none"),
        help="needs --alpha or --cv; none with --cv only scores",
    )
    flag("--alpha", **_NUMBER, help="its strength")
    flag("--l1-ratio", **_NUMBER, help="the elastic net's share of L1 (default: 0.5)")
    flag("--factors", **_NUMBERS, help="each coefficient's share of the penalty")
    flag("--lower", **_NUMBERS, help="a bound on all coefficients, or on each, in original units")
    flag("--upper", **_NUMBERS, help="likewise")
    flag("--cv", **_COUNT, help="choose alpha with N folds (default penalty: lasso); needs --seed")
    flag("--groups", **_COLUMN, help="keep the rows of each of its groups in one fold")
    flag("--forward", **_SWITCH, help="rows are in order of time: test each fold on all before it")
    flag("--alphas", **_NUMBERS, help="how many strengths to try (default: 100), or a list of them")
    flag("--one-se", **_SWITCH, help="take the largest alpha within one standard error of the best")

    flag = parser.add_argument_group("solver").add_argument
    flag("--solver", choices=SOLVERS, help="default: the best for the problem")
    flag("--tol", **_NUMBER, help="the relative tolerance at which to stop")
    flag("--max-steps", **_COUNT, help="for any solver but exact and descent")
    flag("--seed", **_COUNT, help="for mini-batches, a uniform start and folds")

    flag = parser.add_argument_group(
        "gradient descent (each implies --solver descent)"
    ).add_argument
    flag("--rate", "--learning-rate", dest="learning_rate", **_NUMBER, help="default: automatic")
    flag("--optimizer", metavar="NAME", help="one of optax's, such as adam; needs --rate")
    flag("--steps", **_COUNT, help="how many to take (default: until it converges)")
    flag("--epochs", **_COUNT, help="the same, in passes over the rows")
    flag("--batch-size", **_COUNT, help="rows in each step (default: all)")
    flag("--sampling", choices=("shuffle", "subset", "replace"), help="default: shuffle")
    flag("--init", "--start", choices=("zeros", "uniform"), help="default: zeros")
    flag("--validation", metavar="FILE", help="held-out rows to watch")
    flag("--patience", **_COUNT, help="stop after N records with no better validation loss")
    flag("--record-every", **_COUNT, help="steps between records of the loss (default: 1)")
    flag("--resume", metavar="MODEL", help="go on from a saved descent, with its settings")


def _predict_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("model", metavar="MODEL", help="a file from jaxreg fit --save")
    flag("file", metavar="FILE", nargs="?", help="new rows; without it, each feature is asked for")
    flag("-o", "--output", metavar="CSV", help="write here, and not to standard output")
    flag("--keep", **_COLUMNS, help="columns of FILE to copy beside the predictions")
    flag("--unseen", choices=("raise", "average"), help="for a new level (default: raise an error)")
    flag("--offset", **_COLUMN, help="default: the column that the fit used")
    flag("--exposure", **_COLUMN, help="likewise")
    flag("--trials", **_COLUMN, help="give the expected successes, and not the probability")

    group = parser.add_argument_group("what to predict")
    flag = group.add_mutually_exclusive_group().add_argument
    for kind, about in (
        ("labels", "only a classifier's likeliest class"),
        ("probabilities", "only a classifier's probabilities"),
        ("linear", "the linear prediction, before the link"),
        ("intervals", "with limits for the mean, and after least squares for one row"),
    ):
        flag(f"--{kind}", dest="kind", action="store_const", const=kind, help=about)
    group.add_argument("--level", **_NUMBER, help="the coverage of the limits (default: 0.95)")
    group.add_argument("--weights", **_COLUMN, help="the new rows' precisions, for the limits")
    group.add_argument("--weights-are", **_WEIGHTS_ARE)


def _summarize_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("model", metavar="MODEL", help="a file from jaxreg fit --save")
    flag("files", metavar="FILE", nargs="+", help="the rows that it was fitted on")
    flag("--json", **_SWITCH, help="report as JSON")
    flag("--plot", metavar="IMAGE", help="draw the limits, leverage and Cook's distance")
    flag("--terms", **_SWITCH, help="also test each term, such as a category, as a whole")
    flag("--test", metavar="TEXT", action="append", help="also test, such as 'a = 2 * b, c = 1'")
    flag("--effects", **_SWITCH, help="also give each column's average marginal effect")
    _inference_flags(parser)


def _compare_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("file", metavar="FILE", help="the rows that they were fitted on")
    flag("models", metavar="MODEL", nargs="+", help="files from jaxreg fit --save")
    flag("--format", choices=("text", "html", "latex"), default="text", help="default: text")
    flag("--lr-test", **_SWITCH, help="test each model against the one before, which it contains")
    _inference_flags(parser)


def _inference_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    kinds = "classical", "HC0", "HC1", "HC2", "HC3", "HAC"
    flag("--cov", choices=kinds, help="default: classical for least squares and GLMs, else HC1")
    flag("--cluster", **_COLUMNS, help="allow for errors that are related within their groups")
    flag("--lags", **_COUNT, help="allow for errors that are related this many rows apart")
    flag("--level", **_NUMBER, help="the coverage of the limits (default: 0.95)")
    flag("--exponentiate", **_SWITCH, help="show odds ratios or rate ratios")
    flag("--use-t", **_EITHER, help="Student's t (default: for classical least squares)")
    flag("--weights-are", **_WEIGHTS_ARE)
    for role in ("target", "weights", "offset", "exposure", "trials"):
        flag(f"--{role}", **_COLUMN, help="default: the column that the fit used")


def _reading_flags(parser: argparse.ArgumentParser, streams: bool) -> None:
    flag = parser.add_argument_group(
        "reading (each is found from the file by default)"
    ).add_argument
    flag("--encoding", metavar="NAME", help="such as gbk or cp1252")
    flag("--separator", metavar="CHAR", type=_character, help="one character, tab or space")
    flag("--decimal", choices=(".", ","), metavar="MARK", help="a point or a comma")
    flag("--dates", metavar="FORMAT", help="such as %%d/%%m/%%Y")
    flag("--header", **_EITHER, help="whether a row of names stands above the data")
    flag("--names", **_COLUMNS, help="names for all columns")
    flag("--skip", **_COUNT, help="lines at the top to pass over")
    flag("--na-values", metavar="CELL", nargs="+", action="extend", help="more that mean missing")
    flag("--text", **_COLUMNS, help="columns to read as text, whatever they look like")
    flag("--sheet", help="a workbook's sheet, by name")
    flag("--svmlight", **_SWITCH, help="sparse rows (default: for .svm, .svmlight and .libsvm)")
    flag("--index", **_COLUMN, help="the column that only labels the rows")
    flag("--no-index", dest="index", action="store_false", default=None, help="keep every column")
    if streams:
        flag("--stream", **_EITHER, help="read in chunks (default: if the file is large)")


def _character(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
