"""Scaling, the objective and its gradient, for people who write their own loop."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import regression

import jaxreg
from jaxreg import Params

X, Y = regression(30)


@given(st.integers(0, 2**32 - 1))
def test_scalers_match_numpy_and_invert(seed):
    X, _ = regression(30, seed=seed)
    for method, center, size in [
        ("standard", X.mean(axis=0), X.std(axis=0)),
        ("minmax", X.min(axis=0), np.ptp(X, axis=0)),
    ]:
        scaler = jaxreg.fit_scaler(X, method)
        Z = jaxreg.scale(scaler, X)
        assert_allclose(Z, (X - center) / size, atol=1e-13)
        assert_allclose(jaxreg.unscale(scaler, Z), X, atol=1e-13)


def test_a_constant_column_scales_to_zero_and_a_target_needs_no_column_axis():
    assert_allclose(
        jaxreg.scale(jaxreg.fit_scaler(np.full(30, 0.1)), np.full(30, 0.1)), 0, atol=1e-30
    )
    assert_allclose(jaxreg.scale(jaxreg.fit_scaler(Y), Y), (Y - Y.mean()) / Y.std(), atol=1e-13)


def test_large_integers_and_offsets_keep_their_digits():
    values = 2**40 + np.arange(30)
    expected = (np.arange(30) - 14.5) / np.arange(30).std()
    assert_allclose(jaxreg.scale(jaxreg.fit_scaler(values), values), expected, atol=1e-13)


def test_scaling_works_under_jit():
    Z = jax.jit(lambda X: jaxreg.scale(jaxreg.fit_scaler(X), X))(X)
    assert Z.dtype == np.float32
    assert_allclose(Z, (X - X.mean(axis=0)) / X.std(axis=0), atol=1e-5)


def test_the_objective_follows_its_formula():
    rng = np.random.default_rng(0)
    coef, weights, offset = rng.normal(size=3), rng.uniform(size=30), rng.normal(size=30)
    value = jaxreg.objective(
        Params(coef, 0.5), X, Y, weights=weights, offset=offset, penalty=jaxreg.ElasticNet(0.2, 0.3)
    )
    loss = np.average((X @ coef + 0.5 + offset - Y) ** 2, weights=weights) / 2
    assert_allclose(value, loss + 0.2 * (0.3 * abs(coef) + 0.35 * coef**2).sum(), rtol=1e-13)


@pytest.mark.slow(keep=3)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "p", "k"), [(1, 1, ()), (37, 5, ()), (4, 19, (3,)), (3000, 2, (1,))])
def test_autodiff_agrees_with_the_transposed_product(dtype, n, p, k):
    rng = np.random.default_rng(n)
    X, y, coef, intercept = (
        rng.normal(size=s).astype(dtype) for s in ((n, p), (n, *k), (p, *k), k)
    )
    check = jaxreg.check_gradient(Params(coef, intercept), X, y)
    assert check.ok
    assert check.max_error < 100 * np.finfo(dtype).eps
    G = (X.astype(float) @ coef + intercept - y) / n
    for gradient in (check.analytic, check.autodiff):
        assert gradient.coef.dtype == dtype
        assert_allclose(gradient.coef, X.T @ G, atol=100 * np.finfo(dtype).eps)
        assert_allclose(gradient.intercept, G.sum(axis=0), atol=100 * np.finfo(dtype).eps)


def test_the_check_passes_at_an_optimum_where_the_gradient_is_all_rounding():
    model = jaxreg.fit(X, Y)
    assert jaxreg.check_gradient(Params(model.coef, model.intercept), X, Y).ok


def test_the_check_fails_on_the_mean_of_g_for_the_intercept():
    def wrong(params, X, y):
        G = (X @ params.coef + params.intercept - y) / len(y)
        return Params(X.T @ G, G.mean())

    check = jaxreg.check_gradient(Params(np.ones(3), 0.0), X, Y, gradient=wrong)
    assert not check.ok
    assert check.max_error > 0.01


def test_matmul_gradients_match_autodiff():
    A, B, G = (
        jnp.asarray(np.random.default_rng(0).normal(size=s)) for s in ((4, 3), (3, 2), (4, 2))
    )
    with jax.default_matmul_precision("highest"):
        expected = jax.vjp(jnp.matmul, A, B)[1](G)
    for found, right in zip(jaxreg.matmul_gradients(A, B, G), expected, strict=True):
        assert_allclose(found, right, rtol=1e-5)


def test_a_column_target_does_not_broadcast():
    params = Params(np.ones(3), 0.0)
    assert_allclose(jaxreg.objective(params, X, Y[:, None]), np.mean((X.sum(1) - Y) ** 2) / 2)
    with pytest.raises(ValueError, match=r"y has shape \(29,\); expected \(30,\)"):
        jaxreg.objective(params, X, Y[1:])


@pytest.mark.parametrize(("target", "weight"), [(1e-2, 1e-36), (1e4, 1e30)])
def test_the_size_of_the_weights_does_not_matter(target, weight):
    X, y, weights = (np.full(1000, value, np.float32) for value in (1, target, weight))
    params = jaxreg.Params(np.zeros(1, np.float32), 0.0)
    value = jaxreg.objective(params, X[:, None], y, weights=weights)
    assert_allclose(value, target**2 / 2, rtol=1e-4)
