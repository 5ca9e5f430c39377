"""Fitting and predicting by column name, with categories and gaps, on generated and real tables."""

import json
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import least_squares

import jaxreg

REAL = [
    "上海二手房价.csv",
    "winequality-red.csv",
    "auto-mpg.data",
    "insurance.csv",
    "AmesHousing.txt",
    "Advertising.csv",
    "ProcessedTianjinRentHouseInfo.csv",
    "Concrete_Data.csv",
    "Real estate valuation data set.xlsx",
    "ex1data2.txt",
    "day.csv",
]


def houses(n=300, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "area": rng.uniform(40, 200, n),
            "district": rng.choice(["east", "north", "south", "west"], n),
            "rooms": rng.integers(1, 6, n),
            "view": rng.choice(["park", "street"], n),
        }
    )
    premium = 30 * (frame.district == "north") + 10 * (frame.view == "park")
    return frame.assign(price=2 * frame.area + premium + rng.normal(size=n))


def one_hot(frame, drop_first=True):
    parts = [
        pd.get_dummies(frame[name], drop_first=drop_first) if name in ("district", "view") else part
        for name, part in frame.drop(columns="price").items()
    ]
    return pd.concat(parts, axis=1).to_numpy(float)


@pytest.mark.filterwarnings("ignore:.*encoding=")
@pytest.mark.parametrize("name", REAL)
def test_real_files_give_the_answers_of_r(shared, name):
    expected = json.loads((shared / "data/real/expected.json").read_text("utf-8"))[name]
    frame = jaxreg.read_frame(shared / "data/real" / name)
    if headings := expected["pandas_options"].get("names"):
        frame.columns = headings
    model = jaxreg.fit(
        frame,
        expected["target"],
        features=expected["features"],
        categorical=list(expected["categorical_levels_first_is_baseline"]),
        missing="drop",
    )
    assert model.feature_names == tuple(expected["terms"])
    assert (model.info.n_rows, model.info.rank) == (expected["n"], expected["rank"])
    assert_allclose(model.coef, expected["coef"], rtol=1e-9)
    assert_allclose(model.intercept, expected["intercept"], rtol=1e-9)
    assert_allclose(1 - model.info.loss, expected["r2"], rtol=1e-9)
    if query := expected.get("tutorial"):
        assert round(float(jaxreg.predict(model, query["query"])), 2) == 61_883.58
        assert_allclose(jaxreg.score(model, frame).r2, expected["r2"], rtol=1e-9)


def test_ames_fits_by_imputing_and_a_row_saved_alone_predicts_the_same(shared, tmp_path):
    path = shared / "data/real/AmesHousing.txt"
    frame = jaxreg.read_frame(path)
    with pytest.warns(jaxreg.RankWarning):
        model = jaxreg.fit(frame, "SalePrice", missing="impute")
    assert model.info.n_rows == 2930
    predicted = jaxreg.predict(model, frame)
    assert np.corrcoef(predicted, frame["SalePrice"])[0, 1] ** 2 > 0.93
    header, *lines = path.read_bytes().splitlines()
    for row in (0, 11, 1341, 2236):
        (tmp_path / "one.txt").write_bytes(header + b"\n" + lines[row])
        alone = jaxreg.predict(model, jaxreg.read_frame(tmp_path / "one.txt"))
        assert_allclose(alone, predicted[row], rtol=1e-12)


@pytest.mark.parametrize("n", [300, 400_000])
def test_categories_match_their_one_hot_matrix(n):
    frame = houses(n)
    weights = np.random.default_rng(1).uniform(size=n)
    model = jaxreg.fit(frame, "price", weights=weights)
    coef, intercept = least_squares(one_hot(frame), frame.price, weights)
    assert model.feature_names[1:4] == ("district[north]", "district[south]", "district[west]")
    assert_allclose(model.coef, coef, atol=1e-9)
    assert_allclose(jaxreg.predict(model, frame), one_hot(frame) @ coef + intercept, atol=1e-9)


@pytest.mark.parametrize(("library", "function"), [("polars", "from_pandas"), ("pyarrow", "table")])
def test_polars_and_arrow_fit_as_pandas_does(library, function):
    frame, convert = houses(), getattr(import_module(library), function)
    coef, _ = least_squares(one_hot(frame), frame.price)
    assert_allclose(jaxreg.fit(convert(frame), "price").coef, coef, atol=1e-10)


