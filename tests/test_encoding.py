"""Frames become numbers by name: learning a schema, and applying it to new rows."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from jaxreg import Squared, read_frame
from jaxreg._data.coding import Coding, learn_table
from jaxreg._data.frames import tabulation
from jaxreg._data.frames.frame import as_pandas
from jaxreg._data.options import DataOptions, Roles
from jaxreg._data.schema import Schema, is_frame
from jaxreg._data.terms import MAX_WIDTH, Column

HOUSES = {
    "area": [50.0, 80.0, 65.0, 120.0],
    "street": ["oak", "elm", "fir", "elm"],
    "rooms": [2, 3, 2, 5],
    "lift": [True, False, False, True],
    "sold": [datetime.date(1970, 1, day) for day in (2, 3, 5, 11)],
    "price": [1.0, 2.0, 3.0, 4.0],
}
DESIGN = [[50, 0, 1, 2, 1, 1], [80, 0, 0, 3, 0, 2], [65, 1, 0, 2, 0, 4], [120, 0, 0, 5, 1, 10]]
FORMS = {
    "pandas": pd.DataFrame,
    "objects": lambda data: pd.DataFrame(data, dtype=object),
    "nullable": lambda data: pd.DataFrame(data).convert_dtypes(),
    "arrow-backed": lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "dict": dict,
    "records": lambda data: pl.DataFrame(data).to_dicts(),
}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def learn(X, y, weights=None, offset=None, baselines="all", **options):
    return tabulation.learn(X, DataOptions(Roles(y, weights, offset), **options), baselines)


def encode(schema, X, y=None, weights=None, offset=None, **options):
    return tabulation.encode(schema, X, DataOptions(Roles(y, weights, offset), **options))


def layout(schema):
    return tuple(term.n_levels for term in schema.terms)


@pytest.fixture
def houses():
    return pd.DataFrame(HOUSES, index=list("abcd"))


def design(schema, table):
    """The dense matrix that a table stands for."""
    numbers = (column for piece in table.numbers for column in piece.T)
    codes = iter(table.codes)
    return np.column_stack(
        [
            np.eye(len(c.levels))[next(codes), int(c.baseline) :] if c.levels else next(numbers)
            for c in schema.columns
        ]
    )


def category(*levels, **options):
    return Schema((Column("g", "category", levels, baseline=True),), **options)


@every_form
def test_every_form_of_frame_gives_the_same_numbers(form):
    frame = form(HOUSES)
    assert is_frame(frame)
    assert as_pandas(frame).shape == (4, 6)
    schema, table = learn(frame, "price")
    assert schema.feature_names == ("area", "street[fir]", "street[oak]", "rooms", "lift", "sold")
    assert (layout(schema), schema.target) == ((0, 3, 0, 0, 0), "price")
    assert_array_equal(table.y, HOUSES["price"])
    assert_array_equal(design(schema, table), DESIGN)
    assert_array_equal(design(schema, encode(schema, frame)), DESIGN)


@every_form
def test_a_gap_in_any_type_is_dropped_or_imputed(form):
    gappy = {name: [*cells, 9.0 if name == "price" else None] for name, cells in HOUSES.items()}
    schema, table = learn(form(gappy), "price", missing="drop")
    assert_array_equal(design(schema, table), DESIGN)
    schema, table = learn(form(gappy), "price", missing="impute")
    assert schema.feature_names[3] == "street[missing]"
    assert_array_equal(design(schema, table)[-1], [78.75, 0, 0, 1, 3, 0.5, 4.25])


@pytest.mark.parametrize("X", [np.ones((2, 2)), [[1, 2]], [1.0], [], "area", None])
def test_arrays_are_not_frames(X):
    assert not is_frame(X)


def test_one_row_in_any_spelling(houses):
    schema, _ = learn(houses, "price")
    typed = {"sold": "1970-01-02", "lift": "True", "rooms": " 2", "street": "oak ", "area ": "5e1"}
    for row in (typed, [typed], houses.iloc[0], {**typed, "rooms": Decimal(2), "extra": "x"}):
        assert_array_equal(design(schema, encode(schema, row)), DESIGN[:1])


def test_a_series_is_a_column_unless_its_index_names_the_columns(houses):
    schema, _ = learn(houses["area"], houses["price"])
    assert encode(schema, houses["area"]).n_rows == 4
    assert encode(schema, houses.iloc[1]).numbers[0].tolist() == [[80]]
    unnamed, _ = learn(pd.Series([1.0, 2.0]), [1, 2])
    with pytest.raises(ValueError, match="no column 0"):
        encode(unnamed, pd.Series([3.0, 4.0], name="other"))
    assert learn(pl.Series("area", [1.0, 2.0]), [1, 2])[0].feature_names == ("area",)


@pytest.mark.parametrize(
    ("levels", "cell"),
    [
        ((10, 20), 20.0),
        ((10, 20), "020"),
        (("010", "020"), 20),
        ((False, True), "True"),
        (("False", "True"), True),
        (("New", "WD "), "WD"),
        (("WD", "WD "), "WD "),
        ((0.05, 0.1), np.float32(0.1)),
        (("9007199254740992", "9007199254740993"), 9007199254740993),
        (("2011-01-01 00:00:00", "2011-01-02 00:00:00"), "2011-01-02"),
        (("a", None), np.nan),
        (("a", None), " "),
    ],
)
def test_levels_match_by_label(levels, cell):
    assert encode(category(*levels), {"g": cell}).codes[0].tolist() == [1]


def test_an_ambiguous_cell_is_refused():
    with pytest.raises(ValueError, match="fits several of its levels"):
        encode(category("020", "20.0"), {"g": 20}, unseen="average")


def test_unseen_level():
    new = pd.DataFrame({"g": ["elm", "yew"]}, index=["p", "q"])
    with pytest.raises(ValueError, match=r"""'g' holds 'yew' in row 'q'.*unseen="average\""""):
        encode(category("elm", "fir"), new)
    assert encode(category("elm", "fir"), new, unseen="average").codes[0].tolist() == [0, 2]


