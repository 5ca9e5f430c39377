"""Least-squares inference agrees with statsmodels, and refuses what would mislead."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from statsmodels.stats.outliers_influence import variance_inflation_factor

import jaxreg
from jaxreg import fit, influence, summarize

COVARIANCES = ["classical", "HC0", "HC1", "HC2", "HC3", "cluster"]


def generated(n=120, seed=0):
    """Rows whose noise grows with a feature, with weights and clusters."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3)) @ [[1, 5, 0], [0, 10, 0.1], [0, 0, 0.1]] + [3, -20, 1]
    y = X @ [0.5, 0.02, -2] + 4 + rng.normal(size=n) * (1 + np.abs(X[:, 0] - 3))
    return X, y, rng.uniform(0.2, 3, n), rng.integers(0, n // 8, n)


def options(cov, groups):
    return {"cov": cov, "cluster": groups if cov == "cluster" else None}


def peer(X, y, cov="classical", groups=None, weights=1.0, intercept=True, **more):
    model = sm.WLS(y, sm.add_constant(X) if intercept else X, weights)
    keywords = {"groups": groups} if cov == "cluster" else None
    return model.fit(cov_type=cov.replace("classical", "nonrobust"), cov_kwds=keywords, **more)


def assert_agrees(summary, result, level=0.95):
    limits = np.asarray(result.conf_int(1 - level))
    columns = [result.params, result.bse, result.tvalues, result.pvalues, *limits.T]
    assert_allclose(summary.table, np.column_stack(columns), rtol=1e-8, atol=1e-300)
    assert_allclose(summary.covariance, result.cov_params(), rtol=1e-8)
    pairs = {
        "df_resid": result.df_resid,
        "df_model": result.df_model,
        "r2": result.rsquared,
        "r2_adjusted": result.rsquared_adj,
        "f_statistic": result.fvalue,
        "f_pvalue": result.f_pvalue,
        "log_likelihood": result.llf,
        "aic": result.aic,
        "bic": result.bic,
        "dispersion": result.scale,
        "deviance": result.ssr,
        "condition_number": result.condition_number,
    }
    for name, expected in pairs.items():
        assert_allclose(getattr(summary, name), expected, rtol=1e-8, err_msg=name)


@pytest.mark.parametrize("cov", COVARIANCES)
@pytest.mark.parametrize(("weighted", "intercept"), [(False, True), (True, True), (True, False)])
def test_each_covariance_is_that_of_statsmodels(cov, weighted, intercept):
    X, y, w, groups = generated()
    weights = w if weighted else None
    model = fit(X, y, weights=weights, intercept=intercept)
    summary = summarize(model, X, y, weights=weights, **options(cov, groups))
    assert_agrees(summary, peer(X, y, cov, groups, w if weighted else 1.0, intercept))
    assert list(summary.table) == ["coef", "stderr", "statistic", "pvalue", "lower", "upper"]
    assert list(summary.table.index) == ["intercept"] * intercept + ["x0", "x1", "x2"]
    assert summary.r2_centered is intercept


@pytest.mark.parametrize("cov", ["HC3", "cluster"])
def test_students_t_and_the_level_can_be_chosen(cov):
    X, y, _, groups = generated()
    summary = summarize(fit(X, y), X, y, use_t=True, level=0.8, **options(cov, groups))
    assert_agrees(summary, peer(X, y, cov, groups, use_t=True), level=0.8)


@pytest.mark.parametrize("cov", ["HC3", "cluster"])
def test_rows_in_many_blocks(cov):
    X, y, _, groups = generated(9000)
    groups[1000:6000] = 3  # One cluster spans whole blocks.
    assert_agrees(summarize(fit(X, y), X, y, **options(cov, groups)), peer(X, y, cov, groups))


def test_variance_inflation():
    X, y, *_ = generated()
    expected = [variance_inflation_factor(sm.add_constant(X), j) for j in (1, 2, 3)]
    assert_allclose(summarize(fit(X, y), X, y).vif, expected, rtol=1e-9)


@given(st.integers(0, 1000), st.sampled_from(COVARIANCES))
def test_counts_are_repeated_rows(seed, cov):
    X, y, _, groups = generated(seed=seed)
    counts = np.random.default_rng(seed).integers(0, 4, len(y)).astype(float)
    model = fit(X, y, weights=counts)
    summary = summarize(model, X, y, weights=counts, weights_are="count", **options(cov, groups))
    X, y, groups = (np.repeat(values, counts.astype(int), axis=0) for values in (X, y, groups))
    assert_agrees(summary, peer(X, y, cov, pd.factorize(groups)[0]))


@pytest.mark.parametrize("cov", COVARIANCES)
def test_rows_of_weight_zero_do_not_count(cov):
    X, y, w, groups = generated()
    w[groups < 3], y[groups == 0] = 0, 1e6
    summary = summarize(fit(X, y, weights=w), X, y, weights=w, **options(cov, groups))
    assert_agrees(summary, peer(X[w > 0], y[w > 0], cov, groups[w > 0], w[w > 0]))


@given(st.integers(-100, 100), st.integers(-100, 100), st.sampled_from(COVARIANCES))
def test_units_do_not_change_the_tests(x_power, y_power, cov):
    X, y, _, groups = generated()
    expected = peer(X, y, cov, groups).tvalues[1:]
    X, y = (X + 1e3) * [10.0**x_power, 1, 1], y * 10.0**y_power
    table = summarize(fit(X, y), X, y, **options(cov, groups)).table
    assert_allclose(table["statistic"][1:], expected, rtol=1e-8)


@pytest.mark.parametrize("cov", COVARIANCES)
def test_nearly_dependent_features_keep_their_digits(cov):
    X, y, _, groups = generated()
    X = np.round(X * 64) / 64
    close = np.column_stack([X[:, 0], X[:, 0] + X[:, 1] / 2**22, X[:, 2]])  # With no rounding.
    summary = summarize(fit(close, y), close, y, **options(cov, groups))
    expected = peer(X, y, cov, groups)
    assert_allclose(summary.table["statistic"].iloc[[0, 2, 3]], expected.tvalues[[0, 2, 3]], 1e-8)
    assert_allclose(summary.f_statistic, expected.fvalue, rtol=1e-8)


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
def test_float32(convert):
    X, y, *_ = generated()
    X, y = (convert(values.astype(np.float32)) for values in (X, y + 1000))
    expected = peer(np.asarray(X, float), np.asarray(y, float), "HC1")
    assert_allclose(summarize(fit(X, y), X, y, "HC1").table["stderr"], expected.bse, rtol=1e-4)


@pytest.mark.parametrize("cov", ["classical", "HC3", "cluster"])
def test_several_targets_are_separate_fits(cov):
    X, y, w, groups = generated()
    frame = pd.DataFrame(X).assign(a=y, b=1000 * w)
    model = fit(frame, ["a", "b"])
    summary, rows = summarize(model, frame, **options(cov, groups)), influence(model, frame)
    for target in "ab":
        expected = peer(X, frame[target].to_numpy(), cov, groups)
        assert_allclose(summary.table.loc[target, "pvalue"], expected.pvalues, rtol=1e-8)
        assert_allclose(summary.f_statistic[target], expected.fvalue, rtol=1e-8)
        assert_allclose(summary.aic[target], expected.aic, rtol=1e-10)
        distance = sm.OLS(frame[target], sm.add_constant(X)).fit().get_influence().cooks_distance
        assert_allclose(rows[target, "cooks_distance"], distance[0], rtol=1e-8)
    assert "adjusted R²" in repr(summary)


@pytest.fixture(scope="module")
def frame():
    X, y, w, groups = generated()
    columns = {"x": X[:, 0], "g": np.array(list("abc"))[groups % 3], "y": y, "w": w, "o": X[:, 1]}
    frame = pd.DataFrame(columns | {"shop": [f"s{g}" for g in groups]}, index=range(500, 620))
    frame.loc[[503, 540], "x"], frame.loc[510, "y"], frame.loc[503, "shop"] = np.nan, np.nan, None
    return frame


@pytest.mark.parametrize("cov", ["classical", "HC2", "cluster"])
def test_a_frame_is_read_as_the_fit_read_it(frame, cov):
    model = fit(frame, "y", features=["x", "g"], weights="w", offset="o", missing="drop")
    used = frame.dropna()
    X = np.column_stack([used.x, used.g == "b", used.g == "c"])
    expected = peer(X, (used.y - used.o).to_numpy(), cov, pd.factorize(used.shop)[0], used.w)
    for cluster in ("shop", frame.shop[::-1], frame.shop.to_numpy()):
        summary = summarize(model, frame[frame.columns[::-1]], **options(cov, cluster))
        assert_agrees(summary, expected)
    assert list(summary.table.index) == ["intercept", "x", "g[b]", "g[c]"]
    assert influence(model, frame).index.equals(used.index)
    with pytest.raises(ValueError, match="missing value"):
        summarize(model, frame, missing="raise")


def test_influence_is_that_of_statsmodels():
    X, y, w, _ = generated()
    w[5] = 0
    rows = influence(fit(X, y, weights=w), X, y, weights=w)
    assert 5 not in rows.index
    X, y, roots = sm.add_constant(X[w > 0]), y[w > 0], np.sqrt(w[w > 0])
    result = sm.OLS(y * roots, X * roots[:, None]).fit()
    expected = result.get_influence()
    assert_allclose(rows["fitted"], X @ result.params, rtol=1e-9)
    assert_allclose(rows["residual"], result.resid / roots, rtol=1e-8)
    assert_allclose(rows["leverage"], expected.hat_matrix_diag, rtol=1e-9)
    assert_allclose(rows["standardized"], expected.resid_studentized_internal, rtol=1e-8)
    assert_allclose(rows["cooks_distance"], expected.cooks_distance[0], rtol=1e-8)


@pytest.mark.parametrize("cov", ["classical", "HC3", "cluster"])
@pytest.mark.parametrize(
    ("third", "identified"),
    [
        (lambda x: 3 * x, [True, False, True, False]),
        (lambda x: x + 273.15, [False, False, True, False]),
        (lambda x: 0 * x + 0.7, [True, True, True, False]),
    ],
    ids=["multiple", "shifted", "constant"],
)
def test_terms_that_are_not_identified_are_marked(third, identified, cov):
    X, y, _, groups = generated()
    X[:, 2] = third(X[:, 0])
    with pytest.warns(jaxreg.RankWarning):
        model = fit(X, y)
    summary, expected = (
        summarize(model, X, y, **options(cov, groups)),
        peer(X[:, :2], y, cov, groups),
    )
    assert summary.identified.tolist() == identified
    known = np.where(identified, [*expected.bse, 0], np.nan)
    assert_allclose(summary.table["stderr"], known, rtol=1e-8)
    assert_allclose(summary.f_statistic, expected.fvalue, rtol=1e-8)
    assert (summary.df_resid, summary.rank) == (117, 3)
    assert "* Not identified" in repr(summary)


def test_a_row_of_leverage_one():
    X, y, *_ = generated()
    X[:, 2] = np.arange(len(y)) == 7
    model = fit(X, y)
    with pytest.raises(ValueError, match="leverage 1"):
        summarize(model, X, y, "HC3")
    assert np.flatnonzero(influence(model, X, y)["cooks_distance"].isna()).tolist() == [7]


def test_f_needs_more_clusters_than_slopes():
    X, y, _, groups = generated()
    summary = summarize(fit(X, y), X, y, cluster=groups % 3)
    assert np.isnan(summary.f_statistic)
    assert "so few clusters" in repr(summary)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"penalty": jaxreg.Lasso(0.1)}, r"penalty Lasso\(alpha=0.1\)"),
        ({"penalty": jaxreg.Ridge(0.1)}, "biases"),
        ({"penalty": jaxreg.Ridge(0.0, lower=0.0)}, "biases"),
    ],
)
@pytest.mark.parametrize("function", [summarize, influence, jaxreg.predict_interval])
def test_models_without_these_errors_are_refused(change, message, function):
    X, y, *_ = generated()
    with pytest.raises(ValueError, match=message):
        function(dataclasses.replace(fit(X, y), **change), X)


