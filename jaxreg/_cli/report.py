"""What `jaxreg fit` says of a model, as plain data for JSON and as text."""

from typing import Any

import numpy as np

from .._core.status import Status
from .._data.inputs import is_streamed
from .._data.options import columns_named
from .._data.schema import Schema
from .._model.display import aligned, printable, settings_in, spelt
from .._model.model import Model, absorbed_notes, output_names, term_names, term_values
from .._model.new_rows import default_roles, usual_missing
from .._model.scoring import score
from .._runtime.messages import listing

_MOST_UNNAMED = 30

_LABELS = {
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "accuracy": "accuracy",
    "auc": "AUC",
    "deviance": "mean deviance",
    "loss": "mean loss",
}


def report_of(model: Model, X: Any, y: Any, index: list[str], search: Any) -> dict[str, Any]:
    schema, info, made = model.schema or Schema((), target="y"), model.info, model.provenance
    in_use = (
        schema.names
        + (model.fixed.columns if model.fixed else [])
        + columns_named(*default_roles(model))
    )
    n_read = X.n_rows if is_streamed(X) else X.shape[0]
    if model.fixed and model.fixed.n_singletons + model.fixed.n_zero_rows:
        from .._model.absorbing import rows_used

        X = X.iloc[rows_used(model, X)]  # The others are fitted exactly, which would flatter it.
    quality = score(model, X, y, weights=schema.weights, missing=usual_missing(model))._asdict()
    report = {
        "target": model.targets if model.formula else schema.target,
        "formula": model.formula,
        "index": [name for name in index if name not in in_use],
        "classes": model.classes,
        "intercept": model.intercept,
        "coef": dict(zip(_distinct(model.feature_names), np.asarray(model.coef), strict=True)),
        "n_rows": int(info.n_rows),
        "rows_dropped": n_read - int(info.n_rows),
        "streamed": is_streamed(X),
        "score": {name: value for name, value in quality.items() if value is not None},
        "status": Status(int(info.status)).name,
        "steps": info.steps,
        "gap": info.gap,
        "scaled_loss": info.loss,
        "loss": _settings(model.loss),
        "penalty": model.penalty and _settings(model.penalty),
        "solver": _settings(model.solver),
        "key": model.key,
        "scaling": made.scaling,
        "dtype": made.dtype,
        "device": made.device,
        "versions": dict(made.versions),
    }
    if (fixed := model.fixed) is not None:
        levels = {name: len(own) for name, own in model.effects.items()}
        report["absorbed"] = {
            "levels": levels,
            "singletons": fixed.n_singletons,
            "zero_rows": fixed.n_zero_rows,
        }
    if search is not None:
        names = ("best_alpha", "alpha_1se", "alphas", "mean_loss", "stderr")
        report["cross_validation"] = {name: getattr(search, name) for name in names}
        report["held_out_score"] = {
            k: v for k, v in search.score._asdict().items() if v is not None
        }
    return report


def as_text(model: Model, report: dict[str, Any], target_is_default: bool) -> str:
    parts = _heading(model, report, target_is_default), _terms(model), _quality(model, report)
    notes = list(map(printable, absorbed_notes(model)))
    return "\n\n".join("\n".join(lines) for lines in (*parts, notes) if lines)


def _heading(model: Model, report: dict[str, Any], target_is_default: bool) -> list[str]:
    target = report["target"]
    target = ", ".join(target) if isinstance(target, tuple) else target
    if model.classes is not None and np.ndim(model.coef) == 1:
        scale = "log odds" if model.loss.ratio else "probit"
        event = "a success" if model.provenance.has_trials else repr(model.classes[1])
        target += f", the {scale} of {event}"
    if target_is_default:
        target += " (the first column; --target names another)"
    rows = f"{report['n_rows']:,} used, {report['rows_dropped']:,} dropped"
    penalty = "" if model.penalty is None else f" + {spelt(model.penalty)}"
    lines = {"target": target} | (
        {"formula": " ".join(model.formula.split())} if model.formula else {}
    )
    if report["index"]:
        lines["index"] = f"{listing(report['index'])} (labels the rows, so it is not used)"
    lines["rows"] = rows + (", streamed" if report["streamed"] else "")
    lines["model"] = f"{spelt(model.loss)}{penalty} by {type(model.solver).__name__}"
    return [f"{name:<8}{printable(text)}" for name, text in lines.items()]


def _terms(model: Model) -> list[str]:
    outputs, values = output_names(model), term_values(model)
    rows = [["", *(outputs if np.ndim(model.coef) == 2 else ["coefficient"])]]
    names, shown = term_names(model), np.arange(len(values))
    if model.schema is None and len(names) > _MOST_UNNAMED:
        shown = np.sort(np.argsort(-np.abs(values).max(axis=1))[:_MOST_UNNAMED])
    rows += [[names[i], *(f"{value + 0:.7g}" for value in values[i])] for i in shown]
    rest = len(names) - len(shown)
    return aligned(rows) + [f"and {rest:,} smaller ones, which --json shows"] * bool(rest)


def _quality(model: Model, report: dict[str, Any]) -> list[str]:
    shown = ["accuracy", "auc"] if model.loss.classifies else ["r2", "rmse", "mae"]
    if model.loss.homogeneity is None:
        shown.append("deviance" if model.loss.is_likelihood else "loss")
    rows = [[_LABELS[name], f"{report['score'][name]:.7g}"] for name in shown]
    if model.solver.stepwise:
        rows.append(["final loss, scaled", f"{report['scaled_loss']:.7g}"])
        if np.size(watched := model.info.validation_history):
            rows.append(["best validation loss", f"{np.nanmin(watched):.7g}"])
    if held_out := report.get("held_out_score"):
        rows += [[f"held-out {_LABELS[name]}", f"{held_out[name]:.7g}"] for name in shown]
    if (search := report.get("cross_validation")) and model.penalty is not None:
        rows.append(["best alpha", f"{search['best_alpha']:.7g}"])
        rows.append(["its held-out loss", f"{np.nanmin(search['mean_loss']):.7g}"])
        rows.append(["alpha within one error", f"{search['alpha_1se']:.7g}"])
    if report["steps"]:
        rows.append(["steps", f"{report['steps']:,}"])
    gap = report["gap"]
    return aligned([*rows, ["gap to the optimum", "unknown" if np.isnan(gap) else f"{gap:.3g}"]])


def _settings(setting: Any) -> dict[str, Any]:
    values = settings_in(setting)
    named = {
        name: getattr(value, "__name__", str(value))
        for name, value in values.items()
        if callable(value)
    }
    return {"name": type(setting).__name__} | values | named


def _distinct(names: tuple[str, ...]) -> list[str]:
    """A column may be called g[a] beside the level a of g, and JSON's keys must differ."""
    seen: dict[str, None] = {}
    for name in names:
        while name in seen:
            name = f"({name})"
        seen[name] = None
    return list(seen)
