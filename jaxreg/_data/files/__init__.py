"""Files, as people save them, become DataFrames."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack

from ..._runtime.messages import InputError
from .options import ReadOptions

if TYPE_CHECKING:
    import pandas as pd


class NoRows(InputError):
    """A file has nothing below its first row, whose cells are `names` if it is a header."""

    @property
    def names(self) -> Sequence[str]:
        return self.message.field("names")


def read_frame(path: str | os.PathLike[str], **options: Unpack[ReadOptions]) -> "pd.DataFrame":
    """Read a local file of delimited text, JSON records, Excel, Parquet or Stata, maybe zipped.

    The layout and the types are found from the file. Row numbers become the index, and a column
    of numbers with a bad cell stays text, which `fit` refuses by name if the column is used.

    Args:
        path: The file. Its content, not its extension, tells the format.
        encoding: The text's encoding, such as "gbk" or "cp1252".
        separator: One character; " " stands for any run of spaces and tabs.
        decimal: "." or ",". The other mark then separates thousands.
        dates: The format of dates that are not ISO, such as "%d/%m/%Y".
        header: Whether a row of names stands above the data.
        names: The column names, in place of the header's or of x1, x2, ...
        skip: How many lines at the top to pass over.
        na_values: More cells that mean "missing", in every column, such as ["NA", -999].
        text: Columns to read as the text that they are, such as codes like 007 or 250.10.
        sheet: A workbook's sheet, by name or by position from 0.
        index: The column that labels the rows, or False to keep every column.

    Raises:
        ValueError: The file is malformed or ambiguous. The message names the place and the remedy.
    """
    # This brings in pandas and Arrow, which a program that only fits arrays should not wait for.
    from .reader import Reader

    return Reader((), options).whole(os.fspath(path))