def test_a_gap_that_training_never_had():
    with pytest.raises(ValueError, match="'g' has a missing value in row 0"):
        encode(category("elm", "fir"), {"g": None}, unseen="average")
    assert encode(category("elm", "fir", impute=True), {"g": None}).codes[0].tolist() == [2]


@pytest.mark.parametrize("dtype", [float, object, "string", "category", "Int64", "datetime64[s]"])
def test_an_empty_column_of_any_type_is_imputed(houses, dtype):
    schema, _ = learn(houses, "price", features=["area", "sold"], missing="impute")
    empty = pd.Series([None], dtype=dtype)
    assert_array_equal(
        design(schema, encode(schema, {"area": empty, "sold": empty})), [[78.75, 4.25]]
    )


def test_level_order():
    sizes = ["small", "large", "small"]
    for frame in (
        pd.DataFrame({"g": pd.Categorical(sizes, ["tiny", "small", "large"])}),
        pl.DataFrame({"g": sizes}, schema={"g": pl.Enum(["tiny", "small", "large"])}),
    ):
        assert learn(frame, [1, 2, 3])[0].columns[0].levels == ("small", "large")
    unordered = pl.DataFrame({"g": sizes}, schema={"g": pl.Categorical})
    assert learn(unordered, [1, 2, 3], baselines="none")[0].feature_names == (
        "g[large]",
        "g[small]",
    )
    schema, _ = learn({"g": [10, 9, None]}, [1, 2, 3], categorical="g", missing="impute")
    assert schema.feature_names == ("g[10]", "g[missing]")


def test_the_missing_level_does_not_clash_with_a_real_one():
    assert category("a", "missing", None).feature_names == ("g[missing]", "g[(missing)]")


def test_dates_count_days_in_utc():
    noon = pd.Series(pd.to_datetime(["1970-01-02 20:00"])).dt.tz_localize("+08:00")
    schema, table = learn({"at": noon, "wait": pd.to_timedelta(["36h"])}, [0])
    assert_array_equal(design(schema, table), [[1.5, 1.5]])
    typed = {"at": "1970-01-02T20:00+08:00", "wait": "1 days 12:00:00"}
    assert_array_equal(design(schema, encode(schema, typed)), [[1.5, 1.5]])
    for unclear in ("01/02/2011", 20110102):
        with pytest.raises(ValueError, match="'at' must be dates"):
            encode(schema, {**typed, "at": unclear})


