"""Least squares, and predicting and scoring with it."""

from functools import partial

import numpy as np

import jaxreg

from .trials import Row, Trial, least_squares, regression, rows_at


def sklearn_ols(X, y, weights=None):
    from sklearn.linear_model import LinearRegression

    return LinearRegression().fit(X, y, weights)


def peers(X, y, weights=None):
    def cholesky():
        from sklearn.linear_model import Ridge

        return Ridge(0.0, solver="cholesky").fit(X, y, weights).coef_

    def intelex():
        from sklearnex.linear_model import LinearRegression

        return LinearRegression().fit(X, y, weights).coef_

    return {
        "scikit-learn": lambda: sklearn_ols(X, y, weights).coef_,
        "scikit-learn Cholesky": cholesky,
        "intelex": intelex,
    }


def fitting(n, p, size, form="C"):
    n = rows_at(n, size)
    X, y = regression(n, p, np.float32 if form == "float32" else np.float64)
    weights = np.linspace(0.5, 2, n) if form == "weights" else None
    reference, dtype, bytes_read = least_squares(X, y, weights), X.dtype.name, X.nbytes
    if form == "F":
        X = np.asfortranarray(X)
    if form == "frame":
        import pandas as pd

        X = pd.DataFrame(X).add_prefix("x")
    return Trial(
        lambda: jaxreg.fit(X, y, weights=weights).coef,
        peers(X, y, weights),
        reference,
        1e-4 if form == "float32" else 1e-9,
        dtype,
        bytes_read,
        n * p * (p + 1),
    )


def under_jit(n, p, size):
    import jax

    X, y = regression(rows_at(n, size), p, np.float32)
    compiled, on_device = jax.jit(lambda X, y: jaxreg.fit(X, y).coef), jax.device_put((X, y))
    work = X.nbytes, len(X) * p * (p + 1)
    ours = partial(compiled, *on_device)
    return Trial(ours, peers(X, y), least_squares(X, y), 1e-4, "float32", *work)


def applying(verb, n, p, size):
    X, y = regression(max(rows_at(n, size), 300), p)
    model, peer = jaxreg.fit(X, y), sklearn_ols(X, y)
    X, y = X[:n], y[:n]
    predicted = X @ peer.coef_ + peer.intercept_
    if verb == "predict":
        contenders = lambda: jaxreg.predict(model, X), {"scikit-learn": lambda: peer.predict(X)}
        return Trial(*contenders, predicted, bytes_read=X.nbytes)
    contenders = lambda: jaxreg.score(model, X, y).r2, {"scikit-learn": lambda: peer.score(X, y)}
    return Trial(*contenders, 1 - np.mean((y - predicted) ** 2) / y.var(), bytes_read=X.nbytes)


def with_robust_errors(size):
    X, y = regression(rows_at(500_000, size), 50)

    def statsmodels():
        import statsmodels.api as sm

        return sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC1").bse

    A = np.c_[np.ones(len(X)), X]
    bread = np.linalg.inv(A.T @ A)
    scores = A * (y - A @ (bread @ (A.T @ y)))[:, None]
    variance = np.diag(bread @ (scores.T @ scores) @ bread) * len(A) / (len(A) - 51)
    return Trial(
        lambda: jaxreg.summarize(jaxreg.fit(X, y), X, y, cov="HC1").table["stderr"],
        {"statsmodels": statsmodels},
        np.sqrt(variance),
        bytes_read=2 * X.nbytes,
        flops=2 * X.size * 51,
    )


ROWS = [
    Row("ols-4Mx8", "Least squares, 4M×8", partial(fitting, 4_000_000, 8)),
    Row("ols-2Mx32", "Least squares, 2M×32", partial(fitting, 2_000_000, 32)),
    Row("ols-1Mx100", "Least squares, 1M×100", partial(fitting, 1_000_000, 100)),
    Row("ols-100kx500", "Least squares, 100k×500", partial(fitting, 100_000, 500)),
    Row("ols-270x6", "Least squares, 270×6", partial(fitting, 270, 6)),
    *(
        Row(
            f"ols-{form}",
            f"Least squares, 1.5M×21, {title}",
            partial(fitting, 1_500_000, 21, form=form),
        )
        for form, title in [
            ("C", "C order"),
            ("F", "Fortran order"),
            ("frame", "frame"),
            ("float32", "float32"),
            ("weights", "weights"),
        ]
    ),
    Row("ols-jit", "Least squares, 1.5M×21, float32 under jit", partial(under_jit, 1_500_000, 21)),
    Row(
        "ols-frame-29",
        "Least squares, 1.2M×29, frame",
        partial(fitting, 1_200_000, 29, form="frame"),
    ),
    Row("hc1", "Least squares with HC1 errors, 500k×50", with_robust_errors),
    Row("predict-1", "predict, 1×21", partial(applying, "predict", 1, 21)),
    Row("predict-300", "predict, 300×21", partial(applying, "predict", 300, 21)),
    Row("predict-3k", "predict, 3,000×21", partial(applying, "predict", 3000, 21)),
    Row("predict-2M", "predict, 2M×21", partial(applying, "predict", 2_000_000, 21)),
    Row("score-300", "score, 300×21", partial(applying, "score", 300, 21)),
    Row("score-2M", "score, 2M×21", partial(applying, "score", 2_000_000, 21)),
]
