"""Sparse X gives the fit of `X.toarray()`."""

import json

import jax
import numpy as np
import optax
import pytest
from jax.experimental.sparse import BCOO, BCSR
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn import datasets, linear_model, pipeline, preprocessing
from support import assert_lowers

import jaxreg
from jaxreg import ElasticNet, GradientDescent, InputError, Lasso, Ridge, fit, predict
from jaxreg._cli.commands import main
from jaxreg._data.sparse import matrices, rows
from jaxreg.sklearn import Classifier


def generated(n=300, p=40, density=0.12, seed=0):
    """With an empty row, a long one, and an empty column."""
    rng = np.random.default_rng(seed)
    X = rng.exponential(size=(n, p)) * (rng.random((n, p)) < density)
    X[0], X[1], X[:, 2] = 0, 1, 0
    signal = X @ rng.normal(size=p) / (p * density) ** 0.5 / 2
    return sparse.csr_array(X), signal + rng.normal(size=n) / 2


X, Y = generated()
WEIGHTS = np.arange(300) % 3
TARGETS = {
    jaxreg.Squared(): Y,
    jaxreg.Huber(0.5): Y,
    jaxreg.Logistic(): Y > 0,
    jaxreg.Multinomial(): np.digitize(Y, [-0.4, 0.4]),
    jaxreg.NegativeBinomial(): np.round(np.exp(Y)),
    jaxreg.Tweedie(1.5): np.round(np.exp(Y)),
}


@pytest.fixture
def large(monkeypatch):
    """Treats small matrices as it does large ones: by products alone, in a share for each core."""
    monkeypatch.setattr(matrices, "SMALL_CELLS", 0)
    monkeypatch.setattr(rows, "_SHARE_VALUES", 300)


def assert_same_fit(X, y, atol=2e-7, dense_solver=None, **options):
    found = fit(X, y, **options)
    expected = fit(X.toarray(), y, **options | ({"solver": dense_solver} if dense_solver else {}))
    assert_allclose(found.params, expected.params, atol=atol)
    predictions = predict(found, X, offset=0), predict(expected, X.toarray(), offset=0)
    assert_allclose(*predictions, atol=10 * atol)
    return found, expected


@pytest.mark.slow(keep=1)
@pytest.mark.parametrize(
    ("loss", "penalty"),
    list(zip(TARGETS, [Lasso(0.02), Ridge(0.05), ElasticNet(0.02)] * 2, strict=True)),
    ids=repr,
)
def test_every_loss(large, loss, penalty):
    solver = jaxreg.Newton() if loss.name != "Squared" else jaxreg.CoordinateDescent()
    options = {"loss": loss, "penalty": penalty, "weights": WEIGHTS, "solver": jaxreg.NewtonCG()}
    found, expected = assert_same_fit(X, TARGETS[loss], dense_solver=solver, **options)
    assert ((found.coef == 0) == (expected.coef == 0)).all()
    scores = (
        jaxreg.score(found, X, TARGETS[loss]),
        jaxreg.score(expected, X.toarray(), TARGETS[loss]),
    )
    assert_allclose(*(score[:6] for score in scores), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("penalty", [Lasso(0.02), Ridge(0.05)], ids=repr)
def test_a_quantile_by_products(large, penalty):
    options = {"loss": jaxreg.Quantile(0.3), "penalty": penalty, "solver": jaxreg.NewtonCG()}
    assert_same_fit(X, Y, 1e-5, jaxreg.Newton(), **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"scaling": "minmax"},
        {"scaling": None, "offset": Y[::-1]},
        {"intercept": False},
        {"penalty": Lasso(0.01, lower=0, upper=0.2)},
    ],
    ids=["minmax", "unscaled", "no intercept", "bounds"],
)
def test_wide_data(large, options):
    wide, y = generated(300, 1500, 0.01)
    assert_same_fit(wide, np.c_[y, y**2], 1e-6, **{"penalty": ElasticNet(0.05)} | options)


def test_a_full_column_far_from_zero_keeps_its_digits(large):
    far = sparse.hstack([X, 1e9 + Y[::-1, None], np.full((300, 1), 0.1)], "csr")
    options = {"penalty": Ridge(0.1), "solver": jaxreg.NewtonCG()}
    assert_allclose(
        fit(far, Y, **options).coef, fit(far.toarray(), Y, penalty=Ridge(0.1)).coef, atol=1e-7
    )