def test_zero_weight_equals_deleting_the_row():
    frame = {"g": ["a", "c", "b", None, "b"], "x": [1, 100, 5, 100, None], "w": [3, 0, 1, 0, 1]}
    schema, table = learn(frame, range(5), weights="w", missing="impute")
    assert schema.columns == (
        Column("g", "category", ("a", "b"), baseline=True),
        Column("x", "number", fill=2),
    )
    assert table.codes[0].tolist() == [0, 0, 1, 0, 1]
    assert encode(schema, frame, weights="w").codes[0].tolist() == [0, 0, 1, 0, 1]


def test_filling_keeps_a_constant_column_constant():
    _, table = learn({"x": [0.1, 0.1, 0.1, None]}, range(4), missing="impute")
    assert set(table.numbers[0].ravel()) == {0.1}


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_a_missing_target_weight_or_offset_drops_the_row(houses, missing):
    houses["unused"] = np.nan
    roles = {"weights": [1, None, 1, 1], "offset": [0, 0, 0, np.nan]}
    y = [None, "no", "yes", "no"]
    schema, table = learn(houses, y, features=["street", "area"], missing=missing, **roles)
    assert (table.kept.tolist(), list(table.labels), table.y.tolist()) == ([2], ["c"], ["yes"])
    assert schema.columns[0].levels == ("fir",)


def test_encode_drops_rows_only_when_asked(houses):
    schema, _ = learn(houses, "price")
    houses.loc["b", "area"] = np.nan
    assert encode(schema, houses).n_rows == 4
    assert encode(schema, houses, "price", missing="drop").y.tolist() == [1, 3, 4]


def test_targets_are_aligned_by_index_or_taken_by_position(houses):
    price = houses.pop("price")
    for y in (price[::-1], price.to_numpy(), price.tolist(), pl.Series(price), price.astype(str)):
        assert learn(houses, y)[1].y.tolist() == [1, 2, 3, 4]
    schema, table = learn(houses, ["area", "rooms"], offset=price[::-1])
    assert (schema.target, schema.offset, table.y.shape) == (("area", "rooms"), None, (4, 2))
    assert_array_equal(encode(schema, houses, schema.target).y, table.y)
    assert_array_equal(learn(houses[["lift"]], houses[["area", "rooms"]][::-1])[1].y, table.y)


def test_a_target_that_is_still_in_the_frame_is_refused(houses):
    for frame in (houses, pl.DataFrame(HOUSES)):
        with pytest.raises(ValueError, match=r"predict itself.*fit\(frame, 'price'\)"):
            learn(frame, frame["price"])
    assert learn(houses, houses["price"], features=["area"])[0].feature_names == ("area",)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"y": "Prise"}, r"Did you mean 'price'\?.*'area', 'street'.*`encoding`"),
        ({}, {"categorical": ["town"]}, "no column 'town'"),
        ({}, {"features": ["area", "price"]}, "'price' is the target"),
        ({}, {"features": ["area", "area"]}, "'area' is listed twice"),
        ({}, {"y": [1, 2, 3]}, r"y has shape \(3,\), but X has 4 rows"),
        ({}, {"y": pd.Series([1, 2, 3, 4])}, "index of y"),
        ({}, {"y": ["a", None, "b", "a"]}, "missing label in row 'b'"),
        ({}, {"weights": "street"}, r"weights \(column 'street'\) must be numbers"),
        ({}, {"weights": [0, 0, 0, 0]}, "weights are all zero"),
        ({}, {"missing": "skip"}, "missing must be .* not 'skip'"),
        ({"area": ["50", "80", "6S", "9"]}, {}, "'area' is mostly numbers.*'6S' in row 'c'"),
        ({"price": [1, 2, 3, "?"]}, {}, r"'price'\) is mostly numbers.*'\?' in row 'd'"),
        ({"street": ["a", None, "b", "a"]}, {}, "'street' has a missing value in row 'b'.*drop"),
        ({"area": np.nan}, {"missing": "drop"}, r"No rows are left.*'area' \(4\)"),
        ({"area": [[1], [2], [3], [4]]}, {}, "'area' holds lists"),
        ({"area": 1j}, {}, "'area' holds complex"),
    ],
)
def test_mistakes_are_named(houses, change, options, message):
    with pytest.raises(ValueError, match=message):
        learn(houses.assign(**change), **{"y": "price", **options})


def test_a_lazy_frame_is_refused():
    assert is_frame(pl.LazyFrame(HOUSES))
    with pytest.raises(ValueError, match=r"X\.collect\(\)"):
        learn(pl.LazyFrame(HOUSES), "price")


