"""Time every feature through every interface, on shapes that the table does not have.

Each answer is checked against the peer's in float64. A figure is the peer's time over ours.
"""

import argparse
import fnmatch
import json
import time
import warnings
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jaxreg

from .command import in_new_process
from .features import ALL, ARRAYS, FEATURES
from .measuring import error_of, median_time
from .report import duration, rounded
from .trials import features

SHAPES = {
    "300×5": (300, 5),
    "300×60": (300, 60),
    "2.1M×11": (2_100_000, 11),
    "90k×170": (90_000, 170),
}
SLOW = 0.5
"""A peer that takes more seconds than this is timed only in C order and float64."""


def in_form(form, X, y):
    """The positional and the keyword arguments of a call."""
    if form in ("float32", "jit"):
        data = X.astype(np.float32), y.astype(np.float32)
        return jax.device_put(data) if form == "jit" else data, {}
    if form == "frame":
        return (pd.DataFrame(X).add_prefix("x"), y), {}
    weights = {"weights": np.ones(len(y))} if form == "weights" else {}
    return (np.asfortranarray(X) if form == "Fortran" else X, y), weights


def peer_on(feature, data, seconds):
    """Its answer and its time. A slow peer has nothing to warm up."""
    with warnings.catch_warnings(action="ignore"):
        model = [feature.peer_model(*data)] if feature.peer_model else []
        call, start = partial(feature.peer, *model, *data), time.perf_counter()
        answer = np.asarray(call(), np.float64)
        first = time.perf_counter() - start
        run = first if first > 2 else median_time(call, seconds)
    time.sleep(0.12)  # Its threads spin for a while.
    return answer, run


def survey(name, shapes, forms, seconds):
    feature, lines = FEATURES[name], []
    for shape in shapes:
        X, signal, rng = features(*SHAPES[shape])
        y = feature.target(signal, rng).astype(float)
        expected, in_c_order = peer_on(feature, (X, y), seconds)
        peers, times = {"C": in_c_order}, {}
        for form in (form for form in feature.forms if form in forms):
            data, weights = in_form(form, X, y)
            if form in ARRAYS[1:] and in_c_order < SLOW:
                peers[form] = peer_on(feature, data, seconds)[1]
            peers.setdefault(form, peers.get("float32" if form == "jit" else "C", in_c_order))
            model = [jaxreg.fit(*data, **weights)] if feature.peer_model else []
            function = jax.jit(feature.ours) if form == "jit" else feature.ours
            ours = partial(function, *model, *data, **weights)
            error = error_of(ours(), expected)
            if not error <= feature.tolerance:
                raise AssertionError(f"{name}, {shape}, {form}: the answers are {error:.1e} apart.")
            times[form] = median_time(ours, seconds)
        lines.append({"feature": name, "shape": shape, "peer_s": peers, "jaxreg_s": times})
    return lines


def table_line(line):
    peers, ours = line["peer_s"], line["jaxreg_s"]
    ratios = (rounded(peers[form] / ours[form]) if form in ours else "" for form in ALL)
    return f"| {' | '.join([line['feature'], line['shape'], duration(peers['C']), *ratios])} |"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.survey", description=__doc__)
    parser.add_argument("features", nargs="*", default=["*"], help=f"of: {'; '.join(FEATURES)}")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--forms", nargs="+", choices=ALL, default=ALL)
    parser.add_argument("--seconds", type=float, default=0.08, help="to repeat each call for")
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks/survey.json"))
    options = parser.parse_args()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    print(f"| Feature | Shape | Peer | {' | '.join(ALL)} |\n|---|---|{'--:|' * (len(ALL) + 1)}")
    found = []
    for name in FEATURES:
        if any(fnmatch.fnmatch(name, pattern) for pattern in options.features):
            lines = in_new_process(survey, name, options.shapes, options.forms, options.seconds)
            print(*map(table_line, lines), sep="\n", flush=True)
            found += lines
            options.out.write_text(json.dumps({"jax": jax.__version__, "results": found}, indent=1))


if __name__ == "__main__":
    main()
