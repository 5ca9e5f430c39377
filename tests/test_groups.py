import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from support import least_squares, regression

import jaxreg
from jaxreg import Status, fit, fit_groups, predict


def shops(sizes, seed=0):
    rng = np.random.default_rng(seed)
    X, y = regression(sum(sizes), 2, seed)
    shop = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return pd.DataFrame({"shop": shop, "a": X[:, 0], "b": X[:, 1], "y": y + shop * X[:, 0]})


def test_groups_of_any_size_match_least_squares():
    frame = shops([4, 3000, 30, 100])
    groups = fit_groups(frame, "y", by="shop")
    assert list(groups) == [0, 1, 2, 3]
    assert groups.table["n_rows"].tolist() == [4, 3000, 30, 100]
    predicted = predict(groups, frame)
    for shop, rows in frame.groupby("shop"):
        coef, intercept = least_squares(rows[["a", "b"]], rows["y"])
        np.testing.assert_allclose(groups.table.loc[shop, ["a", "b"]], coef)
        np.testing.assert_allclose(groups[shop].intercept, intercept)
        np.testing.assert_allclose(predicted[rows.index], rows[["a", "b"]] @ coef + intercept)


def test_several_keys_and_one_warning_for_lost_rank():
    frame = shops([100, 2, 1]).assign(town="x")
    with pytest.warns(jaxreg.RankWarning, match=r"2 of 3 groups: \('x', 1\), \('x', 2\)") as caught:
        groups = fit_groups(frame, "y", by=["town", "shop"])
    assert len(caught) == 1
    assert groups.table["status"].tolist() == [0, Status.RANK_DEFICIENT, Status.RANK_DEFICIENT]
    few = frame[frame["shop"] > 0]
    np.testing.assert_allclose(groups.predict(few), few["y"])
    assert "x" not in groups
    with pytest.raises(KeyError, match="no group"):
        groups["x", 7]
    with pytest.raises(ValueError, match=r"group \('z', 0\) of row 0 was not in training"):
        groups.predict({"town": "z", "shop": 0, "a": 1, "b": 2})


def test_each_group_has_its_own_levels_and_fills():
    frame = shops([60, 90, 9])
    kinds = np.array(list("pqr"))[np.arange(159) % 3]
    frame["kind"] = np.where((frame["shop"] == 1) & (kinds == "p"), "r", kinds)
    frame["w"] = np.where(frame["shop"] == 2, 0, 1.0 + np.arange(159) % 2)
    frame.loc[::7, "a"] = np.nan
    options = {"weights": "w", "offset": "b", "missing": "impute"}
    with pytest.warns(jaxreg.ConvergenceWarning, match="no usable rows.* 1 of 3 groups: 2"):
        groups = fit_groups(frame, "y", by="shop", **options)
    assert np.isnan(groups[2].coef).all()
    assert groups.table.loc[1, ["kind[q]", "kind[r]"]].isna().tolist() == [True, False]
    rows = frame[frame["shop"] == 1]
    alone, model = fit(rows.drop(columns="shop"), "y", **options), groups[1]
    assert model.feature_names == alone.feature_names == ("a", "kind[r]")
    assert (model.info.status, model.info.rank) == (0, 3)
    np.testing.assert_allclose(model.coef, alone.coef)
    roots = model.covariance.root, alone.covariance.root
    np.testing.assert_allclose(*(root @ root.T for root in roots))
    new = frame.assign(shop=1, kind=kinds)
    expected = predict(alone, new, unseen="average")
    np.testing.assert_allclose(groups.predict(new, unseen="average"), expected)
    np.testing.assert_allclose(predict(model, new, unseen="average"), expected)
    with pytest.raises(ValueError, match="'p' in row 0, a level that its group did not have"):
        groups.predict(new)


@pytest.mark.slow
def test_a_separated_group_does_not_spoil_the_others():
    frame = shops([100, 40])
    noise = 4 * np.random.default_rng(1).normal(size=140) * (frame["shop"] == 0)
    frame["y"] = np.where(frame["a"] + noise > frame["a"].median(), "yes", "no")
    with pytest.warns(jaxreg.ConvergenceWarning, match="give y away.* 1 of 2 groups: 1"):
        groups = fit_groups(frame, "y", by="shop", loss=jaxreg.Logistic())
    good = frame["shop"] == 0
    residual = (frame["y"] == "yes") - groups.predict(frame)
    np.testing.assert_allclose(residual[good] @ frame.loc[good, ["a", "b"]], 0, atol=1e-6)
    assert residual[~good].isna().all()
    assert set(groups.predict(frame[good], output="label")) == {"yes", "no"}


@pytest.mark.slow
def test_many_classes_match_scikit_learn_and_a_group_that_lacks_one_fails():
    frame = shops([100, 90, 40])
    scores = np.outer(frame["a"], [0.3, 0, -0.3]) + np.random.default_rng(1).gumbel(size=(230, 3))
    frame["y"] = np.array(list("pqr"))[(scores - scores.mean(axis=0)).argmax(axis=1)]
    frame.loc[(frame["shop"] == 2) & (frame["y"] == "r"), "y"] = "q"
    with pytest.warns(jaxreg.ConvergenceWarning, match="1 of 3 groups: 2"):
        groups = fit_groups(frame, "y", by="shop", loss=jaxreg.Multinomial())
    assert np.isnan(groups[2].coef).all()
    for shop in 0, 1:
        rows = frame[frame["shop"] == shop]
        peer = LogisticRegression(C=np.inf, solver="newton-cg", tol=1e-12)
        peer.fit(features := rows[["a", "b"]], rows["y"])
        np.testing.assert_allclose(groups.predict(rows), peer.predict_proba(features), atol=1e-7)
        np.testing.assert_array_equal(groups.predict(rows, output="label"), peer.predict(features))
        np.testing.assert_allclose(groups.table.loc[shop, "b:r"], peer.coef_[2, 1], atol=1e-7)


def test_new_sizes_and_counts_do_not_compile_again(compilations):
    fit_groups(shops([100, 20] + [8] * 300), "y", by="shop")  # Some small ones need refining.
    compilations.clear()
    fit_groups(shops([70, 9, 120] * 100), "y", by="shop")
    assert compilations == []


def test_bad_input_is_named():
    frame = shops([100, 20])
    with pytest.raises(ValueError, match="no column 'store'"):
        fit_groups(frame, "y", by="store")
    with pytest.raises(ValueError, match="row 5, column 'a'"):
        fit_groups(frame.assign(a=frame["a"].mask(frame.index == 5)), "y", by="shop")
    frame["shop"] = frame["shop"].mask(frame.index == 5)
    with pytest.raises(ValueError, match="by has a missing value in row 5"):
        fit_groups(frame, "y", by="shop")
    assert fit_groups(frame, "y", by="shop", missing="drop").table["n_rows"].sum() == 119


def test_a_glm_of_a_group_that_lacks_a_level_has_its_intervals():
    rng = np.random.default_rng(0)
    kinds = list("uv" * 15 + "uvw" * 10)
    rows = pd.DataFrame({"shop": [1] * 30 + [2] * 30, "kind": kinds, "y": rng.poisson(4, 60)})
    model, own = jaxreg.fit_groups(rows, "y", by="shop", loss=jaxreg.Poisson())[1], rows[:30]
    means = own.groupby("kind")["y"].transform("mean")
    errors = jaxreg.predict_interval(model, own)["stderr"]
    np.testing.assert_allclose(errors, np.sqrt(means / 15), rtol=1e-6)