def test_duplicate_names_are_refused(houses):
    with pytest.raises(ValueError, match="2 columns named 'area'"):
        learn(houses.rename(columns={"rooms": "area"}), "price")


def test_numbers_as_text_are_numbers_unless_declared():
    assert learn({"x": ["1", "02", "3.5"]}, range(3))[1].numbers[0].tolist() == [[1], [2], [3.5]]
    schema, _ = learn({"x": ["1", "2", "3+"]}, range(3), categorical=["x"])
    assert schema.feature_names == ("x[2]", "x[3+]")
    with pytest.raises(ValueError, match="mostly numbers"):
        learn({"x": ["unknown"] * 60 + [str(i) for i in range(40)]}, range(100))


def test_limits():
    ids = [f"id{i}" for i in range(MAX_WIDTH + 1)]
    with pytest.raises(ValueError, match="'id' looks like an ID"):
        learn({"id": ids}, np.zeros(len(ids)))
    with pytest.raises(ValueError, match=r"5,001 design columns.*'id'"):
        learn({"id": ids}, np.zeros(len(ids)), categorical=["id"])
    with pytest.raises(ValueError, match=r"6,000 design columns.*'a' \(3,000\)"):
        learn({"a": ids[:3000] * 2, "b": ids[:3000] * 2}, np.zeros(6000))
    assert len(learn(pd.DataFrame(np.zeros((2, 20_000))), [0, 1])[0].feature_names) == 20_000


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_columns_are_not_copied(dtype):
    array = np.arange(20, dtype=dtype).reshape(4, 5)
    frame = pd.DataFrame(array, columns=list("abcde"), copy=False)
    for X, y, widths in [
        (frame, [1, 2, 3, 4], [5]),
        (frame, "c", [2, 2]),
        (frame.assign(g=list("pqpq")), "c", [1, 1, 1, 1]),
    ]:
        pieces = learn(X, y)[1].numbers
        assert [piece.shape[1] for piece in pieces] == widths
        assert all(piece.dtype == dtype and np.shares_memory(piece, array) for piece in pieces)
    for X in (pl.DataFrame({"a": array.ravel()}), pa.table({"a": array.ravel()})):
        assert np.shares_memory(learn(X, range(20))[1].numbers[0], X["a"].to_numpy())
    assert learn(frame.mask(frame == 6), "c", missing="impute")[1].numbers[0].dtype == dtype


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.sampled_from(["a", "B", "a ", "天", None]), st.none() | st.integers(-9, 9)),
        max_size=8,
    )
)
def test_the_design_is_that_of_pandas_dummies(rows):
    frame = pd.DataFrame([("a", 1.0), *rows], columns=["g", "x"])
    schema, table = learn(frame, np.zeros(len(frame)), missing="drop", baselines="none")
    expected = pd.get_dummies(frame.dropna(), dtype=float)
    assert_array_equal(design(schema, table), np.roll(expected, -1, axis=1))
    backwards = encode(schema, frame.iloc[::-1, ::-1], missing="drop")
    assert_array_equal(design(schema, backwards)[::-1], design(schema, table))


@pytest.mark.parametrize(
    ("name", "whole"),
    [("AmesHousing.txt", True), ("ProcessedTianjinRentHouseInfo.csv", True), ("day.csv", False)],
)
def test_real_tables(shared, tmp_path, name, whole):
    case = json.loads((shared / "data/real/expected.json").read_text(encoding="utf-8"))[name]
    frame = pd.read_csv(shared / "data/real" / name, **case["pandas_options"])
    categorical = list(case["categorical_levels_first_is_baseline"])
    schema, table = learn(
        frame, case["target"], features=case["features"], categorical=categorical, missing="drop"
    )
    assert (table.n_rows, list(schema.feature_names)) == (case["n"], case["terms"])
    X = design(schema, table)
    assert_allclose(np.linalg.lstsq(X - X.mean(axis=0), table.y)[0], case["coef"], rtol=1e-6)
    if whole:
        schema, table = learn(frame, case["target"], missing="impute")
        frame.iloc[[1]].to_csv(tmp_path / "row.csv", index=False)
        row = encode(schema, pd.read_csv(tmp_path / "row.csv"))
        assert_array_equal(design(schema, row)[0], design(schema, table)[1])


