"""Huber and quantile regression, and users' own losses. All data is generated."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optimality import fit, generated, net, standardized, violation
from scipy import optimize
from sklearn.linear_model import HuberRegressor, LogisticRegression, QuantileRegressor
from sklearn.metrics import mean_pinball_loss
from support import least_squares

import jaxreg
from jaxreg import Huber, Quantile
from jaxreg._core.custom_loss import as_loss
from jaxreg._runtime.modes import in_usual_modes

rng, X, LINEAR = generated()
Z, SCALE = standardized(X)
Y = 100 * (LINEAR + rng.standard_t(2, 300))
WEIGHTS = rng.integers(0, 4, 300) * 1.0


def linear_program(Z, y, q, alpha=0.0, weights=None):
    return QuantileRegressor(quantile=q, alpha=alpha).fit(Z, y, sample_weight=weights)


def test_huber_matches_scikit_learn_at_its_scale():
    peer = HuberRegressor(alpha=0, tol=1e-12, max_iter=1000).fit(Z, Y / 100)
    model = fit(X, Y / 100, Huber(float(peer.epsilon * peer.scale_)))
    np.testing.assert_allclose(model.coef * SCALE, peer.coef_, atol=2e-5)  # The peer stops early.


@pytest.mark.parametrize("delta", [0.01, 5.0, 150.0])
def test_huber_matches_scipy(delta):
    design = np.c_[Z, np.ones(300)]
    tight = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15, "max_nfev": 10_000}
    peer = optimize.least_squares(
        lambda w: design @ w - Y,
        np.zeros(5),
        lambda _: design,
        loss="huber",
        f_scale=delta,
        **tight,
    )
    np.testing.assert_allclose(
        fit(X, Y, Huber(delta)).coef * SCALE / 100, peer.x[:4] / 100, 0, 1e-6
    )


def test_huber_runs_from_the_median_to_least_squares():
    median = linear_program(Z, Y, 0.5).coef_
    np.testing.assert_allclose(fit(X, Y, Huber(1e-8)).coef * SCALE, median, atol=1e-5)
    np.testing.assert_allclose(fit(X, Y, Huber(1e12)).coef, least_squares(X, Y)[0], rtol=1e-9)


@pytest.mark.parametrize("loss", [Huber(50.0), Quantile(0.5)])
def test_the_size_of_an_outlier_does_not_matter(loss):
    far, farther = (fit(X, np.where(np.arange(300) < 9, y, Y), loss) for y in (1e4, 1e15))
    np.testing.assert_allclose(farther.coef * SCALE, far.coef * SCALE, atol=1e-5)


@given(st.integers(0, 999), st.floats(-3, 2), st.floats(-4, 0), st.sampled_from([0, 0.5, 1]))
def test_penalised_huber_is_optimal(seed, log_delta, log_alpha, l1_ratio):
    rng, X, linear = generated(seed)
    y, delta = linear + rng.standard_t(1.5, 300), 10**log_delta
    bound = rng.choice([0, 0.2, np.inf], (2, 4)) / X.std(axis=0)
    penalty = net(
        10**log_alpha * min(delta, 1), l1_ratio, rng.choice([0, 1], 4), -bound[0], bound[1]
    )
    model = fit(X, y, Huber(delta), penalty, weights=WEIGHTS)
    assert violation(model, X, lambda at: np.clip(at - y, -delta, delta), WEIGHTS) < 1e-6 * delta


@given(st.integers(0, 999), st.sampled_from([0.02, 0.3, 0.5, 0.9]))
def test_quantile_matches_the_linear_program(seed, q):
    rng, X, linear = generated(seed)
    y, offset = linear + rng.standard_t(2, 300), rng.normal(size=300)
    model = fit(X, y + offset, Quantile(q), weights=WEIGHTS, offset=offset)
    Z, scale = standardized(X)
    np.testing.assert_allclose(
        model.coef * scale, linear_program(Z, y, q, 0, WEIGHTS).coef_, 0, 1e-4
    )


@pytest.mark.parametrize("alpha", [0.001, 0.03, 1])
def test_quantile_lasso_has_the_exact_zeros_of_the_linear_program(alpha):
    model, peer = fit(X, Y, Quantile(0.3), net(alpha, 1)), linear_program(Z, Y, 0.3, alpha)
    np.testing.assert_allclose(model.coef * SCALE, peer.coef_, atol=1e-5)
    np.testing.assert_array_equal(model.coef == 0, peer.coef_ == 0)


def test_quantile_with_a_ridge_and_a_bound_cannot_be_bettered():
    model = fit(X, Y, Quantile(0.3), net(0.001, 0, lower=np.zeros(4)))

    def objective(point):
        w = np.maximum(point[:4], 0)
        return mean_pinball_loss(Y, Z @ w + point[4], alpha=0.3) + 0.001 * w @ w / 2

    found = np.r_[model.coef * SCALE, model.intercept + X.mean(axis=0) @ model.coef]
    assert model.coef[1] == 0
    nearby = found + 1e-4 * np.random.default_rng(0).normal(size=(300, 5))
    assert objective(found) < min(map(objective, nearby))


@pytest.mark.parametrize("y", [np.round(Y / 100), np.maximum(Y - 200, 0), np.full(300, 7.0)])
def test_quantile_with_ties_reaches_the_least_loss(y):
    signs = np.sign(Z)
    least = mean_pinball_loss(y, linear_program(signs, y, 0.5).predict(signs))
    model = fit(signs, y, Quantile(0.5))
    assert mean_pinball_loss(y, signs @ model.coef + model.intercept) == pytest.approx(least, 1e-9)


@pytest.mark.slow
def test_quantile_of_several_targets_in_float32():
    targets = np.c_[Y, LINEAR + np.sin(Y)]
    model = jaxreg.fit(X.astype("f4"), targets.astype("f4"), loss=Quantile(0.7))
    for coef, y in zip(model.coef.T, targets.T, strict=True):
        expected = linear_program(Z, y, 0.7).coef_
        np.testing.assert_allclose(coef * SCALE, expected, atol=1e-4 * np.abs(expected).max())


def cauchy(linear, y):
    return jnp.log1p((linear - y) ** 2)


@pytest.mark.slow
@pytest.mark.parametrize("shift", [0, 1e6])
def test_a_loss_that_is_not_convex(shift):
    design, y = np.c_[Z, np.ones(300)], Y / 100
    peer = optimize.least_squares(
        lambda w: design @ w - y, np.zeros(5), loss="cauchy", xtol=1e-15, ftol=1e-15, gtol=1e-15
    )
    np.testing.assert_allclose(fit(X, y + shift, cauchy).coef * SCALE, peer.x[:4], atol=1e-6)


def absolute(linear, y):
    return jnp.abs(linear - y)


@pytest.mark.slow
@given(st.integers(0, 999), st.booleans())
def test_a_loss_with_a_corner_reaches_the_optimum_or_warns(seed, rounded):
    rng, X, linear = generated(seed)
    y = linear + rng.standard_t(2, 300)
    y = y.round() if rounded else y
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = fit(X, y, absolute)
    if model.info.status:
        assert [warning.category for warning in caught] == [jaxreg.ConvergenceWarning]
    else:
        Z = standardized(X)[0]
        least = np.abs(y - linear_program(Z, y, 0.5).predict(Z)).mean()
        assert model.info.loss == pytest.approx(least, rel=1e-8)


def log_loss(linear, y):
    return jnp.logaddexp(0, linear) - y * linear


@pytest.mark.slow
def test_a_function_that_falls_for_ever_is_reported_only_on_separated_rows():
    labels, rare = (Y > 0) * 1.0, np.c_[X[:, :3], np.arange(300) < 3]
    peer = LogisticRegression(C=np.inf, solver="newton-cg", tol=1e-12).fit(Z, labels)
    np.testing.assert_allclose(fit(X, labels, log_loss).coef * SCALE, peer.coef_[0], atol=1e-7)
    for features, y in (X, (LINEAR > 0) * 1.0), (rare, np.maximum(labels, rare[:, 3])):
        with pytest.raises(jaxreg.DivergenceError, match="separation"):
            fit(features, y, log_loss)


@pytest.mark.parametrize(
    ("function", "y", "down", "up"),
    [
        (lambda f, y: jnp.log(1 + jnp.exp(f)) - y * f, [0, 0.5, 1], [1, 0, 0], [0, 0, 1]),
        (lambda f, y: jnp.exp(-y * f), [-1, 1], [1, 0], [0, 1]),
        (lambda f, y: jnp.exp(f) - y * f, [0, 1e-9, 1e15], [1, 0, 0], [0, 0, 0]),
        (lambda f, y: (f - 100 * y) ** 2, [-1, 1], [0, 0], [0, 0]),
        (lambda f, y: jnp.maximum(1 - y * f, 0) ** 2, [-1, 1], [0, 0], [0, 0]),
        (cauchy, [-50, 0, 50], [0, 0, 0], [0, 0, 0]),
    ],
)
def test_which_way_a_function_falls_for_ever(x64, function, y, down, up):
    y = np.array(y, float)[:, None].repeat(2, axis=1)
    margin = jax.jit(in_usual_modes(as_loss(function).margin))(np.ones_like(y) * [-1, 1], y)
    np.testing.assert_array_equal(margin > 0, np.c_[down, up])


@pytest.mark.parametrize(("q", "ties"), [(0.5, False), (0.97, False), (0.5, True)])
def test_quantile_on_many_rows_matches_the_linear_program(q, ties):
    rng, X, linear = generated(n=9000)
    y, weights = linear + rng.standard_t(2, 9000) * (1 + linear**2), rng.integers(0, 3, 9000) * 1.0
    X, y = (np.sign(standardized(X)[0]), y.round()) if ties else (standardized(X)[0], y)
    model = fit(X, y, Quantile(q), weights=weights)
    design, limits = np.c_[X, np.ones(9000)], np.outer(weights, [q - 1, q])
    dual = optimize.linprog(-y, A_eq=design.T, b_eq=np.zeros(5), bounds=limits, method="highs-ipm")
    found = mean_pinball_loss(y, X @ model.coef + model.intercept, sample_weight=weights, alpha=q)
    assert found == pytest.approx(-dual.fun / weights.sum(), rel=1e-9)
    if not ties:
        np.testing.assert_allclose(model.coef, -dual.eqlin.marginals[:4], atol=1e-5)
