"""Each loss's value, its hand-written derivatives, and its domain."""

import jax
import numpy as np
import pytest
from scipy import special
from sklearn import metrics

import jaxreg
from jaxreg import Gamma, Huber, Logistic, Multinomial, Poisson, Quantile, Squared, Tweedie

pytestmark = pytest.mark.usefixtures("x64")

rng = np.random.default_rng(0)
X, COEF = rng.normal(size=(40, 3)), np.array([0.5, -1.0, 0.2])
LINEAR, WEIGHTS = X @ COEF + 0.3, rng.uniform(0, 2, 40)
REAL, AMOUNTS, COUNTS = rng.normal(size=40), rng.gamma(2, size=40), rng.poisson(1.0, 40) * 1.0
LABELS, SHARES = (REAL > 0) * 1.0, rng.random(40)
PARAMS = jaxreg.Params(COEF, 0.3)


def mean(values):
    return np.average(values, weights=WEIGHTS)


def half_deviance(y, power):
    return metrics.mean_tweedie_deviance(y, np.exp(LINEAR), sample_weight=WEIGHTS, power=power) / 2


P = special.expit(LINEAR)
CASES = [
    (Squared(), REAL, mean((LINEAR - REAL) ** 2) / 2),
    (Huber(0.7), REAL, mean(special.huber(0.7, LINEAR - REAL))),
    (
        Quantile(0.2),
        REAL,
        metrics.mean_pinball_loss(REAL, LINEAR, sample_weight=WEIGHTS, alpha=0.2),
    ),
    (Logistic(), LABELS, metrics.log_loss(LABELS, P, sample_weight=WEIGHTS)),
    (Logistic(), SHARES, mean(special.rel_entr(SHARES, P) + special.rel_entr(1 - SHARES, 1 - P))),
    (Poisson(), COUNTS, half_deviance(COUNTS, 1)),
    (Gamma(), AMOUNTS, half_deviance(AMOUNTS, 2)),
    (Tweedie(1.0), COUNTS, half_deviance(COUNTS, 1)),
    (Tweedie(1.5), COUNTS, half_deviance(COUNTS, 1.5)),
    (Tweedie(2.0), AMOUNTS, half_deviance(AMOUNTS, 2)),
    (Tweedie(3.0), AMOUNTS, half_deviance(AMOUNTS, 3)),
]


@pytest.mark.parametrize(("loss", "y", "expected"), CASES, ids=[repr(case[0]) for case in CASES])
def test_value_and_derivatives(loss, y, expected):
    options = {"loss": loss, "weights": WEIGHTS}
    assert jaxreg.objective(PARAMS, X, y, **options) == pytest.approx(expected, rel=1e-12)
    assert jaxreg.check_gradient(PARAMS, X, y, **options).max_error < 1e-13

    @jax.jit
    def curvatures(loss):
        by_autodiff = jax.grad(lambda at: loss.gradient(at, y).sum())(LINEAR)
        return loss.curvature(LINEAR, y), by_autodiff

    np.testing.assert_allclose(*curvatures(loss), atol=1e-13)


def test_multinomial_value_and_gradient():
    params, y = jaxreg.Params(np.outer(COEF, [1, -2, 0.5]), np.array([0.1, 0, 1])), COUNTS % 3
    shares = special.softmax(X @ params.coef + params.intercept, axis=1)
    options = {"loss": Multinomial(3), "weights": WEIGHTS}
    expected = metrics.log_loss(y, shares, sample_weight=WEIGHTS)
    assert jaxreg.objective(params, X, y, **options) == pytest.approx(expected, rel=1e-12)
    assert jaxreg.check_gradient(params, X, y, **options).max_error < 1e-13


def test_logistic_gradient_holds_at_a_prediction_of_zero():
    zero = jaxreg.Params(np.zeros(3), 0.0)
    assert jaxreg.check_gradient(zero, X, LABELS, loss=Logistic(), weights=WEIGHTS).ok


def test_logistic_keeps_its_digits_far_out():
    linear, y = np.array([50.0, -50.0, 800.0]), np.array([1.0, 0.0, 0.0])
    values, G = jax.jit(lambda loss: (loss(linear, y), loss.gradient(linear, y)))(Logistic())
    np.testing.assert_allclose(values, [np.exp(-50), np.exp(-50), 800], rtol=1e-14)
    np.testing.assert_allclose(G, [-np.exp(-50), np.exp(-50), 1], rtol=1e-14)


@pytest.mark.parametrize(
    ("loss", "message"),
    [(Huber(0.0), "delta"), (Quantile(1.0), "`q` must"), (Tweedie(0.5), "power")],
)
def test_a_setting_out_of_range_is_refused(loss, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.fit(X, AMOUNTS, loss=loss)
