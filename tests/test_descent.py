"""At a given rate or with an optimizer, gradient descent takes exactly the textbook's steps."""

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from descent_cases import RECIPE_NEW, RECIPE_X, RECIPE_Y, plain_loop, scaled_coef, standardized
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso as ReferenceLasso
from support import least_squares, regression

import jaxreg
from jaxreg import GradientDescent, Params, fit, init_state, predict, train_step

X, y = regression(n=203)
Z, t = standardized(X), standardized(y)


def test_the_mini_batch_recipe_on_all_rows():
    solver = GradientDescent(0.001, steps=10_000, batch_size=11, sampling="subset")
    model = fit(RECIPE_X, RECIPE_Y, solver=solver)
    assert_allclose(model.info.loss, 0.3988832492908525, rtol=1e-10)
    expected = [7.40250871928212, 7.862813708022037, 8.119534041825402]
    assert_allclose(predict(model, RECIPE_NEW), expected, rtol=1e-10)
    assert_allclose(model.info.gap, 0.3988832492908525 - 0.39777475272860613, rtol=1e-8)
    assert (model.info.steps, model.info.rank, len(model.info.history)) == (10_000, 4, 10_000)


def test_the_matrix_recipe_step_for_step():
    def run(steps):
        solver = GradientDescent(0.001, steps=steps, init="uniform")
        return fit(Z, t, solver=solver, key=3, intercept=False, scaling=None)

    K, model, errors = run(0).coef, run(10_000), []
    assert ((K > 0) & (K < 1)).all()
    for _ in range(10_000):
        errors.append(np.mean((Z @ K - t) ** 2))
        K = K - 0.001 * Z.T @ ((Z @ K - t) / len(Z))
    assert_allclose(model.info.history, errors, rtol=1e-11)
    assert_allclose(model.coef, K, rtol=1e-11)
    assert model.intercept == 0


@pytest.mark.parametrize(("batch", "sampling"), [(5, "shuffle"), (5, "subset"), (1, "replace")])
@given(n=st.integers(6, 40), steps=st.integers(1, 30), key=st.integers(0, 2**32 - 1))
def test_weighted_mini_batches_match_a_plain_loop(batch, sampling, n, steps, key):
    weights = np.random.default_rng(n).uniform(0.2, 3, n)
    solver = GradientDescent(0.02, batch_size=batch, steps=steps, sampling=sampling)
    model = fit(X[:n], y[:n], weights=weights, solver=solver, key=key)
    scaled = standardized(X[:n], weights), standardized(y[:n], weights)
    theta, history = plain_loop(*scaled, 0.02, steps, batch, sampling, key, weights)
    assert_allclose(scaled_coef(model), theta[:-1], atol=1e-13)
    assert_allclose(model.info.history, history, atol=1e-12)
    residual = scaled[0] @ theta[:-1] + theta[-1] - scaled[1]
    assert_allclose(model.info.loss, np.average(residual**2, weights=weights), rtol=1e-10)


def test_a_schedule_a_start_and_sparse_records_in_min_max_units():
    def rate(step):
        return 0.5 / (1 + step / 8)

    start = Params(np.array([0.1, -0.2, 0.3]), 0.4)
    solver = GradientDescent(rate, batch_size=5, epochs=2, init=start, record_every=7)
    model = fit(X, y, solver=solver, key=0, scaling="minmax")
    unit = [(a - a.min(axis=0)) / np.ptp(a, axis=0) for a in (X, y)]
    theta, history = plain_loop(*unit, rate, 82, 5, start=np.append(*start))
    assert_allclose(scaled_coef(model), theta[:-1], rtol=1e-6)
    assert_allclose(model.info.history, history[::7], rtol=1e-6)


def test_the_short_last_batch_counts_as_much_as_any_other():
    x, target = np.arange(7.0)[:, None], np.array([0, 1, 2, 3, 4, 5, 20.0])
    solver = GradientDescent(lambda step: 0.3 / (1 + step / 10), batch_size=3, epochs=3000)
    model = fit(x, target, solver=solver, key=0)
    assert_allclose([*model.coef, model.intercept], [2.5, -2.5], rtol=0.01)


def test_a_key_gives_one_fit_and_leaves_numpy_alone():
    def run(global_seed, key):
        np.random.seed(global_seed)
        model = fit(X, y, solver=GradientDescent(0.02, batch_size=5, steps=50), key=key)
        assert np.random.random() == np.random.RandomState(global_seed).random_sample()
        return model.coef

    assert_array_equal(run(1, 5), run(2, jax.random.key(5)))
    assert not np.allclose(run(1, 5), run(1, 6))


