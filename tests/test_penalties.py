import warnings

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear, nnls
from sklearn import linear_model
from support import assert_gradient, assert_lowers, regression

import jaxreg
from jaxreg import CoordinateDescent, ElasticNet, Lasso, Ridge, fit
from jaxreg._core.penalties import Terms
from jaxreg._runtime.modes import usual_modes
from jaxreg._solvers.lasso.active_set import minimize_quadratic

X, y = regression(200, 6)
ONES = np.ones(6)


def net(alpha, l1_ratio=1.0, factors=ONES, lower=-np.inf * ONES, upper=np.inf * ONES):
    """Penalties of one form share a compiled program."""
    return ElasticNet(alpha, l1_ratio, factors=factors, lower=lower, upper=upper)


def reference(X, y, alpha, l1_ratio=1.0, weights=None):
    peer = linear_model.ElasticNet(alpha, l1_ratio=l1_ratio, tol=1e-14, max_iter=100_000)
    return peer.fit(X, y, weights)


def assert_optimal(w, gradient, l1, lower, upper, atol):
    """No coefficient can move up or down to any advantage."""
    assert ((lower <= w) & (w <= upper)).all()
    assert ((gradient + np.where(w >= 0, l1, -l1) > -atol) | (w == upper)).all()
    assert ((gradient + np.where(w > 0, l1, -l1) < atol) | (w == lower)).all()


@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0.3, 1.0), (0.2, 0.4), (50.0, 1.0)])
def test_matches_scikit_learn_on_standardized_features(alpha, l1_ratio):
    model = fit(X, y, penalty=net(alpha, l1_ratio))
    peer = reference(X / X.std(axis=0), y, alpha, l1_ratio)
    np.testing.assert_allclose(model.coef * X.std(axis=0), peer.coef_, rtol=1e-8)  # Zeros too.
    np.testing.assert_allclose(model.intercept, peer.intercept_, rtol=1e-8)
    error = np.mean((y - X @ model.coef - model.intercept) ** 2)
    np.testing.assert_allclose(model.info.loss, error / y.var())


def test_weights_and_several_targets_without_scaling():
    Y, weights = np.c_[y, 100 * X[:, 0] - y], np.arange(200.0) % 4
    model = fit(X, Y, penalty=Lasso(0.4), weights=weights, scaling=None)
    peer = reference(X, Y, 0.4, weights=weights)
    np.testing.assert_allclose(model.coef, peer.coef_.T, rtol=1e-7)


def test_bounds_alone_give_bounded_least_squares():
    centred = X - X.mean(axis=0), y - y.mean()
    coef = fit(X, y, penalty=net(0.0, lower=0 * ONES)).coef
    np.testing.assert_allclose(coef, nnls(*centred)[0], rtol=1e-9)
    coef = fit(X, y, penalty=net(0.0, lower=-0.1 * ONES, upper=0.3 * ONES)).coef
    np.testing.assert_allclose(coef, lsq_linear(*centred, (-0.1, 0.3), "bvls").x, rtol=1e-9)
    assert np.isin(coef, [-0.1, 0.3]).any()


def test_factor_zero_leaves_a_feature_unpenalised():
    model = fit(X, y, penalty=net(100.0, factors=np.array([0.0, 1, 1, 1, 1, 1])))
    np.testing.assert_allclose(model.coef, [np.polyfit(X[:, 0], y, 1)[0], 0, 0, 0, 0, 0])


def test_dependent_columns_warn_only_if_unpenalised():
    twins = np.c_[X[:, :4], X[:, 0], np.full(200, 7.0)]
    assert fit(twins, y, penalty=net(0.01)).coef[5] == 0
    with pytest.warns(jaxreg.RankWarning, match="'x0', 'x4', 'x5' are"):
        coef = fit(twins, y, penalty=net(0.0)).coef
    np.testing.assert_allclose(coef, np.linalg.lstsq(twins - twins.mean(axis=0), y)[0], atol=1e-12)


def test_loss_of_a_close_fit_keeps_its_digits():
    exact = X @ np.arange(6.0)
    model = fit(X, exact, penalty=net(1e-8))
    error = np.mean((exact - X @ model.coef - model.intercept) ** 2)
    np.testing.assert_allclose(model.info.loss, error / exact.var(), rtol=1e-4)


def test_running_out_of_steps_warns():
    close = X[:, :1] + 0.01 * X
    with pytest.warns(jaxreg.ConvergenceWarning, match="CoordinateDescent"):
        fit(close, y, penalty=net(0.01), solver=CoordinateDescent(max_steps=1))


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        (Lasso(-1.0), "alpha"),
        (ElasticNet(1.0, 2.0), "l1_ratio"),
        (Ridge(1.0, lower=1, upper=0), "`lower` up to `upper`"),
        (Lasso(1.0, factors=[1, 2]), "factors has shape"),
    ],
)
def test_bad_settings_are_named(penalty, message):
    with pytest.raises(ValueError, match=message):
        fit(X, y, penalty=penalty)