def test_few_columns_are_solved_exactly_and_summarized(large):
    with pytest.warns(jaxreg.RankWarning, match="'x2'") as caught:
        model = fit(X, Y)
    assert len(caught) == 1
    found, expected = (jaxreg.summarize(model, own, Y, "HC1").table for own in (X, X.toarray()))
    assert_allclose(found, expected, rtol=1e-9)
    assert_allclose(
        model.coef, linear_model.LinearRegression().fit(X.toarray(), Y).coef_, atol=1e-10
    )
    assert_allclose(*(jaxreg.predict_interval(model, own) for own in (X, X.toarray())))


@pytest.mark.slow
def test_every_format_and_untidy_indices(large):
    counts = sparse.coo_array(np.round(X.toarray()).astype(int))
    order = np.random.default_rng(0).permutation(2 * counts.nnz + 1)
    parts = np.r_[counts.data - 1, counts.data * 0 + 1, 0], *(np.r_[a, a, 2] for a in counts.coords)
    untidy = sparse.coo_array((parts[0][order], (parts[1][order], parts[2][order])), X.shape)
    by_row = np.argsort(untidy.row, kind="stable")
    pointers = np.searchsorted(untidy.row[by_row], np.arange(301))
    repeated = sparse.csr_matrix((untidy.data[by_row], untidy.col[by_row], pointers), X.shape)
    options = {"penalty": Ridge(0.1), "solver": jaxreg.NewtonCG()}
    expected = fit(counts.toarray(), Y, penalty=Ridge(0.1)).coef
    for own in untidy, repeated, counts.tocsc(), counts.tolil(), counts.todok(), counts.tobsr():
        assert_allclose(fit(own, Y, **options).coef, expected, atol=1e-7)
    assert repeated.nnz == untidy.nnz  # The user's matrix is as it was.
    for kind in BCOO, BCSR:
        model = fit(kind.from_scipy_sparse(counts.astype("f4").tocsr()), Y, **options)
        assert isinstance(model.coef, jax.Array)
        assert_allclose(model.coef, expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("is_large", [False, True])
def test_under_jit_and_vmap(request, x64, is_large):
    expected = fit(X.toarray(), Y, penalty=Lasso(0.02))
    is_large and request.getfixturevalue("large")
    padded = BCOO.fromdense(X.toarray(), nse=X.nnz + 5)
    fits = jax.jit(jax.vmap(lambda X, alpha: fit(X, Y, penalty=Lasso(alpha)), (None, 0)))
    assert_allclose(fits(padded, np.array([0.1, 0.02])).coef[1], expected.coef, atol=1e-7)
    both = BCSR.fromdense(np.stack([X.toarray(), 2 * X.toarray()]), n_batch=1)
    found = jax.vmap(lambda X: predict(expected, X))(both)
    assert_allclose(found[1], predict(expected, 2 * X.toarray()))


def test_every_kernel_lowers(large):
    def fits(X, y):
        descent = GradientDescent(0.1, batch_size=8, steps=4)
        return (
            fit(X, y, penalty=Lasso(0.1), scaling="minmax").coef
            + fit(X, y, solver=descent, key=0).coef
        )

    own = BCOO.from_scipy_sparse(X.astype("f4"))
    assert_lowers(
        lambda data, y: fits(BCOO((data, own.indices), shape=X.shape), y), own.data, Y.astype("f4")
    )


@pytest.mark.slow(keep=2)
@pytest.mark.parametrize(
    ("solver", "options"),
    [
        (GradientDescent(0.002, batch_size=1, epochs=2), {"weights": WEIGHTS}),
        (
            GradientDescent(0.02, batch_size=7, epochs=9),
            {"penalty": Ridge(20.0), "intercept": False},
        ),
        (
            GradientDescent(0.02, batch_size=100, steps=20, sampling="replace"),
            {"penalty": Lasso(0.01)},
        ),
        (GradientDescent(0.01, optax.adam, batch_size=16, steps=30), {"offset": Y[::-1]}),
        (GradientDescent(0.1, steps=10), {}),
    ],
    ids=["rows", "ridge", "lasso", "adam", "full"],
)
def test_descent_takes_the_same_steps(large, solver, options):
    found, expected = assert_same_fit(X, Y, 1e-10, solver=solver, key=3, **options)
    assert_allclose(found.info.history, expected.info.history, atol=1e-10)


@pytest.mark.slow
def test_paths_folds_and_streams(large):
    wide, y = generated(300, 400, 0.02)
    options = {"penalty": ElasticNet(), "alphas": [0.1, 0.03], "folds": np.arange(300) % 3}
    expected = jaxreg.cross_validate(wide.toarray(), y, **options)
    stream = jaxreg.stream([(wide[:100], y[:100]), (wide[100:].tocsc(), y[100:])], buffer_rows=64)
    for data in (wide, y), (stream,):
        cv = jaxreg.cross_validate(*data, **options)
        assert_allclose(cv.fold_loss, expected.fold_loss, rtol=1e-6)
        assert_allclose(cv.path.coef, expected.path.coef, atol=1e-6)
    assert_allclose(
        jaxreg.fit_path(wide, y, alphas=2).alphas,
        jaxreg.fit_path(wide.toarray(), y, alphas=2).alphas,
        rtol=1e-5,
    )
    assert_allclose(predict(cv.model, stream), predict(cv.model, wide.toarray()))
    solver = GradientDescent(0.01, batch_size=8, epochs=1)
    dense = jaxreg.stream([(wide.toarray(), y)], buffer_rows=64)
    assert_allclose(*(fit(own, solver=solver, key=0).coef for own in (stream, dense)), atol=1e-10)


def test_a_million_columns_meet_the_conditions_of_an_optimum():
    rng = np.random.default_rng(0)
    n, p, count = 20_000, 1_000_000, 400_000
    places = rng.integers(n, size=count), (p ** rng.random(count)).astype(int)
    wide = sparse.csr_array((rng.random(count), places), (n, p))
    y = wide @ rng.normal(size=p) + rng.logistic(size=n) > 0
    model = fit(wide, y, loss=jaxreg.Logistic(), penalty=Lasso(2e-4), scaling=None)
    residual = special.expit(wide @ model.coef + model.intercept) - y
    slope, moved = wide.T @ residual / n, model.coef != 0
    assert moved.sum() > 100
    assert_allclose(slope[moved], -2e-4 * np.sign(model.coef[moved]), atol=1e-9)
    assert np.abs(slope).max() < 2e-4 + 1e-9
    for refused in (
        lambda: fit(wide, y, solver=jaxreg.Exact()),
        lambda: fit(wide, y, loss=model.loss, solver=jaxreg.Newton()),
    ):
        with pytest.raises(InputError, match="XᵀX"):
            refused()


def test_other_counts_of_values_compile_nothing(large, compilations):
    def work(density):
        own, y = generated(300, 400, density)
        predict(fit(own, y, penalty=Ridge(0.1)), own)

    work(0.02)
    compilations.clear()
    work(0.03), work(0.05)
    assert compilations == []


def test_bad_input_is_named(large):
    damaged = X.copy()
    damaged[1, 5] = np.nan
    with pytest.raises(InputError, match="row 1, column 5"):
        fit(damaged, Y, penalty=Lasso(0.1), solver=jaxreg.NewtonCG())
    with pytest.raises(TypeError, match="sparse"):
        fit(X, Y, missing="impute")


def test_a_one_hot_pipeline():
    rng = np.random.default_rng(0)
    levels = rng.integers(3000, size=(4000, 2))
    y = levels[:, 0] % 2 + rng.logistic(size=4000) > 0.5
    ours, theirs = (
        pipeline.make_pipeline(preprocessing.OneHotEncoder(), model).fit(levels, y)
        for model in (
            Classifier(alpha=1 / 4000, scaling=None),
            linear_model.LogisticRegression(solver="newton-cg", tol=1e-12),
        )
    )
    assert_allclose(ours.predict_proba(levels), theirs.predict_proba(levels), atol=1e-7)


@pytest.mark.parametrize("zero_based", [True, False])
def test_svmlight_files(tmp_path, monkeypatch, capsys, zero_based):
    monkeypatch.chdir(tmp_path)
    new = sparse.csr_array(X[2:9].toarray() * (np.arange(40) % 39 > 0))  # No first or last column.
    for name, own, y in ("train.svm", X, Y), ("new", new, Y[:7]):
        datasets.dump_svmlight_file(own.toarray(), y, name, zero_based=zero_based)
    assert (
        main(["fit", "train.svm", "--penalty", "ridge", "--alpha", "0.1", "--save", "m", "--json"])
        == 0
    )
    coef, expected = (
        json.loads(capsys.readouterr().out)["coef"],
        fit(X.toarray(), Y, penalty=Ridge(0.1)),
    )
    assert next(iter(coef)) == ("x0" if zero_based else "x1")
    assert_allclose(list(coef.values()), expected.coef, atol=1e-12)
    assert main(["predict", "m", "new", "--svmlight"]) == 0
    assert_allclose(
        np.array(capsys.readouterr().out.split()[1:], float), predict(expected, new.toarray())
    )
