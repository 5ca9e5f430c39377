"""Figures that would look right and be wrong, and messages that must name the cause."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import linprog
from support import least_squares, regression

import jaxreg
from jaxreg import Logistic, Poisson, cross_validate, fit, predict, summarize

X, y = regression()


@pytest.mark.parametrize("loss", [jaxreg.Squared(), Poisson()])
def test_a_clustered_variance_of_rounding_error_gives_no_test(loss):
    rows = pd.DataFrame({"treated": [0] * 4 + [1] * 4, "state": list("AAAABBBB")})
    rows["y"] = [3.1, 4.7, 2.2, 5.9, 4.4, 3.3, 6.1, 2.9]
    summary = summarize(fit(rows, "y", features="treated", loss=loss), rows, cluster="state")
    assert summary.table[["stderr", "pvalue"]].isna().all(axis=None)
    assert summary.identified.all()
    assert np.isnan(summary.f_statistic or np.nan)
    assert "† No test" in str(summary)


def test_a_summary_refuses_other_rows_with_the_same_optimum():
    model, residuals = fit(X, y), y - predict(fit(X, y), X)
    moved = X + np.eye(3)[0]
    for rows, options, cause in (
        ((np.tile(X, (4, 1)), np.tile(y, 4)), {}, "200 rows, and these are 800"),
        ((X, y), {"weights": np.full(200, 4.0), "weights_are": "count"}, "total weight"),
        ((X, y - residuals / 2), {}, "other residuals"),
        ((moved, predict(model, moved) + residuals), {}, "other means"),
    ):
        with pytest.raises(ValueError, match=cause):
            summarize(model, *rows, **options)


def test_shares_and_rates_have_the_likelihood_of_their_counts():
    x, k, n = np.arange(1.0, 6), np.array([2, 5, 9, 14, 17]), np.array([20, 20, 21, 20, 25])
    shares, rates = (fit(x, k / n, weights=n, loss=loss) for loss in (Logistic(), Poisson()))
    p = predict(shares, x)
    for model, weights_are, expected in (
        (shares, "precision", stats.binom.logpmf(k, n, p)),
        (shares, "count", k * np.log(p) + (n - k) * np.log(1 - p)),
        (rates, "precision", stats.poisson.logpmf(k, n * predict(rates, x))),
    ):
        summary = summarize(model, x, k / n, weights=n, weights_are=weights_are)
        assert_allclose(summary.log_likelihood, expected.sum())
    with pytest.raises(ValueError, match="need their trials, and shares take weights"):
        fit(x, np.c_[k, n - k], loss=Logistic())


@pytest.mark.parametrize("largest", [1e3, 1e7])
def test_cross_validation_searches_beyond_its_first_grid(largest):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(40, 3))
    cv = cross_validate(X, X @ [largest, 1, 1] + 0.1 * rng.normal(size=40), key=0)
    assert_allclose(cv.model.coef, [largest, 1, 1], atol=0.1)
    assert len(cv.alphas) == 100


def test_the_faults_of_folds_are_named():
    with pytest.raises(ValueError, match=r"Outside fold \d, y is always 0"):
        cross_validate(X, 2.0 * (np.arange(200) == 3), loss=Poisson(), key=0)
    rows = pd.DataFrame(X).assign(y=np.where(np.arange(200) == 3, np.nan, y))
    first = cross_validate(rows, "y", missing="drop", folds=3, key=0)
    again = cross_validate(rows, "y", missing="drop", folds=first.folds)
    assert_allclose(again.mean_loss, first.mean_loss)


@pytest.mark.parametrize("seed", range(8))
def test_a_quantile_lasso_with_skewed_weights_is_optimal(seed):
    rng, n, q, alpha = np.random.default_rng(seed), 200, 0.99, 1e-5
    a = np.append(np.arange(7), rng.choice(7, n - 7, p=rng.dirichlet(np.full(7, 0.4))))
    b = np.where(rng.random(n) < 0.97, a % 3, rng.integers(0, 3, n))
    D = np.c_[np.eye(7)[a], np.eye(3)[b]]
    y, w = D @ rng.normal(size=10) + 0.01 * rng.normal(size=n), np.exp(5 * rng.normal(size=n))
    rows = pd.DataFrame({"a": pd.Categorical(a), "b": pd.Categorical(b), "y": y, "w": w})
    model = fit(rows, "y", weights="w", loss=jaxreg.Quantile(q), penalty=jaxreg.Lasso(alpha))

    w, error = w / w.sum(), y - predict(model, rows)
    ours = w @ np.maximum(q * error, (q - 1) * error) + alpha * np.abs(model.coef).sum()
    costs = np.r_[np.full(20, alpha), 0, 0, q * w, (1 - q) * w]
    A = np.c_[D, -D, np.ones(n), -np.ones(n), np.eye(n), -np.eye(n)]
    # Coefficients are near 1 and have a tolerance of 1e-8, and the objective is near 1e-4.
    assert ours <= linprog(1e5 * costs, A_eq=A, b_eq=y).fun / 1e5 + 1e-9


def test_a_rare_first_level_in_float32():
    rng, rare = np.random.default_rng(0), np.arange(500_000) < 3
    x = rng.normal(size=len(rare)).astype("f4")
    levels = pd.Categorical.from_codes(1 - rare, ["fraud", "ok"])
    model = fit(pd.DataFrame({"g": levels, "x": x, "y": x + np.float32(1000) * rare}), "y")
    assert_allclose(model.coef, [-1000, 1], rtol=1e-6)


@pytest.mark.parametrize("size", [3e-38, 1e34])
def test_the_size_of_the_weights_does_not_matter_in_float32(size):
    w = np.random.default_rng(0).random(200) + 1
    narrow, weights = (X.astype("f4"), y.astype("f4")), (w * size).astype("f4")
    expected = least_squares(X, y, w)[0]
    model = fit(*narrow, weights=w * size)
    assert_allclose(model.info.weight, w.sum() * size, rtol=1e-5)
    traced = jax.jit(lambda weights: fit(*narrow, weights=weights))(weights)
    for each in model, traced, fit(*map(jnp.asarray, narrow), weights=jnp.asarray(weights)):
        assert_allclose(each.coef, expected, rtol=1e-4)
    usual = fit(X, y, weights=w)
    for figure in (
        lambda m, w: jaxreg.score(m, *narrow, weights=w).mse,
        lambda m, w: summarize(m, *narrow, weights=w).table["stderr"],
        lambda m, w: jaxreg.fit_scaler(narrow[0], weights=w).scale,
    ):
        assert_allclose(figure(model, weights), figure(usual, w), rtol=1e-4)


@pytest.mark.slow
def test_nothing_is_kept_for_each_pair_of_targets():
    targets = np.random.default_rng(0).normal(size=(200, 4000))
    moments = jaxreg.moments(X, targets)
    assert max(np.size(part) for part in jax.tree.leaves(moments.moments)) < 4 * 4003
    model = fit(moments)
    assert_allclose(model.coef, least_squares(X, targets)[0], atol=1e-12)
    tracemalloc.start()
    summarize(model, X, targets, cov="HC1")
    assert tracemalloc.get_traced_memory()[1] < 4000**2 * 8
    tracemalloc.stop()


@pytest.mark.parametrize("town", ["Ulm", "Aachen"])  # The second is the first level.
@pytest.mark.parametrize("source", [lambda rows: rows, lambda rows: jaxreg.stream([rows])])
def test_separation_names_the_level(town, source):
    towns = ["Bonn"] * 3 + ["Kiel"] * 3 + [town] * 3
    rows = pd.DataFrame({"x": [1.0, 2, 3] * 3, "town": towns, "k": [1, 3, 4, 2, 2, 7, 0, 0, 0]})
    with pytest.raises(jaxreg.DivergenceError, match=rf"by 'town\[{town}\]', so"):
        fit(source(rows), "k", loss=Poisson())


def test_separation_names_the_columns():
    Z = np.random.default_rng(0).normal(size=(200, 3))
    with pytest.raises(jaxreg.DivergenceError, match="by 'x1', so"):
        fit(Z, Z[:, 1] > 0, loss=Logistic())
    with pytest.raises(jaxreg.DivergenceError, match="by 'x0', 'x2' together"):
        fit(Z, Z[:, 0] > Z[:, 2], loss=Logistic())
