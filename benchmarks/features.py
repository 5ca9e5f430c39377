"""Each public feature beside a peer that does the same work, for the survey."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import linear_model, preprocessing
from sklearn.model_selection import PredefinedSplit

import jaxreg

from .least_squares import sklearn_ols

ARRAYS = ("C", "Fortran", "frame", "float32")
EAGER = (*ARRAYS, "weights")
ALL = (*EAGER, "jit")
ALPHAS = np.geomspace(0.3, 3e-4, 30)


class Feature(NamedTuple):
    ours: Callable[..., Any]
    """From `(X, y, **weights)`, or from `(model, X, y, **weights)` if there is a `peer_model`."""
    peer: Callable[..., Any]
    forms: tuple[str, ...] = ALL
    target: Callable[..., np.ndarray] = lambda signal, rng: signal + rng.normal(3, 0.5, len(signal))
    tolerance: float = 2e-3
    """Loose enough for float32, and for the peers' own stopping rules."""
    peer_model: Callable[..., Any] | None = None


def coefficients(**options):
    return lambda X, y, **weights: jaxreg.fit(X, y, **options, **weights).coef


def estimated(estimator):
    return lambda X, y: np.squeeze(estimator.fit(X, y).coef_.T)


def statsmodels_fit(X, y, **options):
    import statsmodels.api as sm

    return sm.OLS(y, sm.add_constant(X)).fit(**options)


def quantile_peer(X, y):
    import statsmodels.api as sm

    return sm.QuantReg(y, sm.add_constant(X)).fit(0.8).params[1:]


def huber_peer(X, y):
    return linear_model.HuberRegressor(alpha=0, max_iter=1000).fit(X, y).coef_


def path_peer(X, y):
    X = np.asarray(X)
    return linear_model.lasso_path(X - X.mean(axis=0), y - y.mean(), alphas=ALPHAS, tol=1e-7)[1].T


def held_out(X, y, **weights):
    options = {"penalty": jaxreg.Lasso(), "alphas": ALPHAS, "folds": np.arange(len(y)) % 5}
    return 2 * jaxreg.cross_validate(X, y, scaling=None, **options, **weights).mean_loss


def held_out_peer(X, y):
    folds = PredefinedSplit(np.arange(len(y)) % 5)
    return linear_model.LassoCV(alphas=ALPHAS, cv=folds, tol=1e-6).fit(X, y).mse_path_.mean(axis=1)


def epoch(batch_size):
    def ours(X, y, **weights):
        solver = jaxreg.GradientDescent(batch_size / len(y), batch_size=batch_size, epochs=1)
        return jaxreg.fit(X, y, solver=solver, key=0, **weights).coef

    def peer(X, y):
        options = {"max_iter": 1, "tol": None, "learning_rate": "constant", "random_state": 0}
        scaler = preprocessing.StandardScaler().fit(X)
        sgd = linear_model.SGDRegressor(penalty=None, eta0=1 / len(y), **options)
        return sgd.fit(scaler.transform(X), y - y.mean()).coef_ / scaler.scale_

    return Feature(ours, peer, tolerance=0.3)


def gradient(X, y, **weights):
    params = jaxreg.Params(np.ones(X.shape[1], np.float32), 0.0)
    return jaxreg.analytic_gradient(params, X, y, **weights).coef


def gradient_peer(X, y):
    X = np.asarray(X)
    return X.T @ (X @ np.ones(X.shape[1], X.dtype) - y) / len(y)


