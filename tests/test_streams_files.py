"""Streams of CSV and Parquet files."""

import io
import os
import sys
from threading import Event

import numpy as np
import pandas as pd
import pytest
from stream_support import assert_same_model, pieces, sales

import jaxreg
from jaxreg import fit, stream
from jaxreg._data.files import typed
from jaxreg._data.streams import listing, reading

FRAME = sales()


def test_files_of_different_formats_types_and_column_orders(tmp_path):
    parts = pieces(FRAME)
    parts[0] = parts[0].assign(size=parts[0]["size"].round().astype(int))
    parts[1] = parts[1].astype({"size": np.float32, "shop": "category"})
    parts[0].to_csv(tmp_path / "0.csv", index=False)
    parts[1].to_parquet(tmp_path / "1.parquet")
    parts[2][["y", "size", "shop", "time"]].to_csv(tmp_path / "2.csv.gz", index=False, sep=";")
    parts[3].to_parquet(tmp_path / "3.parquet", index=False)
    expected = fit(pd.concat(parts).astype({"shop": str}), "y")
    for source in (tmp_path, str(tmp_path / "*.*"), sorted(tmp_path.iterdir())):
        rows = stream(source)
        assert_same_model(fit(rows, "y"), expected)
        assert (rows.n_rows, len(rows.paths)) == (400, 4)


def test_a_partitioned_folder_gives_its_columns_back(tmp_path):
    frame = FRAME.assign(shop=FRAME.shop + " side/2", year=2020 + FRAME.index % 2)
    frame.to_parquet(tmp_path, partition_cols=["shop", "year"], index=False)
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".part.crc").write_bytes(b"\0")
    features = ["time", "shop", "year"]
    model = fit(stream(tmp_path), "y", features=features)
    assert_same_model(model, fit(frame, "y", features=features))
    assert fit(stream(f"{tmp_path}/*/*/*.parquet"), "y").feature_names[-2:] == (
        "shop[west side/2]",
        "year",
    )


def test_only_the_columns_in_use_are_read(tmp_path, monkeypatch):
    FRAME.assign(note="?").to_parquet(tmp_path / "a.parquet")
    asked, frames = [], listing.File.frames
    monkeypatch.setattr(
        listing.File, "frames", lambda *args: asked.append(args[1]) or frames(*args)
    )
    model = fit(stream(tmp_path), "y", features=["time", "shop", "size"])
    jaxreg.predict(model, stream(tmp_path))
    assert asked == [["time", "shop", "size", "y"], ["time", "shop", "size"]]


@pytest.mark.parametrize(
    ("cell", "message"), [("oops", "holds 'oops' in row 57"), (np.nan, r"\(NaN\) in row 57")]
)
def test_a_bad_file_is_named_with_its_row(tmp_path, cell, message):
    for i, part in enumerate(pieces(FRAME.astype({"size": object}))):
        if i == 2:
            part.loc[257, "size"] = cell
        part.to_csv(tmp_path / f"day{i}.csv", index=False)
    with pytest.raises(ValueError, match=rf"day2\.csv: .*{message}"):
        fit(stream(tmp_path), "y")


def test_rows_are_counted_through_the_chunks_of_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(typed, "CHUNK_BYTES", 1600)
    FRAME.assign(shop=FRAME.shop.mask(FRAME.index == 333, "mall")).to_parquet(
        tmp_path / "a.parquet"
    )
    assert max(stream(tmp_path).map(len)) <= 100
    with pytest.raises(ValueError, match=r"a\.parquet: Column 'shop' holds 'mall' in row 333"):
        jaxreg.score(fit(stream(pieces(FRAME)), "y"), stream(tmp_path))


def test_read_options_apply_to_every_file(tmp_path):
    for i, part in enumerate(pieces(FRAME)):
        part.to_csv(tmp_path / f"{i}.txt", index=False, header=False)
    model = fit(stream(tmp_path, header=False, names=list(FRAME)), "y")
    assert_same_model(model, fit(FRAME, "y"))


def test_a_file_that_changes_between_passes_is_named(tmp_path):
    FRAME.to_parquet(path := tmp_path / "a.parquet")
    passes = reading.Reading(stream(path).source)
    assert passes.total(lambda chunk: chunk.n_rows, max) == 400
    os.utime(path, (0, 0))
    with pytest.raises(ValueError, match=r"a\.parquet changed"):
        passes.total(lambda chunk: chunk.n_rows, max)


