"""With no rate and no optimizer, gradient descent reaches the optimum or says that it did not."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from descent_cases import RECIPE_NEW, RECIPE_X, RECIPE_Y, standardized
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import nnls
from sklearn import linear_model
from support import least_squares, regression

import jaxreg
from jaxreg import GradientDescent, fit, predict

X, y = regression()
FULL, BATCHED = GradientDescent(), GradientDescent(batch_size=5)


@pytest.mark.parametrize("solver", [FULL, BATCHED, GradientDescent(batch_size=1)])
@given(n=st.integers(18, 200), seed=st.integers(0, 1000))
def test_least_squares_at_any_batch_size(solver, n, seed):
    X, y = regression(n, seed=seed)
    weights = np.random.default_rng(seed).exponential(size=n) * (np.arange(n) % 7 > 0)
    model = fit(X, y, weights=weights, solver=solver, key=seed)
    coef, intercept = least_squares(X, y, weights)
    assert_allclose([*model.coef, model.intercept], [*coef, intercept], atol=1e-7)
    assert model.info.gap < 1e-15
    assert model.info.rank == 4


def test_a_last_batch_of_one_row_does_not_unsettle_momentum():
    for seed in range(10):
        X, y = regression(65, seed=seed)
        model = fit(X + 5 * X[:, :1], y, solver=GradientDescent(batch_size=64), key=seed)
        assert_allclose(model.coef, least_squares(X + 5 * X[:, :1], y)[0], atol=1e-6)


def test_the_recipes_least_squares_figures_come_by_descent_and_not_by_a_solve():
    model = fit(RECIPE_X, RECIPE_Y, solver=FULL)
    assert_allclose(model.info.loss, 0.39777475272860613, rtol=1e-12)
    assert_allclose(predict(model, RECIPE_NEW), [7.42123694, 7.91495425, 8.11111952], rtol=1e-8)
    assert_allclose(model.info.history[0], 1)
    assert model.info.history[3] > 1.01 * model.info.loss


@pytest.mark.parametrize("scaling", ["standard", None])
def test_columns_of_very_different_sizes(scaling):
    sizes = np.c_[np.arange(900, 3001, 300), [2, 3, 2, 4, 3, 5, 3, 4]]
    model = fit(sizes, [180, 230, 240, 310, 320, 390, 380, 430], solver=FULL, scaling=scaling)
    assert_allclose([*model.coef, model.intercept], [0.1, 20, 50], rtol=1e-7)


def test_correlated_columns_where_the_loss_flattens_early():
    x = np.arange(12.0)
    twins = np.c_[x, x + np.tile([-0.25, 0.25], 6)]
    model = fit(twins, twins @ [5, -3] + 1, solver=FULL)
    assert_allclose([*model.coef, model.intercept], [5, -3, 1], rtol=1e-6)


def test_a_problem_out_of_reach_and_a_small_budget_warn():
    x = np.arange(1000.0, 1008)
    with pytest.warns(jaxreg.ConvergenceWarning):
        fit(np.c_[x, x**2, x**3], [-21.0, -4, 1, 0, -1, 4, 21, 56], solver=FULL)
    with pytest.warns(jaxreg.ConvergenceWarning, match="after 3 steps"):
        fit(X, y, solver=GradientDescent(steps=3))


def test_lost_rank_gives_the_least_norm_from_any_start():
    dependent = np.c_[X[:, :2], X[:, 0] - 3 * X[:, 1]]
    with pytest.warns(jaxreg.RankWarning, match="'x0', 'x1', 'x2'"):
        model = fit(dependent, y, solver=GradientDescent(init="uniform"), key=0)
    assert_allclose(model.coef, least_squares(dependent, y)[0], rtol=1e-7)
    assert model.info.rank == 3


def test_one_row_and_a_constant_target():
    with pytest.warns(jaxreg.RankWarning):
        assert_allclose(predict(fit(X[:1], y[:1], solver=FULL), X), y[0])
    assert_allclose(predict(fit(X, np.full(len(X), 0.7), solver=FULL), X), 0.7)


@pytest.mark.slow
def test_float32_mini_batches():
    model = fit(X.astype(np.float32), y.astype(np.float32), solver=BATCHED, key=0)
    assert model.coef.dtype == np.float32
    assert_allclose(model.coef, least_squares(X, y)[0], rtol=2e-5)


def test_an_elastic_net_by_mini_batches_has_exact_zeros():
    model = fit(X, y, penalty=jaxreg.ElasticNet(0.8, 0.8), solver=BATCHED, key=0)
    expected = linear_model.ElasticNet(0.8, l1_ratio=0.8, tol=1e-14).fit(standardized(X), y).coef_
    assert 0 < np.count_nonzero(expected) < 3
    assert_allclose(model.coef * X.std(axis=0), expected, rtol=1e-7)


def test_bounds_with_no_intercept():
    model = fit(X, y, penalty=jaxreg.Ridge(0.0, lower=0.0), solver=FULL, intercept=False)
    assert_allclose(model.coef, nnls(X, y)[0], rtol=1e-7)
    assert (model.coef == 0).any()


@pytest.mark.slow
def test_poisson_with_categories_an_offset_and_counts_of_any_size():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": X[:, 0], "group": rng.choice(list("abc"), len(X))})
    offset = rng.normal(size=len(X)) / 3
    counts = rng.poisson(np.exp(standardized(X[:, 0]) / 2 + offset + 1)).astype(float)
    dense = sm.add_constant(pd.get_dummies(frame, drop_first=True, dtype=float))
    expected = sm.GLM(counts, dense, sm.families.Poisson(), offset=offset).fit(tol=1e-13).params
    for size in (1, 1e6, 1e-4):
        model = fit(
            frame, counts * size, offset=offset, loss=jaxreg.Poisson(), solver=BATCHED, key=0
        )
        assert_allclose([model.intercept - np.log(size), *model.coef], expected, atol=1e-6)


@pytest.mark.slow
def test_multinomial():
    labels = np.digitize(y + np.random.default_rng(1).normal(size=len(y)), [1, 3])
    model = fit(X, labels, loss=jaxreg.Multinomial(), solver=FULL)
    expected = sm.MNLogit(labels, sm.add_constant(X)).fit(disp=False, tol=1e-12).predict()
    assert_allclose(predict(model, X), expected, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "outliers", "uneven weights"])
def test_a_quantile_reaches_the_linear_programs_optimum(kind):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        features = rng.normal(size=(60, 3))
        target = features @ [1, -2, 3] + rng.normal(size=60)
        target[:3] += 1e8 * (kind == "outliers")
        weights = 10 ** (rng.uniform(-3, 3, 60) * (kind == "uneven weights"))
        model = fit(features, target, weights=weights, loss=jaxreg.Quantile(0.31), solver=FULL)
        expected = linear_model.QuantileRegressor(quantile=0.31, alpha=0)
        assert_allclose(model.coef, expected.fit(features, target, weights).coef_, atol=1e-5)


def partly_separated():
    """A flag that only ever comes with class 1, among rows whose classes otherwise overlap."""
    flag = np.arange(len(X)) % 9 == 0
    return np.c_[X[:, :2], flag], flag | (np.random.default_rng(2).random(len(X)) < 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("features", "labels"), [(X, X[:, 0] > X[:, 0].mean()), partly_separated()]
)
def test_separated_classes_are_reported(features, labels, dtype):
    with pytest.raises(jaxreg.DivergenceError, match="separation"):
        fit(features.astype(dtype), labels.astype(dtype), loss=jaxreg.Logistic(), solver=FULL)


@pytest.mark.slow
def test_only_the_separated_lane_is_flagged():
    features, labels = partly_separated()
    lanes = np.stack([labels, labels & (np.arange(len(X)) > 0)]).astype(np.float32)
    models = jax.vmap(
        lambda y: fit(features.astype(np.float32), y, loss=jaxreg.Logistic(), solver=BATCHED, key=0)
    )(lanes)
    assert models.info.status.tolist() == [jaxreg.Status.DIVERGED | jaxreg.Status.SEPARATED, 0]
    expected = sm.Logit(lanes[1], sm.add_constant(features)).fit(disp=False).params
    assert_allclose(models.coef[1], expected[1:], atol=1e-3)


@pytest.mark.parametrize("batch_size", [None, 32, 1])
@pytest.mark.parametrize("name", ["上海二手房价.csv", "auto-mpg.data"])
def test_real_files_reach_their_reference_fit(shared, name, batch_size):
    expected = json.loads((shared / "data/real/expected.json").read_text("utf-8"))[name]
    frame = jaxreg.read_frame(shared / "data/real" / name)
    frame.columns = expected["pandas_options"].get("names", frame.columns)
    used = frame[[*expected["features"], expected["target"]]].dropna()
    model = fit(used, expected["target"], solver=GradientDescent(batch_size=batch_size), key=0)
    assert_allclose(model.coef, expected["coef"], rtol=1e-6)


def test_far_more_columns_than_rows():
    rng = np.random.default_rng(0)
    wide, target = rng.normal(size=(20, 1100)) * rng.uniform(1, 3, 1100), rng.normal(size=20)
    with pytest.warns(jaxreg.RankWarning):
        model = fit(wide, target, solver=FULL)
    assert_allclose(model.coef, least_squares(wide, target)[0], atol=1e-9)
