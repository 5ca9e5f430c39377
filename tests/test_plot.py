"""Plots hold the right numbers, and draw any name."""

import io
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib import font_manager, pyplot
from matplotlib.figure import Figure

import jaxreg
from jaxreg import plot
from jaxreg._cli.commands import main
from jaxreg.plot import _canvas, _rows

FIXTURES = Path(__file__).parent / "fixtures"
HOUSES = pd.read_csv(FIXTURES / "houses.csv")
X, y = HOUSES.drop(columns="price"), HOUSES["price"]
OLS = sm.OLS(y, sm.add_constant(X)).fit()


@pytest.fixture(scope="module")
def model():
    return jaxreg.fit(HOUSES, "price")


@pytest.fixture
def ax():
    return Figure().subplots()


def points(ax):
    return np.asarray(ax.collections[0].get_offsets()).T


def labels(texts):
    return [text.get_text() for text in texts]


def renamed(model, *names):
    columns = [replace(c, name=name) for c, name in zip(model.schema.columns, names, strict=True)]
    return replace(model, schema=replace(model.schema, columns=tuple(columns)))


def test_predictions_and_residuals(model, ax):
    np.testing.assert_allclose(
        points(plot.predictions(model, HOUSES, ax=ax)), [OLS.fittedvalues, y]
    )
    assert ax.get_xlabel() == "predicted price"
    pyplot.switch_backend("agg")
    own = plot.residuals(model, X, y)
    np.testing.assert_allclose(points(own), [OLS.fittedvalues, OLS.resid])
    pyplot.close(own.figure)


def test_counts_get_deviance_residuals(model, ax):
    counts = replace(
        model, loss=jaxreg.Poisson(), coef=model.coef / 1e5, at_center=np.log(y.mean())
    )
    mean, residual = points(plot.residuals(counts, HOUSES, ax=ax))
    np.testing.assert_allclose(residual, sm.families.Poisson().resid_dev(y, mean), atol=1e-6)


def test_a_classifier_is_drawn_in_bins(ax):
    model = jaxreg.load(FIXTURES / "v1-classes.jaxreg")
    bands = pd.qcut(y, 3, labels=["low", "middle", "high"]).astype(str)
    plot.predictions(model, X, bands, ax=ax)
    assert labels(ax.get_legend().get_texts()) == ["high", "low", "middle"]
    shares = [line.get_ydata().mean() for line in ax.lines[:3]]
    np.testing.assert_allclose(shares, bands.value_counts(normalize=True).sort_index())


def test_thinning_keeps_the_outlier(model, ax, monkeypatch):
    monkeypatch.setattr(_rows, "_MOST_POINTS", 60)
    _, residuals = points(plot.residuals(model, HOUSES, ax=ax))
    assert 60 <= len(residuals) <= 110
    assert abs(residuals).max() == pytest.approx(abs(OLS.resid).max())


def test_coefficients_are_scaled_and_sorted(model, ax):
    expected = (OLS.params[1:] * X.std(ddof=0)).sort_values(key=abs, ascending=False)[:4]
    plot.coefficients(model, most=4, ax=ax)
    assert labels(ax.get_yticklabels()) == list(expected.index)
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], expected)
    assert "4 of 6" in ax.get_title()


def test_a_summary_has_limits_and_influence_names_its_rows(model, ax):
    plot.coefficients(jaxreg.summarize(model, HOUSES), ax=ax)
    limits = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(limits, OLS.conf_int().loc[labels(ax.get_yticklabels())])
    ax.clear()
    plot.influence(jaxreg.influence(model, HOUSES), ax=ax)
    expected = OLS.get_influence()
    np.testing.assert_allclose(points(ax), [expected.hat_matrix_diag, expected.resid_studentized])
    assert labels(ax.texts) == [str(row) for row in np.argsort(-expected.cooks_distance[0])[:3]]


