"""Compiled programs on disk, and processes that share them or are forked."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxreg
from jaxreg._runtime import store
from jaxreg._runtime.programs import forget_programs

PROGRAM = """
import json, multiprocessing, sys, jax, numpy as np, jaxreg
from concurrent.futures import ProcessPoolExecutor
events, settings = [], dict(jax.config.values)
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
X = np.random.default_rng(0).normal(size=(50, int(sys.argv[1])))
def work(_):
    return jaxreg.fit(X, X.sum(axis=1)).coef.tolist()
coef, forked = work(0), None
if sys.platform == "linux":
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            pool.submit(work, 0).result(60)
    except RuntimeError as error:
        forked = str(error)
count = sum("backend_compile" in name for name in events)
print(json.dumps([coef, count, settings == jax.config.values, forked]))
"""
SECRET = 1234.56789


def start(width, folder):
    environment = os.environ | {"JAXREG_CACHE": str(folder)}
    return subprocess.Popen(
        [sys.executable, "-c", PROGRAM, str(width)], env=environment, stdout=subprocess.PIPE
    )


def outcome(process):
    return json.loads(process.communicate(timeout=300)[0])


def test_the_next_process_compiles_nothing_and_a_fork_is_told_to_spawn(tmp_path):
    firsts = list(map(outcome, [start(3, tmp_path), start(3, tmp_path)]))
    assert firsts[0][0] == firsts[1][0]
    assert firsts[0][1] + firsts[1][1] > 0
    coef, count, unchanged, forked = outcome(start(9, tmp_path))
    np.testing.assert_allclose(coef, np.ones(9), rtol=1e-12)
    assert (count, unchanged) == (0, True)
    assert sys.platform != "linux" or "spawn" in forked


@pytest.fixture
def entries(compilations, monkeypatch, tmp_path):
    monkeypatch.setenv("JAXREG_CACHE", str(tmp_path / "cache"))
    return lambda: sorted(tmp_path.glob("cache/programs/*"))


def anew(loss=jaxreg.Squared()):  # noqa: B008
    """As a new process would."""
    forget_programs()
    value = jaxreg.objective(jaxreg.Params([1.0], 0.0), [[SECRET]], [SECRET - 4], loss=loss)
    assert value == pytest.approx(8)


def test_an_entry_is_private_and_holds_no_data(entries, compilations):
    anew(), anew()
    (entry,) = entries()
    assert len(compilations) == 1
    assert os.name != "posix" or (entry.stat().st_mode | entry.parent.stat().st_mode) & 0o077 == 0
    assert np.float64(SECRET).tobytes() not in store.zlib.decompress(entry.read_bytes()[32:])
    anew(lambda linear, y: (linear - y) ** 2 / 2)  # It could close over data.
    assert entries() == [entry]


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[: len(b) // 2], lambda b: b[:99] + bytes([b[99] ^ 1]) + b[100:], lambda b: b""],
)
def test_a_damaged_entry_costs_only_time(entries, compilations, damage):
    anew()
    (entry,) = entries()
    entry.write_bytes(damage(entry.read_bytes()))
    anew(), anew()
    assert len(compilations) == 2


def test_an_entry_of_another_machine_or_other_flags_is_not_used(entries, compilations, monkeypatch):
    anew()
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=false")
    anew()
    monkeypatch.setattr(store, "_machine", lambda: ("another",))
    anew()
    assert len(compilations) == len(entries()) == 3


def test_a_full_disk_a_deleted_folder_and_the_limit(entries, monkeypatch):
    def full(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        anew()
    assert entries() == []
    Path(os.environ["JAXREG_CACHE"], "programs").rmdir()
    anew()
    (old,) = entries()
    monkeypatch.setattr(store, "MOST_BYTES", old.stat().st_size * 3 // 2)
    anew(jaxreg.Huber(9.0))
    assert len(entries()) == 1
    assert not old.exists()


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs POSIX permissions")
def test_a_folder_that_is_off_or_shared_is_not_used(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXREG_CACHE", "off")
    anew()
    assert not list(tmp_path.iterdir())
    tmp_path.chmod(0o777)
    monkeypatch.setenv("JAXREG_CACHE", str(tmp_path))
    with pytest.warns(UserWarning, match="Others can write"):
        anew()
    assert not list(tmp_path.glob("*/*"))


def test_a_loaded_program_gives_arrays_of_the_usual_type(tmp_path):
    store.save(tmp_path / "entry", jax.jit(jax.numpy.sin).lower(x := np.ones(3, "f4")).compile())
    assert jax.typeof(store.load(tmp_path / "entry")[0](x)) == jax.typeof(x)
