"""Summaries and models print in aligned columns, and users' names stay text."""

from dataclasses import replace
from xml.etree import ElementTree

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxreg
from jaxreg._model.display import printable, width

NAMES = ["面积（平米）", "\x1b[2J\r\u202eevil", "<script>&$x$"]


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.normal(size=(40, 4)), columns=[*NAMES, "y"])


@pytest.fixture(scope="module")
def model(frame):
    return jaxreg.fit(frame, "y")


@given(st.text())
def test_printable_text_has_no_control_characters(text):
    shown = printable(text)
    assert "".join(shown.split()).isprintable()
    assert len(shown.splitlines()) <= 1
    assert not set(shown) & set("\t\n\r\x1b\x1c\x85")
    assert printable(shown) == shown


def test_widths():
    assert [width(text) for text in ("abc", "面积（米）", "e\u0301", "ｱ")] == [3, 10, 1, 1]


def test_the_terminal_table_lines_up(model, frame):
    summary = jaxreg.summarize(model, frame)
    title, terms, figures = str(summary).split("\n\n")
    assert title == "Least squares: 40 observations, 36 residual df, classical errors"
    head, intercept, wide, escaped, _ = terms.splitlines()
    assert head.split() == ["coef", "stderr", "t", "p", "2.5%", "97.5%", "VIF"]
    assert float(intercept.split()[1]) == pytest.approx(model.intercept, rel=1e-5)
    assert len(wide) + len(NAMES[0]) == len(escaped) == len(head)
    assert escaped.startswith(r"\x1b[2J\r\u202eevil")
    assert figures.startswith("R² (centred)")
    assert list(summary.table.index[1:]) == NAMES


def test_the_notebook_table_holds_names_as_text(model, frame):
    page = ElementTree.fromstring(jaxreg.summarize(model, frame)._repr_html_())
    assert page.find(".//script") is None
    assert NAMES[2] in [cell.text for cell in page.iter("th")]


def test_a_feature_may_be_called_intercept(frame):
    frame = frame.rename(columns={NAMES[0]: "intercept"})
    table = jaxreg.summarize(jaxreg.fit(frame, "y"), frame).table
    assert list(table.index[:2]) == ["(intercept)", "intercept"]


def test_a_model_in_brief(model):
    head, *terms = repr(replace(model, penalty=jaxreg.ElasticNet(0.25, 0.5))).splitlines()
    assert head == (
        "Model: Squared() + ElasticNet(alpha=0.25, l1_ratio=0.5) by Exact, 40 rows, status OK"
    )
    assert [float(line.split()[-1]) for line in terms] == pytest.approx(
        [model.intercept, *model.coef], rel=1e-5
    )
    assert "\x1b" not in repr(model)


def test_a_large_model_is_cut_short(model):
    large = replace(
        model, schema=None, coef=np.ones((99, 8)), center=np.ones(99), intercept=np.ones(8)
    )
    lines = repr(large).splitlines()
    assert len(lines) == 16
    assert lines[-2:] == ["  and 88 more features in .params", "  and 2 more columns in .params"]


def test_traced_batched_and_mapped_models(model):
    model, seen = replace(model, loss=jaxreg.Huber(2.0)), []
    jax.eval_shape(lambda traced: seen.append(repr(traced)), model)
    assert seen == ["Model: Huber(delta=...) by Exact, traced, with coef of shape (3,)"]
    batched = jax.tree.map(lambda leaf: np.stack([leaf] * 5), model)
    assert repr(batched).endswith("5 fits (0 not OK), with coef of shape (5, 3)")
    for other in (np.shape, np.ndim, np.sum, str, lambda leaf: None):
        assert repr(jax.tree.map(other, model)).startswith("Model: Huber(")
    assert repr(jax.eval_shape(lambda same: same, model)).startswith("Model: Huber(")
