"""Where columns have numbers for names, numbers that are values stay values."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from support import least_squares, regression

import jaxreg

X, Y = regression(60)
FRAME = pd.DataFrame(X)


@pytest.mark.parametrize("frame", [FRAME, FRAME.rename(columns=str)], ids=["numbers", "text"])
def test_an_exposure_of_1_and_an_offset_of_0_name_no_feature(frame):
    rng = np.random.default_rng(0)
    counts, years = rng.poisson(3, len(X)), rng.uniform(1, 2, len(X))
    for known, lone in ({"exposure": years}, {"exposure": 1}), ({"offset": years}, {"offset": 0}):
        model = jaxreg.fit(frame, counts, loss=jaxreg.Poisson(), **known)
        rates = np.exp(X @ model.coef + model.intercept)
        assert_allclose(jaxreg.predict(model, frame, **lone), rates)


def test_a_list_of_groups_or_weights_costs_no_feature():
    numbers = [1, 2, 0] * 20
    search = jaxreg.cross_validate(FRAME, Y, penalty=None, folds=3, groups=numbers, key=0)
    assert_allclose(search.model.coef, least_squares(X, Y)[0])
    model = jaxreg.fit(FRAME.assign(y=Y), "y ~ .", weights=[1, 2] * 30)
    twice = np.repeat(np.arange(60), [1, 2] * 30)
    assert_allclose(model.coef, least_squares(X[twice], Y[twice])[0])


def test_a_file_is_not_asked_for_a_column_named_by_a_constant(tmp_path):
    frame = FRAME.add_prefix("x").assign(y=Y)
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    coef, intercept = least_squares(X, Y - 2)
    model = jaxreg.fit(jaxreg.stream(path), "y ~ x0 + x1 + x2", offset=2)
    assert_allclose(jaxreg.predict(model, jaxreg.stream(path), offset=0), X @ coef + intercept)


def test_an_offset_follows_its_target():
    targets = pd.DataFrame({"a": Y, "b": 2 * Y})
    offset = pd.DataFrame({"a": X[:, 0] ** 2, "b": 0.0})
    model = jaxreg.fit(X, targets, offset=offset)
    errors = targets - offset - X @ model.coef - model.intercept
    found = jaxreg.score(model, X, targets[["b", "a"]], offset=offset)
    assert_allclose(found.mse, (errors**2).to_numpy().mean())


def test_a_streamed_polars_series_is_one_target():
    rows = pl.DataFrame(X).with_columns(y=Y)
    model = jaxreg.fit(jaxreg.stream(lambda: [(rows.drop("y"), rows["y"])]))
    assert_allclose(model.coef, least_squares(X, Y)[0], strict=True)