def test_intervals_and_influence_need_a_likelihood():
    X, y, *_ = generated()
    model = dataclasses.replace(fit(X, y), loss=jaxreg.Huber(1.0))
    for call in lambda: influence(model, X, y), lambda: jaxreg.predict_interval(model, X):
        with pytest.raises(ValueError, match="Huber"):
            call()


def test_coefficients_far_from_the_optimum_are_refused():
    X, y, w, _ = generated()
    model = fit(X, y)
    with pytest.raises(ValueError, match="same `weights`"):
        summarize(fit(X, y, weights=np.full(120, 3.0)), X, y, weights_are="count")
    with pytest.raises(ValueError, match="standard errors from the optimum"):
        summarize(fit(X, y, weights=w), X, y, weights=w[::-1])
    with pytest.raises(ValueError, match="used 120 rows, and these are 60"):
        summarize(model, X[:60], y[:60])
    with pytest.raises(ValueError, match="from the optimum"):
        summarize(model, X[:, ::-1].copy(), y)
    # The mean's standard error is the residual deviation over the root of n.
    error = np.sqrt(peer(X, y).scale / len(y))
    with pytest.raises(ValueError, match=r"are 0\.2 standard errors"):
        summarize(model, X, y + 0.2 * error)
    assert_allclose(summarize(model, X, y + 0.05 * error).table["stderr"], peer(X, y).bse, 1e-9)


