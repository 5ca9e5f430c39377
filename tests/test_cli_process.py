"""What only a process of its own can show: imports, pipes and the compilation cache."""

import os
import subprocess
import sys
from pathlib import Path

MODEL = Path(__file__).parent / "fixtures/v1-frame.jaxreg"


def start(*arguments, **variables):
    inherited = {
        k: v for k, v in os.environ.items() if not k.startswith(("JAX", "PYTHONUNBUFFERED"))
    }
    return subprocess.Popen(
        [sys.executable, "-m", "jaxreg", *arguments],
        env=inherited | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_help_imports_neither_jax_nor_pandas():
    out, imports = start("fit", "--help", PYTHONPROFILEIMPORTTIME="1").communicate()
    assert "--batch-size" in out
    modules = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "argparse" in modules
    assert not modules & {"jax", "pandas", "numpy"}


def test_a_repeated_command_does_not_compile_and_a_closed_pipe_is_quiet(tmp_path):
    rows, cache = tmp_path / "rows.csv", tmp_path / "cache"
    rows.write_text("town,area,built\nBonn,50,2001-01-01\n")
    with start("predict", MODEL, rows, JAXREG_CACHE=str(cache)) as first:
        first.stdout.close()
        assert (first.stderr.read(), first.wait()) == ("", 141)
    assert cache.stat().st_mode & 0o077 == 0
    kept = {file: file.read_bytes() for file in cache.glob("*/*") if file.is_file()}
    out, err = start("predict", MODEL, rows, JAXREG_CACHE=str(cache)).communicate()
    assert (out.split()[0], err) == ("prediction", "")
    assert kept
    assert {file: file.read_bytes() for file in cache.glob("*/*") if file.is_file()} == kept
