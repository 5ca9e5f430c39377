"""Whatever carries labels is matched by them, or refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from jaxreg import Logistic, Params, Ridge, fit, predict, score

RNG = np.random.default_rng(0)
AB = pd.DataFrame(RNG.normal(size=(40, 2)), columns=["a", "b"])
Y = AB @ [-1, -2]
LEVELS = pd.DataFrame({"g": list("aabbcc"), "h": list("uvuvuv"), "y": [10.0, 12, 20, 22, 30, 32]})


@pytest.mark.parametrize("lower", [pd.Series({"b": 0, "a": -np.inf}), {"b": 0}])
def test_bounds_go_by_name(lower):
    slope = np.polyfit(AB["a"], Y, 1)[0]
    assert_allclose(fit(AB, Y, penalty=Ridge(0.0, lower=lower)).coef, [slope, 0])
    assert_allclose(
        jaxreg.fit_path(AB, Y, penalty=Ridge(lower=lower), alphas=[0]).coef, [[slope, 0]]
    )


def test_a_factor_may_name_a_column_or_a_level():
    model = fit(LEVELS, "y", penalty=Ridge(1.0, factors={"g[b]": 3, "g": 2}))
    assert_array_equal(model.penalty.factors, [2, 3, 2, 1, 1])
    with pytest.raises(ValueError, match="factors names 'G', which is no feature"):
        fit(LEVELS, "y", penalty=Ridge(1.0, factors={"G": 2}))


def test_a_start_goes_by_name():
    solver = jaxreg.GradientDescent(0.1, steps=0, init=pd.Series({"b": 2.0, "a": 1.0}))
    assert_allclose(fit(AB, Y, solver=solver, scaling=None).coef, [1, 2])


def test_a_scaler_goes_by_name():
    expected = (AB - AB.mean()) / AB.std(ddof=0)
    for scaler in jaxreg.fit_scaler(AB), fit(AB, Y).scaler:
        assert_allclose(jaxreg.scale(scaler, AB[["b", "a"]]), expected)
        assert_allclose(jaxreg.scale(scaler, AB.iloc[0][::-1]), expected.iloc[0])
        assert_allclose(jaxreg.unscale(scaler, expected[["b", "a"]]), AB)
        with pytest.raises(ValueError, match="no column 'b'"):
            jaxreg.scale(scaler, AB.rename(columns={"b": "c"}))


def test_the_pure_parts_match_rows_and_columns():
    params = Params(pd.Series({"b": -2.0, "a": -1.0}), 0.0)
    assert jaxreg.objective(params, AB, Y[::-1]) < 1e-30
    penalty = Ridge(1.0, factors={"a": 0})
    assert_allclose(jaxreg.objective(params, AB, Y, penalty=penalty), 2)


def test_masked_cells_are_never_used():
    values = np.ma.masked_equal([[1.0, 4], [2, -999], [-999, 8]], -999)
    scaler = jaxreg.fit_scaler(values)
    assert_allclose(scaler.center, [1.5, 6])
    assert_allclose(jaxreg.scale(scaler, values), [[-1, -1], [1, np.nan], [np.nan, 1]])
    with pytest.raises(ValueError, match="masked"):
        jaxreg.objective(Params(np.ones(2), 0.0), values, np.ones(3))
    imputing = fit(AB.to_numpy(), Y.to_numpy(), missing="impute")
    assert_allclose(predict(imputing, values)[1], -2 - 2 * AB["b"].mean())


def test_targets_go_by_name_beside_an_array():
    X, y = AB.to_numpy(), pd.DataFrame({"up": -Y, "down": Y})
    assert_allclose(score(fit(X, y), X, y[["down", "up"]]).r2, 1)


@pytest.mark.parametrize("form", ["column", "array", "stream"])
def test_a_categorical_target_keeps_its_order(form):
    labels = ["low", "low", "high", "low", "high", "low", "high", "high"]
    rows = pd.DataFrame({"x": np.arange(1.0, 9), "y": pd.Categorical(labels, ["low", "high"])})
    X, y = {
        "column": (rows, "y"),
        "array": (rows[["x"]].to_numpy(), rows["y"]),
        "stream": (jaxreg.stream([rows[:2], rows[2:]]), "y"),
    }[form]
    model = fit(X, y, loss=Logistic())
    assert model.classes == ("low", "high")
    assert_allclose(model.coef, 0.59408436, rtol=1e-6)  # From statsmodels.


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "UTC+09:00"])
def test_a_time_with_no_zone_is_on_the_clock_of_training(zone, tmp_path):
    hours = pd.date_range("2024-01-01", periods=8, freq="h", tz=zone)
    jaxreg.save(fit(pd.DataFrame({"t": hours, "y": np.arange(8.0)}), "y"), tmp_path / "model")
    model = jaxreg.load(tmp_path / "model")
    for time in "2024-01-01 03:00", pd.Timestamp("2024-01-01 03:00"), "2023-12-31T18:00Z":
        assert_allclose(predict(model, pd.DataFrame({"t": [time]})), 3)


def test_times_that_cannot_be_compared_are_refused():
    rows = pd.DataFrame({"t": pd.date_range("2024-10-20", periods=4), "y": np.arange(4.0)})
    zoned = rows.assign(t=rows["t"].dt.tz_localize("Europe/Berlin"))
    with pytest.raises(ValueError, match="zone Europe/Berlin"):
        predict(fit(rows, "y"), zoned)
    with pytest.raises(ValueError, match="zone Europe/Berlin in only some rows"):
        fit(jaxreg.stream([rows, zoned]), "y")
    with pytest.raises(ValueError, match="skip or show twice"):
        predict(fit(zoned, "y"), {"t": "2024-10-27 02:30"})


@pytest.mark.parametrize("twin", ["female", "Female ", "FEMALE"])
@pytest.mark.parametrize("source", [lambda rows: rows, lambda rows: jaxreg.stream([rows])])
def test_levels_that_are_nearly_the_same_are_warned_of(twin, source):
    rows = pd.DataFrame({"g": ["Female", twin, "Male"] * 2, "y": np.arange(6.0)})
    with pytest.warns(UserWarning, match="'g' has both"):
        fit(source(rows), "y")


def test_without_an_intercept_the_first_category_keeps_every_level():
    for rows in LEVELS, jaxreg.stream([LEVELS[:3], LEVELS[3:]]), jaxreg.moments(LEVELS, "y"):
        model = fit(rows, None if hasattr(rows, "moments") else "y", intercept=False)
        assert model.feature_names == ("g[a]", "g[b]", "g[c]", "h[v]")
        assert_allclose(model.coef, [10, 20, 30, 2])
    groups = jaxreg.fit_groups(LEVELS.assign(k=0), "y", by="k", intercept=False)
    assert_allclose(groups[0].coef, [10, 20, 30, 2])


def test_times_with_offsets_in_a_file_keep_their_instant(tmp_path):
    hours = pd.date_range("2024-01-01", periods=8, freq="h", tz="Asia/Tokyo")
    rows = pd.DataFrame({"t": hours, "y": np.arange(8.0)})
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    for new in jaxreg.read_frame(path), jaxreg.stream(path):
        assert_allclose(predict(fit(rows, "y"), new), rows["y"], atol=1e-9)
        assert_allclose(predict(fit(new, "y"), rows), rows["y"], atol=1e-9)


def test_codes_as_text_sort_by_value_and_stay_distinct():
    model = fit({"g": ["5", "10", "2.5"], "y": [1, 2, 3]}, "y", categorical="g")
    assert model.feature_names == ("g[5]", "g[10]")
    assert_allclose(predict(model, {"g": ["5.0"]}), 1)
    with pytest.raises(ValueError, match="did not see"):
        predict(model, {"g": "2.50"})