def test_an_optimizer_matches_optax_and_ones_own_loop(x64):
    solver = GradientDescent(0.05, optax.adam, batch_size=5, steps=45)
    model = fit(X, y, solver=solver, key=0)
    optimizer, theta, A = optax.adam(0.05), np.zeros(4), np.c_[Z, np.ones(len(Z))]
    moments, update = optimizer.init(theta), jax.jit(optimizer.update)
    state, history = init_state(Params(np.zeros(3), 0.0), solver, key=0), []
    for step in range(45):
        rows = [row for row in jaxreg.batch_indices(0, step, len(Z), 5).tolist() if row < len(Z)]
        with jax.numpy_dtype_promotion("standard"):  # Which optax needs.
            change, moments = update(A[rows].T @ (A[rows] @ theta - t[rows]) / 5, moments)
        theta = theta + np.asarray(change)
        state, value = train_step(state, Z, t)
        history.append(value)
    assert_allclose(scaled_coef(model), theta[:-1], rtol=1e-11)
    assert_allclose(np.append(*state.params), theta, rtol=1e-10)
    assert_allclose(history, model.info.history, rtol=1e-11)


def test_ones_own_loop_takes_a_loss_a_penalty_weights_and_an_offset():
    rng = np.random.default_rng(1)
    counts, solver = rng.poisson(np.exp(Z[:, 0] / 2)), GradientDescent(0.1, steps=30)
    options = {
        "loss": jaxreg.Poisson(),
        "penalty": jaxreg.ElasticNet(0.3),
        "weights": rng.random(len(Z)),
        "offset": Z[:, 1] / 9,
    }
    model = fit(Z, counts, solver=solver, scaling=None, **options)
    state, theta = init_state(Params(np.zeros(3), 0.0), solver), np.zeros(4)
    A, penalised = np.c_[Z, np.ones(len(Z))], np.array([1, 1, 1, 0])
    for _ in range(30):
        state, _ = train_step(state, Z, counts, **options)
        G = (np.exp(A @ theta + options["offset"]) - counts) * options["weights"]
        theta = theta - 0.1 * (A.T @ G / options["weights"].sum() + 0.15 * penalised * theta)
        theta = np.sign(theta) * np.maximum(np.abs(theta) - 0.1 * 0.15 * penalised, 0)
    assert (theta == 0).any()
    assert_allclose([*model.coef, model.intercept], theta, rtol=1e-11)
    assert_allclose(np.append(*state.params), theta, rtol=1e-11)


def test_adam_finds_the_lasso_optimum_with_its_exact_zeros():
    solver = GradientDescent(
        optimizer=optax.adam(optax.exponential_decay(0.05, 300, 0.3)), steps=2000
    )
    model = fit(Z, y, solver=solver, penalty=jaxreg.Lasso(0.6))
    expected = ReferenceLasso(0.6, tol=1e-14).fit(Z, y).coef_
    assert 0 < np.count_nonzero(expected) < 3
    assert_allclose(model.coef, expected, rtol=1e-6)


@pytest.mark.parametrize(
    "solver",
    [
        GradientDescent(optimizer=optax.lbfgs, steps=20),
        GradientDescent(0.5, optax.contrib.schedule_free_sgd, steps=2000),
    ],
    ids=["line search", "schedule-free"],
)
def test_optimizers_with_needs_of_their_own(solver):
    assert_allclose(fit(X, y, solver=solver).coef, least_squares(X, y)[0], rtol=1e-4)


def test_categories_and_several_targets_step_as_their_dense_columns_do():
    group = np.random.default_rng(0).choice(list("abc"), len(X))
    frame = pd.DataFrame({"x": X[:, 0], "group": group})
    solver = GradientDescent(0.02, batch_size=5, steps=60)
    model = fit(frame, np.c_[y, X[:, 1]], solver=solver, key=0)
    dense = standardized(np.c_[X[:, 0], group == "b", group == "c"])
    loops = [plain_loop(dense, standardized(target), 0.02, 60, 5) for target in (y, X[:, 1])]
    assert_allclose(scaled_coef(model).T, [theta[:-1] for theta, _ in loops], rtol=1e-10)
    assert_allclose(model.info.history, np.mean([losses for _, losses in loops], 0), rtol=1e-10)


def test_tol_stops_near_the_optimum_and_a_rate_alone_runs_until_then():
    expected = least_squares(X, y)[0]
    early = fit(X, y, solver=GradientDescent(0.3, steps=50_000, tol=1e-3))
    assert len(early.info.history) == early.info.steps < 100
    assert 1e-7 < np.linalg.norm((early.coef - expected) / expected) < 1e-2
    assert_allclose(fit(X, y, solver=GradientDescent(0.3)).coef, expected, rtol=1e-8)
    with pytest.warns(jaxreg.ConvergenceWarning):
        fit(X, y, solver=GradientDescent(1e-6))


def test_a_perfect_fit_reports_its_true_loss():
    model = fit(X, X @ [1.0, 2.0, 3.0], solver=GradientDescent(0.5, steps=1000))
    assert 0 <= model.info.loss < 1e-26


@pytest.mark.parametrize(("ours", "theirs"), [("f8", "f4"), ("f4", "f8")])
def test_the_state_keeps_its_dtype_so_that_it_can_be_scanned(ours, theirs):
    def loop(state):
        return jax.lax.scan(lambda now, _: train_step(now, *rows), state, length=2)[0]

    rows, solver = (Z.astype(theirs), t.astype(theirs)), GradientDescent(0.1, optax.adam)
    with jax.enable_x64(True):
        state = jax.eval_shape(lambda: loop(init_state(Params(np.zeros(3, ours), 0.0), solver)))
    assert state.params.coef.dtype == ours
