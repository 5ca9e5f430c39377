"""Gradient descent. Peers draw other batches, so the answers agree only to the noise of descent."""

from functools import partial

import jax
import numpy as np
import pandas as pd

import jaxreg

from .trials import SEED, Row, Trial, least_squares, regression, rows_at


def standardized(n, p, dtype=np.float64):
    return tuple((a - a.mean(axis=0)) / a.std(axis=0) for a in regression(n, p, dtype))


def numpy_loop(X, y, rate, batches):
    """The textbook update, from zero, with an intercept."""
    coef, intercept = np.zeros(X.shape[1]), 0.0
    for batch in batches:
        x = X[batch]
        G = (x @ coef + intercept - y[batch]) / len(x)
        coef, intercept = coef - rate * (x.T @ G), intercept - rate * G.sum()
    return coef


def full_batch(size):
    X, y = standardized(270, 6)
    solver = jaxreg.GradientDescent(0.001, steps=10_000)

    def matrix_recipe():
        coef, history = np.zeros(6), []
        for _ in range(10_000):
            residual = X @ coef - y
            history.append(np.mean(residual**2))
            coef -= 0.001 * (X.T @ (residual / len(X)))
        return coef

    return Trial(
        lambda: jaxreg.fit(X, y, solver=solver, intercept=False).coef,
        {"NumPy loop": matrix_recipe},
        matrix_recipe(),
    )


def epoch(batch_size, size, from_frame=False):
    X, y = standardized(rows_at(1_000_000, size, 100_000), 32)
    rate = 1e-4
    solver = jaxreg.GradientDescent(rate * batch_size, batch_size=batch_size, epochs=1)

    given = pd.DataFrame(X).add_prefix("x") if from_frame else X

    def sgd_regressor():
        from sklearn.linear_model import SGDRegressor

        options = {"max_iter": 1, "tol": None, "learning_rate": "constant", "random_state": SEED}
        return SGDRegressor(penalty=None, eta0=rate, **options).fit(given, y).coef_

    def loop():
        order = np.random.default_rng(SEED).permutation(len(X))
        return numpy_loop(
            np.ascontiguousarray(given), y, rate * batch_size, order.reshape(-1, batch_size)
        )

    return Trial(
        lambda: jaxreg.fit(given, y, solver=solver, key=SEED).coef,
        {"SGDRegressor": sgd_regressor} | ({"NumPy loop": loop} if batch_size > 1 else {}),
        least_squares(X, y),
        0.05,
        bytes_read=X.nbytes,
    )


RECIPE = {"learning_rate": 0.001, "steps": 10_000, "batch_size": 5, "sampling": "subset"}


def recipe_over_seeds(X, y, count):
    """The mean coefficients of the mini-batch recipe over `count` seeds."""
    solver = jaxreg.GradientDescent(**RECIPE)
    sweep = jax.jit(jax.vmap(lambda key: jaxreg.fit(X, y, solver=solver, key=key).coef))
    keys = jax.random.split(jax.random.key(SEED), count)
    return lambda: np.asarray(sweep(keys)).mean(axis=0)


def recipe_expected(X, y):
    """Averaged over seeds, the recipe takes the full-batch steps."""
    return numpy_loop(X, y, RECIPE["learning_rate"], [slice(None)] * RECIPE["steps"])


def seeds(size):
    X, y = standardized(11, 3)
    count = rows_at(256, size, 8)
    sweep = recipe_over_seeds(X, y, count)

    def ours():
        with jax.enable_x64(True):
            return sweep()

    def one_seed():
        rng = np.random.default_rng(SEED)
        return numpy_loop(X, y, 0.001, (rng.choice(11, 5, replace=False) for _ in range(10_000)))

    peers = {"NumPy loop": one_seed}
    return Trial(ours, peers, recipe_expected(X, y), 0.05, repeats_peer={"NumPy loop": count})


ROWS = [
    Row("descent-full", "10,000 full-batch steps, 270×6", full_batch),
    Row("descent-1", "An epoch at batch 1, 1M×32", partial(epoch, 1)),
    Row("descent-32", "An epoch at batch 32, 1M×32", partial(epoch, 32)),
    Row("descent-frame", "The same from a frame", partial(epoch, 32, from_frame=True)),
    Row("descent-seeds", "256 seeds of the mini-batch recipe", seeds),
]
