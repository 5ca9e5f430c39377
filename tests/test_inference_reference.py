"""Standard errors match NIST's certified values and R's, on published data."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreg import fit, read_frame, summarize

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{number}" for number in range(1, 6)]
REAL = [
    "Advertising.csv",
    "AmesHousing.txt",
    "Concrete_Data.csv",
    "ProcessedTianjinRentHouseInfo.csv",
    "Real estate valuation data set.xlsx",
    "auto-mpg.data",
    "day.csv",
    "ex1data2.txt",
    "insurance.csv",
    "winequality-red.csv",
    "上海二手房价.csv",
]


@pytest.mark.parametrize("name", NIST)
def test_nist_certified_values(shared, name):
    certified = json.loads((shared / "data/nist/certified.json").read_text())[name]
    data = read_frame(shared / f"data/nist/{name}.csv")
    form, y = certified["model"], data["y"].to_numpy(float)
    if "degree" in form:
        X = data[["x"]].to_numpy(float) ** np.arange(1, form["degree"] + 1)
    else:
        X = np.ascontiguousarray(data[form["columns"]], float)
    summary = summarize(fit(X, y, intercept=form["intercept"]), X, y)
    found = np.array([*summary.table["stderr"], summary.residual_sd, summary.r2])
    expected = np.array([*certified["stderr"], certified["residual_sd"], certified["r2"]], float)
    error = np.abs(found - expected) / np.where(expected == 0, 1, expected)
    assert error.max() <= (1e-7 if name == "Filip" else 1e-10)


@pytest.mark.filterwarnings("ignore:.*encoding=")
@pytest.mark.parametrize("name", REAL)
def test_real_files_give_the_errors_of_r(shared, name):
    expected = json.loads((shared / "data/real/expected.json").read_text("utf-8"))[name]
    frame = read_frame(shared / "data/real" / name)
    frame.columns = expected["pandas_options"].get("names", frame.columns)
    model = fit(
        frame,
        expected["target"],
        features=expected["features"],
        categorical=list(expected["categorical_levels_first_is_baseline"]),
        missing="drop",
    )
    summary = summarize(model, frame)
    assert list(summary.table.index) == ["intercept", *expected["terms"]]
    errors = [expected["intercept_stderr"], *expected["stderr"]]
    assert_allclose(summary.table["stderr"], errors, rtol=1e-9)
    assert_allclose(
        [summary.r2, summary.residual_sd], [expected["r2"], expected["residual_sd"]], 1e-10
    )
    assert summary.df_resid == expected["n"] - expected["rank"]


@pytest.fixture
def hard(shared):
    return {
        case["id"]: case for case in json.loads((shared / "cases/hard-inputs.json").read_text())
    }


def test_weights_that_are_counts(hard):
    case = hard["frequency-weights"]
    X, y, weights = (np.array(case[part], float) for part in ("X", "y", "weights"))
    summary = summarize(fit(X, y, weights=weights), X, y, weights=weights, weights_are="count")
    assert summary.df_resid == case["expected"]["df_resid"]
    assert_allclose(summary.table["stderr"], case["expected"]["stderr_intercept_first"], rtol=1e-9)


def test_r2_without_an_intercept_is_labelled(hard):
    case = hard["r2-no-intercept"]
    X, y = np.array(case["X"], float), np.array(case["y"], float)
    summary = summarize(fit(X, y, intercept=False), X, y)
    assert summary.r2 == pytest.approx(case["expected"]["r2_uncentered"], rel=1e-9)
    assert "R² (uncentred)" in repr(summary)
