"""Published files, read with no options, give the reference least-squares fits."""

import json

import numpy as np
import pandas as pd
import pytest

from jaxreg._data.files import read_frame

INDEXES = {
    "Advertising.csv": None,
    "AmesHousing.txt": "Order",
    "Real estate valuation data set.xlsx": "No",
    "day.csv": "instant",
}
OTHERS = [
    "Concrete_Data.csv",
    "ProcessedTianjinRentHouseInfo.csv",
    "auto-mpg.data",
    "ex1data2.txt",
    "insurance.csv",
    "winequality-red.csv",
    "上海二手房价.csv",
]


@pytest.mark.filterwarnings("ignore:The text is not UTF-8, and is read as gb18030")
@pytest.mark.parametrize("name", [*INDEXES, *OTHERS])
def test_a_real_file_gives_the_reference_fit(shared, name):
    folder = shared / "data/real"
    expected = json.loads((folder / "expected.json").read_text("utf-8"))[name]
    frame = read_frame(folder / name)
    rows, columns = expected["shape"]
    assert frame.shape == (rows, columns - (name in INDEXES))
    assert frame.index.name == INDEXES.get(name)
    frame.columns = expected["pandas_options"].get("names", frame.columns)
    used = frame[[*expected["features"], expected["target"]]].dropna()
    assert len(used) == expected["n"]
    levels = list(expected["categorical_levels_first_is_baseline"])
    X = pd.get_dummies(used[expected["features"]], columns=levels, prefix_sep="[", dtype=float)
    X = X[[term.removesuffix("]") for term in expected["terms"]]]
    y = used[expected["target"]]
    coef = np.linalg.lstsq(X - X.mean(), y - y.mean())[0]
    np.testing.assert_allclose(coef, expected["coef"], rtol=1e-7)


@pytest.mark.parametrize("row", [0, 11, 2929])
def test_one_row_of_ames_reads_as_it_does_in_the_whole(shared, tmp_path, row):
    path = shared / "data/real/AmesHousing.txt"
    lines = path.read_text().splitlines()
    (tmp_path / "one.txt").write_text(f"{lines[0]}\n{lines[row + 1]}\n")
    whole, one = read_frame(path).iloc[row], read_frame(tmp_path / "one.txt").iloc[0]
    assert whole["Pool QC"] == "NA"
    assert one[whole.index].dropna().to_dict() == whole.dropna().to_dict()
