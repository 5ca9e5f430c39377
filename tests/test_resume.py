"""Stopping and going on, and watching held-out rows."""

from dataclasses import replace

import jax
import numpy as np
import optax
import pytest
from descent_cases import plain_loop, standardized
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import regression

import jaxreg
from jaxreg import GradientDescent, fit

X, y = regression(n=203)
HELD_OUT = X[:60], 0.6 * y[:60] + 0.4 * y.mean()
"""Best predicted part of the way to the optimum."""


def adam(steps):
    return GradientDescent(0.05, optax.adam, batch_size=5, steps=steps)


def assert_same_run(a, b):
    assert a.info.steps == b.info.steps
    for name in ("history", "validation_history"):
        assert_array_equal(getattr(a.info, name), getattr(b.info, name))
    assert_array_equal(a.coef, b.coef)


@given(st.just(37) | st.integers(0, 100))
def test_two_parts_equal_the_whole_with_adam_and_in_mid_epoch(first):
    part = fit(X, y, solver=adam(first), key=4)
    assert_same_run(
        fit(X, y, solver=adam(100 - first), resume=part), fit(X, y, solver=adam(100), key=4)
    )


@pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
def test_an_automatic_run_resumes_in_mid_epoch():
    def run(steps, **options):
        return fit(X, y, solver=GradientDescent(batch_size=5, steps=steps), **options)

    assert_same_run(run(63, resume=run(37, key=0)), run(100, key=0))


@pytest.mark.parametrize("n_rows", [203, 5000])
def test_a_short_full_batch_run_resumes_to_the_last_bit(n_rows):
    X, y = regression(n_rows)

    def run(steps, **options):
        return fit(X, y, solver=GradientDescent(0.01, steps=steps), **options)

    assert_array_equal(run(50, resume=run(50)).coef, run(100).coef)


def test_the_rate_may_change():
    part = fit(X, y, solver=GradientDescent(0.1, steps=7))
    model = fit(X, y, solver=GradientDescent(0.01, steps=5), resume=part)
    history = plain_loop(standardized(X), standardized(y), lambda t: 0.1 if t < 7 else 0.01, 12)[1]
    assert_allclose(model.info.history, history, rtol=1e-12)


def test_the_state_is_plain_arrays_and_survives_saving(tmp_path):
    part = fit(X, y, solver=adam(37), key=4)
    assert all(isinstance(a, np.ndarray | np.generic) for a in jax.tree.leaves(part.state))
    jaxreg.save(part, tmp_path / "part.model")
    resumed = fit(X, y, solver=adam(63), resume=jaxreg.load(tmp_path / "part.model"))
    assert_same_run(resumed, fit(X, y, solver=adam(100), key=4))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"X": X[:-1], "y": y[:-1]}, "other data"),
        ({"X": X[:, ::-1].copy()}, "other data"),
        ({"y": y + 1e-3}, "other data"),
        ({"scaling": "minmax"}, "scaling=standard"),
        ({"loss": jaxreg.Huber(1.0)}, "loss=Squared"),
        ({"solver": replace(adam(1), batch_size=6)}, "batch_size=5"),
        ({"solver": replace(adam(1), optimizer=None)}, "optimizer=ScaleByAdam"),
        ({"solver": jaxreg.Exact()}, "no `validation` or `resume`"),
    ],
)
def test_a_state_that_does_not_apply_is_refused(change, cause):
    part = fit(X, y, solver=adam(37), key=4)
    with pytest.raises(ValueError, match=cause):
        fit(**{"X": X, "y": y, "solver": adam(1), "resume": part, **change})


def watched(steps, **options):
    solver = GradientDescent(0.005, batch_size=5, steps=steps, patience=4, record_every=10)
    return fit(X, y, solver=solver, key=0, validation=HELD_OUT, **options)


def test_patience_returns_the_best_recorded_step():
    model = watched(5000)
    curve = model.info.validation_history
    best = curve.argmin()
    assert 0 < best == len(curve) - 5
    assert len(model.info.history) == len(curve)
    plain = fit(X, y, solver=GradientDescent(0.005, batch_size=5, steps=10 * best), key=0)
    assert_allclose([*model.coef, model.info.loss], [*plain.coef, plain.info.loss], rtol=1e-12)
    errors = jaxreg.predict(model, HELD_OUT[0]) - HELD_OUT[1]
    assert_allclose(curve[best], np.mean(errors**2) / y.var(), rtol=1e-12)


def test_patience_remembers_the_best_step_across_a_resume():
    whole = watched(5000)
    assert_same_run(watched(5000, resume=watched(whole.info.steps - 14)), whole)


def test_traced_runs_resume_and_stop_as_eager_ones_do(x64):
    whole, part = watched(400), watched(37)
    model = jax.jit(lambda part: watched(363, resume=part))(part)
    count = len(whole.info.history)
    assert model.info.steps == whole.info.steps
    assert_allclose(model.coef, whole.coef, rtol=1e-11)
    for name in ("history", "validation_history"):
        records = getattr(model.info, name)
        assert_allclose(records[:count], getattr(whole.info, name), rtol=1e-11)
        assert len(records) >= 40 > count
        assert np.isnan(records[count:]).all()


def test_patience_does_not_pass_off_the_start_of_a_diverging_run_as_a_fit():
    solver = GradientDescent(3.0, batch_size=5, steps=5000, patience=4, record_every=10)
    with pytest.raises(jaxreg.DivergenceError):
        fit(X, y, solver=solver, key=0, validation=HELD_OUT)
