"""Sparse X, generated like the TF-IDF of a corpus: rows and columns are both skewed."""

import warnings
from functools import partial

import numpy as np
from scipy import sparse, special
from sklearn import linear_model

import jaxreg

from .trials import SEED, Row, Trial, rows_at


def corpus(n, p):
    """About 45 values in a row, and a signal of deviation 1 from a twentieth of the columns."""
    rng = np.random.default_rng(SEED)
    lengths = np.maximum(rng.lognormal(3.55, 0.8, n).astype(int), 1)
    ranks = np.exp(rng.uniform(np.log(10), np.log(p + 10), lengths.sum())) - 10
    columns = rng.permutation(p).astype(np.int32)[ranks.astype(int)]
    pointers = np.append(0, lengths.cumsum()).astype(np.int32)
    X = sparse.csr_matrix((rng.exponential(size=len(columns)), columns, pointers), (n, p))
    X.sum_duplicates()
    X.data /= np.repeat(np.sqrt(np.ravel(X.multiply(X).sum(axis=1))), np.diff(X.indptr))
    signal = X @ (rng.normal(size=p) * (rng.random(p) < 0.05))
    return X, signal / signal.std(), rng


def penalised(kind, p, size):
    """Each contender's answer is its objective. A peer's tolerance is just tight enough."""
    X, signal, rng = corpus(n := rows_at(200_000, size), rows_at(p, size))
    y, loss, alpha = signal + rng.normal(size=n), jaxreg.Squared(), 1 / n
    if kind == "logistic":
        y, loss = (2 * signal + rng.logistic(size=n) > 0) * 1.0, jaxreg.Logistic()
    elif kind == "lasso":
        alpha = np.abs(X.T @ (y - y.mean())).max() / n / 1000
    penalty = (jaxreg.Lasso if kind == "lasso" else jaxreg.Ridge)(alpha)

    def objective(coef, intercept):
        coef, linear = np.ravel(coef), X @ np.ravel(coef) + intercept
        losses = np.logaddexp(0, linear) - y * linear if loss.classifies else (linear - y) ** 2 / 2
        return losses.mean() + alpha * (np.abs(coef).sum() if kind == "lasso" else coef @ coef / 2)

    def ours():
        model = jaxreg.fit(X, y, loss=loss, penalty=penalty, scaling=None)
        return objective(model.coef, model.intercept)

    def peer(make):
        model = make().fit(X, y)
        return objective(model.coef_, model.intercept_)

    makers = {
        "ridge": {
            f"scikit-learn {name}": partial(linear_model.Ridge, 1, solver=name, tol=tol)
            for name, tol in (("lsqr", 1e-6), ("sparse_cg", 1e-5))
        },
        "logistic": {
            "scikit-learn newton-cg": partial(
                linear_model.LogisticRegression, solver="newton-cg", tol=1e-7
            )
        },
        # Here scikit-learn's lasso takes eight times as long as skglm's, and celer's over thirty.
        "lasso": {"skglm": lambda: __import__("skglm").Lasso(alpha, tol=1e-8)},
    }[kind]
    peers = {name: partial(peer, make) for name, make in makers.items()}
    if kind == "lasso" and size < 1:
        return Trial(
            ours, {}, peer(partial(linear_model.Lasso, alpha, tol=1e-10, max_iter=10**5)), 1e-8
        )
    return Trial(ours, peers, next(iter(peers.values()))(), 1e-8 if size == 1 else 1e-6)


def epoch(batch_size, size):
    """The answer is the log loss after one epoch, which the order of the rows hardly changes."""
    X, signal, rng = corpus(n := rows_at(200_000, size), rows_at(1_000_000, size))
    y, rate = (2 * signal + rng.logistic(size=n) > 0) * 1.0, 0.01
    solver = jaxreg.GradientDescent(rate * batch_size, batch_size=batch_size, epochs=1)

    def log_loss(coef, intercept):
        return -special.log_expit((2 * y - 1) * (X @ np.ravel(coef) + intercept)).mean()

    def ours():
        model = jaxreg.fit(X, y, loss=jaxreg.Logistic(), solver=solver, key=SEED, scaling=None)
        return log_loss(model.coef, model.intercept)

    def theirs():
        options = {"max_iter": 1, "tol": None, "learning_rate": "constant", "random_state": SEED}
        model = linear_model.SGDClassifier("log_loss", penalty=None, eta0=rate, **options).fit(X, y)
        return log_loss(model.coef_, model.intercept_)

    with warnings.catch_warnings(action="ignore"):
        return Trial(ours, {"SGDClassifier": theirs}, theirs(), 0.05)


ROWS = [
    *(
        Row(
            f"sparse-{kind}",
            f"Sparse {kind}, 200k×100k, 9M values",
            partial(penalised, kind, 100_000),
        )
        for kind in ("ridge", "lasso", "logistic")
    ),
    Row("sparse-wide", "Sparse logistic, 200k×1M", partial(penalised, "logistic", 1_000_000)),
    Row("sparse-epoch", "A sparse epoch at batch 128, 200k×1M", partial(epoch, 128)),
]
