"""Intervals for new rows come from the model alone, and are those of statsmodels."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxreg
from jaxreg import fit, predict_interval


def generated(seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 3)) * [1, 10, 0.1] + [3, -20, 1]
    y = X @ [0.5, 0.02, -2] + 4 + rng.normal(size=60)
    return X[:50], y[:50], rng.integers(0, 4, 50).astype(float), X[50:] * 1.5


def ones_and(X):
    return np.column_stack([np.ones(len(X)), X])


def assert_agrees(found, result, design, level=0.95, **options):
    expected = result.get_prediction(np.asarray(design, float), **options).summary_frame(1 - level)
    assert_allclose(found, expected, rtol=1e-9, atol=1e-11)


@given(st.integers(0, 1000), st.floats(0.5, 0.999))
def test_both_intervals(seed, level):
    X, y, _, new = generated(seed)
    found = predict_interval(pickle.loads(pickle.dumps(fit(X, y))), new, level=level)
    assert list(found) == ["prediction", "stderr", "mean_lower", "mean_upper", "lower", "upper"]
    assert_agrees(found, sm.OLS(y, ones_and(X)).fit(), ones_and(new), level)


@pytest.mark.parametrize("scaling", [None, "minmax"])
def test_the_scaling_does_not_matter(scaling):
    X, y, _, new = generated()
    found = predict_interval(fit(X, y, scaling=scaling), new)
    assert_agrees(found, sm.OLS(y, ones_and(X)).fit(), ones_and(new))


def test_weights_that_are_precisions():
    X, y, w, new = generated()
    model, result = fit(X, y, weights=w), sm.WLS(y[w > 0], ones_and(X[w > 0]), w[w > 0]).fit()
    for weights in (2, np.linspace(1, 5, 10)):
        found = predict_interval(model, new, weights=weights)
        assert_agrees(found, result, ones_and(new), weights=weights * np.ones(10))
    with pytest.raises(ValueError, match="The fit had weights"):
        predict_interval(model, new)
    with pytest.raises(ValueError, match="negative"):
        predict_interval(model, new, weights=-np.ones(10))


def test_weights_that_are_counts():
    X, y, w, new = generated()
    found = predict_interval(fit(X, y, weights=w), new, weights_are="count")
    X, y = (np.repeat(values, w.astype(int), axis=0) for values in (X, y))
    assert_agrees(found, sm.OLS(y, ones_and(X)).fit(), ones_and(new))


@pytest.mark.parametrize("intercept", [True, False])
def test_a_frame_with_many_levels_goes_by_name(intercept):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(1, 2, (300, 4)), range(1000, 1300), ["x", "y", "w", "o"])
    frame["g"] = [f"g{row % 70:02}" for row in range(300)]
    model = fit(frame, "y", weights="w", offset="o", intercept=intercept)
    design = ones_and(pd.get_dummies(frame[["x", "g"]], drop_first=intercept, dtype=float))
    design, new = design[:, 1 - intercept :], frame.iloc[:8, ::-1].drop(columns="y")
    found = predict_interval(model, new)
    assert found.index.equals(new.index)
    assert_allclose(predict_interval(model, new.iloc[3].to_dict()), found[3:4], rtol=1e-12)
    found[found.columns.drop("stderr")] -= new[["o"]].to_numpy()
    result = sm.WLS((frame.y - frame.o).to_numpy(), design, frame.w.to_numpy()).fit()
    assert_agrees(found, result, design[:8], weights=new.w.to_numpy())


@pytest.mark.parametrize("third", [lambda x: 2 * x + 273.15, lambda x: 0 * x + 0.7])
def test_rows_that_break_a_dependence_get_no_limits(third):
    X, y, _, new = generated()
    X[:, 2], new[1:, 2] = third(X[:, 0]), third(new[1:, 0])
    with pytest.warns(jaxreg.RankWarning):
        model = fit(X, y)
    with pytest.warns(jaxreg.RankWarning, match=r"1 row\(s\), such as row 0"):
        found = predict_interval(model, new)
    assert found.iloc[0].isna().tolist() == [False] + [True] * 5
    assert_agrees(found[1:], sm.OLS(y, ones_and(X[:, :2])).fit(), ones_and(new[1:, :2]))


def test_one_row_no_rows_and_a_bad_row():
    X, y, _, new = generated()
    model = fit(X, y)
    assert_allclose(predict_interval(model, new[0]), predict_interval(model, new)[:1], rtol=1e-12)
    assert predict_interval(model, new[:0]).shape == (0, 6)
    new[4, 1] = np.nan
    with pytest.raises(ValueError, match="row 4, column 1"):
        predict_interval(model, new)


def test_models_that_cannot_give_intervals():
    X, y, _, new = generated()
    descent = jaxreg.GradientDescent(learning_rate=0.1, steps=5)
    for model, message in [
        (fit(X, y, solver=descent), "solver=None"),
        (fit(X[:4], y[:4]), "no degrees of freedom"),
    ]:
        with pytest.raises(ValueError, match=message):
            predict_interval(model, new)


def test_one_number_is_a_row():
    model = jaxreg.fit([0, 1, 2], [0, 2, 1])
    assert jaxreg.predict_interval(model, 3.0)["prediction"].tolist() == pytest.approx([2])


def test_a_feature_that_is_also_the_exposure_needs_that_held_fixed():
    rows = pd.DataFrame({"people": [1.0, 2, 3, 4], "y": [2, 3, 9, 14]})
    model = jaxreg.fit(rows, "y ~ people + offset(log(people))", loss=jaxreg.Poisson())
    with pytest.raises(ValueError, match="also makes the offset"):
        jaxreg.marginal_effects(model, rows)
    found = jaxreg.marginal_effects(model, rows, offset=np.log(rows["people"]))
    assert found["effect"].tolist() == pytest.approx([model.coef[0] * rows["y"].mean()])
