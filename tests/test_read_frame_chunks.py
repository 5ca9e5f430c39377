"""Chunks read as the whole file does, whatever appears only late in it."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from jaxreg import read_frame, stream
from jaxreg._data.files import delimited, tables, typed

N = 6000


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1 << 13)
    monkeypatch.setattr(tables, "CHUNK_BYTES", 1 << 14)
    monkeypatch.setattr(typed, "CHUNK_BYTES", 1 << 14)


def read_chunks(path, columns=None):
    return stream(path).map(lambda chunk: chunk, columns)


@pytest.fixture
def frame():
    row = np.arange(N)
    return pd.DataFrame(
        {
            "id": row + 1,
            "x": np.random.default_rng(0).normal(size=N),
            "late_fraction": np.where(row < N - 5, 1, 1.5),
            "late_number": np.where(row < N - 5, np.nan, 2.5),
            "late_word": np.where(row < N - 5, "NA", "Gd"),
            "early_word": np.where(row < 2000, "A", "7"),
        }
    )


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet"])
def test_chunks_add_up_to_the_file(tmp_path, frame, name):
    path = tmp_path / name
    if name.endswith("parquet"):
        frame.to_parquet(path)
    else:
        frame.to_csv(path, index=False, float_format="%.17g")
    chunks = list(read_chunks(path))
    assert len(chunks) > 3
    assert_frame_equal(pd.concat(chunks), frame.drop(columns="id"), check_exact=True)
    assert_frame_equal(read_frame(path), frame.set_index("id"), check_exact=True)
    assert_frame_equal(pd.concat(read_chunks(path, ["x", "id"])), frame[["x", "id"]])
    with pytest.raises(ValueError, match=f"{name}: there is no column 'z'"):
        next(read_chunks(path, ["z"]))


def numbered(tmp_path, line_5002):
    lines = [b"x,y", *(b"%d,1" % i for i in range(N))]
    lines[5001] = line_5002
    (tmp_path / "a.csv").write_bytes(b"\n".join(lines))
    return tmp_path / "a.csv"


def test_a_late_bad_cell_stays_in_its_row(tmp_path):
    path = numbered(tmp_path, b"5000,oops")
    for frame in (read_frame(path), pd.concat(read_chunks(path))):
        assert frame.loc[5000].tolist() == [5000, "oops"]


def test_a_late_comment_loses_and_repeats_no_row(tmp_path):
    path = numbered(tmp_path, b"# a gap")
    for frame in (read_frame(path), pd.concat(read_chunks(path))):
        assert frame["x"].tolist() == [i for i in range(N) if i != 5000]


def test_a_late_short_row_is_named(tmp_path):
    path = numbered(tmp_path, b"5000")
    for read in (read_frame, lambda path: list(read_chunks(path))):
        with pytest.raises(ValueError, match=r"a\.csv: line 5002 has 1 cells"):
            read(path)


@pytest.mark.parametrize(("cell", "value"), [(b"0.1", 0.1), (b"", np.nan), (b"1e20", 1e20)])
def test_a_late_cell_widens_whole_numbers(tmp_path, cell, value):
    path = numbered(tmp_path, b"5000," + cell)
    for frame in (read_frame(path), pd.concat(read_chunks(path))):
        np.testing.assert_array_equal(frame["y"], np.where(np.arange(N) == 5000, value, 1))


@pytest.mark.parametrize("cell", [b"9" * 20, b"9" * 19, b"9" * 17])
def test_a_late_long_id_keeps_its_digits(tmp_path, cell):
    path = numbered(tmp_path, b"5000," + cell)
    for frame in (read_frame(path), pd.concat(read_chunks(path))):
        assert str(frame.loc[5000, "y"]) == cell.decode()


@pytest.mark.parametrize("line", [1500, 4000, N])
@pytest.mark.parametrize("row", ['7,"big', '"7,big'])
def test_a_late_stray_quote_is_named(tmp_path, line, row):
    lines = ["x,note", *(f"{i},ok" for i in range(N))]
    lines[line - 1] = row
    (path := tmp_path / "a.csv").write_text("\n".join(lines) + "\n")
    for read in (read_frame, lambda path: list(read_chunks(path))):
        with pytest.raises(ValueError, match=f"quote opens in line {line},"):
            read(path)


def test_cells_of_several_lines_may_cross_blocks(tmp_path):
    frame = pd.DataFrame({"x": range(N), "note": ["ok"] * 1500 + ['a "b",\n\nc'] * (N - 1500)})
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    for found in (read_frame(path), pd.concat(read_chunks(path))):
        assert_frame_equal(found, frame)


def test_a_late_thousands_mark_is_never_taken_for_a_point(tmp_path):
    rents = [i // 4 for i in range(N)]
    text = "rent;area\n" + "".join(f"{rent:,};50\n" for rent in rents).replace(",", ".")
    (path := tmp_path / "a.csv").write_text(text)
    for read in (read_frame, lambda path: pd.concat(read_chunks(path))):
        path.write_text(text)
        with pytest.raises(ValueError, match=r"'1\.000' in row 4000.*decimal="):
            read(path)
        path.write_text(text + "7;50,5\n")
        assert read(path)["rent"].tolist() == [*rents, 7]


def test_a_late_decimal_comma_overrules_the_points_above_it(tmp_path):
    (path := tmp_path / "a.csv").write_text("a\tb\n" + "1.250\t1\n" * N + "7\t2,5\n")
    assert read_frame(path)["a"].tolist() == [1250] * N + [7]
    with pytest.raises(ValueError, match="'a' was read as numbers with a decimal point"):
        list(read_chunks(path))


@pytest.mark.parametrize(
    ("early", "late", "first"),
    [
        ("01/02/2024,1", "13/02/2024,1", pd.Timestamp(2024, 2, 1)),
        ("01/02/2024,1", "02/13/2024,1", pd.Timestamp(2024, 1, 2)),
        ("NA,1", "male,NA", np.nan),
        ('"1,250",1', '"1,250.5",1', 1250),
        ('"1,250",1', '"2,5",1', 1.25),
    ],
)
def test_the_last_row_settles_how_the_first_is_read(tmp_path, early, late, first):
    (path := tmp_path / "a.csv").write_text("a,b\n" + f"{early}\n" * N + late)
    for frame in (read_frame(path), pd.concat(read_chunks(path))):
        np.testing.assert_equal(frame.loc[0, "a"], first)


def test_a_column_with_no_name_is_kept_for_a_late_value(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,b,\n" + "1,2,\n" * N + "1,2,3\n")
    assert read_frame(path)["x3"].sum() == 3


def test_an_accent_after_a_long_run_of_ascii(tmp_path):
    path, text = tmp_path / "a.csv", "a,b\n" + f"1,{'x' * 200}\n" * 1500 + "2,é\n"
    path.write_text(text, "utf-8")
    assert read_frame(path)["b"].iloc[-1] == "é"
    path.write_text(text, "cp1252")
    with pytest.raises(ValueError, match=r"not utf-8\. Pass encoding="):
        read_frame(path)
    assert read_frame(path, encoding="cp1252")["b"].iloc[-1] == "é"
