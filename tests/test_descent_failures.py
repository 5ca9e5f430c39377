"""Divergence and bad settings get an error that names the cause."""

import jax
import numpy as np
import optax
import pytest
from descent_cases import standardized
from support import regression

from jaxreg import DivergenceError, GradientDescent, Params, fit, init_state, train_step

X, y = regression()
EDGE = 2 / np.linalg.eigvalsh(np.corrcoef(X.T)).max()


def test_a_step_too_long_for_raw_features_is_an_error_with_the_history():
    sizes = np.c_[np.arange(900, 3001, 300), [2, 3, 2, 4, 3, 5, 3, 4]]
    prices = [180, 230, 240, 310, 320, 390, 380, 430]
    with pytest.raises(DivergenceError, match=r"learning rate.*scaling") as caught:
        fit(sizes, prices, solver=GradientDescent(0.01, steps=1000), scaling=None)
    model = caught.value.model
    assert np.isnan(model.coef).all()
    assert (np.diff(model.info.history[:10]) > 0).all()


def test_the_edge_of_stability_is_found_long_before_overflow():
    with pytest.raises(DivergenceError) as caught:
        fit(X, y, solver=GradientDescent(1.001 * EDGE, steps=40))
    assert caught.value.model.info.history.max() < 2
    assert fit(X, y, solver=GradientDescent(0.999 * EDGE, steps=40)).info.status == 0


def test_noise_is_not_taken_for_divergence_but_growth_is():
    def run(rate, steps, key):
        return fit(X, y, solver=GradientDescent(rate, batch_size=5, steps=steps), key=key)

    noisy = [run(0.85, 300, key).info for key in range(30)]
    assert max(info.history.max() for info in noisy) > 5
    assert not any(info.status for info in noisy)
    with pytest.raises(DivergenceError) as caught:
        run(2.0, 20, 0)
    assert np.isfinite(caught.value.model.info.history).all()


def test_an_overflow_ends_a_long_run_early():
    with pytest.raises(DivergenceError) as caught:
        fit(X, y, solver=GradientDescent(5.0, batch_size=5, steps=10**9), key=0)
    assert caught.value.model.info.steps < 10**6


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"learning_rate": 0}, "learning_rate must be finite and above 0"),
        ({"learning_rate": np.nan}, "learning_rate must be finite"),
        ({"learning_rate": [0.1, 0.2]}, "vmap"),
        ({"steps": 10, "epochs": 2}, "not both"),
        ({"steps": 2.5}, "steps must be a whole number"),
        ({"batch_size": 0}, "batch_size must be a whole number"),
        ({"record_every": None}, "record_every must be"),
        ({"sampling": "random"}, "sampling must be"),
        ({"tol": -1.0}, "tol must be"),
        ({"init": "ones"}, "init must be"),
        ({"init": [0, np.inf, 0]}, "init must be finite"),
        ({"init": [0, 0], "learning_rate": 0.1, "steps": 1}, "3 features"),
        ({"optimizer": optax.adam}, "needs a `learning_rate`"),
        ({"optimizer": optax.adam(0.1), "learning_rate": 0.1}, "its own learning rate"),
        ({"batch_size": 201}, "only 200 rows"),
        ({"batch_size": 5}, "pass a key"),
        ({"init": "uniform"}, "pass a key"),
        ({"patience": 3}, "validation="),
        ({"steps": 2**31}, "at most"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        fit(X, y, solver=GradientDescent(**settings))


def test_shapes_cannot_be_traced():
    with pytest.raises(TypeError, match="batch_size fixes the shapes"):
        jax.vmap(lambda size: GradientDescent(batch_size=size))(np.arange(1, 3))


@pytest.mark.parametrize("solver", [GradientDescent(), GradientDescent(0.1, steps=5)])
def test_a_missing_value_is_named_and_not_blamed_on_the_rate(solver):
    with pytest.raises(ValueError, match="row 7"):
        fit(X, np.where(np.arange(len(y)) == 7, np.nan, y), solver=solver)


def test_ones_own_loop_names_what_it_lacks():
    zeros = Params(np.zeros(3), 0.0)
    with pytest.raises(ValueError, match="learning_rate or optimizer"):
        init_state(zeros, GradientDescent())
    with pytest.raises(ValueError, match="pass a key"):
        train_step(init_state(zeros, GradientDescent(0.1, batch_size=5)), standardized(X), y)