def test_a_penalised_fit_keeps_every_level_unscaled():
    frame = houses()
    model = jaxreg.fit(frame, "price", penalty=jaxreg.Ridge(0.5))
    X = one_hot(frame, drop_first=False)
    scale = np.where([1, 0, 0, 0, 0, 1, 0, 0], X.std(axis=0), 1)
    Z = (X - X.mean(axis=0)) / scale
    w = np.linalg.solve(Z.T @ Z / 300 + 0.5 * np.eye(8), Z.T @ frame.price / 300)
    assert_allclose(model.coef, w / scale, atol=1e-10)


def test_columns_go_by_name_and_one_row_is_enough():
    model = jaxreg.fit({"a": [1, 2, 3, 4, 5], "b": [3, 1, 4, 1, 6]}, [8, 20, 27, 40, 45])
    assert_allclose(jaxreg.predict(model, pd.DataFrame({"b": [2, 7], "a": [6, 0]})), [59, -6])
    assert_allclose(jaxreg.predict(model, {"b": 2, "a": 6}), [59])
    assert_allclose(jaxreg.predict(model, [[6, 2]]), [59])


def test_an_unseen_level_is_refused_unless_the_average_is_asked_for():
    frame = houses()
    model = jaxreg.fit(frame, "price")
    new = {"area": 80, "district": "yew", "rooms": 2, "view": "park"}
    with pytest.raises(ValueError, match=r"'district'.*'yew'"):
        jaxreg.predict(model, new)
    each = jaxreg.predict(model, frame.assign(area=80, rooms=2, view="park"))
    assert_allclose(jaxreg.predict(model, new, unseen="average"), each.mean(), rtol=1e-12)
    assert_allclose(jaxreg.predict(model, [80, frame.district[0], 2, "park"]), each[0], rtol=1e-12)


def test_arrays_can_drop_and_impute_too():
    dropped = jaxreg.fit([[1], [2], [3], [4]], [2, np.nan, 6, 8], missing="drop")
    assert_allclose([*dropped.coef, dropped.intercept], [2, 0], atol=1e-14)
    assert dropped.info.n_rows == 3
    imputed = jaxreg.fit([[1], [np.nan], [3], [5]], [2, 6, 6, 10], missing="impute")
    assert_allclose(jaxreg.predict(imputed, [[np.nan], [4]]), [6, 8])


def test_an_offset_column_is_remembered():
    frame = pd.DataFrame({"x": [1.0, 2, 3, 5], "known": [10.0, 0, 30, 0], "y": [12.0, 4, 36, 10]})
    model = jaxreg.fit(frame, "y", offset="known")
    assert_allclose(jaxreg.predict(model, {"x": 4, "known": 100}), [108])
    with pytest.raises(ValueError, match="known"):
        jaxreg.predict(model, {"x": 4})


@pytest.mark.slow
def test_a_robust_fit_converges_with_levels_that_have_one_row(shared):
    frame = jaxreg.read_frame(shared / "data/real/AmesHousing.txt")
    with pytest.warns(jaxreg.RankWarning):
        model = jaxreg.fit(frame, "SalePrice", missing="impute", loss=jaxreg.Huber(1e4))
    pull = np.clip(frame["SalePrice"] - jaxreg.predict(model, frame), -1e4, 1e4)
    for column in ("Neighborhood", "Exterior 1st", "Roof Matl"):
        assert_allclose(pull.groupby(frame[column]).sum(), 0, atol=1)


def test_a_category_of_one_level_leaves_the_intercept():
    model = jaxreg.fit({"one": ["x"] * 5, "y": [1, 2, 3, 4, 100]}, "y", loss=jaxreg.Huber(1.0))
    assert_allclose(model.intercept, 3, rtol=1e-7)


def test_a_model_with_only_an_intercept_is_fitted_and_shown():
    model = jaxreg.fit({"one": ["x"] * 5, "y": [1, 2, 3, 4, 100]}, "y")
    assert repr(model).split()[-2:] == ["intercept", "22"]


def test_a_model_with_only_an_intercept_predicts_it():
    rows = {"one": ["x"] * 5, "y": [1, 2, 3, 4, 100]}
    model = jaxreg.fit(rows, "y")
    assert jaxreg.predict(model, {"one": "x"}).tolist() == [22]
    assert jaxreg.score(model, rows).mse == pytest.approx(np.var(rows["y"]))


def test_a_model_with_only_an_intercept_has_the_standard_error_of_a_mean():
    rows = pd.DataFrame({"one": ["x"] * 5, "y": [1, 2, 3, 4, 100]})
    model = jaxreg.fit(rows, "y")
    for X in (rows, jaxreg.stream(rows)):
        assert_allclose(jaxreg.summarize(model, X).table["stderr"], [rows["y"].sem()])
        assert_allclose(jaxreg.score(model, X).mse, rows["y"].var(ddof=0))