def test_gradient_descent_is_accepted_once_it_has_converged():
    X, y, *_ = generated()
    early = fit(X, y, solver=jaxreg.GradientDescent(learning_rate=0.1, steps=5))
    with pytest.raises(ValueError, match="refit with solver=None"):
        summarize(early, X, y)
    late = fit(X, y, solver=jaxreg.GradientDescent(learning_rate=0.1, steps=2000))
    assert_allclose(summarize(late, X, y).table["stderr"], peer(X, y).bse, rtol=1e-9)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"cov": "HC4"}, "cov must be 'classical'"),
        ({"cov": "cluster"}, "needs `cluster`"),
        ({"cov": "HC1", "cluster": np.arange(120)}, "use cov='cluster'"),
        ({"cluster": np.arange(5)}, "one value per row"),
        ({"cluster": np.zeros(120)}, "only one label"),
        ({"cluster": [1.0, 2.0, np.nan] * 40}, "missing label in row 2"),
        ({"level": 95}, "such as 0.95"),
        ({"weights_are": "survey"}, "'precision' or 'count'"),
        ({"weights": -np.ones(120)}, "negative"),
        ({"y": np.full(120, np.nan)}, "y has a missing value"),
    ],
)
def test_bad_options_are_named(given, message):
    X, y, *_ = generated()
    with pytest.raises(ValueError, match=message):
        summarize(fit(X, y), X, **{"y": y} | given)


def test_no_freedom_and_transforms_are_refused():
    X, y, *_ = generated()
    with pytest.raises(ValueError, match="no degrees of freedom"):
        summarize(fit(X[:4], y[:4]), X[:4], y[:4])
    model = fit(X, y)
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda y: summarize(model, X, y))(y)
