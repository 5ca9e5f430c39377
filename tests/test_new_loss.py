"""A loss that is one class of the user's works everywhere, or is refused by its name."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import jaxreg
from jaxreg._cli.commands import main


class CLogLog(jaxreg.Loss):
    """Binary outcomes with the complementary log-log link."""

    is_likelihood = classifies = True

    def __call__(self, linear, y):
        return (1 - y) * jnp.exp(linear) - y * jnp.log(self.mean(linear))

    def mean(self, linear):
        return -jnp.expm1(-jnp.exp(linear))

    def link(self, mean):
        return jnp.log(-jnp.log1p(-mean))

    def log_density(self, y, precision):
        return jnp.zeros_like(y)


class Cauchy(jaxreg.Loss):
    width: float = 1.0

    def __call__(self, linear, y):
        return jnp.log1p(((linear - y) / self.width) ** 2)


rng = np.random.default_rng(0)
FRAME = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"])
FRAME["y"] = (rng.random(300) < 1 - np.exp(-np.exp(FRAME.a / 2 - FRAME.b / 3))) * 1
PEER = sm.GLM(
    FRAME.y, sm.add_constant(FRAME[["a", "b"]]), sm.families.Binomial(sm.families.links.CLogLog())
)


@pytest.fixture(scope="module")
def model():
    return jaxreg.fit(FRAME, "y", loss=CLogLog())


def test_it_is_fitted_and_checked(model):
    peer = PEER.fit(tol=1e-13)
    assert_allclose(jaxreg.predict(model, FRAME), peer.fittedvalues, rtol=1e-6)
    assert_allclose(jaxreg.predict(model, FRAME, output="label"), peer.fittedvalues > 0.5)
    params = jaxreg.Params(model.coef, 0.1)
    assert jaxreg.check_gradient(params, FRAME[["a", "b"]], FRAME.y, loss=CLogLog()).ok


def test_it_gets_the_right_errors_and_likelihood(model):
    classical, robust = (jaxreg.summarize(model, FRAME, cov=cov) for cov in ("classical", "HC0"))
    assert_allclose(classical.table.stderr, PEER.fit(tol=1e-13).bse, rtol=1e-6)
    assert_allclose(robust.table.stderr, PEER.fit(method="newton", cov_type="HC0").bse, rtol=1e-6)
    assert_allclose(classical.aic, PEER.fit().aic, rtol=1e-9)


def test_a_file_and_the_command_ask_for_it_by_name(model, tmp_path, capsys):
    jaxreg.save(model, path := tmp_path / "model")
    assert_allclose(
        jaxreg.predict(jaxreg.load(path, loss=CLogLog()), FRAME), jaxreg.predict(model, FRAME)
    )
    FRAME.to_csv(rows := Path(tmp_path, "rows.csv"), index=False)
    assert main(["predict", str(path), str(rows)]) == 1
    assert "CLogLog" in capsys.readouterr().err
    assert main(["fit", str(rows), "--loss", "cloglog"]) == 1
    assert "not 'cloglog'" in capsys.readouterr().err


def test_intervals_that_it_cannot_have_are_refused_by_name():
    model = jaxreg.fit(FRAME, "a", loss=Cauchy(2.0))
    with pytest.raises(ValueError, match="Cauchy"):
        jaxreg.predict_interval(model, FRAME)
