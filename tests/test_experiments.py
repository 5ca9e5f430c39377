"""Gradient descent under jit, vmap and grad."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from descent_cases import RECIPE_NEW, RECIPE_X, RECIPE_Y
from numpy.testing import assert_allclose
from support import assert_gradient, assert_lowers, least_squares, regression

import jaxreg
from jaxreg import GradientDescent, Params, Status, fit, predict

X, y = regression(n=43)


def test_the_mini_batch_recipe_over_seeds(x64):
    solver = GradientDescent(
        0.001, batch_size=5, steps=10_000, sampling="subset", record_every=1000
    )

    def run(key):
        model = fit(RECIPE_X, RECIPE_Y, solver=solver, key=key)
        return jnp.append(predict(model, RECIPE_NEW), model.info.loss)

    results = np.asarray(jax.jit(jax.vmap(run))(np.arange(1000)))
    mean = np.array([7.402786, 7.863052, 8.119427, 0.3989745])
    spread = np.array([0.004935, 0.0041, 0.006602, 0.000147])
    assert (np.abs(results.mean(axis=0) - mean) < 4 * spread * (1 / 1000 + 1 / 2000) ** 0.5).all()
    assert_allclose(results.std(axis=0), spread, rtol=0.1)
    published = np.array([7.40042959, 7.85839981, 8.11422701, 0.3990182552092087])
    share_below = (results < published).mean(axis=0)
    assert ((share_below > 0.05) & (share_below < 0.95)).all()


def test_each_lane_is_the_single_run_and_fails_alone(x64):
    def run(X, y, weights, rate, key):
        solver = GradientDescent(rate, batch_size=5, steps=101)
        return fit(X, y, weights=weights, solver=solver, key=key)

    Xs, ys = map(np.stack, zip(*(regression(43, seed=seed) for seed in range(5)), strict=True))
    ys[3, 7] = np.nan
    weights, rates = np.random.default_rng(0).random((5, 43)), np.array([0.01, 3, 0.1, 0.1, -1])
    inputs = Xs, ys, weights, rates, np.arange(5)
    info = (models := jax.vmap(run)(*inputs)).info
    assert info.status.tolist() == [0, Status.DIVERGED, 0, *[Status.INVALID_INPUT] * 2]
    assert np.isnan(models.coef[1]).all()
    assert info.history[1, 20] > 1e6 * info.history[1, 0]
    for lane in (0, 2):
        single = run(*(values[lane] for values in inputs))
        assert_allclose(models.coef[lane], single.coef, rtol=1e-11)
        assert_allclose(info.history[lane], single.info.history, rtol=1e-10)


@pytest.mark.slow
def test_converging_lanes_stop_each_at_its_own_step(x64):
    weights = np.random.default_rng(0).poisson(1, (4, len(y))).astype(float)
    models = jax.vmap(lambda w: fit(X, y, weights=w, solver=GradientDescent(steps=600)))(weights)
    assert_allclose(models.coef, [least_squares(X, y, w)[0] for w in weights], rtol=1e-7)
    assert models.info.history.shape == (4, 600)
    assert np.isfinite(models.info.history).sum(axis=1).tolist() == models.info.steps.tolist()
    assert len(set(models.info.steps.tolist())) > 1


@pytest.mark.slow(keep=1)
@pytest.mark.parametrize("batch_size", [None, 5])
def test_gradients_through_the_steps_and_the_scaler(batch_size, x64):
    def outcome(X, y, weights, rate, alpha):
        solver = GradientDescent(rate, batch_size=batch_size, steps=23)
        design = jnp.hstack([X, jnp.full((len(X), 1), 0.7)])
        weights = weights.at[0].set(0)
        model = fit(
            design, y, weights=weights, penalty=jaxreg.ElasticNet(alpha), solver=solver, key=0
        )
        return predict(model, design[:4]).sum() + model.info.loss

    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    assert_gradient(outcome, X, y, weights, np.float64(0.05), np.float64(0.1))


def test_the_gradient_of_a_validation_curve_by_adams_rate(x64):
    def last_record(rate):
        solver = GradientDescent(rate, optax.adam, steps=12, record_every=5)
        return fit(X[9:], y[9:], solver=solver, validation=(X[:9], y[:9])).info.validation_history[
            2
        ]

    assert_gradient(last_record, np.float64(0.05))


def test_new_keys_rates_rows_and_steps_are_not_compiled_again(compilations):
    def run(n, rate, steps, key):
        X, y = regression(n)
        fit(X, y, solver=GradientDescent(rate, optax.adam, batch_size=5, steps=steps), key=key)
        fit(X, y, solver=GradientDescent(rate, steps=steps))

    run(100, 0.1, 10, 0)
    compilations.clear()
    run(57, 0.02, 9999, 1)
    run(311, 0.003, 1, 2)
    assert compilations == []


@pytest.mark.parametrize(
    ("solver", "loss"),
    [
        (GradientDescent(0.1, steps=10), jaxreg.Squared()),
        (GradientDescent(0.1, optax.adam, batch_size=32, steps=10, patience=2), jaxreg.Huber(1.0)),
        (GradientDescent(batch_size=32, steps=10), jaxreg.Squared()),
    ],
)
def test_it_lowers_for_accelerators(solver, loss):
    X, y = (values.astype(np.float32) for values in regression(p=12))
    assert_lowers(lambda X, y: fit(X, y, loss=loss, solver=solver, key=0, validation=(X, y)), X, y)


def test_ones_own_step_lowers_for_accelerators():
    X, y = (values.astype(np.float32) for values in regression(p=12))
    solver = GradientDescent(0.1, batch_size=32)
    state = jaxreg.init_state(Params(jnp.zeros(12), 0.0), solver, key=0)
    assert_lowers(lambda X, y: jaxreg.train_step(state, X, y)[0].params.coef, X, y)