def test_many_fits_are_a_median_in_a_band(model, ax):
    history = np.random.default_rng(0).uniform(1, 2, (9, 5))
    history[0, 2:], history[:, 4] = np.nan, np.nan
    solver = jaxreg.GradientDescent(record_every=10)
    many = replace(model, info=replace(model.info, history=history), solver=solver)
    plot.loss_curves({"_seeds": many}, ax=ax)
    low, median, high = np.nanquantile(history[:, :4], [0.1, 0.5, 0.9], axis=0)
    np.testing.assert_allclose(ax.lines[0].get_xydata().T, [[0, 10, 20, 30], median])
    edge = ax.collections[0].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose(np.unique(edge), np.sort([*low, *high]))
    assert labels(ax.get_legend().get_texts()) == ["_seeds", "optimum"]
    with pytest.raises(ValueError, match="GradientDescent"):
        plot.loss_curves(model, ax=ax)


def test_validation_is_dashed_and_divergence_is_cut_off(ax):
    model = jaxreg.load(FIXTURES / "v1-watched.jaxreg")
    wild = replace(model, info=replace(model.info, history=np.array([1, 1e9, 1e300, np.inf])))
    plot.loss_curves({"tame": model, "wild": wild}, ax=ax).figure.savefig(io.BytesIO())
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), model.info.validation_history)
    assert ax.lines[1].get_linestyle() == "--"
    assert ax.get_ylim()[1] < 1000


def test_paths_and_cross_validation_run_along_alpha(model, ax):
    alphas, model = np.array([1.0, 0.1, 0.0]), replace(model, penalty=jaxreg.Lasso())
    stacked = jax.tree.map(lambda leaf: np.stack([leaf] * 3), model)
    shares = np.array([0, 0.5, 1])
    path = jaxreg.Path(alphas, replace(stacked, coef=stacked.coef * shares[:, None]))
    plot.path(path, scaled=False, most=1, ax=ax)
    name = OLS.params[1:].abs().idxmax()
    assert labels(ax.get_legend().get_texts()) == [name]
    expected = [alphas[::-1], OLS.params[name] * shares[::-1]]
    np.testing.assert_allclose(ax.lines[-1].get_xydata().T, expected)
    ax.clear()
    losses = {"mean_loss": np.array([5.0, 3, 4]), "stderr": np.ones(3)}
    plot.cross_validation(
        SimpleNamespace(alphas=alphas, best_alpha=0.1, alpha_1se=1, **losses), ax=ax
    )
    assert ax.lines[0].get_xydata().tolist() == [[0, 4], [0.1, 3], [1, 5]]
    assert [line.get_xdata()[0] for line in ax.lines[1:]] == [0.1, 1]


def test_names_are_drawn_as_written(model, ax):
    names = "$a$", r"$\nonsense{$", "_b", "c\x1b\n", "d" * 50 + "[end]", "é"
    plot.coefficients(renamed(model, *names), ax=ax).figure.savefig(io.BytesIO())
    drawn = labels(ax.get_yticklabels())
    assert {"$a$", r"$\nonsense{$", "_b", r"c\x1b\n", "é"} < set(drawn)
    assert any(name.endswith("d[end]") and len(name) < 40 for name in drawn)


@pytest.mark.parametrize("fonts", ["installed", "none"])
def test_chinese_names_get_a_font_or_codes(model, ax, monkeypatch, fonts):
    chinese = renamed(model, *"室厅卫面层年")
    if fonts == "none":
        monkeypatch.setattr(_canvas, "_family_with", lambda letter: None)
        with pytest.warns(UserWarning, match="No installed font"):
            plot.coefficients(chinese, ax=ax)
        assert r"\u9762" in labels(ax.get_yticklabels())
    elif any(ord("厅") in _canvas._letters(file) for file in font_manager.findSystemFonts()):
        assert "面" in labels(plot.coefficients(chinese, ax=ax).get_yticklabels())
    else:
        pytest.skip("no Chinese font is installed")
    ax.figure.savefig(io.BytesIO())  # A missing letter would warn, which fails the test.


def test_the_command_draws_a_picture(tmp_path):
    assert main(["fit", str(FIXTURES / "houses.csv"), "--plot", str(tmp_path / "fit.svg")]) == 0
    assert "predicted price" in (tmp_path / "fit.svg").read_text("utf-8")
