"""`design_matrix`: a formula's numbers, for use where frames cannot go."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._data.coding import Coding
from .._data.faults import find_fault
from .._data.formulas.expansion import expanded
from .._data.host.fields import PaddedField
from .._data.inputs import require_in_memory
from .._data.options import DataOptions, Roles, looks_like_formula
from .._data.padding import Columns
from .._data.schema import is_frame
from .._data.table import row_index
from .._runtime.messages import InputError
from .._runtime.modes import in_usual_modes


@in_usual_modes
def design_matrix(
    frame: Any, formula: str, *, categorical: Any = None, missing: str = "raise"
) -> tuple[Any, Any]:
    """X as a DataFrame of float64 with a column for each coefficient, and y as a Series.

    y is on the scale that is fitted, and text becomes the numbers of its sorted classes. X has no
    column of ones, as `fit` adds the intercept; after `0 +`, pass `intercept=False`.

    >>> X, y = design_matrix({"a": [1, 2], "g": ["p", "q"], "y": [4, 9]}, "sqrt(y) ~ a * g")
    >>> list(X.columns), y.tolist()
    (['a', 'g[q]', 'a:g[q]'], [2.0, 3.0])
    """
    import pandas as pd

    from .._data.frames.tabulation import learn

    require_in_memory(frame)
    if not is_frame(frame) or not looks_like_formula(formula):
        raise TypeError(
            'design_matrix takes a frame and a formula, as in design_matrix(frame, "y ~ x").'
        )
    schema, table = learn(frame, DataOptions(Roles(formula), None, categorical, missing))
    if table.offset is not None:
        raise InputError(
            "X and y have no place for an offset(...); take it out, and pass it to `fit` as "
            "`offset=`."
        )
    y: Any = table.y
    y = np.unique(y, return_inverse=True)[1] if y.dtype == object else y
    table, p = replace(table, y=y), len(schema.feature_names)
    if fault := find_fault(table, schema, None):
        raise fault
    columns = Columns(p, p, Coding(schema, p).terms, is_small=True)
    X = PaddedField(expanded(schema, table), float, columns).take(slice(None), table.n_rows)
    index, transform = row_index(table), schema.formula and schema.formula.transform
    name = f"{transform}({table.targets})" if transform else table.targets
    return pd.DataFrame(X, index, schema.feature_names), pd.Series(y, index, float, name)
