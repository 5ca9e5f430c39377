"""A saved model opens whole, here and in every later release, or is refused clearly."""

import dataclasses
import errno
import io
import json
import os
import pickle
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxreg
from jaxreg._core.custom_loss import as_loss
from jaxreg._core.loss import Loss
from jaxreg._core.penalties import Penalty
from jaxreg._data.schema import Schema
from jaxreg._data.terms import Column
from jaxreg._model.saving.records import RECORDS, VERSION
from jaxreg._solvers.descent.optimizers import KNOWN_OPTIMIZERS
from jaxreg._solvers.solver import Solver

FIXTURES = Path(__file__).parent / "fixtures"
HOUSES = FIXTURES / "houses.csv"
VERSION_1 = json.loads((FIXTURES / "v1.json").read_text())


@pytest.fixture(scope="module")
def houses():
    return jaxreg.read_frame(HOUSES)


@pytest.fixture(scope="module")
def model(houses):
    return jaxreg.fit(houses, "price")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.jaxreg"


def round_trip(model, path, **options):
    jaxreg.save(model, path)
    return jaxreg.load(path, **options)


def assert_same(a, b):
    (ours, structure), (theirs, other) = jax.tree.flatten(a), jax.tree.flatten(b)
    assert structure == other
    for x, y in zip(map(np.asarray, ours), map(np.asarray, theirs), strict=True):
        assert (x.dtype, x.shape, x.tobytes()) == (y.dtype, y.shape, y.tobytes())


