"""Gradient descent on a stream, through a keyed shuffle buffer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import least_squares, regression

from jaxreg import GradientDescent, fit, stream
from jaxreg._data.coding import Coding
from jaxreg._data.inputs import matching_data
from jaxreg._data.options import DataOptions
from jaxreg._data.placement import place
from jaxreg._data.streams.rows import StreamRows

X, Y = regression(403)
X, Y = X[np.argsort(Y)], np.sort(Y)


def rows(count=4, **options):
    return stream(list(zip(*(np.array_split(a, count) for a in (X, Y)), strict=True)), **options)


def descend(source, *y, key=0, resume=None, **budget):
    solver = GradientDescent(0.01, batch_size=8, **budget)
    return fit(source, *y, solver=solver, key=key, resume=resume)


@given(st.integers(1, 70), st.integers(1, 9), st.integers(1, 5), st.integers(1, 4))
def test_each_epoch_uses_each_row_once(n, size, n_chunks, count):
    chunks = [(part[:, None], part) for part in np.array_split(np.arange(float(n)), n_chunks)]
    data = matching_data(stream(chunks, buffer_rows=16), DataOptions(), Coding(None, 1))
    source = StreamRows(data.tables, place(data.outline, data.coding), n)
    buffer, used = source.batches(np.zeros(2, np.uint32), size, 4), []
    for step in range(0, 2 * -(-n // size), count):
        block, real = buffer(step, count)
        used += block.y[real.ravel(), 0].tolist()
    assert sorted(used[:n]) == sorted(used[n : 2 * n]) == list(range(n))
    assert n < 16 or used[:n] != used[n : 2 * n]


def test_the_key_decides_the_batches_and_the_chunking_does_not():
    first, again, other = (
        descend(rows(count, buffer_rows=64), key=key, epochs=2).info.history
        for count, key in ((4, 0), (7, 0), (4, 1))
    )
    assert len(first) == 2 * 51
    np.testing.assert_allclose(again, first, rtol=1e-10)
    assert not np.allclose(other, first)


def test_resuming_within_an_epoch():
    source = rows(buffer_rows=64)
    resumed = descend(source, steps=50, key=None, resume=descend(source, steps=70))
    np.testing.assert_allclose(resumed.coef, descend(source, steps=120).coef, rtol=1e-12)
    assert resumed.key is not None


def test_a_stream_that_fits_the_buffer_takes_the_batches_of_memory():
    np.testing.assert_allclose(
        descend(rows(), epochs=2).coef, descend(X, Y, epochs=2).coef, rtol=1e-10
    )


def test_the_automatic_step_converges_on_sorted_rows():
    model = fit(rows(buffer_rows=64), solver=GradientDescent(batch_size=8), key=0)
    np.testing.assert_allclose(model.coef, least_squares(X, Y)[0], rtol=1e-5)


def test_validation_chooses_descent_and_may_be_a_stream():
    model = fit(rows(), validation=(rows(),))
    assert isinstance(model.solver, GradientDescent)
    expected = fit(X, Y, validation=(X, Y)).info.validation_history
    np.testing.assert_allclose(model.info.validation_history[:9], expected[:9], rtol=1e-9)


def test_what_a_buffer_cannot_draw_is_refused():
    with pytest.raises(ValueError, match='use sampling="shuffle"'):
        descend(rows(buffer_rows=64), steps=1, sampling="replace")
    with pytest.raises(ValueError, match="not drawn across processes"):
        descend(rows(per_process=True), steps=1)


def test_only_a_descent_can_be_resumed():
    with pytest.raises(ValueError, match="fitted by Exact"):
        descend(rows(), steps=1, resume=fit(rows()))
    with pytest.raises(TypeError, match="must be a fitted Model"):
        descend(rows(), steps=1, resume="model.npz")
