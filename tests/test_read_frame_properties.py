"""Tables as pandas, R and Excel write them come back the same. Damaged ones may be refused."""

import csv
import io
import warnings

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from jaxreg import read_frame, stream
from jaxreg._data.files import delimited, tables

N_TABLES = 12
WORDS = ["Bonn", "New York", "Zürich", "a, b; c", '12" pipe', "two\nlines", "1A", "11K", "#red"]


def random_table(rng):
    """Its later rows differ in kind from its first: they have gaps, thousands and late days."""
    n = int(rng.choice([5, 40, 90]))
    late = np.arange(n) > 0.6 * n
    columns = {
        "count": np.where(late, rng.integers(1000, 10**7, n), rng.integers(0, 999, n)),
        "price": rng.integers(-(10**6), 10**6, n) / 100,
        "gappy": np.where(late & (rng.random(n) < 0.5), np.nan, rng.integers(1, 99, n) + 0.25),
        "town": rng.choice(rng.choice(WORDS, 3), n),
        "sold": rng.random(n) < 0.5,
        "day": (pd.Timestamp(2024, 3, 1) + pd.to_timedelta(np.where(late, 20, 1), "D")).as_unit(
            "us"
        ),
    }
    names = ["price", *rng.choice([name for name in columns if name != "price"], 3, replace=False)]
    return pd.DataFrame({str(name): columns[name] for name in rng.permutation(names)})


def spelt(frame, mark=".", thousands="", day="%Y-%m-%d", gap=""):
    def spell(cell):
        if isinstance(cell, bool | str):
            return str(cell).upper() if isinstance(cell, bool) else cell
        if isinstance(cell, pd.Timestamp):
            return cell.strftime(day)
        return gap if cell != cell else f"{cell:,}".translate({44: thousands, 46: mark})

    return [
        list(frame),
        *([spell(cell) for cell in row] for row in frame.astype(object).to_numpy()),
    ]


def as_excel(frame, separator, **locale):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(spelt(frame, **locale))
    return text.getvalue()


def as_r(frame, separator, mark=".", corner='""'):
    quoted = (
        frame.assign(town=lambda f: '"' + f.town.str.replace('"', '""') + '"')
        if "town" in frame
        else frame
    )
    names, *rows = spelt(quoted, mark, gap="NA")
    lines = [[*filter(None, [corner]), *(f'"{name}"' for name in names)]]
    lines += [[f'"{number}"', *row] for number, row in enumerate(rows, 1)]
    return "".join(separator.join(line) + "\n" for line in lines)


WRITERS = {
    "pandas": lambda frame: frame.to_csv(),
    "pandas, tabs": lambda frame: frame.to_csv(sep="\t", index=False),
    "write.csv": lambda frame: as_r(frame, ","),
    "write.csv2": lambda frame: as_r(frame, ";", ","),
    "write.table": lambda frame: as_r(frame, " ", corner=""),
    "Excel, US": lambda frame: as_excel(frame, ",", thousands=",", day="%m/%d/%y"),
    "Excel, German": lambda frame: as_excel(frame, ";", mark=",", thousands=".", day="%d.%m.%Y"),
}


def stray_quote(cells, rng):
    cells[rng.integers(len(cells))] = '"' + cells[rng.integers(len(cells))].strip('"')


def lost_cell(cells, rng):
    del cells[rng.integers(len(cells))]


def extra_cell(cells, rng):
    cells.insert(rng.integers(len(cells)), "7")


@pytest.fixture(autouse=True)
def short_samples(monkeypatch):
    """So that a small table has rows below its sample, and several chunks."""
    for name, size in {"SAMPLE_ROWS": 20, "BLOCK_BYTES": 1}.items():
        monkeypatch.setattr(delimited, name, size)
    monkeypatch.setattr(tables, "CHUNK_BYTES", 1)


def in_chunks(path):
    return pd.concat(stream(path).map(lambda chunk: chunk))


def assert_same(found, frame):
    assert_frame_equal(found.reset_index(drop=True), frame, check_dtype=False, check_exact=True)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_table_comes_back(tmp_path, writer):
    for seed in range(N_TABLES):
        frame = random_table(np.random.default_rng(seed))
        (path := tmp_path / "a.csv").write_bytes(WRITERS[writer](frame).encode())
        for read in (read_frame, in_chunks):
            assert_same(read(path), frame)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_table_in_several_files_comes_back(tmp_path, writer):
    for seed in range(N_TABLES):
        rng = np.random.default_rng(seed)
        frame = random_table(rng)
        cut = rng.integers(1, len(frame))
        for name, part in {"a.csv": frame[:cut], "b.csv": frame[cut:]}.items():
            (tmp_path / name).write_bytes(WRITERS[writer](part).encode())
        assert_same(in_chunks(tmp_path), frame)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("damage", [stray_quote, lost_cell, extra_cell])
def test_a_damaged_table_loses_no_row_in_silence(tmp_path, writer, damage):
    for seed in range(N_TABLES):
        rng = np.random.default_rng(seed)
        frame = random_table(rng).replace({word: "Kiel" for word in WORDS if not word.isalnum()})
        lines = WRITERS[writer](frame).splitlines()
        separator = next(mark for mark in ",;\t " if mark in lines[0])
        for line in rng.choice(range(1, len(lines)), rng.integers(1, 3), replace=False):
            damage(cells := lines[line].split(separator), rng)
            lines[line] = separator.join(cells)
        (path := tmp_path / "a.csv").write_text("\n".join(lines) + "\n", "utf-8")
        for read in (read_frame, in_chunks):
            try:
                with warnings.catch_warnings(action="ignore"):
                    found = read(path)
            except ValueError as error:
                assert "line " in str(error) or "row " in str(error)  # noqa: PT017
            else:
                assert (list(found), len(found)) == (list(frame), len(frame))


def test_a_workbook_comes_back(tmp_path):
    for seed in range(N_TABLES):
        frame = random_table(np.random.default_rng(seed))
        frame.to_excel(
            path := tmp_path / "a.xlsx", index=seed % 2, startrow=seed % 3, startcol=seed % 4 // 2
        )
        assert_same(read_frame(path), frame)
