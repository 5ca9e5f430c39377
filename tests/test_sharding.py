"""Rows divided among four devices give the answers of one, and stay where they are."""

import math
import re

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose
from support import least_squares, regression

import jaxreg

pytestmark = pytest.mark.usefixtures("x64")

X, Y = regression(4000)
X, Y = X[np.argsort(Y)] + 1e6, np.sort(Y)


def shard(values, kind=AxisType.Explicit, shape=(4,), spec=("a",)):
    names = ("a", "b")[: len(shape)]
    mesh = jax.make_mesh(shape, names, (kind,) * len(shape), devices=jax.devices("cpu"))
    return jax.device_put(values, NamedSharding(mesh, PartitionSpec(*spec)))


@pytest.mark.slow(keep=1)
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_least_squares_predictions_and_scores(kind):
    weights = np.linspace(0, 2, len(X))
    divided = shard(X, kind)
    model = jaxreg.fit(divided, shard(Y, kind), weights=weights, scaling="minmax")
    coef, intercept = least_squares(X - 1e6, Y, weights)
    assert_allclose(model.coef, coef, rtol=1e-10)
    predicted = jaxreg.predict(model, divided)
    assert predicted.addressable_shards[0].data.shape == (1000,)
    assert_allclose(predicted, (X - 1e6) @ coef + intercept, atol=1e-10)
    assert_allclose(jaxreg.score(model, divided, Y).mse, np.mean((np.asarray(predicted) - Y) ** 2))


def test_one_axis_of_a_larger_mesh_that_is_set_as_current():
    divided = shard(X, shape=(2, 2), spec=("b",))
    with jax.set_mesh(divided.sharding.mesh):
        model = jaxreg.fit(divided, Y)
    assert_allclose(model.coef, least_squares(X - 1e6, Y)[0], rtol=1e-10)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_a_compiled_fit_communicates_no_rows(kind):
    arguments = shard(X, kind), shard(Y, kind)
    compiled = jax.jit(jaxreg.fit).lower(*arguments).compile()
    collective = r"= (.*?) (?:all-reduce|all-gather|all-to-all|collective-permute)[-a-z]*\("
    sizes = [
        math.prod(map(int, re.findall(r"\d+", shape)))
        for result in re.findall(collective, compiled.as_text())
        for shape in re.findall(r"\[(.*?)\]", result)
    ]
    assert 0 < sum(sizes) < 20 * (3 + 1) ** 2
    assert_allclose(compiled(*arguments).coef, least_squares(X - 1e6, Y)[0], rtol=1e-10)


def test_gradients_are_not_multiplied_by_the_number_of_devices():
    found = jax.jit(jax.grad(lambda y, X: jaxreg.fit(X, y).coef[0]))(shard(Y), shard(X))
    assert_allclose(found, np.linalg.pinv(X - 1e6 - (X - 1e6).mean(axis=0))[0], atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        lambda: {"loss": jaxreg.Huber(0.5), "solver": jaxreg.Newton()},
        lambda: {"loss": jaxreg.Huber(0.5), "solver": jaxreg.LBFGS(tol=1e-13)},
        lambda: {"loss": jaxreg.Quantile(0.3)},
        lambda: {"penalty": jaxreg.Lasso(0.1), "solver": jaxreg.CoordinateDescent()},
        lambda: {"solver": jaxreg.GradientDescent(0.01, batch_size=7, steps=700), "key": 3},
    ],
    ids=["newton", "lbfgs", "quantile", "coordinate", "mini-batch"],
)
def test_each_solver_agrees_with_one_device(options):
    whole, divided = (jaxreg.fit(rows, Y, **options()) for rows in (X, shard(X)))
    assert_allclose(divided.coef, whole.coef, atol=1e-10)
    assert_allclose(divided.info.history, whole.info.history, atol=1e-10)


def test_an_explicit_mesh_of_one_device():
    mesh = jax.make_mesh((1,), ("a",), devices=jax.devices()[:1])
    whole = jax.device_put(X, NamedSharding(mesh, PartitionSpec("a")))
    assert_allclose(jax.jit(jaxreg.fit)(whole, Y).coef, least_squares(X - 1e6, Y)[0], rtol=1e-10)


def test_seeds_share_one_sharded_copy_of_the_rows():
    solver = jaxreg.GradientDescent(0.01, batch_size=7, steps=50)
    sweep = jax.jit(
        jax.vmap(lambda X, key: jaxreg.fit(X, Y, solver=solver, key=key).coef, (None, 0))
    )
    alone = jaxreg.fit(X, Y, solver=solver, key=1)
    assert_allclose(sweep(shard(X), np.arange(2))[1], alone.coef, atol=1e-10)


@pytest.mark.slow
def test_a_model_from_a_mesh_predicts_many_rows_that_are_not_divided():
    mesh = jax.make_mesh((jax.device_count(),), ("rows",))
    by_rows = NamedSharding(mesh, PartitionSpec("rows"))
    X = np.random.default_rng(0).normal(size=(12_000, 3)).astype(np.float32)
    y, divided = X.sum(axis=1), jax.device_put(X, by_rows)
    model, plain = jaxreg.fit(divided, y), jaxreg.fit(X, y)
    assert_allclose(jax.jit(jaxreg.predict)(model, X), y, atol=1e-4)
    on_each = jax.shard_map(
        lambda own: jaxreg.predict(plain, own),
        mesh=mesh,
        in_specs=by_rows.spec,
        out_specs=by_rows.spec,
    )
    assert_allclose(on_each(divided), y, atol=1e-4)
