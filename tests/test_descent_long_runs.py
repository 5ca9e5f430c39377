"""Runs that Python drives: rows too many to copy, the progress bar and Ctrl-C."""

import _thread
import signal
import sys
import threading

import numpy as np
import pytest
from descent_cases import plain_loop, scaled_coef, standardized
from numpy.testing import assert_allclose
from support import least_squares, regression

import jaxreg
from jaxreg import GradientDescent, fit
from jaxreg._core import tuning
from jaxreg._data import padding
from jaxreg._data.host.fields import Field
from jaxreg._data.host.rows import HostRows
from jaxreg._solvers.descent import drivers

X, y = regression(n=203)


@pytest.fixture
def out_of_reach(monkeypatch):
    """From when this is called, all data counts as too large to copy, and groups are short."""

    def move(cells=200):
        monkeypatch.setattr(tuning, "_CPU", tuning._CPU._replace(fetched_group_cells=cells))
        monkeypatch.setattr(HostRows, "resident", lambda rows: None)
        monkeypatch.setattr(padding, "SMALL_CELLS", 0)

    return move


@pytest.mark.parametrize(
    ("solver", "options"),
    [
        (GradientDescent(0.02, batch_size=5, steps=100), {}),
        (
            GradientDescent(0.5, steps=100, patience=2, record_every=3),
            {"loss": jaxreg.Huber(1.0), "validation": (X[:50], y[:50] / 2 + 1)},
        ),
    ],
)
def test_where_the_rows_are_does_not_change_the_run(solver, options, out_of_reach):
    near = fit(X, y, solver=solver, key=0, **options)
    out_of_reach()
    far = fit(X, y, solver=solver, key=0, **options)
    assert far.info.steps == near.info.steps
    assert_allclose(far.coef, near.coef, rtol=1e-12)
    assert_allclose(far.info.history, near.info.history, rtol=1e-12)
    assert_allclose(far.info.validation_history, near.info.validation_history, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(("batch_size", "order"), [(1, "C"), (32, "F")])
def test_many_wide_rows_take_the_plain_steps(batch_size, order, out_of_reach):
    """Rows this wide have loops of their own, and so many are gathered through a row-major copy."""
    out_of_reach(2**12)
    rng = np.random.default_rng(0)
    wide = np.array(rng.normal(1e4, 3, (1003, 13)), order=order)
    target, weights = wide @ rng.normal(size=13), rng.integers(0, 3, 1003).astype(float)
    steps = 300

    def schedule(step):
        return 0.01 / (1 + step // 128)

    solver = GradientDescent(schedule, batch_size=batch_size, steps=steps)
    model = fit(wide, target, weights=weights, solver=solver, key=0)
    Z, t = standardized(wide, weights), standardized(target, weights)
    theta, history = plain_loop(Z, t, schedule, steps, batch_size, weights=weights)
    assert_allclose(scaled_coef(model), theta[:-1], atol=1e-8)
    assert_allclose(model.info.history, history, atol=1e-7)


def test_gathered_rows_keep_their_values_while_any_view_is_held():
    field = Field("X", [X], float)
    held = [field.take(np.full(4096, i + 1), 4096)[:1] for i in range(4)]
    for _ in range(8):
        field.take(np.full(4096, 50), 4096)
    assert (np.concatenate(held) == X[1:5]).all()


def test_defaults_converge_on_rows_that_are_fetched(out_of_reach):
    out_of_reach()
    model = fit(np.asfortranarray(X), y, solver=GradientDescent(batch_size=5), key=0)
    assert_allclose(model.coef, least_squares(X, y)[0], rtol=1e-7)


@pytest.mark.parametrize(
    ("terminal", "quiet_seconds", "shown"), [(True, 0, True), (False, 0, False), (True, 600, False)]
)
def test_only_a_long_run_at_a_terminal_shows_a_bar(
    terminal, quiet_seconds, shown, capsys, monkeypatch
):
    monkeypatch.setattr(drivers, "_QUIET_SECONDS", quiet_seconds)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    fit(X, y, solver=GradientDescent(0.02, batch_size=5, steps=200_000), key=0)
    captured = capsys.readouterr()
    assert ("/200000" in captured.err) if shown else not captured.err
    assert not captured.out


@pytest.fixture
def interruptible():
    """A job that a shell put in the background starts with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("fetched", [False, True])
def test_ctrl_c_ends_a_long_run(fetched, out_of_reach, interruptible):
    if fetched:
        out_of_reach()

    def run(steps):
        return fit(X, y, solver=GradientDescent(0.02, batch_size=5, steps=steps), key=0)

    before = run(100)
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        run(10**8)
    assert (run(100).coef == before.coef).all()
