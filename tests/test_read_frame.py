"""Small files, spelled as people save them, give the clean file's frame or a clear message."""

import bz2
import csv
import datetime
import gzip
import io
import lzma
import subprocess
import sys
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from jaxreg import read_frame, stream


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


CLEAN = "town,area,rooms\nZürich,76.25,2\nGenève,1137.5,3\nSan José,-55.5,1\n"
EXPECTED = pd.DataFrame(
    {"town": ["Zürich", "Genève", "San José"], "area": [76.25, 1137.5, -55.5], "rooms": [2, 3, 1]}
)
SEMICOLONS = CLEAN.replace(",", ";")
SPELLINGS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal comma": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1137", "1.137"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("1137", "1\xa0137"),
    "thousands commas": CLEAN.replace("1137.5", '"1,137.5"'),
    "currency": CLEAN.replace("76.25", "$76.25").replace("-55.5", "($55.5)"),
    "typography": CLEAN.replace("-", "−").replace("76", "７６").replace("ü", "u\u0308"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "spaces": CLEAN.replace("San José", '"San José"').replace(",", ", "),
    "aligned": CLEAN.replace("San José", '"San José"').replace(",", "    "),
    "title": "Houses sold, by town\n\n" + CLEAN,
    "padded title": "Houses,,\nExported,2024-01-31,\n,,\n" + CLEAN,
    "group names": "where,size,size\n" + CLEAN,
    "comments": "# made by hand\n" + CLEAN + "# the end\n",
    "excel hint": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\nGen", "\n\n  \nGen") + ",,\n",
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "rows end in a separator": CLEAN.replace("\n", ",\n").replace("rooms,", "rooms"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode()),
    "gzip of utf-16": gzip.compress(CLEAN.encode("utf-16"), mtime=0),
    "cr, with a title and a comment": ("Houses\n" + CLEAN + "# end\n").replace("\n", "\r"),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped({"data/a.csv": CLEAN, "__MACOSX/data/._a.csv": ""}),
    "zipped parquet": zipped({"a.parquet": EXPECTED.to_parquet()}),
    "json": EXPECTED.to_json(orient="records", indent=1),
    "json lines": EXPECTED.to_json(orient="records", lines=True),
    "title as wide as the table": "Houses, sold, by town\n\n" + CLEAN,
    "comment as wide as the table": "# made, by, hand\n" + CLEAN,
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Reads the given content, and checks that the chunks say the same."""
    path = tmp_path_factory.mktemp("files") / "table.csv"

    def read(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        frame = read_frame(path, **options)
        assert_frame_equal(
            pd.concat(stream(path, **options).map(lambda chunk: chunk)),
            frame.reset_index(drop=True),
        )
        return frame

    return read


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spelling_gives_the_clean_frame(read, spelling):
    assert_frame_equal(read(SPELLINGS[spelling]), EXPECTED)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1,2\n3,4\n", {}, {"x1": [1, 3], "x2": [2, 4]}),
        ("1,5;2\n3,5;4\n", {}, {"x1": [1.5, 3.5], "x2": [2, 4]}),
        ("a,?,2\nb,3,4\n", {}, {"x1": ["a", "b"], "x2": [np.nan, 3], "x3": [2, 4]}),
        ("Title,\n1,2\n3,4\n", {}, {"x1": [1, 3], "x2": [2, 4]}),
        ("1,2\n3,4\n", {"names": ["a", "b"]}, {"a": [1, 3], "b": [2, 4]}),
        ("p,q\n3,4\n", {"names": ["a", "b"]}, {"a": [3], "b": [4]}),
        ("1,2\n3,4\n", {"header": True}, {"1": [3], "2": [4]}),
        ("a,b\nc,d\n", {"header": False}, {"x1": ["a", "c"], "x2": ["b", "d"]}),
        ("a,b\nc,d\n", {}, {"a": ["c"], "b": ["d"]}),
        ("0,1\n0.5,1.5\n", {}, {"0": [0.5], "1": [1.5]}),
        ("# a b\n1 2\n3 4\n", {}, {"a": [1, 3], "b": [2, 4]}),
        ("lot area  y\n1  2\n3  4\n", {}, {"lot area": [1, 3], "y": [2, 4]}),
        ("a,a\n1,2\n", {}, {"a": [1], "a.1": [2]}),
        ('a ,"b "\n1,2\n', {}, {"a": [1], "b ": [2]}),
        ("9,9\na,b\n1,2\n", {"skip": 1}, {"a": [1], "b": [2]}),
        ("a:b\n1:2\n", {"separator": ":"}, {"a": [1], "b": [2]}),
        ("lot area\n1.5\n2.5\n", {}, {"lot area": [1.5, 2.5]}),
        ("7\n8\n", {}, {"x1": [7, 8]}),
        ("\ufeff7\n8\n", {"encoding": "utf-8"}, {"x1": [7, 8]}),
        ("city\nNew York\nSan Jose\n", {}, {"city": ["New York", "San Jose"]}),
        ("y\n1,5\n2,5\n", {"separator": ";"}, {"y": [1.5, 2.5]}),
        ("a;b\n1.234;2\n", {"decimal": ","}, {"a": [1234], "b": [2]}),
        ("a;b\n1.234;2\n", {"decimal": "."}, {"a": [1.234], "b": [2]}),
        ("a;b\n1.234;2,5\n", {}, {"a": [1234], "b": [2.5]}),
        ("a;b\n1 234;2\n", {}, {"a": [1234], "b": [2]}),
        ("a,b\n020,True\n120,FALSE\n", {}, {"a": [20, 120], "b": [True, False]}),
        ("a,b\n-999.0,x\n1,2\n", {"na_values": [-999, "x"]}, {"a": [np.nan, 1], "b": [np.nan, 2]}),
        ("a,b\n,NA\n1,Pave\n", {}, {"a": [np.nan, 1], "b": ["NA", "Pave"]}),
        ("a,b\nNA,NA\n1,male\n", {}, {"a": [np.nan, 1], "b": [None, "male"]}),
        ("ill,sex,n\nill,f,1\n", {}, {"ill": ["ill"], "sex": ["f"], "n": [1]}),
        ("a;b\n2,4-D;u\n2,4-D;v\n", {}, {"a": ["2,4-D"] * 2, "b": ["u", "v"]}),
        ('a,b,c\n1,"x\n2",3\n', {}, {"a": [1], "b": ["x\n2"], "c": [3]}),
        ('"a" "b"\n"x;y" 1\n"x;z" 2\n', {}, {"a": ["x;y", "x;z"], "b": [1, 2]}),
        ("PAR1,BZh\n1,2\n", {}, {"PAR1": [1], "BZh": [2]}),
        ("# by us\n7 2 3\n4 5 6\n", {}, {"x1": [7, 4], "x2": [2, 5], "x3": [3, 6]}),
        ("a b c\n1 2 3\n# a gap\n4 5 6\n", {}, {"a": [1, 4], "b": [2, 5], "c": [3, 6]}),
        ("# a note here\n# a b\n1 2\n", {"header": True}, {"a": [1], "b": [2]}),
        ("1,,3\n", {}, {"x1": [1], "x2": [np.nan], "x3": [3]}),
        ("a,\na,1\nb,2\n", {}, {"x1": ["a", "a", "b"], "x2": [np.nan, 1, 2]}),
        ("y\n1\n\n3\n\n", {}, {"y": [1, np.nan, 3]}),
        ('a,b\n1,"x, y\nz"\n2,w\n', {}, {"a": [1, 2], "b": ["x, y\nz", "w"]}),
        ('a,b\n1,12" pipe\n2,3" nail\n', {}, {"a": [1, 2], "b": ['12" pipe', '3" nail']}),
        (
            "a,b\n007,1\n250.10,2\nNA,NA\n",
            {"text": ["a"]},
            {"a": ["007", "250.10", "NA"], "b": [1, 2, np.nan]},
        ),
        ("a\n0x1F\n0x20\n", {}, {"a": ["0x1F", "0x20"]}),
        (
            '[{"a": 1.234, "b": {"c": "2,5"}}, {"b": {"c": "3"}}]',
            {},
            {"a": [1.234, np.nan], "b.c": [2.5, 3]},
        ),
        ("면적,가격\n1,2\n".encode("johab"), {"encoding": "johab"}, {"면적": [1], "가격": [2]}),
    ],
)
def test_reading(read, content, options, expected):
    assert_frame_equal(read(content, **options), pd.DataFrame(expected))


def test_a_unit_after_many_numbers_is_dropped_but_levels_keep_theirs(read):
    frame = read("area,kind,y\n" + "".join(f"{i}.5 m²,{i % 2} Story,1\n" for i in range(20)))
    assert frame["area"].tolist() == [i + 0.5 for i in range(20)]
    assert set(frame["kind"]) == {"0 Story", "1 Story"}


@pytest.mark.parametrize(
    ("content", "options", "index", "columns"),
    [
        (",y\n0,5\n1,6\n", {}, [None], ["y"]),
        ('"",y\nMazda,5\nFiat,6\n', {}, [None], ["y"]),
        ('"x" "y"\n"1" 4 5\n"2" 5 6\n', {}, [None], ["x", "y"]),
        ("No.,y\n1,5\n2,6\n", {}, ["No."], ["y"]),
        ("y,ID\n5,31\n6,7\n", {}, ["ID"], ["y"]),
        (",id,y\n0,1,5\n1,2,6\n", {}, [None, "id"], ["y"]),
        (",y\na,5\nb,6\n", {}, [None], ["y"]),
        ("#  y\n1  5\n2  6\n", {}, ["#"], ["y"]),
        ("t,y\n1,5\n2,6\n", {}, [None], ["t", "y"]),
        ("year,y\n2001,5\n2002,6\n", {}, [None], ["year", "y"]),
        ("NO,y\n14,5\n31,6\n", {}, [None], ["NO", "y"]),
        ("id,y\n1,5\n1,6\n", {}, [None], ["id", "y"]),
        ("id,y\n1,5\n2,6\n", {"index": False}, [None], ["id", "y"]),
    ],
)
def test_only_row_labels_become_the_index(read, content, options, index, columns):
    frame = read(content, **options)
    assert (frame.index.names, list(frame), frame["y"].tolist()) == (index, columns, [5, 6])


def test_any_column_can_be_the_index(read):
    assert_frame_equal(read(CLEAN, index="town"), EXPECTED.set_index("town"))


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (("2024-01-02", "2024-01-31"), {}),
        (("2024/1/2", "2024/1/31"), {}),
        (("2024-01-02T01:00+01:00", "2024-01-31T00:00Z"), {}),
        (("02.01.2024", "31.01.2024"), {}),
        (("1/2/2024", "1/31/2024"), {}),
        (("2 Jan 2024", "31 Jan 2024"), {}),
        (("1/2/24", "1/31/24"), {}),
        (("02-Jan-24", "31-Jan-24"), {}),
        (('"January 2, 2024"', '"Jan 31, 2024"'), {}),
        (("1/2/2024", "1/31/2024 12:00 AM"), {}),
        (("02/01/24", "31/01/24"), {"dates": "%d/%m/%y"}),
        (("20240102", "20240131"), {"dates": "%Y%m%d"}),
    ],
)
def test_dates(read, cells, options):
    frame = read("day,y\n{},1\n{},2\n".format(*cells), **options)
    assert frame["day"].tolist() == [pd.Timestamp(2024, 1, 2), pd.Timestamp(2024, 1, 31)]


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        (["01/02/2024"], "'01/02/2024'.*dates='%d/%m/%Y' or dates='%m/%d/%Y'"),
        (["17/01/24", "17/01/25"], "dates='%d/%m/%y' or dates='%y/%m/%d'"),
        (["1/15/55", "2/20/87"], "century of '1/15/55'"),
        ([f"{i} kg" for i in range(20)] + ["80"], "only some of its numbers end in 'kg'"),
    ],
)
def test_a_doubt_leaves_text_and_says_why(read, cells, reason):
    with pytest.warns(UserWarning, match=f"'a' is left as text: .*{reason}"):
        assert read("a,y\n" + "".join(f"{cell},1\n" for cell in cells))["a"].tolist() == cells


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["US$7.00", "US$1,250.00", "-US$3", "4"], [7, 1250, -3, 4]),
        (["CHF 1'250.50", "CHF 7"], [1250.5, 7]),
        (["1.250,50 EUR", "7 EUR"], [1250.5, 7]),
        (["R$ 1.250,50", "(R$ 7)"], [1250.5, -7]),
        (["Rs. 1,23,456", "Rs. 12,34,567.5"], [123456, 1234567.5]),
        (["1\u202f234\u202f567", "1’234"], [1234567, 1234]),
        (["0 days 05:00:00", "-1 days +21:00:00"], pd.to_timedelta([5, -3], "h").tolist()),
        (["9007199254740993", "NA"], [9007199254740993, pd.NA]),
    ],
)
def test_cells_that_are_values(read, cells, expected):
    assert read("a|y\n" + "".join(f"{cell}|1\n" for cell in cells))["a"].tolist() == expected


@pytest.mark.parametrize(
    "cells",
    [
        [f"{i}K" for i in range(11, 30)],
        [f"{i}A" for i in range(1, 20)],
        ["950", "800", *(f"{i}K" for i in range(11, 30))],
        [f"SKU {i}" for i in range(20)],
        ["$1", "€2", "£3"],
        ["10:30", "11:45"],
        ["1.2.10", "1.13.11"],
        ["89490200001234567891", "89490200001234567892"],
    ],
    ids=lambda cells: cells[0],
)
def test_cells_that_stay_as_they_are_written(read, cells):
    assert read("a,y\n" + "".join(f"{cell},1\n" for cell in cells))["a"].tolist() == cells


def test_a_bad_cell_leaves_text_but_stops_a_stream(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("a;day\n1,5;2024-01-01\noops;2024-01-02\n2,5;soon\n")
    with pytest.warns(UserWarning, match="'day' is left as text: .*'soon' in row 2"):
        assert read_frame(path)["a"].tolist() == ["1.5", "oops", "2.5"]
    with pytest.raises(
        ValueError, match=r"'a' holds numbers with a decimal comma.*'oops' in row 1"
    ):
        list(stream(path).map(len))


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Größe", "cp1252"), ("m²", "cp1252"), ("価格", "cp932"), ("가격", "cp949")],
)
def test_a_legacy_encoding_is_found_from_one_name_and_warned_of(read, name, encoding):
    content = (f"{name},y\n" + "".join(f"{i * 1.5},{i * i}\n" for i in range(30))).encode(encoding)
    with pytest.warns(UserWarning, match=f"encoding='{encoding}'"):
        assert list(read(content)) == [name, "y"]
    assert list(read(content, encoding=encoding)) == [name, "y"]


def test_empty_rows_among_the_data_are_counted(read):
    with pytest.warns(UserWarning, match=r"2 row\(s\) with only empty cells"):
        assert_frame_equal(read(CLEAN.replace("\nGen", "\n,,\n,,\nGen") + ",,\n"), EXPECTED)


def test_a_cell_may_be_very_long(read):
    limit = csv.field_size_limit()
    assert read(f"a,b\n1,{'x' * 200_000}\n2,y\n")["b"].str.len().tolist() == [200_000, 1]
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"sex": list("fmfm"), "class": ["first", "third"] * 2}, [1, 2, 3, 4]),
        pd.DataFrame({"sex": list("fmfm"), "class": ["first", "third"] * 2}, [7, 2, 9, 4]),
        pd.DataFrame({"sex": list("fmfm"), "class": ["first", "third"] * 2}, list("wxyz")),
        pd.DataFrame(np.arange(6).reshape(3, 2) / 8, columns=["400", "410"]),
    ],
)
def test_a_header_above_an_index_needs_no_words_above_numbers(read, frame):
    assert_frame_equal(read(frame.to_csv()), frame)


def test_a_row_of_totals_is_left_out(read):
    with pytest.warns(UserWarning, match="totals"):
        assert_frame_equal(read(CLEAN + "Total,1158.25,6\n"), EXPECTED)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        ("a,b\n", {}, "no rows"),
        (CLEAN + "Bern,1\n", {}, "line 5 has 2 cells where the table has 3"),
        (CLEAN + "Bern,1,2,3\n", {}, "line 5 has 4 cells"),
        ("a b\n1 2\n3\n5  6\n", {}, "line 3 has 1 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n', {}, "quote opens in line 3"),
        ("y\n1,5\n2,5\n", {}, "line 1 has 1 cells.*separator="),
        ("a;b\n1;1,234\n", {}, "'b' has '1,234' in row 0.*decimal="),
        ("oops,1,2\n3,4,5\n6,7,8\n", {}, "header=True or header=False"),
        ("land,2019,2020\nPeru,4,5\n", {}, "header=True or header=False"),
        (CLEAN.encode("cp1252"), {"encoding": "utf-8"}, "not utf-8.*encoding="),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], {}, "[Tt]runcated"),
        (b"PK\x03\x04 cut short", {}, "truncated or damaged"),
        (zipped({"[Content_Types].xml": ""}), {}, "not a readable workbook"),
        (zipped({"a.csv": CLEAN, "b.csv": CLEAN}), {}, "zip archive holds 2 files.*Unzip"),
        (EXPECTED.to_json(), {}, "JSON is not a list of records"),
        ('{"a": 1}\n{"a": }', {}, "JSON is malformed in line 2"),
        ('a,b\n1,"x\n2,y\n3,"z\n4,w\n', {}, "quote opens in line 2"),
        ('a,b\n1,x\n2,"\n3,"\n4,w\n', {}, "quote opens in line 3"),
        ("c,a,b\n#fff,1,2\n#000,3\n#111,4,5\n", {}, "line 3 has 2 cells"),
        ("town,area,rooms\n,m²,\nBonn,76,2\nKiel,81,3\n", {}, "line 2, .*row of units"),
        ("Houses sold, by area\narea,rooms\n76,2\n81,3\n", {}, "line 2, .*pass skip=1"),
        ("1,oops\n3,4\n6,7\n", {}, "whether line 1, '1, oops', holds names or data"),
        ("400,410,420\n0.1,0.2,0.3\n0.4,0.5,0.6\n", {}, "header=True or header=False"),
        (",400,410\na,1,2\nb,4,5\n", {}, "header=True or header=False"),
        ("f,oops\nm,1\nf,2\nm,3\n", {}, "header=True or header=False"),
        ("a;b\n2,5;1\n3,5;1\n4.5;1\n1.234;1\n", {}, "'1.234' in row 3.*decimal="),
        ('a,b\n"1,2",1.234\n', {}, "'1.234' in row 0.*decimal="),
        (b"<stata_dta> cut short", {}, "not a readable Stata file"),
        (CLEAN, {"skip": 9}, "nothing below the lines that `skip`"),
        (CLEAN, {"text": ["Town"]}, "no column 'Town'"),
        (CLEAN, {"text": "town"}, "a list of names"),
        (b"PAR1\x15 cut short", {}, "Parquet"),
        (CLEAN, {"encoding": "klingon"}, "unknown encoding"),
        (CLEAN, {"index": "id"}, r"no column 'id'.*\['town', 'area', 'rooms'\]"),
        (CLEAN, {"names": ["a"]}, "3 different names"),
        (CLEAN, {"header": 0}, "True or False"),
        (CLEAN, {"separator": r"\s+"}, "one character"),
        (CLEAN, {"sheet": 0}, "does not apply"),
    ],
)
def test_a_problem_is_named_with_its_file(read, content, options, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read(content, **options)


def test_an_unknown_option_lists_the_real_ones(read):
    with pytest.raises(TypeError, match=r"'sep'.*separator"):
        read(CLEAN, sep=",")


def test_a_path_is_local(tmp_path):
    (tmp_path / "a.csv").write_text("a\n1\n")
    with pytest.raises(FileNotFoundError):
        read_frame((tmp_path / "a.csv").as_uri())
    with pytest.raises(ValueError, match="folder"):
        read_frame(tmp_path)


def test_a_workbook_with_notes_a_title_and_margins(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the data"])
    sheet = book.create_sheet("data")
    day = datetime.datetime(2024, 1, 31)
    for row in (["Sales"], [], ["No", "day", "x", "y"], [1, day, 1.234, "2,5"], [2, day, 3, "NA"]):
        sheet.append([None, *row])
    path = tmp_path / "book.xlsx"
    book.save(path)
    expected = pd.DataFrame({"No": [1, 2], "day": day, "x": [1.234, 3], "y": [2.5, np.nan]})
    expected = expected.astype({"day": "datetime64[us]"}).set_index("No")
    for options in ({}, {"sheet": "data"}, {"sheet": 1}):
        assert_frame_equal(read_frame(path, **options), expected)
    with pytest.raises(ValueError, match=r"no sheet 'x'.*'data'"):
        read_frame(path, sheet="x")


def workbook(sheets, hidden=()):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


def test_the_sheet_is_the_first_visible_one_with_a_table(read):
    rates = [["year", "rate"], [2020, 1.5], [2021, 2.5], [2022, 2.5]]
    notes = [["column", "meaning"], ["town", "where it is"], ["price", "what it cost"]]
    data = [["town", "price"], ["Bonn", 1.5], ["Kiel", 3]]
    content = workbook({"old": rates, "notes": notes, "data": data, "rates": rates}, ["old"])
    assert read(content).to_dict("list") == {"town": ["Bonn", "Kiel"], "price": [1.5, 3]}
    assert list(read(content, sheet="old")) == ["year", "rate"]


def test_a_workbook_keeps_its_durations(read):
    took = [datetime.timedelta(hours=hours) for hours in (0, 5, 30.5)]
    content = workbook({"a": [["took", "y"], *([each, 1] for each in took)]})
    assert read(content)["took"].tolist() == took


@pytest.mark.parametrize("version", [114, 118])
def test_stata_gives_labelled_values_as_categories(read, version):
    frame = pd.DataFrame({"g": pd.Categorical(list("baa"), ["b", "a"], True), "age": [31, 99, 40]})
    labels = {"age": {99: "refused"}}
    frame.to_stata(content := io.BytesIO(), version=version, value_labels=labels)
    assert_frame_equal(read(content.getvalue()).reset_index(drop=True), frame.replace(labels))


@pytest.mark.parametrize("index", [pd.RangeIndex(2, -1, -1), pd.RangeIndex(1900, 1903, name="id")])
def test_parquet_keeps_a_range_index(read, index):
    assert_frame_equal(read(EXPECTED.set_axis(index).to_parquet()), EXPECTED.set_axis(index))


def test_parquet_keeps_long_whole_numbers_and_gives_text_on_request(read):
    ids = ["89490200001234567891", "89490200001234567892"]
    gappy = pd.array([2**53 + 1, None], "Int64")
    content = pd.DataFrame(
        {"a": list(map(Decimal, ids)), "b": gappy, "c": pd.array([7, None])}
    ).to_parquet()
    assert_frame_equal(
        read(content, text=["c"]), pd.DataFrame({"a": ids, "b": gappy, "c": ["7", None]})
    )


def test_parquet_keeps_its_types_and_index(read):
    frame = EXPECTED.astype({"town": "category"}).set_axis([7, 3, 5])
    frame["sold"] = pd.array([True, None, False])
    stored = frame.assign(area=[Decimal("76.25"), Decimal("1137.5"), Decimal("-55.5")])
    assert_frame_equal(read(stored.to_parquet()), frame)


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(
    rows=st.lists(st.tuples(*[st.floats(allow_nan=False)] * 3), min_size=1, max_size=6),
    marks=st.sampled_from([",.", ";,", "\t.", "\t,", " .", "|."]),
    header=st.booleans(),
)
def test_floats_come_back_exactly(read, rows, marks, header):
    separator, decimal = marks
    lines = [separator.join(f"{x:.17e}".replace(".", decimal) for x in row) for row in rows]
    frame = read("\n".join([separator.join("abc")] * header + lines))
    np.testing.assert_array_equal(frame.to_numpy(), rows)


def test_importing_the_reader_does_not_import_pandas():
    code = "import sys, jaxreg._data.files; print('pandas' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_only_row_numbers_may_lack_a_name(tmp_path):
    path = tmp_path / "short.csv"
    path.write_text("y,a\n1,3,4\n2,5,7\n3,1,1\n")
    assert read_frame(path).to_dict("list") == {"y": [3, 5, 1], "a": [4, 7, 1]}
    path.write_text("y,a\n1,3,4\n2,5,7\n4,1,1\n")
    with pytest.raises(ValueError, match="line 1 has 2 cells, but the rows below it have 3"):
        read_frame(path)