def test_no_files(tmp_path):
    for source in (tmp_path, tmp_path / "*.csv", tmp_path / "absent.csv"):
        with pytest.raises(FileNotFoundError, match="no file to read"):
            stream(source)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_at_a_terminal(monkeypatch, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(reading, "_QUIET_SECONDS", 0)
    list(stream(pieces(FRAME)).map(len))
    assert ("Pass 1" in screen.getvalue()) == terminal


def test_the_next_chunk_is_read_during_the_work_on_this_one():
    read = Event()

    def chunks():
        yield FRAME
        read.set()

    assert list(stream(chunks).map(lambda frame: read.wait(10))) == [True]


def test_a_file_with_only_the_header_is_passed_over(tmp_path):
    for name, rows in {"a": FRAME[:0], "b": FRAME, "c": FRAME[:0]}.items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    assert list(stream(tmp_path).map(len)) == [len(FRAME)]
    (tmp_path / "c.csv").write_text("late,west,big,many\n")
    with pytest.raises(ValueError, match=r"c\.csv: there are no rows"):
        list(stream(tmp_path).map(len))


def folder(path, *texts):
    for number, text in enumerate(texts):
        (path / f"{number}.csv").write_text(text)
    return stream(path)


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        (["1.250\n", "2,5\n"], [1250, 2.5]),
        (["2,5\n", "1.250\n"], [2.5, 1250]),
        (["01.02.2024\n", "13.02.2024\n"], pd.to_datetime(["2024-02-01", "2024-02-13"]).tolist()),
        (["5 kg\n", "".join(f"{i} kg\n" for i in range(20))], [5, *range(20)]),
        (["A1\nB2\n", "01\n02\n03\n"], ["A1", "B2", "01", "02", "03"]),
    ],
)
def test_one_file_shows_how_another_is_read(tmp_path, parts, expected):
    rows = folder(tmp_path, *("a;y\n" + part.replace("\n", ";1\n") for part in parts))
    assert [cell for cells in rows.map(lambda f: f["a"].tolist()) for cell in cells] == expected


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (["13/01/2024\n14/01/2024\n", "01/13/2024\n"], "holds dates as %d/%m/%Y, but also '01/13"),
        (["$1\n$2\n", "€3\n"], r"holds numbers in \$, but also '€3'"),
        (["1.5\n1.250\n", "2,5\n3,5\n4,5\n"], "'a'"),
        (["".join(f"{i} kg\n" for i in range(20)), "5\n"], "was read as numbers in kg"),
    ],
)
def test_files_that_disagree_are_refused(tmp_path, parts, message):
    rows = folder(tmp_path, *("a;y\n" + part.replace("\n", ";1\n") for part in parts))
    with pytest.raises(ValueError, match=rf"1\.csv: .*{message}"):
        list(rows.map(len))


def test_files_with_no_header_must_fill_the_same_columns(tmp_path):
    with pytest.raises(ValueError, match=r"1\.csv: .*other columns filled"):
        list(folder(tmp_path, "1,2,3\n4,5,6\n", ",2,3\n,5,6\n").map(len))


def test_the_first_file_shows_which_column_labels_the_rows(tmp_path):
    rows = folder(tmp_path, "id,x,y\n1,4,5\n2,6,7\n", "id,x,y\n9,4,5\n")
    assert list(rows.map(list)) == [["x", "y"]] * 2


@pytest.mark.parametrize(
    ("first", "second", "categorical"),
    [
        (["01", "02"], ["01", "A1", "B2", "C3", "D4", "E5"], None),
        (["01", "02"], ["01", "A1", "1"], ["code"]),
        (["250.1", "401.9"], ["250.10", "250.1"], "code"),
    ],
)
def test_codes_stay_as_written_to_fit_predict_and_score(tmp_path, first, second, categorical):
    means = {code: 10.0 * i for i, code in enumerate(sorted({*first, *second}))}
    texts = ("code,y\n" + "".join(f"{c},{means[c]}\n" for c in part) for part in (first, second))
    rows = folder(tmp_path, *texts)
    model = fit(rows, "y", categorical=categorical)
    assert model.schema.columns[0].levels == tuple(means)
    expected = [means[code] for code in first + second]
    np.testing.assert_allclose(jaxreg.predict(model, rows), expected, atol=1e-9)
    assert jaxreg.score(model, rows).rmse < 1e-9


def test_a_row_of_empty_cells_gets_its_prediction(tmp_path):
    model = fit(
        pd.DataFrame({"a": [1, 2, 6], "b": [1, 0, 0], "y": [2, 4, 12]}), "y", missing="impute"
    )
    predicted = jaxreg.predict(model, folder(tmp_path, "a,b\n1,1\n,\n2,0\n,\n"))
    np.testing.assert_allclose(predicted, [2, 6, 4, 6])


def test_a_file_that_links_lead_to_counts_once(tmp_path):
    (year := tmp_path / "year=2024").mkdir()
    (year / "a.csv").write_text("x,y\n1,1\n2,5\n")
    (tmp_path / "latest").symlink_to(year)
    (year / "0.csv").symlink_to(year / "a.csv")
    (year / "up").symlink_to(tmp_path)
    for source in (tmp_path, f"{tmp_path}/*/*.csv"):
        assert stream(source).paths == [str(year / "a.csv")]


@pytest.mark.parametrize("as_frame", [False, True])
def test_a_function_may_reorder_its_rows_but_not_move_cells_between_them(as_frame):
    rng = np.random.default_rng(0)
    table = np.c_[rng.normal(size=(50, 2)), np.arange(50) < 40]

    def passes(shuffle):
        def chunks():
            for part in np.array_split(shuffle(table), rng.integers(1, 5)):
                yield pd.DataFrame(part).astype({2: str}) if as_frame else tuple(part.T)

        both = reading.Reading(stream(chunks).source)
        return [both.total(lambda chunk: chunk.n_rows, int.__add__) for _ in range(2)]

    assert passes(rng.permutation) == [50, 50]
    with pytest.raises(ValueError, match="changed between passes: it gave other values"):
        passes(lambda table: np.c_[table[:, :2], rng.permutation(table[:, 2])])
