"""Other losses and penalties. References are the peers' methods run to a tight tolerance."""

from functools import partial

import numpy as np
from scipy import optimize, special
from sklearn import linear_model
from sklearn.model_selection import PredefinedSplit

import jaxreg

from .trials import Row, Trial, features, rows_at


def glm(family, size, n=500_000, p=50):
    X, signal, rng = features(rows_at(n, size), p)
    if family == "binomial":
        y, loss = (rng.random(len(X)) < special.expit(2 * signal)) * 1.0, jaxreg.Logistic()
        estimator = partial(linear_model.LogisticRegression, C=np.inf)
    else:
        y, loss = rng.poisson(np.exp(signal / 2)) * 1.0, jaxreg.Poisson()
        estimator = partial(linear_model.PoissonRegressor, alpha=0)

    def sklearn(solver, tol):
        return estimator(solver=solver, tol=tol, max_iter=1000).fit(X, y).coef_.ravel()

    def glum():
        from glum import GeneralizedLinearRegressor

        return GeneralizedLinearRegressor(family=family, gradient_tol=1e-7).fit(X, y).coef_

    peers = {
        "scikit-learn newton-cholesky": partial(sklearn, "newton-cholesky", 1e-7),
        "scikit-learn lbfgs": partial(sklearn, "lbfgs", 1e-8),
        "glum": glum,
    }
    ours = lambda: jaxreg.fit(X, y, loss=loss).coef
    return Trial(ours, peers, sklearn("newton-cholesky", 1e-12), 1e-6, bytes_read=X.nbytes)


def heavy_tailed(n, p):
    X, signal, rng = features(n, p)
    return X, signal + rng.standard_t(3, n) / 2


def huber(size):
    X, y = heavy_tailed(rows_at(500_000, size), 50)
    peer = lambda: linear_model.HuberRegressor(alpha=0, max_iter=1000).fit(X, y)
    delta = 1.35 * peer().scale_  # It fits a scale too; at that scale the optimum is the same.
    A, w = np.c_[X, np.ones(len(X))], np.zeros(51)
    for _ in range(60):  # Reweighted least squares.
        weighted = A.T * np.minimum(1, delta / np.abs(y - A @ w))
        w = np.linalg.solve(weighted @ A, weighted @ y)
    return Trial(
        lambda: jaxreg.fit(X, y, loss=jaxreg.Huber(delta)).coef,
        {"HuberRegressor": lambda: peer().coef_},
        w[:-1],
        1e-4,
        bytes_read=X.nbytes,
    )


def median(size):
    X, y = heavy_tailed(rows_at(50_000, size), 20)
    A = np.c_[X, np.ones(len(X))]

    def statsmodels():
        import statsmodels.api as sm

        return sm.QuantReg(y, A).fit(0.5).params[:-1]

    dual = optimize.linprog(-y, A_eq=A.T, b_eq=np.zeros(21), bounds=(-1, 1), method="highs-ipm")
    return Trial(
        lambda: jaxreg.fit(X, y, loss=jaxreg.Quantile(0.5)).coef,
        {"statsmodels": statsmodels},
        -dual.eqlin.marginals[:-1],
        2e-3,
        bytes_read=X.nbytes,
    )


def sparse_signal(n, p):
    X, _, rng = features(n, p)
    return X, X[:, :20] @ rng.standard_normal(20) + 2 * rng.standard_normal(n)


def largest_alpha(X, y):
    return np.abs(X.T @ (y - y.mean())).max() / len(X)


def lasso_cv(size):
    X, y = sparse_signal(rows_at(200_000, size), 100)
    alphas, folds = largest_alpha(X, y) * np.geomspace(1, 1e-3, 100), np.arange(len(X)) % 10

    def sklearn(tol):
        search = linear_model.LassoCV(alphas=alphas, cv=PredefinedSplit(folds), tol=tol)
        return search.fit(X, y).mse_path_.mean(axis=1)

    def ours():
        options = {"penalty": jaxreg.Lasso(), "alphas": alphas, "folds": folds, "scaling": None}
        return 2 * np.asarray(jaxreg.cross_validate(X, y, **options).mean_loss)

    work = {"bytes_read": X.nbytes, "flops": X.size * 101}
    return Trial(ours, {"LassoCV": partial(sklearn, 1e-4)}, sklearn(1e-10), 1e-3, **work)


def wide_lasso(size):
    X, y = sparse_signal(500, rows_at(20_000, size))
    X, alpha = np.asfortranarray(X), largest_alpha(X, y) / 10

    def peer(library, tol):
        return __import__(library).Lasso(alpha=alpha, tol=tol).fit(X, y).coef_

    sklearn = lambda tol: linear_model.Lasso(alpha, tol=tol, max_iter=100_000).fit(X, y).coef_
    return Trial(
        lambda: jaxreg.fit(X, y, penalty=jaxreg.Lasso(alpha), scaling=None).coef,
        {
            "celer": partial(peer, "celer", 1e-8),
            "skglm": partial(peer, "skglm", 1e-7),
            "scikit-learn": partial(sklearn, 1e-8),
        },
        sklearn(1e-13),
        1e-6,
        bytes_read=X.nbytes,
    )


def probe(size):
    n, p, k = (50_000, 512, 100) if size == 1 else (2000, 32, 10)
    X, _, rng = features(n, p, np.float32)
    X -= X.mean(axis=0)  # Or scikit-learn takes a thousand steps.
    y = (X @ rng.standard_normal((p, k)) * 2 / p**0.5 + rng.gumbel(size=(n, k))).argmax(axis=1)
    alpha = 1e-3

    def sklearn(X, tol):
        peer = linear_model.LogisticRegression(C=1 / (alpha * n), tol=tol, max_iter=2000)
        return peer.fit(X, y).coef_.T

    options = {"loss": jaxreg.Multinomial(), "penalty": jaxreg.Ridge(alpha), "scaling": None}
    return Trial(
        lambda: jaxreg.fit(X, y, **options).coef,
        {"scikit-learn": partial(sklearn, X, 1e-5)},
        sklearn(X.astype(np.float64), 1e-7),
        1e-2,
        "float32",
    )


ROWS = [
    Row("lasso-cv", "Lasso, 100 α, 10 folds, 200k×100", lasso_cv),
    Row("lasso-wide", "Lasso, 500×20,000", wide_lasso),
    Row("logistic", "Logistic, 500k×50", partial(glm, "binomial")),
    Row("logistic-170", "Logistic, 90k×170", partial(glm, "binomial", n=90_000, p=170)),
    Row("poisson", "Poisson, 500k×50", partial(glm, "poisson")),
    Row("huber", "Huber, 500k×50", huber),
    Row("median", "Median regression, 50k×20", median),
    Row("probe", "100 classes, 50k×512, float32", probe),
]
