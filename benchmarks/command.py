"""Check and time jaxreg beside the peers that are installed, on the device that JAX finds."""

import argparse
import fnmatch
import json
import multiprocessing
import os
import platform
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path

import jax

from . import (
    accelerator,
    descent,
    growth,
    least_squares,
    modelling,
    models,
    report,
    sparse,
    tables,
    waiting,
)
from .measuring import hardware_limits, measure

ROWS = {
    row.name: row
    for module in (
        waiting,
        least_squares,
        descent,
        models,
        modelling,
        sparse,
        tables,
        growth,
        accelerator,
    )
    for row in module.ROWS
}
LIBRARIES = {"jax", "jaxreg", "numpy", "pandas", "scikit-learn", "scikit-learn-intelex", "glum"}
LIBRARIES |= {"statsmodels", "polars-ols", "pyfixest", "celer", "skglm", "torch"}


def processor():
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor() or platform.machine()


def machine(size):
    device = jax.devices()[0]
    cpu = f"{os.cpu_count()} cores of {processor()}"
    installed = {package.name: package.version for package in metadata.distributions()}
    return {
        "platform": device.platform,
        "device": cpu if device.platform == "cpu" else device.device_kind,
        "versions": {name: installed[name] for name in sorted(LIBRARIES & installed.keys())},
        "limits": hardware_limits(size),
    }


def measure_row(name, size, seconds):
    return measure(ROWS[name], size, seconds)


def in_new_process(function, *args):
    """So that no row inherits another's compiled programs, memory or threads."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", default=["*"], help=f"patterns for: {', '.join(ROWS)}")
    parser.add_argument("--quick", action="store_true", help="only check answers, on little data")
    parser.add_argument(
        "--out", type=Path, default=Path("build/benchmarks"), help="for the results"
    )
    parser.add_argument("--seconds", type=float, default=1.0, help="to repeat each contender for")
    options = parser.parse_args()
    names = [name for name in ROWS if any(fnmatch.fnmatch(name, p) for p in options.rows)]
    if not names:
        parser.error(f"no row matches {options.rows}")

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Peers need room on the GPU.
    os.environ["JAXREG_CACHE"] = "off"  # So that each row shows all its compiling.
    size, seconds = (0.005, 0) if options.quick else (1, options.seconds)
    run = (lambda function, *args: function(*args)) if options.quick else in_new_process
    found = run(machine, size) | {"quick": options.quick, "results": []}
    print(
        found["device"]
        if options.quick
        else f"{found['device']}: {found['limits']}\n\n{report.HEADER}"
    )
    options.out.mkdir(parents=True, exist_ok=True)
    for name in names:
        if ROWS[name].accelerator and found["platform"] == "cpu" and not options.quick:
            continue
        try:
            result = run(measure_row, name, size, seconds)
        except ModuleNotFoundError as error:
            print(f"Skipped {name}, which needs {error.name}.", file=sys.stderr)
            continue
        result["share_of_limit"] = report.share_of_limit(result, found["limits"])
        found["results"].append(result)
        print(f"{name}: right" if options.quick else report.table_line(result), flush=True)
        (options.out / "results.json").write_text(json.dumps(found, indent=1))
    report.draw(found, options.out / "chart.png")
