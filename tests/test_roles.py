"""A model knows what it was given: it looks up only column names, and asks for all else."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxreg
from jaxreg import Poisson, fit, predict, score, summarize

# The rate is 6/4 where x is 0, and 18/6 where x is 1.
CLAIMS = pd.DataFrame({"x": [0.0, 0, 1, 1], "years": [1.0, 3, 2, 4], "claims": [2, 4, 5, 13]})
LOGGED = CLAIMS.assign(log_years=np.log(CLAIMS["years"]))
LINE = pd.DataFrame({"x": np.arange(1.0, 9), "y": [3.0, 5, 6, 9, 11, 14, 15, 17]})


def rates(offset, rows=LOGGED):
    return fit(rows, "claims", features=["x"], offset=offset, loss=Poisson())


@pytest.mark.parametrize("offset", [np.log(CLAIMS["years"]), np.log([1.0, 3, 2, 4])])
@pytest.mark.parametrize(
    "call",
    [
        predict,
        score,
        summarize,
        jaxreg.influence,
        lambda model, rows: predict(model, jaxreg.stream([rows])),
        lambda model, rows: score(model, jaxreg.stream([rows])),
        lambda model, rows: summarize(model, jaxreg.stream([rows])),
    ],
)
def test_an_offset_given_as_values_is_asked_for(offset, call, tmp_path):
    jaxreg.save(rates(offset), tmp_path / "model")
    with pytest.raises(ValueError, match="fitted with an offset"):
        call(jaxreg.load(tmp_path / "model"), CLAIMS)


def test_arrays_moments_and_groups_ask_for_the_offset_too():
    X, y, offset = LOGGED[["x"]].to_numpy(), CLAIMS["claims"], LOGGED["log_years"]
    groups = jaxreg.fit_groups(CLAIMS.assign(g=0), "claims", by="g", features="x", offset=offset)
    for call in (
        lambda: predict(rates("log_years"), X),
        lambda: jax.jit(predict)(fit(X, y, offset=offset), X),
        lambda: predict(fit(jaxreg.moments(X, y, offset=offset)), X),
        lambda: predict(groups, CLAIMS.assign(g=0)),
    ):
        with pytest.raises(ValueError, match="fitted with an offset"):
            call()


def test_a_named_offset_is_looked_up_and_a_number_stands_for_every_row():
    model = rates("log_years")
    new = pd.DataFrame({"x": [1.0, 1], "log_years": [-np.inf, np.log(10)]})
    assert_allclose(predict(model, new), [0, 30])
    for zero in 0, 0.0:
        assert_allclose(predict(model, CLAIMS, offset=zero), [1.5, 1.5, 3, 3])
    numbered = pd.DataFrame(LOGGED.to_numpy())
    model = fit(numbered, 2, features=[0], offset=3, loss=Poisson())
    assert_allclose(predict(model, numbered, offset=0), [1.5, 1.5, 3, 3])


def test_an_offset_that_was_not_logged_is_suspected():
    with pytest.raises(jaxreg.DivergenceError, match=r"offset.*logarithm"):
        rates(CLAIMS["years"] * 365)


def test_a_series_is_values_whatever_its_name():
    model = fit(LINE[["x"]], np.log(LINE["y"]))
    for call in score, summarize:
        with pytest.raises(ValueError, match="y is missing"):
            call(model, LINE)
    expected = np.corrcoef(LINE["x"], np.log(LINE["y"]))[0, 1] ** 2
    assert_allclose(score(model, LINE, np.log(LINE["y"])).r2, expected)

    rows = LINE.assign(sd=[1.0, 1, 2, 2, 3, 3, 4, 4])
    weights = rows["sd"] ** -2 / (rows["sd"] ** -2).mean()
    model = fit(rows, "y", features="x", weights=weights)
    for call in summarize, jaxreg.predict_interval:
        with pytest.raises(ValueError, match="had weights"):
            call(model, rows)


@pytest.mark.parametrize("call", [fit, jaxreg.fit_path, jaxreg.moments])
def test_y_is_not_fitted_on_the_column_that_it_was_made_from(call):
    with pytest.raises(ValueError, match="'y' is also a column of X"):
        call(LINE, np.log(LINE["y"]))


def test_numbered_columns_may_share_a_number_with_y():
    X, y = (pd.DataFrame(LINE[[name]].to_numpy()) for name in "xy")
    assert_allclose(fit(X, y).coef, [[np.polyfit(LINE["x"], LINE["y"], 1)[0]]])


def test_predict_does_not_advise_dropping_rows():
    gappy = LINE.assign(x=LINE["x"].where(LINE.index != 3), g=list("abab") * 2)
    model = fit(gappy, "y", missing="drop")
    for rows in gappy, LINE.assign(g=[None, *"bababab"]):
        with pytest.raises(ValueError, match='fill it in, or fit with missing="impute"'):
            predict(model, rows)
        with pytest.raises(ValueError, match='pass missing="drop"'):
            score(model, rows)
