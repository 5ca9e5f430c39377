"""`track=True`, picking one fit of many, and the pictures of a descent."""

from dataclasses import replace

import jax
import numpy as np
import optax
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from support import least_squares, regression

import jaxreg
from jaxreg import GradientDescent, fit, plot

X, y = regression(60, 3)
SOLVER = GradientDescent(0.05, batch_size=8, steps=20, record_every=5, track=True)


def scaled_mse(coef, intercept):
    return ((coef @ X.T + np.asarray(intercept)[..., None] - y) ** 2).mean(axis=-1) / y.var()


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.mark.slow(keep=1)
@pytest.mark.parametrize(
    "changes", [{}, {"batch_size": None}, {"optimizer": optax.adam}, {"learning_rate": None}]
)
@pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
def test_each_record_is_the_model_after_that_many_steps(changes):
    solver = replace(SOLVER, **changes)
    path = fit(X, y, solver=solver, key=1).info.path
    assert path.coef.shape == (5, 3)
    for j in range(5):
        short = fit(X, y, solver=replace(solver, steps=5 * j), key=1)
        assert_allclose(path.coef[j], short.coef, rtol=1e-12)
        assert_allclose(path.intercept[j], short.intercept, rtol=1e-12)


def test_a_full_batch_path_is_that_of_the_recipe():
    Z, w = (X - X.mean(axis=0)) / X.std(axis=0), np.zeros(3)
    model = fit(X, np.c_[y, y], solver=GradientDescent(0.1, steps=7, track=True))
    for coef in model.info.path.coef:
        assert_allclose(coef[:, 1] * X.std(axis=0) / y.std(), w, atol=1e-13)
        w = w - 0.1 * Z.T @ (Z @ w - (y - y.mean()) / y.std()) / len(y)
    assert fit(X, y, solver=GradientDescent(0.1, steps=7)).info.path is None


@pytest.mark.parametrize("first", [0, 7, 10])
def test_a_path_runs_on_through_saving_and_resuming(first, tmp_path):
    jaxreg.save(fit(X, y, solver=replace(SOLVER, steps=first), key=1), tmp_path / "part")
    rest = fit(
        X, y, solver=replace(SOLVER, steps=20 - first), resume=jaxreg.load(tmp_path / "part")
    )
    whole = fit(X, y, solver=SOLVER, key=1)
    assert_array_equal(rest.info.path.coef, whole.info.path.coef)
    assert_array_equal(rest.info.history, whole.info.history)


def test_one_fit_of_a_sweep_is_the_run_with_its_key(x64):
    models = jax.vmap(lambda key: fit(X, y, solver=replace(SOLVER, steps=12), key=key))(
        np.arange(3)
    )
    assert (len(models), len(list(models)), len(models[1:])) == (3, 3, 2)
    whole = fit(X, y, solver=SOLVER, key=2)
    assert_allclose(models[-1].info.path.coef, whole.info.path.coef[:3], rtol=1e-10)
    rest = jax.vmap(lambda part: fit(X, y, solver=replace(SOLVER, steps=8), resume=part))(models)
    assert_allclose(rest[2].info.path.coef[:5], whole.info.path.coef, rtol=1e-10)
    assert_allclose(fit(X, y, solver=replace(SOLVER, steps=8), resume=models[2]).coef, whole.coef)
    with pytest.raises(IndexError):
        models[3]
    with pytest.raises(TypeError, match="one fit"):
        whole[0]


def test_at_batch_1_the_curve_estimates_the_true_loss(ax):
    solver = GradientDescent(0.01, batch_size=1, steps=600, track=True)
    models = jax.vmap(lambda key: fit(X, y, solver=solver, key=key))(np.arange(32))
    true = scaled_mse(*map(np.asarray, models.info.path))
    plot.loss_curves(models, ax=ax)
    plot.loss_curves(models, X=X, y=y, ax=ax)
    estimate, optimum, exact, again = ax.lines
    assert_allclose(estimate.get_ydata()[300:], true.mean(axis=0)[300:600], rtol=0.1)
    assert_allclose(exact.get_ydata(), np.median(true, axis=0)[exact.get_xdata()], rtol=1e-4)
    for line in (optimum, again):
        assert_allclose(line.get_ydata(), scaled_mse(*least_squares(X, y)), rtol=1e-4)


def test_paths_lie_over_the_contours_of_the_loss(ax):
    runs = {
        size: fit(X, y, solver=replace(SOLVER, batch_size=size, steps=400), key=0)
        for size in (None, 8)
    }
    plot.descent_path(runs, X, y, ["x2", 0], ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("coefficient of x2", "coefficient of x0")
    assert_allclose(ax.lines[1].get_xydata(), runs[8].info.path.coef[:, [2, 0]])
    ring = ax.collections[0].get_paths()[4].vertices
    coef = np.c_[ring[:, 1], np.full(len(ring), runs[None].coef[1]), ring[:, 0]]
    assert_allclose(
        scaled_mse(coef, y.mean() - coef @ X.mean(axis=0)), ax.collections[0].levels[4], rtol=0.02
    )
    with pytest.raises(ValueError, match="track=True"):
        plot.descent_path(fit(X, y, solver=GradientDescent(0.1, steps=3)), X, y, ax=ax)
    with pytest.raises(ValueError, match="features must be two of"):
        plot.descent_path(runs, X, y, ["x0", "x9"], ax=ax)
