"""Paths, cross-validation and standard errors on a stream."""

import numpy as np
import pandas as pd
import pytest
from stream_support import Counted, assert_same_model, pieces, sales, with_gaps
from support import least_squares, regression

import jaxreg
from jaxreg import cross_validate, fit, stream, summarize

FRAME = sales()
FOLDS = np.arange(400) % 3


def test_a_path_takes_one_pass_or_none():
    expected = jaxreg.fit_path(FRAME, "y", alphas=5)
    for path in (
        jaxreg.fit_path(stream(iter(pieces(FRAME))), "y", alphas=5),
        jaxreg.fit_path(jaxreg.moments(FRAME, "y"), alphas=5),
    ):
        np.testing.assert_allclose(path.alphas, expected.alphas, rtol=1e-10)
        np.testing.assert_allclose(path.coef, expected.coef, rtol=1e-10, atol=1e-12)


def test_a_ridge_path_down_to_no_penalty_needs_no_rows():
    X, y = regression()
    path = jaxreg.fit_path(jaxreg.moments(X, y), penalty=jaxreg.Ridge(1.0), alphas=[1, 0])
    np.testing.assert_allclose(path.coef[1], least_squares(X, y)[0], rtol=1e-10)


def test_a_path_through_a_perfect_fit_needs_no_rows():
    frame = FRAME.assign(y=2 * FRAME["size"])
    path = jaxreg.fit_path(jaxreg.moments(frame, "y"), alphas=[1, 0.1, 1e-3, 1e-6, 1e-12])
    assert path.coef[-1, -1] == pytest.approx(2)
    assert 0 <= path[-1].info.loss < 1e-14


@pytest.mark.parametrize("missing", ["raise", "impute"])
def test_cross_validation_takes_one_pass(missing):
    frame = FRAME if missing == "raise" else with_gaps(FRAME.assign(time=FRAME.time - 1e9))
    options = {"alphas": 5, "folds": FOLDS, "missing": missing}
    found = cross_validate(stream(iter(pieces(frame))), "y", **options)
    expected = cross_validate(frame, "y", **options)
    np.testing.assert_allclose(found.fold_loss, expected.fold_loss, rtol=1e-10)
    assert_same_model(found.model, expected.model)
    for name in "rmse", "r2", "r2_uncentered", "deviance":
        np.testing.assert_allclose(*(getattr(cv.score, name) for cv in (found, expected)), 1e-9)
    assert np.isnan(found.score.mae)


def test_the_score_of_a_stream_with_an_offset_leaves_out_what_it_cannot_know():
    frame, options = FRAME.assign(base=FRAME.y / 2), {"alphas": 3, "folds": FOLDS, "offset": "base"}
    found = cross_validate(stream(iter(pieces(frame))), "y", **options).score
    np.testing.assert_allclose(found.mse, cross_validate(frame, "y", **options).score.mse, 1e-9)
    assert np.isnan(found.r2)


def test_drawn_folds_depend_on_the_key_and_not_on_the_chunks():
    def losses(count, key):
        rows = stream(pieces(FRAME, count))
        return cross_validate(rows, "y", folds=3, key=key, alphas=5).fold_loss

    np.testing.assert_allclose(losses(4, key=0), losses(3, key=0), rtol=1e-10)
    assert not np.allclose(losses(4, key=0), losses(4, key=1))


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        (3, "pass a key"),
        (FOLDS[:-1], "has more rows"),
        ([*FOLDS, 0], "each of the 400 rows"),
        (0 * FOLDS, "two"),
    ],
)
def test_bad_folds(folds, message):
    with pytest.raises(ValueError, match=message):
        cross_validate(stream(pieces(FRAME)), "y", folds=folds, alphas=5)


def test_classical_errors_take_one_pass():
    frame = FRAME.assign(w=np.random.default_rng(0).uniform(size=400))
    source = Counted(pieces(frame))
    model = fit(stream(source), "y", weights="w")
    expected = summarize(model, frame)
    for rows in (stream(source), stream(iter(source.chunks))):
        found = summarize(model, rows)
        pd.testing.assert_frame_equal(found.table, expected.table, rtol=1e-9)
        assert found.aic == pytest.approx(expected.aic, rel=1e-12)
    assert source.passes == 2


@pytest.mark.parametrize("options", [{"cov": "HC3"}, {"cluster": "firm"}])
def test_robust_errors(options):
    frame = FRAME.assign(firm=np.arange(400) % 30)
    chunks = pieces(frame)
    chunks[1] = chunks[1].astype({"firm": float})
    model = fit(stream(chunks), "y", features=["time", "shop", "size"])
    found, expected = (summarize(model, rows, **options) for rows in (stream(chunks), frame))
    pd.testing.assert_frame_equal(found.table, expected.table, rtol=1e-9)
    assert found.n_clusters == expected.n_clusters
