"""Few programs, bounded in memory. These tests count compilations, and never seconds."""

import gc
import sys
import time
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import regression

import jaxreg
from jaxreg import GradientDescent, fit
from jaxreg._data.padding import Columns
from jaxreg._runtime import notice, programs


def frame_of(n, p, levels, seed=0):
    X, y = regression(n, p, seed)
    rng, frame = np.random.default_rng(seed), pd.DataFrame(X).add_prefix("x")
    for i, count in enumerate(levels):
        frame[f"g{i}"] = pd.Categorical(rng.permutation(np.arange(n) % count))
    return frame.assign(y=y)


def chunks(frame):
    """Each brings levels that those before it lack."""
    ordered = frame.sort_values(frame.columns[-2])
    return jaxreg.stream([ordered[start : start + 70] for start in range(0, len(frame), 70)])


def summarized(frame, **options):
    model = fit(frame, "y", **options)
    return (
        jaxreg.summarize(model, frame, cov="HC3"),
        jaxreg.predict(model, frame),
        jaxreg.score(model, frame),
    )


WORK = {
    "least squares": summarized,
    "logistic": lambda f: summarized(
        f.assign(y=np.arange(len(f)) % 3 == 0), loss=jaxreg.Logistic()
    ),
    "lasso": lambda f: jaxreg.cross_validate(f, "y", alphas=40 + len(f.columns), folds=3, key=0),
    "stream": lambda f: jaxreg.score(fit(chunks(f), "y"), chunks(f)),
}


@pytest.mark.parametrize("work", WORK.values(), ids=WORK)
def test_other_rows_columns_and_levels_compile_nothing(work, compilations):
    for first in frame_of(200, 9, [3, 20]), frame_of(3000, 12, [2]):  # With and without refining.
        work(first)
    compilations.clear()
    for shape in (300, 1, [2]), (900, 30, [4, 4]), (2500, 3, [2] * 25), (700, 2, [40]):
        work(frame_of(*shape))
    assert compilations == []


def test_descents_and_groups_share_programs_among_like_widths(compilations):
    for p, steps in (4, 30), (5, 70), (7, 9):
        compilations.clear()
        frame = frame_of(100 * p, p, [p], seed=1)
        fit(
            frame.drop(columns="g0"),
            "y",
            solver=GradientDescent(0.01, batch_size=8, steps=steps),
            key=p,
        )
        jaxreg.fit_groups(frame, "y", by="g0", penalty=jaxreg.Lasso(0.01)).predict(frame)
    assert compilations == []


@settings(max_examples=6)
@given(seed=st.integers(0, 999))
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"penalty": jaxreg.Ridge(0.1, lower=0.01)},
        {"solver": GradientDescent(0.02, batch_size=4, steps=30, init="uniform"), "key": 3},
    ],
    ids=["exact", "bounds", "descent"],
)
def test_padding_changes_no_answer_rank_warning_or_batch(options, seed):
    frame = frame_of(50, 2, [3], seed).assign(twice=lambda f: 2 * f.x0, flat=1.0)

    def outcome():
        with warnings.catch_warnings(record=True, action="always") as caught:
            return fit(frame, "y", **options), [str(warning.message) for warning in caught]

    (padded, said), patch = outcome(), pytest.MonkeyPatch()
    with patch.context() as patch:
        patch.setattr(Columns, "of", lambda n, p, terms, _: Columns(p, p, terms))
        exact, also_said = outcome()
    assert (said, padded.info.rank, padded.info.status) == (
        also_said,
        exact.info.rank,
        exact.info.status,
    )
    assert_array_equal(padded.info.aliased, exact.info.aliased)
    assert_allclose(padded.coef, exact.coef, atol=1e-9)
    assert_allclose(padded.info.history, exact.info.history, rtol=1e-10)


def n_maps():
    gc.collect()
    return Path("/proc/self/maps").read_bytes().count(b"\n")


@pytest.mark.slow(keep=1)
@pytest.mark.skipif(sys.platform != "linux" or jax.default_backend() != "cpu", reason="counts maps")
@pytest.mark.parametrize("transform", [lambda f: f, jax.vmap], ids=["eager", "vmap"])
def test_old_programs_give_their_memory_maps_back_and_the_users_stay(
    transform, monkeypatch, compilations
):
    monkeypatch.setattr(programs, "MOST_BYTES", 1 << 18)
    users, counts = jax.jit(lambda x: 3 * x), []
    users(1.0)
    for p in range(2, 10):
        transform(jaxreg.fit_scaler)(np.ones((2, 5, p))[0 if transform is not jax.vmap else ...])
        counts.append(n_maps())
    assert counts[-1] - counts[3] < 200  # Each would add over a hundred.
    compilations.clear()
    assert float(users(2.0)) == 6
    assert compilations == []


@pytest.mark.parametrize(
    ("terminal", "patience", "count"), [(True, 0.0, 1), (False, 0.0, 0), (True, 60, 0)]
)
def test_only_a_long_wait_at_a_terminal_is_explained(
    terminal, patience, count, monkeypatch, capsys
):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(notice, "PATIENCE_SECONDS", patience)
    monkeypatch.setattr(notice, "_ended", -np.inf)
    for _ in range(2):
        with notice.waiting_for_the_compiler():
            time.sleep(0.1)
    assert capsys.readouterr().err.count("compiling") == count
