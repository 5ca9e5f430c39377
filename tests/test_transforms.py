"""`fit` and `predict` under jit, vmap and grad, and the precision that each call computes in."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import assert_gradient, assert_lowers, least_squares, regression

import jaxreg

X, Y = regression(40)
WEIGHTS = np.random.default_rng(1).uniform(0.5, 2, 40)


def test_numpy_input_is_fitted_in_float64_and_no_setting_changes():
    model = jaxreg.fit(X, Y)
    assert type(model.coef) is np.ndarray
    assert model.coef.dtype == jaxreg.predict(model, X).dtype == np.float64
    assert jnp.zeros(1).dtype == np.float32


def test_jax_input_stays_jax_in_float32_at_least():
    model = jaxreg.fit(jnp.asarray(X, jnp.bfloat16), jnp.asarray(Y))
    predicted = jaxreg.predict(model, jnp.asarray(X))
    assert all(isinstance(a, jax.Array) and a.dtype == np.float32 for a in (model.coef, predicted))
    assert_allclose(model.coef, least_squares(X.astype(jnp.bfloat16), Y)[0], rtol=1e-5)


def test_each_lane_has_its_own_answer_and_status(x64):
    lanes = np.stack([X, X, X, 2 * X])
    lanes[1, 3, 0], lanes[2, :, 1] = np.nan, X[:, 0]
    models = jax.vmap(lambda X: jaxreg.fit(X, Y))(lanes)
    Status = jaxreg.Status
    assert models.info.status.tolist() == [0, Status.INVALID_INPUT, Status.RANK_DEFICIENT, 0]
    assert np.isnan(models.coef[1]).all()
    for lane in (0, 2, 3):
        assert_allclose(models.coef[lane], least_squares(lanes[lane], Y)[0], rtol=1e-10)
    predicted = jax.vmap(jaxreg.predict)(models, lanes)
    assert_allclose(predicted[3], predicted[0], rtol=1e-10)
    with pytest.raises(ValueError, match="many fits"):
        jaxreg.predict(models, X)


def test_concrete_data_is_centred_before_a_float32_transform_narrows_it():
    def run(weights):
        model = jaxreg.fit(X + 1e9, Y, weights=weights)
        return model.coef, jaxreg.predict(model, X + 1e9)

    found, predicted = jax.jit(run)(jnp.asarray(WEIGHTS))
    coef, intercept = least_squares(X, Y, WEIGHTS)
    assert_allclose(found, coef, rtol=1e-5)
    assert_allclose(predicted, X @ coef + intercept, atol=1e-4)


def test_a_fit_of_concrete_data_inside_jit_is_a_constant():
    predicted = jax.jit(lambda new: jaxreg.predict(jaxreg.fit(X, Y), new))(X)
    coef, intercept = least_squares(X, Y)
    assert_allclose(predicted, X @ coef + intercept, atol=1e-5)


def outcome(X, y, weights, alpha=None):
    model = jaxreg.fit(
        X, y, weights=weights, penalty=None if alpha is None else jaxreg.Ridge(alpha)
    )
    return jnp.sin(jaxreg.predict(model, X[:2] + 1)).sum() + model.intercept + model.info.loss


def test_gradients_at_the_optimum_match_finite_differences(x64):
    assert_gradient(outcome, X, Y, WEIGHTS, 0.3)


@pytest.mark.slow
def test_gradients_of_the_least_norm_answer(x64):
    assert_gradient(outcome, *regression(3, 5), WEIGHTS[:3])


def test_gradients_are_finite_with_constant_columns_and_zero_weights_and_nan_on_bad_input():
    gradients = jax.jit(jax.grad(outcome, argnums=(0, 1, 2)))
    constant, weights = np.c_[X[:, :2], np.full(40, 0.7)], WEIGHTS * (np.arange(40) % 3 > 0)
    assert all(np.isfinite(part).all() for part in gradients(constant, Y, weights))
    assert all(np.isnan(part).any() for part in gradients(X, Y, -weights))


def test_every_kernel_lowers_for_cuda_and_tpu_at_full_precision():
    def run(X, y, weights):
        model = jaxreg.fit(X, y, weights=weights, scaling="minmax")
        params = jaxreg.Params(model.coef, model.intercept)
        Z = jaxreg.unscale(model.scaler, jaxreg.scale(jaxreg.fit_scaler(X), X))
        return (
            jaxreg.score(model, X, y),
            jax.grad(outcome)(X, y, weights, 0.1),
            jaxreg.check_gradient(params, Z, y),
            jaxreg.matmul_gradients(X, model.coef, y),
        )

    assert_lowers(run, *(a.astype(np.float32) for a in (*regression(9000), np.ones(9000))))


def test_settings_of_different_classes_never_share_a_compiled_program():
    settings = jaxreg.Ridge(), jaxreg.Lasso(), jaxreg.Poisson(), jaxreg.Gamma()
    structures = [jax.tree.structure(setting) for setting in settings]
    assert [structures.count(structure) for structure in structures] == [1, 1, 1, 1]
