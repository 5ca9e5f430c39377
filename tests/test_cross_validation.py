import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import linear_model, metrics, model_selection
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import regression

import jaxreg
from jaxreg import Ridge, cross_validate, fit, predict

X, y = regression(200, 6, noise=3)
FOLDS = np.arange(200) % 7 % 3
SPLITS = model_selection.PredefinedSplit(FOLDS)
ALPHAS = [1.0, 0.5, 0.2, 0.05, 0.01]


def plain_loop(frame, y, weights, **options):
    """The pooled held-out loss at each alpha."""
    losses = np.empty((len(y), len(ALPHAS)))
    for held in (fold == FOLDS for fold in range(3)):
        for i, alpha in enumerate(ALPHAS):
            model = fit(
                frame[~held], y[~held], penalty=Ridge(alpha), weights=weights[~held], **options
            )
            losses[held, i] = half_square(y[held], predict(model, frame[held], unseen="average"))
    return np.average(losses, axis=0, weights=weights)


def half_square(y, mean):
    return (y - mean) ** 2 / 2


def test_matches_scikit_learn():
    cv = cross_validate(X, y, alphas=ALPHAS, folds=FOLDS, scaling=None)
    peer = linear_model.LassoCV(alphas=ALPHAS, cv=SPLITS, tol=1e-14).fit(X, y)
    np.testing.assert_allclose(cv.fold_loss, peer.mse_path_.T / 2)
    shares = np.bincount(FOLDS) / 200
    mean = peer.mse_path_ @ shares / 2
    stderr = np.sqrt((peer.mse_path_ / 2 - mean[:, None]) ** 2 @ shares / 2)
    best = mean.argmin()
    np.testing.assert_allclose([cv.mean_loss, cv.stderr], [mean, stderr])
    assert cv.best_alpha == ALPHAS[best]
    assert cv.alpha_1se == ALPHAS[(mean <= mean[best] + stderr[best]).argmax()]
    refit = linear_model.Lasso(cv.best_alpha, tol=1e-14).fit(X, y)
    np.testing.assert_allclose(cv.model.coef, refit.coef_)


@pytest.mark.parametrize("missing", ["raise", "impute"])
def test_nothing_leaks_through_scaling_gaps_or_levels(missing):
    kinds = np.array(list("bcd"))[np.arange(200) % 3]
    kinds[[1, 8]] = "a"  # In one fold only.
    frame = pd.DataFrame({"u": X[:, 0] * (1 + 5 * FOLDS), "kind": kinds, "base": X[:, 1]})
    if missing == "impute":
        frame.loc[::5, "u"], frame.loc[2, "kind"] = np.nan, None
    options = {"missing": missing, "offset": "base", "scaling": "minmax"}
    target, weights = y + 4 * (kinds == "c"), 1.0 * (np.arange(200) % 4 + (kinds == "a"))
    cv = cross_validate(
        frame, target, penalty=Ridge(), alphas=ALPHAS, folds=FOLDS, weights=weights, **options
    )
    expected = plain_loop(frame, target, weights, **options)
    np.testing.assert_allclose(cv.mean_loss, expected, rtol=1e-10)


def test_other_losses_equal_a_loop_over_scikit_learn():
    counts = np.random.default_rng(0).poisson(np.exp(y / 4)) + 1.0
    # With weights, the fit on all rows shares the folds' program.
    options = {"loss": jaxreg.Poisson(), "penalty": Ridge(), "weights": np.ones(200)}
    cv = cross_validate(X, counts, alphas=ALPHAS, folds=FOLDS, **options)
    for alpha, loss in zip(ALPHAS, cv.mean_loss, strict=True):
        peer = linear_model.PoissonRegressor(alpha=alpha, solver="newton-cholesky", tol=1e-12)
        mean = model_selection.cross_val_predict(
            make_pipeline(StandardScaler(), peer), X, counts, cv=SPLITS
        )
        assert loss == pytest.approx(metrics.mean_poisson_deviance(counts, mean) / 2, rel=1e-7)


def test_held_out_loss_of_a_close_fit_keeps_its_digits():
    exact, alphas = X @ np.arange(1.0, 7), np.array(ALPHAS) * 1e-6
    cv = cross_validate(X, exact, alphas=alphas, folds=FOLDS, scaling=None)
    held = FOLDS == 0
    peer = linear_model.Lasso(alphas[0], tol=0, max_iter=2000)
    with pytest.warns(UserWarning, match="converge"):
        peer.fit(X[~held], exact[~held])
    expected = half_square(exact[held], peer.predict(X[held])).mean()
    np.testing.assert_allclose(cv.fold_loss[0, 0], expected, rtol=1e-4)


@given(count=st.integers(2, 12), key=st.integers(0, 2**32 - 1))
def test_drawn_folds_are_balanced_and_follow_the_key(count, key):
    first, again, other = (
        cross_validate(X, y, alphas=ALPHAS, folds=count, key=k, scaling=None).folds
        for k in (key, key, key ^ 1)
    )
    assert np.bincount(first).tolist() == [len(range(i, 200, count)) for i in range(count)]
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.slow
def test_rare_classes_are_spread_or_refused():
    labels, loss = np.repeat(["a", "b", "c"], [180, 18, 2]), jaxreg.Multinomial()
    folds = cross_validate(X, labels, loss=loss, alphas=[0.1], folds=3, key=0).folds
    assert np.ptp(pd.crosstab(labels, folds).to_numpy(), axis=1).max() <= 1
    with pytest.raises(ValueError, match="class 'c' has 1 row"):
        cross_validate(X[:-1], labels[:-1], loss=loss, key=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "pass a key"),
        ({"folds": 1, "key": 0}, "from 2 up"),
        ({"folds": FOLDS[1:]}, "each of the 200 rows"),
        ({"folds": 0 * FOLDS}, "one fold"),
    ],
)
def test_bad_folds_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        cross_validate(X, y, **options)
