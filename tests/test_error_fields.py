"""An error carries its option, column and row, and the command words it from those."""

import pickle

import numpy as np
import pandas as pd
import pytest

import jaxreg
from jaxreg._cli.messages import worded

FRAME = pd.DataFrame(
    {"row 3 `X`": [1, 2, np.nan, 4], "g": list("abab"), "y": [1, 2, 4, -3]}, index=[10, 11, 12, 13]
)
WHOLE = FRAME.fillna(0)


@pytest.mark.parametrize(
    ("call", "fields", "at_the_shell"),
    [
        (
            lambda: jaxreg.fit(FRAME, "y"),
            ("X", "row 3 `X`", 12),
            "The table has a missing value (NaN) in data row 13, column 'row 3 `X`'",
        ),
        (
            lambda: jaxreg.fit(WHOLE, "y", loss=jaxreg.Poisson()),
            ("y", None, 13),
            "The target has -3",
        ),
        (
            lambda: jaxreg.predict(jaxreg.fit(WHOLE, "y"), WHOLE.assign(g="c")),
            ("unseen", "g", 10),
            "--unseen average",
        ),
        (lambda: jaxreg.GradientDescent(-1.0), ("learning_rate", None, None), "--rate must be"),
        (
            lambda: jaxreg.fit(jaxreg.stream([WHOLE, FRAME]), "y"),
            ("X", "row 3 `X`", 12),
            "Chunk 1: The table has",
        ),
    ],
)
def test_fields_and_wording(call, fields, at_the_shell):
    with pytest.raises(jaxreg.InputError) as caught:
        call()
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.option, error.column, error.row) == fields
    assert str(error) == str(caught.value)
    assert at_the_shell in worded(error)
