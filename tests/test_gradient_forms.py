"""Descent and `check_gradient` run one gradient, and a fault in any form of it fails the check."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import regression

import jaxreg
from jaxreg import GradientDescent, Params, check_gradient, fit
from jaxreg._core import step
from jaxreg._runtime.programs import forget_programs
from jaxreg._solvers.descent.gradients import SmallDense
from jaxreg._solvers.mean_loss import Quadratic

X, y = regression(40, 12)
PARAMS = Params(np.linspace(-1, 1, 12), 0.5)


@pytest.fixture
def plant(monkeypatch):
    """Makes a function's result a thousandth too large."""

    def plant(owner, name):
        right = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: 1.001 * right(*args))
        forget_programs()

    monkeypatch.setenv("JAXREG_CACHE", "off")
    yield plant
    forget_programs()


@pytest.mark.slow(keep=1)
@pytest.mark.parametrize(
    ("owner", "name", "batch_size"),
    [
        (step, "gradient", 8),
        (SmallDense, "transposed_times", 8),
        (Quadratic, "gradient", None),
    ],
)
def test_a_fault_that_changes_a_descent_fails_the_check(plant, owner, name, batch_size):
    def descend():
        return fit(X, y, solver=GradientDescent(0.1, batch_size=batch_size, steps=3), key=0).coef

    assert check_gradient(PARAMS, X, y).ok
    before = descend()
    plant(owner, name)
    check = check_gradient(PARAMS, X, y)
    assert not check.ok
    assert 1e-6 < check.max_error < 1e-2
    assert np.abs(descend() / before - 1).max() > 1e-4


@pytest.mark.slow(keep=1)
@settings(max_examples=10)
@given(seed=st.integers(0, 99), size=st.sampled_from([1e-6, 1.0, 1e6]))
@pytest.mark.parametrize("loss", [jaxreg.Squared(), jaxreg.Quantile(0.3)], ids=str)
def test_the_check_raises_no_false_alarm_at_an_optimum(loss, seed, size):
    X, y = regression(40, 12, seed, noise=[0.5, 1e-9][seed % 2])
    weights = np.random.default_rng(seed).integers(0, 4, 40) * size
    best = fit(X * size, y, loss=loss, weights=weights)
    assert check_gradient(
        Params(best.coef, best.intercept), X * size, y, loss=loss, weights=weights
    ).ok


def test_the_check_holds_in_float32_for_classes():
    labels = jnp.arange(40) % 3
    params = Params(jnp.full((12, 3), 0.1).at[0, 0].set(1), jnp.zeros(3))
    assert check_gradient(params, jnp.asarray(X, "f4"), labels, loss=jaxreg.Multinomial()).ok
