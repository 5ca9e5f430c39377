"""A saved model gives back no training row, and keeps every interval that needs none."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg


def staff(job="director"):
    """Generated. Row 0 has the only such job, and row 1 is alone in the annex once it is gone."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "job": [job, *rng.choice(["clerk", "nurse", "cook"], 59)],
            "site": ["annex", "annex", *rng.choice(["north", "south"], 58)],
            "on_leave": np.arange(60) != 2,
            "age": rng.uniform(20, 65, 60),
            "bmi": rng.normal(25, 3, 60),
            "pay": rng.normal(5e4, 9e3, 60),
            "w": rng.uniform(1, 2, 60),
        }
    )


def saved(model, folder):
    jaxreg.save(model, folder / "model")
    return jaxreg.load(folder / "model")


OPTIONS = [{}, {"weights": "w"}, {"intercept": False}, {"scaling": None}]


@pytest.mark.parametrize("job", ["director", "boss"])  # The second is the first level.
@pytest.mark.parametrize("options", OPTIONS)
def test_other_values_in_the_lone_rows_give_the_same_covariance_and_scalers(job, options, tmp_path):
    rows, other = staff(job), staff(job)
    other.loc[:2, ["age", "bmi", "pay"]] += [3, -2, 5000]
    features = ["job", "site", "on_leave", "age", "bmi"]
    a, b = (
        saved(jaxreg.fit(r, "pay", features=features, **options), tmp_path) for r in (rows, other)
    )
    for part in (
        lambda m: m.covariance.root @ m.covariance.root.T,
        lambda m: (m.center + m.covariance.drift)[-2:],
        lambda m: [*m.scaler.center[-2:], *m.scaler.scale[-2:]],
        lambda m: [m.y_scaler.center, m.y_scaler.scale, m.info.loss],
    ):
        assert_allclose(part(a), part(b), rtol=1e-7, atol=1e-9)
    assert (a.center[-2:] % 1 == 0).all()  # Too coarse to tell the mean of all rows.


@pytest.mark.parametrize("job", ["director", "boss"])
@pytest.mark.parametrize("options", OPTIONS)
def test_only_the_intervals_that_need_those_rows_are_refused(job, options, tmp_path):
    rows = staff(job)
    model = jaxreg.fit(rows, "pay", features=list(rows)[:5], **options)
    loaded = saved(model, tmp_path)
    assert_array_equal(jaxreg.predict(loaded, rows), jaxreg.predict(model, rows))
    with pytest.warns(jaxreg.RankWarning, match="3 row.*too few training rows"):
        limits = jaxreg.predict_interval(loaded, rows)
    assert limits["lower"][:3].isna().all()
    assert_allclose(limits[3:], jaxreg.predict_interval(model, rows)[3:], rtol=1e-9)
    with pytest.raises(ValueError, match="too few training rows"):
        jaxreg.predict_interval(loaded, rows[:1])
    assert_allclose(jaxreg.summarize(loaded, rows).table, jaxreg.summarize(model, rows).table)


def test_each_of_many_fits_is_protected(tmp_path):
    rows = staff()
    X, weights = rows[["on_leave", "age"]].to_numpy(float), np.ones((2, 60))
    weights[1, 2] = 0
    models = jax.vmap(lambda w: jaxreg.fit(X, rows["pay"].to_numpy(), weights=w))(weights)
    assert saved(models, tmp_path).covariance.withheld.tolist() == [[True, False], [False, False]]
