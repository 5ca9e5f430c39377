"""Generalised linear models reach the optimum that other libraries find. All data is generated."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from optimality import fit, generated, net, standardized, violation
from scipy.special import expit, softmax
from sklearn import linear_model, metrics

import jaxreg
from jaxreg import LBFGS, Gamma, Logistic, Multinomial, Newton, Poisson, Tweedie
from jaxreg._solvers.choice import best_solver
from jaxreg._solvers.problem import Spec

rng, X, LINEAR = generated()
Z, SCALE = standardized(X)
WEIGHTS, OFFSET = rng.integers(0, 4, 300) * 1.0, rng.normal(size=300) / 2
LABELS = (rng.random(300) < expit(LINEAR)) * 1.0
COUNTS = rng.poisson(np.exp(LINEAR)) * 1.0
AMOUNTS = rng.gamma(4, np.exp(LINEAR / 2) / 4)
CLASSES = (np.outer(LINEAR, [1, -1, 0]) + rng.gumbel(size=(300, 3))).argmax(axis=1)
LOG = sm.families.links.Log()


def assert_same(model, coef, intercept):
    """Against a fit to the standardized features."""
    np.testing.assert_allclose((model.coef.T * SCALE).T, coef, atol=1e-6, rtol=0)
    np.testing.assert_allclose(model.intercept + X.mean(0) @ model.coef, intercept, 0, 1e-6)


@pytest.mark.parametrize(
    ("loss", "family", "y", "solver"),
    [
        (Logistic(), sm.families.Binomial(), LABELS, None),
        (Logistic(), sm.families.Binomial(), LABELS, LBFGS()),
        (Logistic(), sm.families.Binomial(), rng.beta(2, 2, 300), None),
        (Poisson(), sm.families.Poisson(), COUNTS, None),
        (Poisson(), sm.families.Poisson(), COUNTS * 1e9, None),
        (Gamma(), sm.families.Gamma(LOG), AMOUNTS * 1e-6, None),
        (Tweedie(1.5), sm.families.Tweedie(LOG, 1.5), AMOUNTS * LABELS, None),
        (Tweedie(3.0), sm.families.Tweedie(LOG, 3.0), AMOUNTS, None),
    ],
)
def test_matches_statsmodels(loss, family, y, solver):
    model = fit(X, y, loss, weights=WEIGHTS, offset=OFFSET, solver=solver)
    peer = sm.GLM(y, sm.add_constant(Z), family, offset=OFFSET, freq_weights=WEIGHTS)
    peer = peer.fit(tol=1e-12, tol_criterion="params")
    assert_same(model, peer.params[1:], peer.params[0])
    assert model.info.loss == pytest.approx(peer.deviance / 2 / WEIGHTS.sum(), rel=1e-9)
    assert (model.info.status, model.info.rank) == (0, 5)
    assert 0 < model.info.steps < 40
    assert 0 <= model.info.gap < 1e-12


@pytest.mark.slow(keep=1)
@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
@pytest.mark.parametrize(
    ("loss", "y", "solver"), [(Logistic(), LABELS, None), (Multinomial(), CLASSES, LBFGS())]
)
def test_penalised_classifiers_match_scikit_learn(loss, y, solver, l1_ratio):
    model = fit(X, y, loss, net(0.03, l1_ratio), solver=solver)
    peer = linear_model.LogisticRegression(
        C=1 / 9, l1_ratio=l1_ratio, solver="saga", tol=1e-12, max_iter=10_000, random_state=0
    ).fit(Z, y)
    assert_same(model, peer.coef_.T.squeeze(), peer.intercept_.squeeze())
    np.testing.assert_array_equal(model.coef == 0, peer.coef_.T.squeeze() == 0)
    assert l1_ratio < 1 or (model.coef == 0).any()


@pytest.mark.parametrize(("power", "y"), [(1.0, COUNTS), (1.5, COUNTS), (2.0, AMOUNTS)])
def test_ridge_with_a_log_link_matches_scikit_learn(power, y):
    model = fit(X, y, Tweedie(power), jaxreg.Ridge(0.1), solver=LBFGS())
    peer = linear_model.TweedieRegressor(
        power=power, alpha=0.1, link="log", solver="newton-cholesky", tol=1e-12
    ).fit(Z, y)
    assert_same(model, peer.coef_, peer.intercept_)


def test_multinomial_matches_statsmodels_and_sums_to_zero():
    model = fit(X, CLASSES, Multinomial())
    against_first = np.pad(
        sm.MNLogit(CLASSES, sm.add_constant(Z)).fit(disp=0).params, ((0, 0), (1, 0))
    )
    centred = against_first - against_first.mean(axis=1, keepdims=True)
    assert_same(model, centred[1:], centred[0])


@given(st.integers(0, 999), st.floats(-5, 0), st.sampled_from([0, 0.5, 1]), st.booleans())
def test_optimality_with_factors_and_bounds(seed, log_alpha, l1_ratio, many):
    rng, X, linear = generated(seed)
    weights, bound = rng.integers(0, 3, 300) * 1.0, rng.choice([0, 0.2, np.inf], (2, 4)) / X.std(0)
    penalty = net(10**log_alpha, l1_ratio, rng.choice([0, 1, 3], 4), -bound[0], bound[1])
    y = (np.outer(linear, [1, -1, 0]) + rng.gumbel(size=(300, 3))).argmax(axis=1)
    if many:
        model = fit(X, y, Multinomial(), penalty, weights=weights, solver=LBFGS())
        assert violation(model, X, lambda at: softmax(at, 1) - np.eye(3)[y], weights) < 1e-7
    else:
        model = fit(X, (y == 0) * 1.0, Logistic(), penalty, weights=weights)
        assert violation(model, X, lambda at: expit(at) - (y == 0), weights) < 1e-7


def test_more_features_than_rows():
    _, X, linear = generated(n=60, p=1100)
    y = (linear > 0) * 1.0
    lasso = jaxreg.Lasso(0.02)
    assert isinstance(best_solver(Spec(Logistic(), lasso, None, True, None, None), *X.shape), LBFGS)
    model = jaxreg.fit(X, y, loss=Logistic(), penalty=lasso, solver=jaxreg.CoordinateDescent())
    assert violation(model, X, lambda at: expit(at) - y) < 1e-7
    assert 0 < np.count_nonzero(model.coef) < 60


def test_coordinate_descent_hands_over_what_newton_would_refuse():
    goal = Spec(Multinomial(5), jaxreg.Lasso(), None, True, None, None)
    with pytest.raises(ValueError, match="Hessian"):
        Newton().full_gram(goal, 60, 3000)
    assert not jaxreg.CoordinateDescent().full_gram(goal, 60, 3000)


@pytest.mark.slow
def test_several_targets_in_float32_with_no_intercept():
    Y = np.c_[COUNTS, 50 * AMOUNTS]
    model = jaxreg.fit(X.astype("f4"), Y.astype("f4"), loss=Poisson(), intercept=False)
    assert model.coef.dtype == np.float32
    assert not model.intercept.any()
    for coef, y in zip(model.coef.T, Y.T, strict=True):
        peer = sm.GLM(y, X / SCALE, sm.families.Poisson()).fit(tol=1e-12)
        np.testing.assert_allclose(coef * SCALE, peer.params, atol=2e-5)


def test_categories_and_a_level_with_only_zeros():
    frame = pd.DataFrame({"x": X[:, 0], "area": np.array(list("abc"))[CLASSES]})
    model = jaxreg.fit(frame, COUNTS, loss=Poisson())
    dummies = sm.add_constant(pd.get_dummies(frame, drop_first=True, dtype=float))
    peer = sm.GLM(COUNTS, dummies, sm.families.Poisson()).fit(tol=1e-12)
    np.testing.assert_allclose([model.intercept, *model.coef], peer.params, rtol=1e-7)
    with pytest.raises(jaxreg.DivergenceError, match="separation"):
        jaxreg.fit(frame, COUNTS * (frame.area != "a").to_numpy(), loss=Poisson())


@pytest.mark.parametrize("options", [{}, {"solver": LBFGS()}, {"penalty": net(0, 1)}])
def test_lost_rank_gives_the_least_norm(options):
    twice = np.c_[X[:, :3], 5 * X[:, 0]]
    with pytest.warns(jaxreg.RankWarning, match="'x0', 'x3'"):
        model = fit(twice, LABELS, Logistic(), **options)
    a, b, c = sm.Logit(LABELS, sm.add_constant(Z[:, :3])).fit(disp=0).params[1:]
    np.testing.assert_allclose(model.coef * twice.std(axis=0), [a / 2, b, c, a / 2], atol=1e-7)
    assert model.info.rank == 4


def test_nearly_dependent_columns():
    powers = np.vander(1 + expit(LINEAR) / 30, 5)[:, :-1]
    basis = np.linalg.qr(np.vander(expit(LINEAR), 5))[0]
    expected = sm.Logit(LABELS, basis).fit(disp=0).predict()
    np.testing.assert_allclose(
        jaxreg.predict(fit(powers, LABELS, Logistic()), powers, offset=0), expected, 1e-5
    )


def test_text_labels_probabilities_and_scores():
    names = np.array(["ash", "elm", "oak"])
    for loss, y in ((Logistic(), names[LABELS.astype(int)]), (Multinomial(), names[CLASSES])):
        model = fit(X, y, loss)
        peer = linear_model.LogisticRegression(C=np.inf, solver="newton-cg", tol=1e-12).fit(Z, y)
        shares = peer.predict_proba(Z)
        assert model.classes == tuple(peer.classes_)
        expected = shares[:, 1] if loss == Logistic() else shares
        np.testing.assert_allclose(jaxreg.predict(model, X, offset=0), expected, atol=1e-7)
        np.testing.assert_array_equal(
            jaxreg.predict(model, X, offset=0, output="label"), peer.predict(Z)
        )
        score = jaxreg.score(model, X, y, offset=0)
        assert score.accuracy == pytest.approx(peer.score(Z, y))
        assert score.deviance == pytest.approx(2 * metrics.log_loss(y, shares))


@pytest.mark.parametrize(
    ("loss", "y", "bad"),
    [
        (Logistic(), LABELS, 1.5),
        (Poisson(), COUNTS, -1),
        (Gamma(), AMOUNTS, 0),
        (Tweedie(3.0), AMOUNTS, 0),
        (Multinomial(3), CLASSES, 3),
    ],
)
def test_a_target_outside_the_domain_is_refused_by_row(loss, y, bad):
    with pytest.raises(ValueError, match="row 17"):
        fit(X, np.where(np.arange(300) == 17, bad, y), loss)


def test_running_out_of_steps_warns():
    with pytest.warns(jaxreg.ConvergenceWarning, match="after 2 steps"):
        model = fit(X, LABELS, Logistic(), solver=Newton(max_steps=2))
    best = fit(X, LABELS, Logistic()).info.loss
    null = metrics.log_loss(LABELS, np.full(300, LABELS.mean()))
    assert model.info.gap == pytest.approx((model.info.loss - best) / null, rel=0.5)


@pytest.mark.parametrize(
    ("loss", "solver", "message"),
    [
        (Poisson(), jaxreg.Exact(), r"use Newton\(\)"),
        (jaxreg.Quantile(), LBFGS(), r"use Newton\(\)"),
        (Multinomial(5000), Newton(), r"use LBFGS\(\)"),
        (Poisson(), Newton(tol=-1.0), "tol"),
        (Poisson(), LBFGS(max_steps=0), "max_steps"),
    ],
)
def test_an_unsuitable_solver_is_refused(loss, solver, message):
    with pytest.raises(ValueError, match=message):
        fit(X, COUNTS, loss, solver=solver)


RARE = np.c_[X[:, :3], np.arange(300) < 3]
TIED = np.c_[X[:, 1:], LINEAR.round()]


@pytest.mark.parametrize(
    ("X", "y", "loss", "options"),
    [
        *(
            (X, y * 1.0, Logistic(), options)
            for X, y in [
                (X, LINEAR > 0),
                (RARE, np.maximum(LABELS, RARE[:, 3])),
                (TIED, np.where(TIED[:, 3] == 0, LABELS, TIED[:, 3] > 0)),
            ]
            for options in [{}, {"solver": LBFGS()}]
        ),
        (RARE, LABELS * (1 - RARE[:, 3]), Logistic(), {"penalty": net(0.1, 1, (1, 1, 1, 0))}),
        (RARE, COUNTS * (1 - RARE[:, 3]), Poisson(), {}),
        (RARE, COUNTS * (1 - RARE[:, 3]), Tweedie(1.5), {}),
        (RARE, np.where(RARE[:, 3], np.arange(300) % 2, CLASSES), Multinomial(), {}),
    ],
)
def test_separation_is_reported(X, y, loss, options):
    with pytest.raises(jaxreg.DivergenceError, match="separation") as caught:
        fit(X, y, loss, **options)
    assert caught.value.model.info.status == jaxreg.Status.DIVERGED | jaxreg.Status.SEPARATED
    assert ("Add a penalty" in str(caught.value)) == ("penalty" not in options)


@pytest.mark.parametrize(
    ("X", "y", "penalty"),
    [
        (X, (LINEAR > 0) ^ (abs(LINEAR) < 0.05), None),
        (np.c_[X[:, :3], np.r_[1e7, Z[1:, 3] + 2 * LABELS[1:]]], np.r_[1, LABELS[1:]], None),
        (X, LINEAR > 0, net(1e-8, 0)),
        (X, LINEAR > 0, net(1e-6, 1)),
        (X, LINEAR > 0, net(0, 0, lower=-30 / SCALE, upper=30 / SCALE)),
    ],
)
def test_strong_but_finite_effects_are_not_separation(X, y, penalty):
    model = fit(X, y * 1.0, Logistic(), penalty)
    assert np.abs(model.coef * X.std(axis=0)).max() > 10
    assert violation(model, X, lambda at: expit(at) - y) < 1e-9


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "far"), [("f8", 1e12), ("f4", 1e6)])
def test_a_far_outlier_does_not_pass_for_separation(dtype, far):
    wild = np.c_[Z[:, :3], np.r_[far, Z[1:, 3] + LABELS[1:]]].astype(dtype)
    with pytest.warns(jaxreg.ConvergenceWarning):
        fit(wild, np.r_[1, LABELS[1:]].astype(dtype), Logistic())
    wild[:, 2], wild[0, 2] = np.arange(300) < 9, 0
    with pytest.raises(jaxreg.DivergenceError, match="separation"):
        fit(wild, np.r_[np.ones(9), LABELS[9:]].astype(dtype), Logistic())


def test_a_tiny_lasso_on_nearly_dependent_columns_warns():
    close = np.c_[Z[:, :3], Z[:, 0] + 1e-7 * Z[:, 3]]
    with pytest.warns(jaxreg.ConvergenceWarning):
        fit(close, LABELS, Logistic(), net(1e-14, 1))
