"""Newton's method and L-BFGS under vmap and grad, and on accelerators. All data is generated."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from optimality import generated, standardized
from scipy.special import expit
from support import assert_gradient, assert_lowers

import jaxreg
from jaxreg import Status

rng, X, LINEAR = generated(n=80)
Z, SCALE = standardized(X)
LABELS = (rng.random(80) < expit(LINEAR)) * 1.0


@pytest.mark.slow
def test_each_lane_of_vmap_has_its_own_status(x64):
    lanes = np.array([LABELS, LINEAR > 0, LABELS + 1])
    models = jax.vmap(lambda y: jaxreg.fit(jnp.array(Z), y, loss=jaxreg.Logistic()))(lanes)
    assert models.info.status.tolist() == [
        Status.OK,
        Status.DIVERGED | Status.SEPARATED,
        Status.INVALID_INPUT,
    ]
    peer = sm.Logit(LABELS, sm.add_constant(Z)).fit(disp=0)
    np.testing.assert_allclose(models.coef[0], peer.params[1:], atol=1e-8)
    assert np.isnan(models.coef[1:]).all()


@pytest.mark.slow
def test_gradient_by_the_data_and_alpha(x64):
    def total(X, alpha):
        model = jaxreg.fit(X, LABELS, loss=jaxreg.Logistic(), penalty=jaxreg.Ridge(alpha))
        return model.coef @ jnp.arange(4.0) + model.intercept

    assert_gradient(total, Z, np.array(0.05), step=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"loss": jaxreg.Quantile(), "penalty": jaxreg.Lasso(0.1)},
        {"loss": jaxreg.Multinomial(3)},
        {"loss": jaxreg.Tweedie(1.5), "penalty": jaxreg.Ridge(0.1), "solver": jaxreg.LBFGS()},
    ],
)
def test_lowers_for_accelerators_at_full_precision(options):
    assert_lowers(
        lambda X, y: jaxreg.fit(X, y, **options).coef, Z.astype("f4"), LABELS.astype("f4")
    )
