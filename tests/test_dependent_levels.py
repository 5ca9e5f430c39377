"""Columns that a category determines give the warning, the rank and the answer of least norm."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import least_squares

import jaxreg


def panel(n_people=300):
    rng, person = np.random.default_rng(0), np.repeat(np.arange(n_people), 4)
    rows = pd.DataFrame({"person": pd.Categorical(person), "team": pd.Categorical(person % 7)})
    rows["school"] = rng.integers(8, 20, n_people)[person] + 0.1
    rows["hours"] = rng.normal(size=len(rows))
    y = rows["hours"] + rng.normal(size=len(rows))
    design = pd.get_dummies(rows, drop_first=True)
    return rows.assign(y=y), np.roll(design.to_numpy(float), -2, axis=1), y.to_numpy()


@pytest.mark.parametrize("form", ["frame", "stream", "moments", "indicators"])
def test_least_squares(form):
    rows, X, y = panel()
    data = {
        "frame": lambda: (rows, "y"),
        "stream": lambda: (jaxreg.stream([rows[:500], rows[500:]]), "y"),
        "moments": lambda: (jaxreg.moments(rows, "y"),),
        "indicators": lambda: (X, y),
    }[form]()
    with pytest.warns(jaxreg.RankWarning, match="rank 301"):
        model = jaxreg.fit(*data)
    assert_allclose(model.coef, least_squares(X, y)[0], atol=1e-10)
    assert not model.info.aliased[-1]


def test_a_column_that_the_levels_nearly_determine_keeps_its_coefficient():
    rows, _, y = panel()
    rows["school"] += 1e-8 * y
    with pytest.warns(jaxreg.RankWarning, match="rank 302"):
        model = jaxreg.fit(rows, "y")
    assert_allclose(jaxreg.predict(model, rows), y, atol=1e-5)


def test_wide_data_with_repeated_rows():
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.normal(size=(3, 2000)), (33, 1)), np.tile([1.0, 2, 4], 33)
    with pytest.warns(jaxreg.RankWarning, match="rank 3"):
        assert_allclose(jaxreg.fit(X, y).coef, least_squares(X, y)[0], atol=1e-12)
