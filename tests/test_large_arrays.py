"""Arrays of many windows give the small arrays' answers, in any memory order, with no copy."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from support import least_squares, regression
from threadpoolctl import threadpool_info, threadpool_limits

import jaxreg

N = 900_001


@pytest.fixture(scope="module")
def large():
    X, y = regression(N)
    return X, y, least_squares(X, y)


def misaligned(X, by):
    return np.r_[np.zeros(by), X.ravel()][by:].reshape(X.shape)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda X: misaligned(X, 1),
        lambda X: misaligned(X, 4),
        np.asfortranarray,
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: pd.DataFrame(dict(zip("abc", X.T.copy(), strict=True)), copy=False),
    ],
    ids=["offset 8", "offset 32", "fortran", "strided", "frame"],
)
def test_memory_order_does_not_matter(large, arrange):
    X, y, (coef, intercept) = large
    model = jaxreg.fit(arrange(X), y)
    assert_allclose(model.coef, coef, rtol=1e-11)
    assert_allclose(jaxreg.predict(model, arrange(X)), X @ coef + intercept, atol=1e-10)
    assert model.info.n_rows == N


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator needs its own copy")
def test_the_rows_are_not_copied():
    X, y = regression(3 * N)
    jaxreg.fit(X, y)
    tracemalloc.start()
    jaxreg.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


def test_a_bad_cell_in_the_last_window_is_named(large):
    X, y, _ = large
    X = X.copy()
    X[-2, 1] = np.inf
    with pytest.raises(ValueError, match=f"X has inf in row {N - 2}, column 1"):
        jaxreg.fit(X, y)


def test_weight_on_rows_that_a_sample_misses(large):
    X, y, _ = large
    X, weights = X.copy(), np.zeros(N)
    weights[10:500] = 1
    X[10:500] += 1e9
    model = jaxreg.fit(X, y, weights=weights)
    assert_allclose(model.coef, least_squares(X[10:500] - 1e9, y[10:500])[0], rtol=1e-10)


@pytest.mark.parametrize("closeness", [1e-3, 1e-6])
def test_nearly_dependent_columns_are_refined(closeness):
    rng = np.random.default_rng(0)
    X = rng.integers(-1000, 1000, (N, 3)).astype(float)
    X[:, 2] = X[:, 0] * round(1 / closeness) + X[:, 2]
    model = jaxreg.fit(X, X @ [3.0, -2.0, 1.0] + 7)
    assert_allclose([*model.coef, model.intercept], [3, -2, 1, 7], rtol=1e-9)
    assert model.info.loss < 1e-25


@pytest.mark.slow(keep=1)
@pytest.mark.parametrize("run", ["numpy", "jax", "jit"])
def test_float32_sums_do_not_drift(run):
    i = np.arange(200_000)
    X = np.c_[5000 + i % 101, 8000 + 7 * i % 103].astype(np.float32)
    y = 2 * X[:, 0] - X[:, 1] + 7
    fit = jax.jit(jaxreg.fit) if run == "jit" else jaxreg.fit
    model = fit(X if run == "numpy" else jnp.asarray(X), y)
    assert model.coef.dtype == np.float32
    assert isinstance(model.coef, np.ndarray if run == "numpy" else jax.Array)
    assert_allclose(model.coef, [2, -1], rtol=1e-6)
    assert_allclose(jaxreg.predict(model, np.float32([5050, 8050])), 2057, rtol=1e-6)


def test_many_columns_are_multiplied_in_panels():
    X, y = regression(1500, 300)
    assert_allclose(jaxreg.fit(X, y).coef, least_squares(X, y)[0], atol=1e-11)


def test_a_hundred_row_counts_share_a_few_programs(compilations):
    X, y = regression(400_000, 7)
    for n in np.geomspace(20, len(X), 100).astype(int):
        jaxreg.fit(X[:n], y[:n])
    assert 0 < len(compilations) <= 30, compilations


def test_the_pure_parts_read_large_arrays_in_place(large):
    X, y, _ = large
    weights, params = np.arange(N) % 3.0, jaxreg.Params(np.array([1.0, -2.0, 0.5]), 0.25)
    scaler = jaxreg.fit_scaler(np.asfortranarray(X), weights=weights)
    mean = np.average(X, 0, weights)
    assert_allclose(scaler.center, mean, rtol=1e-10)
    assert_allclose(scaler.scale**2, np.average((X - mean) ** 2, 0, weights), rtol=1e-10)
    Z = jaxreg.scale(scaler, X)
    assert_allclose(Z, (X - mean) / scaler.scale, atol=1e-10)
    assert_allclose(jaxreg.unscale(scaler, Z), X, atol=1e-10)
    assert_allclose(jaxreg.fit_scaler(X, "minmax").scale, np.ptp(X, axis=0))

    options = {"weights": weights, "offset": X[:, 0], "penalty": jaxreg.Ridge(2.0)}
    residual = X @ params.coef + params.intercept + X[:, 0] - y
    value = np.average(residual**2, weights=weights) / 2 + params.coef @ params.coef
    assert_allclose(jaxreg.objective(params, X, y, **options), value, rtol=1e-10)
    G = weights * residual / weights.sum()
    for given in (X, np.asfortranarray(X)):
        coef, intercept = jaxreg.analytic_gradient(params, given, y, **options)
        assert_allclose([*coef, intercept], [*(G @ X + 2 * params.coef), G.sum()], rtol=1e-10)
        with pytest.raises(ValueError, match="y has shape"):
            jaxreg.analytic_gradient(params, given, y[1:])


@pytest.mark.parametrize("order", "CF")
def test_a_missing_target_shows_in_the_gradient_at_a_weight_of_zero(large, order):
    X, y, _ = large
    weights, params = np.arange(N) % 3.0, jaxreg.Params(np.ones(3), 0.0)
    given = np.asarray(X, order=order), np.r_[np.nan, y[1:]]
    assert np.isnan(jaxreg.analytic_gradient(params, *given, weights=weights).intercept)


def test_the_gradient_of_long_float32_columns_keeps_its_digits():
    X = np.asfortranarray(np.random.default_rng(0).random((2_000_000, 2), np.float32))
    params = jaxreg.Params(np.ones((2, 2), np.float32), np.full(2, 500, np.float32))
    G = (X.astype(float) @ params.coef + 500) / len(X)
    found = np.vstack(jaxreg.analytic_gradient(params, X, np.zeros((len(X), 2), np.float32)))
    assert found.dtype == np.float32
    assert_allclose(found, np.vstack([X.T @ G, G.sum(axis=0)]), rtol=2e-5)


def test_the_gradient_of_many_classes_from_a_large_frame():
    rng = np.random.default_rng(0)
    X, y, coef = rng.normal(size=(20_001, 30)), np.arange(20_001) % 3, rng.normal(size=(30, 3))
    G = (softmax(X @ coef + [0, 1, 2], axis=1) - np.eye(3)[y]) / len(y)
    frame, params = (
        pd.DataFrame(np.asfortranarray(X), copy=False),
        jaxreg.Params(coef, np.arange(3.0)),
    )
    found = jaxreg.analytic_gradient(params, frame, y, loss=jaxreg.Multinomial(3))
    assert_allclose(np.vstack(found), np.vstack([X.T @ G, G.sum(axis=0)]), atol=1e-14)


@pytest.mark.parametrize("step", [0, N // 1000])
def test_a_training_step_takes_only_its_batch_from_large_arrays(large, step):
    X, y, _ = large
    weights, solver = np.arange(N) % 3 + 1.0, jaxreg.GradientDescent(0.01, batch_size=1000)
    state = replace(jaxreg.init_state(jaxreg.Params(np.zeros(3), 0.0), solver, 7), step=step)
    rows = np.asarray(jaxreg.batch_indices(7, step, N, 1000))
    rows = rows[rows < N]
    expected = 0.01 * (weights * y)[rows] @ X[rows] / (1000 * weights.mean())
    assert_allclose(jaxreg.train_step(state, X, y, weights=weights)[0].params.coef, expected)


def test_a_traced_prediction_in_tiles_has_every_row_and_its_gradient(x64):
    X, y = regression(5001)
    model, (coef, intercept) = jaxreg.fit(X, y), least_squares(X, y)
    assert_allclose(jax.jit(jaxreg.predict)(model, X), X @ coef + intercept, atol=1e-9)
    gradient = jax.grad(lambda X: jaxreg.predict(model, X) @ y)(jnp.asarray(X))
    assert_allclose(gradient, np.outer(y, coef), rtol=1e-9)


@pytest.mark.parametrize("p", [7, 8, 136])
def test_widths_that_leave_no_room_beside_the_columns(p):
    X, y = regression(1500, p)
    assert_allclose(jaxreg.fit(X, y).coef, least_squares(X, y)[0], atol=1e-11)


@pytest.mark.parametrize("n_rows", [1, 8, 9, 300, 512, 513])
def test_small_predictions_have_every_row(large, n_rows):
    X, y, _ = large
    model = jaxreg.fit(X[:300], y[:300])
    assert_allclose(jaxreg.predict(model, X[:n_rows]), X[:n_rows] @ model.coef + model.intercept)


def test_short_wide_arrays_are_not_padded_to_many_rows():
    X = np.random.default_rng(0).normal(size=(10, 100_000))
    tracemalloc.start()
    scaler = jaxreg.fit_scaler(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(scaler.scale, X.std(axis=0))
    assert peak < 100e6


def test_a_training_step_on_large_arrays_takes_a_traced_penalty(large):
    X, y = (values.astype(np.float32) for values in large[:2])
    solver = jaxreg.GradientDescent(0.01, batch_size=32)
    state = jaxreg.init_state(jaxreg.Params(np.zeros(3, np.float32), 0.0), solver, 0)
    step = jax.jit(lambda alpha: jaxreg.train_step(state, X, y, penalty=jaxreg.Ridge(alpha))[1])
    rows = np.asarray(jaxreg.batch_indices(0, 0, N, 32))
    assert_allclose(step(0.1), np.mean(y[rows] ** 2), rtol=1e-5)


@pytest.mark.slow(keep=1)
@pytest.mark.parametrize(
    ("p", "dtype", "traced"),
    [
        (13, float, False),
        (300, np.float32, False),
        (61, np.float32, True),
        (3, np.float32, False),
        (130, float, False),
        (260, float, False),
    ],
)
def test_a_long_pass_gives_the_weighted_optimum_of_several_targets(p, dtype, traced):
    rng = np.random.default_rng(p)
    n = 2**23 // p + 77
    X, weights = rng.random((n, p), dtype) + 5, rng.integers(3, size=n).astype(dtype)
    y = X @ rng.random((p, 2), dtype) + rng.random((n, 2), dtype)
    A, b = (a - np.average(a.astype(float), axis=0, weights=weights) for a in (X, y))
    expected = np.linalg.solve(A.T * weights @ A, A.T * weights @ b)

    def fit(X, y, weights):
        return jaxreg.fit(X, y, weights=weights).coef

    found = (jax.jit(fit) if traced else fit)(X, y, weights)
    assert_allclose(found, expected, atol=1e-11 if dtype is float else 5e-5)


@pytest.mark.slow(keep=1)
@pytest.mark.parametrize(("p", "intercept"), [(9, True), (9, False), (260, True), (260, False)])
def test_a_long_pass_gives_the_sandwich_of_a_logistic_fit(p, intercept):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2**23 // p + 5, p))
    y = (X[:, 0] + rng.logistic(size=len(X)) > 0) * 1.0
    model = jaxreg.fit(X, y, loss=jaxreg.Logistic(), intercept=intercept)
    A = np.c_[np.ones((len(X), int(intercept))), X]
    mean = 1 / (1 + np.exp(-X @ model.coef - model.intercept))
    assert_allclose(A.T @ (y - mean) / len(y), 0, atol=1e-8)
    bread = np.linalg.inv(A.T * (mean * (1 - mean)) @ A)
    sandwich = bread @ (A.T * (y - mean) ** 2 @ A) @ bread
    found = jaxreg.summarize(model, X, y, cov="HC0").table["stderr"]
    assert_allclose(found, np.sqrt(np.diag(sandwich)), rtol=1e-7)


def test_wide_fits_side_by_side_agree_and_leave_blas_its_threads():
    rng = np.random.default_rng(0)
    X = np.asfortranarray(rng.normal(size=(2**23 // 260 + 5, 260)))
    y, before = X @ rng.normal(size=260) + rng.normal(size=len(X)), threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda _: jaxreg.fit(X, y).coef, range(3))
    assert_allclose(first, np.linalg.lstsq(np.c_[X, np.ones(len(X))], y)[0][:-1], atol=1e-11)
    assert all((coef == first).all() for coef in others)
    assert all(library in threadpool_info() for library in before)
    with threadpool_limits(3, "blas"):  # No thread of ours still has charge of the limit.
        blas = [found for found in threadpool_info() if found["user_api"] == "blas"]
        assert {found["num_threads"] for found in blas} <= {3}


@pytest.mark.slow
def test_a_long_wide_pass_gives_the_slopes_within_levels():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(2**23 // 260 + 5, 261))).add_prefix("x")
    frame["level"] = rng.integers(50, size=len(frame))
    within = frame.drop(columns="level") - frame.groupby("level").transform("mean")
    expected = np.linalg.lstsq(within.drop(columns="x0"), within["x0"])[0]
    assert_allclose(jaxreg.fit(frame, "x0", absorb="level").coef, expected, atol=1e-9)


def test_wide_columns_far_from_zero_keep_their_weighted_spread():
    rng = np.random.default_rng(0)
    noise, weights = rng.normal(size=(9000, 200)).T, rng.integers(3, size=200) * 1.0
    X = noise + 1e6
    mean = np.average(X - 1e6, axis=0, weights=weights)
    spread = np.average((X - 1e6 - mean) ** 2, axis=0, weights=weights) ** 0.5
    model = jaxreg.fit(X, noise[:, 0], weights=weights, penalty=jaxreg.Lasso(0.5))
    assert_allclose(model.scaler.scale, spread, rtol=1e-12)
    assert np.flatnonzero(model.coef).tolist() == [0]


def as_columns(X):
    return pd.DataFrame({f"x{j}": column.copy() for j, column in enumerate(X.T)}, copy=False)


@pytest.mark.parametrize("far", [0, 2.0**40])
@pytest.mark.parametrize("arrange", [np.ascontiguousarray, np.asfortranarray, as_columns])
def test_long_predictions_keep_their_digits_their_ties_and_their_faults(arrange, far):
    rng = np.random.default_rng(0)
    levels = rng.integers(-99, 99, (500, 13)) / 8
    y, which = levels @ rng.normal(size=13), rng.integers(500, size=2**23 // 13 + 37)
    model, X = jaxreg.fit(arrange(levels + far), y), (levels + far)[which]
    expected = (levels + far - model.center) @ model.coef + model.at_center
    found = jaxreg.predict(model, arrange(X))
    assert_allclose(found, expected[which], rtol=0, atol=1e-12)
    assert len(np.unique(found)) == 500
    assert_allclose(jaxreg.score(model, arrange(X), expected[which] + which).mae, which.mean())
    X[-2, 5] = np.nan
    with pytest.raises(ValueError, match=f"row {len(X) - 2}"):
        jaxreg.predict(model, arrange(X))