@pytest.mark.parametrize("marker", ["NA", "N/A", "?", " NA "])
def test_markers_in_new_rows_are_missing(marker):
    days = pd.to_datetime(["1970-01-02", "1970-01-06", None])
    training = {"x": [1, 3, None], "t": days, "g": ["a", "b", None], "y": [1, 2, 3]}
    schema, _ = learn(training, "y", missing="impute")
    table = encode(schema, dict.fromkeys("xtg", marker))
    assert np.hstack(table.numbers).tolist() == [[2, 3]]
    assert table.codes[0].tolist() == [2]


def test_a_marker_that_is_a_level_stays_one():
    schema, _ = learn({"g": ["NA", "b", None], "y": [1, 2, 3]}, "y", missing="impute")
    assert encode(schema, {"g": ["NA", "?"]}).codes[0].tolist() == [0, 2]


def test_a_named_index_serves_only_when_it_is_asked_for():
    frame = pd.DataFrame({"x": [1.0, 5.0], "y": [3.0, 4.0]}, pd.Index([7, 9], name="no"))
    assert learn(frame, "y")[0].feature_names == ("x",)
    schema, _ = learn(frame.reset_index(), "y")
    assert np.hstack(encode(schema, frame).numbers).tolist() == [[7, 1], [9, 5]]
    assert learn(frame, "no")[1].y.tolist() == [7, 9]
    assert learn(frame, frame.index.to_series())[0].feature_names == ("x", "y")


def test_a_gap_is_in_doubt_where_training_had_a_marker_as_a_level():
    schema, _ = learn({"g": ["NA", "b", "b"], "y": [1, 2, 3]}, "y", missing="impute")
    with pytest.raises(ValueError, match=r"'g' has a missing value in row 1.*level 'NA'"):
        encode(schema, {"g": ["b", None]})
    assert encode(schema, {"g": ["NA", None]}, unseen="average").codes[0].tolist() == [0, 2]


def test_names_of_cars_are_ids_but_names_of_estates_are_not(shared):
    cars = read_frame(shared / "data/real/auto-mpg.data")
    with pytest.raises(ValueError, match=r"'x9' looks like an ID: 301 .* 392 rows"):
        learn(cars, "x1", missing="drop")
    flats = read_frame(shared / "data/real/ProcessedTianjinRentHouseInfo.csv", encoding="gb18030")
    assert layout(learn(flats[["小区名称"]], np.zeros(len(flats)))[0]) == (758,)


def test_several_targets_go_by_name():
    frame = pd.DataFrame({"x": [0.0, 1.0], "p": [1, 2], "q": [3, 4]})
    schema, _ = learn(frame, ["p", "q"])

    def targets(X, y):
        return Coding(schema, 1, targets=("p", "q")).table(X, DataOptions(Roles(y))).y.tolist()

    for X in (frame, frame[["x"]].to_numpy()):
        assert targets(X, frame[["q", "p"]]) == [[1, 3], [2, 4]]
    assert targets(frame, ["q", "p"]) == [[1, 3], [2, 4]]
    assert targets(frame, pd.DataFrame([[5, 6], [7, 8]])) == [[5, 6], [7, 8]]
    with pytest.raises(ValueError, match=r"columns \['q', 'x'\].*targets are \['p', 'q'\]"):
        targets(frame, frame[["q", "x"]])


@pytest.mark.parametrize("missing", ["raise", "drop"])
@pytest.mark.parametrize("X", [np.eye(3), {"x": [1, 2, 4]}], ids=["array", "dict"])
def test_series_beside_rows_without_labels_must_share_their_index(X, missing):
    y = pd.Series([5.0, 6.0, 7.0], index=[2, 0, 1])
    table = learn_table(X, DataOptions(Roles(y, y), missing=missing), Squared(), "all")[0]
    assert table.y.tolist() == table.weights.tolist() == [5, 6, 7]
    with pytest.raises(ValueError, match="y and weights have different indexes"):
        learn_table(X, DataOptions(Roles(y, y.sort_index()), missing=missing), Squared(), "all")


def test_y_is_aligned_with_a_frame_for_a_model_of_arrays_too(houses):
    table = Coding(None, 1).table(houses[["area"]], DataOptions(Roles(houses["price"][::-1])))
    assert table.y.tolist() == HOUSES["price"]
