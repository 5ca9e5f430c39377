"""A fit uses its settings as they are now, and a model keeps them as they were."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import regression

import jaxreg
from jaxreg import GradientDescent, fit

X, y = regression()


@pytest.mark.slow(keep=1)
@pytest.mark.parametrize("make", [float, np.array, lambda value: np.full(1, value)])
def test_a_loss_sees_its_changed_variable(make):
    setting = {}

    def shifted(linear, y):
        return (linear - y - setting["by"]) ** 2

    exact, zeros = fit(X, y).intercept, jaxreg.Params(np.zeros(3), 0.0)
    for by in 1.0, 5.0:
        setting["by"] = make(by)
        assert_allclose(fit(X, y, loss=shifted).intercept, exact + by)
        assert_allclose(jaxreg.objective(zeros, X, y, loss=shifted), np.mean((y + by) ** 2))


@pytest.mark.slow(keep=1)
@pytest.mark.parametrize("kind", ["schedule", "instance", "factory"])
def test_a_schedule_or_optimizer_sees_its_changed_variable(kind):
    rates = [0.0]
    options = {
        "schedule": {"learning_rate": lambda step: rates[0]},
        "instance": {"optimizer": optax.sgd(lambda step: rates[0])},
        "factory": {"optimizer": lambda: optax.sgd(rates[0])},
    }[kind]
    solver = GradientDescent(steps=1, **options)
    for rates[0] in 0.1, 0.2:
        expected = rates[0] * X.T @ y / len(y)
        assert_allclose(fit(X, y, solver=solver, scaling=None, intercept=False).coef, expected)
        state = jaxreg.init_state(jaxreg.Params(np.zeros(3), 0.0), solver)
        assert_allclose(jaxreg.train_step(state, X, y)[0].params.coef, expected)


def test_resume_inherits_what_is_not_given():
    rows = pd.DataFrame(X).assign(code=np.arange(200) % 3, w=1.0 + np.arange(200) % 2, y=y, spare=1)
    rows.iloc[0, 0] = np.nan
    options = {"loss": jaxreg.Huber(1.0), "penalty": jaxreg.Lasso(0.05), "scaling": "minmax"}
    options |= {"features": [0, 1, "code"], "categorical": "code", "missing": "impute"}
    options |= {"weights": "w", "intercept": False}
    part, whole = (fit(rows, "y", solver=GradientDescent(0.1, steps=n), **options) for n in (9, 18))
    assert_array_equal(fit(rows, resume=part).coef, whole.coef)
    assert fit(rows, resume=part, penalty=jaxreg.Ridge(1.0)).penalty.alpha == 1
    assert (
        fit(X, y, resume=fit(X, y, solver=part.solver, penalty=part.penalty), penalty=None).penalty
        is None
    )


def test_a_model_shares_no_array_with_its_caller():
    factors, alpha, delta = np.ones(3), np.array(1.0), np.array(1.0)
    solver = GradientDescent(0.1, steps=1, init=np.ones(3))
    penalty = jaxreg.Ridge(alpha, factors=factors)
    model = fit(X, y, loss=jaxreg.Huber(delta), penalty=penalty, solver=solver)
    for given in factors, alpha, delta, solver.init:
        given[...] = 7
    kept = model.penalty.factors, model.penalty.alpha, model.loss.delta, model.solver.init
    assert all(np.all(values == 1) for values in kept)


def test_a_schedule_free_optimizer_reports_its_average_within_a_chain():
    alone = optax.contrib.schedule_free_sgd(0.5)
    both = alone, optax.chain(optax.clip(1e9), alone)
    assert_allclose(*(fit(X, y, solver=GradientDescent(None, o, steps=10)).coef for o in both))


def test_a_model_pickles_with_the_users_code():
    solver = GradientDescent(optimizer=optax.adam(0.1), steps=5)
    model = fit(X, y, solver=solver, loss=lambda linear, y: (linear - y) ** 2)
    again = pickle.loads(pickle.dumps(model))
    assert_array_equal(fit(X, y, resume=again).coef, fit(X, y, resume=model).coef)


@pytest.mark.slow
@pytest.mark.parametrize("mode", [jax.debug_nans, jax.debug_infs])
def test_the_debugging_modes_find_nothing(mode):
    solver = GradientDescent(0.1, batch_size=10, steps=20)
    usual = fit(X, y, solver=solver, key=0)
    with mode(True):
        assert_array_equal(fit(X, y, solver=solver, key=0).coef, usual.coef)
        assert jaxreg.summarize(fit(X, y), X, y).n_obs == 200
        assert np.isfinite(jax.grad(lambda y: fit(X, y).coef[0])(y)).all()


def test_a_transfer_guard_lets_a_fit_pass():
    on_device = jnp.asarray(X), jnp.asarray(y)
    with jax.transfer_guard("disallow"):
        model = fit(*on_device)
        r2 = jaxreg.score(model, *on_device).r2
    assert_allclose(r2, jaxreg.score(fit(X, y), X, y).r2, rtol=1e-5)


@pytest.mark.parametrize("kind", ["rbg", "unsafe_rbg"])
def test_other_kinds_of_key_give_the_batches_of_their_seed(kind):
    with jax.default_prng_impl(kind):
        keys = jax.random.PRNGKey(1), jax.random.key(1)
    for key in keys:
        assert_array_equal(jaxreg.batch_indices(key, 0, 50, 5), jaxreg.batch_indices(1, 0, 50, 5))