def rewrite(path, change=lambda index: None, compression=zipfile.ZIP_STORED, **arrays):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    index = json.loads(members["jaxreg.json"])
    change(index)
    members |= {"jaxreg.json": json.dumps(index)} | {f"{n}.npy": a for n, a in arrays.items()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("name", sorted(RECORDS.keys() - {"Descent"}))
def test_every_field_is_saved(name):
    cls, saved, *_ = RECORDS[name]
    held = cls._fields if issubclass(cls, tuple) else [f.name for f in dataclasses.fields(cls)]
    assert len(saved) == len(set(held) - {"digest"})


def test_every_public_loss_penalty_and_solver_is_saved():
    public = (getattr(jaxreg, name) for name in jaxreg.__all__)
    parts = {c for c in public if isinstance(c, type) and issubclass(c, Loss | Penalty | Solver)}
    assert parts - {Loss, Penalty, Solver} <= {record.type for record in RECORDS.values()}


def test_predictions_are_bit_identical(model, houses, path):
    loaded = round_trip(model, path)
    assert_same(loaded, model)
    assert jaxreg.predict(loaded, houses).tobytes() == jaxreg.predict(model, houses).tobytes()


def test_jax_float32_models_keep_their_dtype_and_predictions(model, houses, path):
    narrow = jax.tree.map(jnp.asarray, model)
    loaded = round_trip(narrow, path)
    assert isinstance(loaded.coef, np.ndarray)
    assert loaded.coef.dtype == np.float32
    X = jnp.asarray(houses.drop(columns="price").to_numpy(), jnp.float32)
    assert_same(jaxreg.predict(loaded, X), jaxreg.predict(narrow, X))


def test_a_model_of_many_fits_keeps_each_rate(model, path):
    fits = [replace(model, solver=jaxreg.GradientDescent(rate)) for rate in (0.1, 0.2, 0.3)]
    many = jax.tree.map(lambda *lanes: np.stack(lanes), *fits)
    assert_same(round_trip(many, path), many)


@pytest.mark.parametrize(
    "setting",
    [
        {"loss": jaxreg.Huber(float("inf"))},
        {"loss": jaxreg.Multinomial(3), "classes": ("a", "=b", "丙")},
        {"penalty": jaxreg.ElasticNet(0.1, 0.3, lower=np.array([0, -np.inf]))},
        {"solver": jaxreg.LBFGS(tol=1e-5), "key": np.array([1, 2**32 - 1], np.uint32)},
        {"solver": jaxreg.GradientDescent(init=jaxreg.Params([1.0, 2.0], 3.0))},
        {"state": (jnp.array([0.1, 3e30], jnp.bfloat16),)},
        *(
            {"solver": jaxreg.GradientDescent(0.1, getattr(optax, name))}
            for name in KNOWN_OPTIMIZERS
        ),
    ],
)
def test_settings_survive(model, path, setting):
    changed = replace(model, **setting)
    assert_same(round_trip(changed, path), changed)


labels = st.recursive(
    st.text(st.characters()) | st.integers() | st.booleans() | st.floats(allow_nan=False),
    lambda inner: st.tuples(inner, inner),
    max_leaves=3,
)


@given(name=labels, levels=st.lists(labels, max_size=3), fill=st.floats(allow_nan=False))
def test_any_label_survives_with_its_type(model, tmp_path_factory, name, levels, fill):
    columns = Column(name, "category", (*levels, None)), Column("x", "date", fill=fill)
    changed = replace(model, schema=Schema(columns, target=name))
    loaded = round_trip(changed, tmp_path_factory.getbasetemp() / "labels.jaxreg")
    assert repr(loaded.schema) == repr(changed.schema)


def test_the_file_says_what_reproduces_it_and_needs_only_numpy(model, path, tmp_path):
    jaxreg.save(model, path)
    with np.load(path) as file:
        index = json.loads(file["jaxreg.json"])
        np.testing.assert_array_equal(file["coef"], model.coef)
    made = index["content"]["provenance"]
    assert (made["dtype"], made["device"]) == ("float64", jax.devices()[0].device_kind)
    assert dict(made["versions"])["jax"] == jax.__version__
    assert (index["data"]["rows"], index["data"]["coefficients"]) == (200, [6])

    def fingerprint(other):
        jaxreg.save(other, tmp_path / "other")
        with zipfile.ZipFile(tmp_path / "other") as archive:
            return json.loads(archive.read("jaxreg.json"))["data"]["fingerprint"]

    assert fingerprint(replace(model, coef=model.coef + 1)) == index["data"]["fingerprint"]
    assert fingerprint(replace(model, info=replace(model.info, n_rows=9))) != fingerprint(model)
    assert (tmp_path / "other").read_bytes() == path.read_bytes()
    renamed = replace(model, schema=replace(model.schema, target="rent"))
    assert fingerprint(renamed) != fingerprint(model)


def adam(houses, steps):
    solver = jaxreg.GradientDescent(0.05, optax.adam, batch_size=32, steps=steps)
    return jaxreg.fit(houses, "price", solver=solver, key=7)


@pytest.mark.slow
def test_37_steps_and_63_in_a_new_process_equal_100(houses, path):
    jaxreg.save(adam(houses, 37), path)
    more = path.with_name("more.jaxreg")
    command = ["-m", "jaxreg", "fit", HOUSES, "--resume", path, "--steps", "63", "--save", more]
    subprocess.run([sys.executable, *command], check=True, env=os.environ | {"JAXREG_CACHE": "off"})
    resumed, whole = jaxreg.load(more), adam(houses, 100)
    np.testing.assert_allclose(resumed.coef, whole.coef, rtol=1e-12)
    np.testing.assert_allclose(resumed.info.history, whole.info.history, rtol=1e-12)
    assert resumed.info.steps == 100


def test_moments_are_saved_and_merged_later(houses, path):
    first, rest = (jaxreg.moments(part, "price") for part in (houses[:70], houses[70:]))
    loaded = round_trip(first, path)
    assert_same(dataclasses.astuple(loaded), dataclasses.astuple(first))
    merged = jaxreg.merge(loaded, rest).moments
    np.testing.assert_allclose(merged.spread[-1], houses["price"].std(ddof=0), rtol=1e-13)


@pytest.mark.parametrize("name", VERSION_1["models"])
def test_version_1_models_predict_as_they_did(name, houses):
    model, recorded = jaxreg.load(FIXTURES / f"v1-{name}.jaxreg"), VERSION_1["models"][name]
    if name == "many":
        model = model[1]
    predicted = jaxreg.predict(model, recorded["rows"] or houses.drop(columns="price")[:3])
    np.testing.assert_allclose(predicted, recorded["predictions"], rtol=recorded["rtol"])


def test_a_version_1_descent_resumes(houses):
    earlier = jaxreg.load(FIXTURES / "v1-adam.jaxreg")
    resumed = jaxreg.fit(houses, "price", solver=replace(earlier.solver, steps=63), resume=earlier)
    np.testing.assert_allclose(resumed.coef, VERSION_1["adam_after_100_steps"], rtol=1e-9)


@pytest.fixture
def kinds(houses):
    return houses.assign(kind=np.array(["flat", "house", "loft"])[np.arange(len(houses)) % 3])


def test_version_1_intervals_are_as_they_were(kinds):
    intervals = jaxreg.predict_interval(jaxreg.load(FIXTURES / "v1-intervals.jaxreg"), kinds[:3])
    np.testing.assert_allclose(intervals, VERSION_1["intervals"], rtol=1e-12)


def test_version_1_descents_resume_within_an_epoch_and_with_classes(kinds):
    earlier = jaxreg.load(FIXTURES / "v1-automatic.jaxreg")
    with pytest.warns(jaxreg.ConvergenceWarning):
        resumed = jaxreg.fit(kinds, solver=replace(earlier.solver, steps=30), resume=earlier)
    np.testing.assert_allclose(resumed.coef, VERSION_1["automatic_after_55_steps"], rtol=1e-8)
    earlier = jaxreg.load(FIXTURES / "v1-softmax.jaxreg")
    resumed = jaxreg.fit(kinds.drop(columns="kind"), kinds["kind"], resume=earlier)
    np.testing.assert_allclose(resumed.coef, VERSION_1["softmax_after_10_steps"], rtol=1e-9)


def test_version_1_moments_merge_with_new_ones(houses):
    earlier, rest = (
        jaxreg.load(FIXTURES / "v1-moments.jaxreg"),
        jaxreg.moments(houses[70:], "price"),
    )
    merged = jaxreg.merge(earlier, rest).moments
    expected = houses[[*houses.columns[1:], "price"]].corr()
    np.testing.assert_allclose(merged.correlation, expected[:-1], atol=1e-13)


def quartic(linear, y):
    return (linear - y) ** 4


def test_a_users_loss_is_described_and_asked_for_again(model, houses, path):
    loaded = round_trip(replace(model, loss=as_loss(quartic)), path)
    np.testing.assert_array_equal(jaxreg.predict(loaded, houses), jaxreg.predict(model, houses))
    with pytest.raises(ValueError, match=r"lacks its loss \('.*quartic'\).*load\(path, loss="):
        jaxreg.score(loaded, houses)
    assert round_trip(loaded, path).loss == loaded.loss
    assert jaxreg.load(path, loss=quartic).loss == as_loss(quartic)
    with pytest.raises(ValueError, match="lacks no loss"):
        round_trip(model, path, loss=quartic)


def test_a_users_link_is_not_silently_left_out(model, houses, path):
    class Squaring(Loss):
        def mean(self, linear):
            return linear**2

    with pytest.raises(ValueError, match="lacks its loss"):
        jaxreg.predict(round_trip(replace(model, loss=Squaring()), path), houses)


@pytest.mark.parametrize(
    "options",
    [{"optimizer": optax.adam(0.1)}, {"learning_rate": optax.cosine_decay_schedule(0.1, 9)}],
    ids=["optimizer", "schedule"],
)
def test_an_optimizer_or_schedule_is_asked_for_again(model, houses, path, options):
    loaded = round_trip(replace(model, solver=jaxreg.GradientDescent(steps=3, **options)), path)
    with pytest.raises(ValueError, match=r"lacks its optimizer or schedule \('optax"):
        jaxreg.fit(houses, "price", solver=loaded.solver)


def test_what_cannot_be_saved_is_refused(model, path):
    with pytest.raises(TypeError, match=r"save\(model, path\) takes a Model"):
        jaxreg.save(path, model)
    with pytest.raises(TypeError, match="outside jit"):
        jax.eval_shape(lambda traced: jaxreg.save(traced, path), model)
    with pytest.raises(TypeError, match="state is a dict"):
        jaxreg.save(replace(model, state={}), path)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_whole(model, path, monkeypatch, failure):
    path.write_bytes(b"old")

    def fail(descriptor):
        assert path.read_bytes() == b"old"  # As it would be after a kill.
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        jaxreg.save(model, path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_saving_keeps_links_and_permissions(model, path):
    path.touch(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    jaxreg.save(model, link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert_same(jaxreg.load(path), model)
    with pytest.raises(FileNotFoundError, match=r"absent.model'"):
        jaxreg.save(model, path.parent / "absent" / "model")


@given(share=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7))
def test_damage_is_never_loaded_silently(model, tmp_path_factory, share, bit):
    path = tmp_path_factory.getbasetemp() / "damaged.jaxreg"
    jaxreg.save(model, path)
    content = bytearray(path.read_bytes())
    place = int(share * len(content))
    path.write_bytes(content[:place])
    with pytest.raises(ValueError, match="truncated"):
        jaxreg.load(path)
    content[place] ^= 1 << bit
    path.write_bytes(content)
    try:
        loaded = jaxreg.load(path)
    except ValueError:
        return
    assert_same(loaded, model)  # The bit was one that means nothing, such as a date's.


def test_foreign_files_are_refused(path):
    arrays = io.BytesIO()
    np.savez(arrays, coef=np.ones(3))
    for content in HOUSES.read_bytes(), pickle.dumps({"coef": 1}), arrays.getvalue(), b"{}":
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"model\.jaxreg is not a jaxreg file"):
            jaxreg.load(path)


def test_a_newer_file_asks_for_an_upgrade(model, path):
    jaxreg.save(model, path)
    rewrite(path, lambda index: index.update(version=VERSION + 1, written_by="9.0", content=0))
    with pytest.raises(ValueError, match=r"from jaxreg '9\.0'.*Upgrade jaxreg"):
        jaxreg.load(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"loss": {"type": "Path"}}, "unknown record"),
        ({"solver": {"optax": "chain"}}, "unknown record"),
        ({"loss": {"type": "Huber"}}, "field, 'delta'"),
        ({"extra": 1}, "field, 'extra'"),
        ({"schema": None}, "fingerprint"),
    ],
)
def test_only_listed_records_are_built(model, path, change, cause):
    jaxreg.save(model, path)
    rewrite(path, lambda index: index["content"].update(change))
    with pytest.raises(ValueError, match=f"damaged.*{cause}"):
        jaxreg.load(path)


def test_pickled_and_compressed_members_are_refused(model, path):
    objects = io.BytesIO()
    np.save(objects, np.array([{}]), allow_pickle=True)
    jaxreg.save(model, path)
    rewrite(path, coef=objects.getvalue())
    with pytest.raises(ValueError, match=r"damaged.*Object arrays"):
        jaxreg.load(path)
    rewrite(path, compression=zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="compressed"):
        jaxreg.load(path)