@given(
    seed=st.integers(0, 10_000),
    n=st.sampled_from([5, 20, 100]),
    likeness=st.sampled_from([0, 1, 30, 1000]),
    strength=st.sampled_from([0, 1e-4, 0.1]),
)
def test_quadratics_are_solved_to_optimality(seed, n, likeness, strength):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(n, 20)) + likeness * rng.normal(size=(n, 1))
    A[:, 0], A[:, 1] = 0, A[:, 2]
    gram, linear = A.T @ A, A.T @ rng.normal(size=n)
    l1, l2 = strength * np.abs(linear).max() * rng.random((2, 20)) * (rng.random((2, 20)) < 0.7)
    lower, upper = rng.choice([-np.inf, -0.1, 0, 0.01], 20), rng.choice([np.inf, 0.01, 0.2], 20)
    with usual_modes(x64=True):
        found = minimize_quadratic(gram, linear, Terms(l1, l2, lower, upper), rng.random(20), 0.0)
        w, _, converged = map(np.asarray, found)
    assert converged
    assert_optimal(w, gram @ w + l2 * w - linear, l1, lower, upper, 1e-11 * gram.max())


@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0.5, 1.0), (0.002, 1.0), (0.05, 0.01)])
def test_wide_data_is_solved_to_optimality(alpha, l1_ratio):
    wide, target = regression(40, 1100, seed=1)
    model = fit(wide, target, penalty=ElasticNet(alpha, l1_ratio))
    Z, w = (wide - wide.mean(axis=0)) / wide.std(axis=0), model.coef * wide.std(axis=0)
    gradient = Z.T @ (wide @ model.coef + model.intercept - target) / 40
    assert_optimal(
        w, gradient + alpha * (1 - l1_ratio) * w, alpha * l1_ratio, -np.inf, np.inf, 1e-9
    )
    assert ((w != 0).sum() < 40) == (l1_ratio == 1)


def test_vmap_over_alpha_in_float32():
    alphas = np.float32([0.5, 0.1, -1])
    models = jax.vmap(lambda alpha: fit(X, y, penalty=Lasso(alpha), scaling=None))(alphas)
    for alpha, coef in zip(alphas[:2], models.coef, strict=False):
        np.testing.assert_allclose(coef, reference(X, y, alpha).coef_, atol=1e-5)
    assert models.info.status.tolist() == [0, 0, jaxreg.Status.INVALID_INPUT]


@pytest.mark.slow
def test_gradients_match_finite_differences(x64):
    def outcome(alpha, X, y):
        model = fit(X, y, penalty=ElasticNet(alpha, 0.9, upper=0.3))
        return (model.coef * np.arange(1.0, 7)).sum() + model.intercept

    assert_gradient(outcome, 0.3, X, y)


@pytest.mark.parametrize("shape", [(20, 3), (200, 1100)])
def test_lowers_for_accelerators(shape):
    X = np.ones(shape, np.float32)
    assert_lowers(lambda X, y: fit(X, y, penalty=Lasso(0.1)).coef, X, X[:, 0])


@pytest.mark.parametrize("gap", [1e-4, 1e-6, 1e-8])
@pytest.mark.parametrize("alpha", [1e-3, 1e-9, 1e-15])
def test_nearly_dependent_columns_are_right_or_reported(gap, alpha):
    close = np.c_[X[:, :5], X[:, 0] + gap * X[:, 5]]
    with warnings.catch_warnings(action="ignore", category=jaxreg.ConvergenceWarning):
        model = fit(close, y, penalty=net(alpha))
    if model.info.status:
        assert gap < 1e-4
        assert alpha < 1e-3
        return
    # The optimum for these signs, from the rows and not from their products.
    w, Z = model.coef * close.std(axis=0), (close - close.mean(axis=0)) / close.std(axis=0)
    inverse, signs = np.linalg.pinv(Z[:, w != 0]), np.sign(w[w != 0])
    expected = inverse @ (y - y.mean() - 200 * alpha * inverse.T @ signs)
    np.testing.assert_allclose(w[w != 0], expected, atol=1e-5 * np.abs(expected).max())
    assert np.abs(Z.T @ (y - Z @ w)).max() / 200 < alpha + 1e-10


@pytest.mark.slow
@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0.5, 1.0), (0.002, 1.0), (0.1, 0.5)])
def test_screening_many_columns_misses_none(alpha, l1_ratio):
    rng, p = np.random.default_rng(0), 30_000
    wide, weights = 1e3 + rng.normal(size=(p, 40)).T, np.arange(40.0) % 3
    target, lower = wide[:, :3] @ [2, -1, 1], np.where(np.arange(p) == 7, 0.1, -np.inf)
    penalty = ElasticNet(alpha, l1_ratio, lower=lower)
    model = fit(wide, target, penalty=penalty, weights=weights, scaling=None)
    residual = jaxreg.predict(model, wide) - target
    gradient = (wide - 1e3).T @ (weights * residual) / weights.sum()
    gradient += alpha * (1 - l1_ratio) * model.coef
    assert_optimal(model.coef, gradient, alpha * l1_ratio, lower, np.inf, 1e-9)
    np.testing.assert_allclose(model.info.loss, np.average(residual**2, weights=weights), 1e-6)
