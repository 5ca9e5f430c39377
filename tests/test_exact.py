"""Least squares keeps every digit that the data holds, whatever its units."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import least_squares, regression

import jaxreg

# The correct digits of the worst coefficient, when the float64 data is solved in 80 digits.
NIST_DIGITS = {
    "Norris": 14.1,
    "Pontius": 13.5,
    "NoInt1": 14.7,
    "NoInt2": 15,
    "Filip": 7.6,
    "Longley": 14.6,
    "Wampler1": 15,
    "Wampler2": 13.2,
    "Wampler3": 15,
    "Wampler4": 15,
    "Wampler5": 15,
}


@pytest.mark.parametrize(("name", "digits"), NIST_DIGITS.items())
def test_nist_certified_coefficients(shared, name, digits):
    certified = json.loads((shared / "data/nist/certified.json").read_text())[name]
    data = np.loadtxt(shared / f"data/nist/{name}.csv", delimiter=",", skiprows=1)
    X, intercept = data[:, 1:], certified["model"]["intercept"]
    if name != "Longley":
        X = X ** np.arange(1, certified["model"]["degree"] + 1)
    model = jaxreg.fit(X, data[:, 0], intercept=intercept)
    found = [model.intercept, *model.coef] if intercept else model.coef
    assert_allclose(found, np.array(certified["coef"], float), rtol=10 ** (1 - digits))


@given(st.integers(0, 2**32 - 1), st.integers(5, 400))
def test_matches_numpy_with_weights_offsets_and_several_targets(seed, n):
    X, y = regression(n, seed=seed)
    rng = np.random.default_rng(seed)
    Y, weights, offset = np.c_[y, rng.normal(size=n)], rng.uniform(0.1, 3, n), rng.normal(size=n)
    model = jaxreg.fit(X, Y, weights=weights, offset=offset)
    coef, intercept = least_squares(X, Y - offset[:, None], weights)
    assert_allclose(model.coef, coef, rtol=1e-9)
    assert_allclose(model.intercept, intercept, rtol=1e-9)
    predicted = jaxreg.predict(model, X, offset=offset)
    assert_allclose(predicted, X @ coef + intercept + offset[:, None], atol=1e-9)


@given(st.lists(st.integers(-100, 100), min_size=4, max_size=4), st.integers(-20, 20))
def test_units_do_not_matter(exponents, shift):
    X, y = regression()
    X = X.round(2)
    *units, y_unit = 10.0 ** np.array(exponents)
    moved = (X + shift * 1000) * units
    predicted = jaxreg.predict(jaxreg.fit(moved, y * y_unit), moved) / y_unit
    coef, intercept = least_squares(X, y)
    assert_allclose(predicted, X @ coef + intercept, atol=1e-9)


@pytest.mark.parametrize("scaling", ["minmax", None])
def test_scaling_does_not_move_the_optimum(scaling):
    X, y = regression()
    model = jaxreg.fit(X, y, scaling=scaling)
    coef, intercept = least_squares(X, y)
    assert_allclose(model.coef, coef, rtol=1e-12)
    y_scale = np.ptp(y) if scaling else 1
    assert_allclose(model.info.loss, np.mean((X @ coef + intercept - y) ** 2) / y_scale**2)
    assert_allclose(model.scaler.scale, np.ptp(X, axis=0) if scaling else 1)


def test_without_an_intercept_a_column_of_ones_is_a_feature():
    X, y = regression()
    X[:, 0] = 1
    model = jaxreg.fit(X, y, intercept=False)
    assert_allclose(model.coef, least_squares(X, y, intercept=False)[0], rtol=1e-12)
    assert model.intercept == 0
    assert not model.scaler.center.any()


def test_weight_zero_is_the_same_as_deleting_the_row():
    X, y = regression()
    weights = np.r_[np.zeros(20), np.ones(180)]
    X[:20] *= 1e30
    model = jaxreg.fit(X, y, weights=weights)
    assert_allclose(model.coef, least_squares(X[20:], y[20:])[0], rtol=1e-12)
    assert_allclose(model.scaler.scale, X[20:].std(axis=0), rtol=1e-12)
    assert model.info.n_rows == 180


@pytest.mark.parametrize(
    ("X", "y", "coef", "intercept"),
    [
        pytest.param([[2e15], [3e15], [5e15], [8e15], [9e15]], [16, 14, 10, 4, 2], [-2e-15], 20),
        pytest.param(np.array([[1], [2], [3], [5], [8]]) * 10**9, [3, 5, 7, 11, 17], [2e-9], 1),
        pytest.param(
            [[2e6, 0.03], [9e6, 0.01], [4e6, 0.06], [7e6, 0.05], [1e6, 0.02], [5e6, 0.04]],
            [27, 24, 44, 42, 21, 35],
            [1e-6, 500],
            10,
        ),
        pytest.param([[1], [2], [3], [4]], [[3], [5], [7], [9]], [[2]], [1]),
        pytest.param([1, 2, 3, 4], [3, 5, 7, 9], [2], 1),
    ],
    ids=["huge feature", "int64", "mixed units", "column target", "flat feature"],
)
def test_inputs_that_trip_other_libraries(X, y, coef, intercept):
    model = jaxreg.fit(X, y)
    assert_allclose(model.coef, np.array(coef, float), rtol=1e-12, strict=True)
    assert_allclose(model.intercept, intercept, rtol=1e-12)


def test_raw_powers_of_a_large_value():
    x = np.arange(1000, 1009)[:, None] ** np.array([1, 2, 3])
    model = jaxreg.fit(x[:-1], [-21, -4, 1, 0, -1, 4, 21, 56])
    assert_allclose(model.coef, [3018025, -3009, 1], rtol=1e-12)
    assert_allclose(jaxreg.predict(model, x[-1]), 115, rtol=1e-7)


def test_counts_as_weights_match_repeated_rows():
    model = jaxreg.fit([0, 1, 2, 3, 5], [1, 2, 5, 6, 12], weights=[3, 1, 2, 1, 4])
    assert_allclose([*model.coef, model.intercept], [2.2334630350194553, 0.5875486381322957])


def test_a_constant_column_gets_no_coefficient():
    X = np.c_[[1, 2, 4, 7, 8, 11], np.full(6, 0.7)]
    y, weights = [3.5, 4.5, 9.25, 15, 16.5, 23.5], [0.3, 1.1, 0.7, 0.9, 0.2, 1.3]
    with pytest.warns(jaxreg.RankWarning, match="'x1'"):
        model = jaxreg.fit(X, y, weights=weights)
    assert_allclose(model.coef, [2.0663055157593124, 0], rtol=1e-12)
    assert_allclose(jaxreg.predict(model, [[5, 0.7], [5, 9]]), 10.998549426934098, rtol=1e-12)


@pytest.mark.parametrize("shift", [273.15, 1e9])
def test_a_shifted_duplicate_is_found(shift):
    x = np.array([0.1, 3.7, 8.2, 12.9, 17.3, 21.6])
    with pytest.warns(jaxreg.RankWarning, match="'x0', 'x1'") as caught:
        model = jaxreg.fit(np.c_[x, x + shift], [1, 3, 2, 6, 5, 9])
    assert caught[0].filename == __file__
    assert_allclose(model.coef, 0.32686831677253625 / 2, rtol=1e-7)
    assert_allclose(jaxreg.predict(model, [10, 10 + shift]), 4.126316732710727, rtol=1e-7)
    assert (model.info.rank, model.info.status) == (2, jaxreg.Status.RANK_DEFICIENT)


def test_lost_rank_gives_the_least_norm_in_the_units_of_the_scaling():
    X, y = regression()
    X[:, 2] = 1e12 * X[:, 0]
    with pytest.warns(jaxreg.RankWarning, match="'x0', 'x2' are"):
        scaled, unscaled = jaxreg.fit(X, y), jaxreg.fit(X, y, scaling=None)
    (a, b), _ = least_squares(X[:, :2], y)
    assert_allclose(scaled.coef, [a / 2, b, a / 2e12], rtol=1e-10)
    assert_allclose(unscaled.coef[1:], [b, a / 1e12], rtol=1e-10)


@pytest.mark.parametrize(("n", "p"), [(1, 3), (2, 3), (3, 3), (20, 1100)])
def test_more_columns_than_rows(n, p):
    X, y = regression(n, p)
    with pytest.warns(jaxreg.RankWarning, match=f"rank {n} with {n} rows"):
        model = jaxreg.fit(X, y)
    assert_allclose(model.coef, least_squares(X, y)[0] if n > 1 else 0, atol=1e-10)
    assert_allclose(jaxreg.predict(model, X), y, atol=1e-10)


def test_a_constant_target():
    X, _ = regression()
    model = jaxreg.fit(X, np.full(200, 0.1))
    assert_allclose([*model.coef, model.intercept, model.info.loss], [0, 0, 0, 0.1, 0], atol=1e-16)
    assert jaxreg.score(model, X, np.full(200, 0.1)).r2 == 1


@pytest.mark.parametrize(("n", "p"), [(200, 3), (20, 1100)])
def test_ridge_matches_its_closed_form(n, p):
    X, y = regression(n, p)
    factors = np.linspace(0, 2, p)
    model = jaxreg.fit(X, y, penalty=jaxreg.Ridge(0.3, factors=factors))
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    w = np.linalg.solve(Z.T @ Z / n + np.diag(0.3 * factors), Z.T @ (y - y.mean()) / n)
    assert_allclose(model.coef * X.std(axis=0), w, atol=1e-8)


def test_a_small_fit_of_many_columns_has_every_digit():
    rng = np.random.default_rng(0)
    X, coef = rng.integers(-99, 99, (150, 70)).astype(float), rng.integers(1, 9, 70).astype(float)
    X[:, 0] += 1000 * X[:, 1]
    assert_allclose(jaxreg.fit(X, X @ coef + 3).coef, coef, rtol=4e-16)