def in_chunks(X, y):
    size = -(-len(y) // 4)
    source = lambda: ((X[at : at + size], y[at : at + size]) for at in range(0, len(y), size))
    return jaxreg.fit(jaxreg.stream(source)).coef


def summary(X, y, **weights):
    model = jaxreg.fit(X, y, **weights)
    return jaxreg.summarize(model, X, y, cov="HC3", **weights).table["stderr"]


def summary_peer(X, y):
    fit = statsmodels_fit(X, y, cov_type="HC3")
    columns = fit.params, fit.bse, fit.tvalues, fit.pvalues, fit.conf_int()
    return pd.DataFrame(np.column_stack(columns))[1]


def influence(X, y, **weights):
    return jaxreg.influence(jaxreg.fit(X, y, **weights), X, y, **weights)["cooks_distance"]


def influence_peer(X, y):
    found = statsmodels_fit(X, y).get_influence()
    columns = found.hat_matrix_diag, found.resid_studentized_internal, found.cooks_distance[0]
    return pd.DataFrame(np.column_stack(columns))[2]


def interval_peer(model, X, y):
    return model.get_prediction(np.c_[np.ones(len(X)), X]).summary_frame()["mean_ci_lower"]


def with_model(ours, peer, forms, fit=sklearn_ols):
    return Feature(ours, peer, forms, peer_model=fit)


def classes(count):
    def target(signal, rng):
        scores = np.outer(signal, np.linspace(-0.5, 0.5, count))
        return (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)

    return target


def _sklearn(ours, estimator, **options):
    return Feature(ours, estimated(estimator), **options)


def _logistic(X, y, solver, **options):
    peer = linear_model.LogisticRegression(C=100 / len(y), solver=solver, tol=1e-6, **options)
    return estimated(peer)(X, y)


_unscaled = partial(coefficients, scaling=None)
_ridge = jaxreg.Ridge(0.01)
_cholesky = linear_model.Ridge(0.0, solver="cholesky")
_newton = {"alpha": 0, "solver": "newton-cholesky", "tol": 1e-7}

FEATURES = {
    "least squares": _sklearn(coefficients(), _cholesky),
    "3 targets": _sklearn(
        coefficients(), _cholesky, target=lambda s, rng: s[:, None] + rng.normal(size=(len(s), 3))
    ),
    "min-max scaling": _sklearn(coefficients(scaling="minmax"), _cholesky),
    "lasso": _sklearn(
        _unscaled(penalty=jaxreg.Lasso(0.01)), linear_model.Lasso(0.01, precompute=True, tol=1e-7)
    ),
    "bounds": _sklearn(
        coefficients(penalty=jaxreg.Ridge(0.0, lower=0.0)),
        linear_model.LinearRegression(positive=True),
    ),
    "automatic descent": _sklearn(coefficients(solver=jaxreg.GradientDescent()), _cholesky),
    "epoch at batch 1": epoch(1),
    "epoch at batch 20": epoch(20),
    "logistic": Feature(
        _unscaled(loss=jaxreg.Logistic(), penalty=_ridge),
        partial(_logistic, solver="newton-cholesky"),
        target=classes(2),
    ),
    "logistic, L-BFGS": Feature(
        _unscaled(loss=jaxreg.Logistic(), penalty=_ridge, solver=jaxreg.LBFGS()),
        partial(_logistic, solver="lbfgs"),
        target=classes(2),
    ),
    "logistic lasso": Feature(
        _unscaled(loss=jaxreg.Logistic(), penalty=jaxreg.Lasso(0.01)),
        partial(_logistic, solver="liblinear", l1_ratio=1, intercept_scaling=100),
        target=classes(2),
        tolerance=0.03,
    ),
    "4 classes": Feature(
        _unscaled(loss=jaxreg.Multinomial(4), penalty=_ridge),
        partial(_logistic, solver="lbfgs"),
        target=classes(4),
    ),
    "Poisson": _sklearn(
        coefficients(loss=jaxreg.Poisson()),
        linear_model.PoissonRegressor(**_newton),
        target=lambda s, rng: rng.poisson(np.exp(1 + s / 2)),
    ),
    "Gamma": _sklearn(
        coefficients(loss=jaxreg.Gamma()),
        linear_model.GammaRegressor(**_newton),
        target=lambda s, rng: rng.gamma(3, np.exp(s / 2)),
    ),
    "Huber": Feature(coefficients(loss=jaxreg.Huber(0.4)), huber_peer, tolerance=0.3),
    "quantile": Feature(coefficients(loss=jaxreg.Quantile(0.8)), quantile_peer, tolerance=0.1),
    "fit_path": Feature(
        lambda X, y, **weights: (
            jaxreg.fit_path(
                X, y, penalty=jaxreg.Lasso(), alphas=ALPHAS, scaling=None, **weights
            ).coef
        ),
        path_peer,
        EAGER,
    ),
    "cross_validate": Feature(held_out, held_out_peer, EAGER),
    "moments": _sklearn(
        lambda X, y, **weights: jaxreg.fit(jaxreg.moments(X, y, **weights)).coef,
        _cholesky,
        forms=EAGER,
    ),
    "stream": _sklearn(in_chunks, _cholesky, forms=ARRAYS),
    "fit and summarize": Feature(summary, summary_peer, EAGER),
    "fit and influence": Feature(influence, influence_peer, EAGER),
    "predict_interval": with_model(
        lambda model, X, y: jaxreg.predict_interval(model, X)["mean_lower"],
        interval_peer,
        ARRAYS,
        statsmodels_fit,
    ),
    "predict": with_model(
        lambda model, X, y: jaxreg.predict(model, X),
        lambda model, X, y: model.predict(X),
        (*ARRAYS, "jit"),
    ),
    "score": with_model(
        lambda model, X, y, **weights: jaxreg.score(model, X, y, **weights).r2,
        lambda model, X, y: model.score(X, y),
        ALL,
    ),
    "fit_scaler": Feature(
        lambda X, y, **weights: jaxreg.fit_scaler(X, **weights).scale,
        lambda X, y: preprocessing.StandardScaler().fit(X).scale_,
    ),
    "fit_scaler and scale": Feature(
        lambda X, y: jaxreg.scale(jaxreg.fit_scaler(X), X),
        lambda X, y: preprocessing.StandardScaler().fit_transform(X),
        (*ARRAYS, "jit"),
    ),
    "analytic_gradient": Feature(gradient, gradient_peer),
}
