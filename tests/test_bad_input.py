"""Each mistake gets an error that names its cause."""

import jax
import numpy as np
import pandas as pd
import pytest
from support import regression

import jaxreg

X, Y = regression(6)


def changed(values, place, value):
    values = values.copy()
    values[place] = value
    return values


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": changed(X, (4, 2), np.nan)}, r"X has a missing value \(NaN\) in row 4, column 2"),
        ({"X": changed(X, (0, 0), np.inf)}, "X has inf in row 0, column 0"),
        ({"X": np.ma.masked_array(X, X[2, 1] == X)}, "missing value .* row 2, column 1"),
        ({"y": changed(Y, 1, -np.inf)}, "y has -inf in row 1"),
        ({"y": changed(Y, 1, np.nan)}, 'y has a missing value .* row 1; .* missing="drop"'),
        ({"X": X[:0], "y": Y[:0]}, "no rows"),
        ({"X": X[:, :0]}, "no columns"),
        ({"X": X[None]}, r"X has shape \(1, 6, 3\)"),
        ({"X": [[1, 2], [3]], "y": [1, 2]}, "rows of X differ in length"),
        ({"X": [["a"], ["b"]], "y": [1, 2]}, "X is not numeric"),
        ({"X": X + 1j}, "X has dtype complex128"),
        ({"y": Y[1:]}, "X has 6 rows but y has 5"),
        ({"y": None}, "y is missing"),
        ({"y": "price"}, "needs X to be a DataFrame"),
        ({"y": list("ababab")}, "y holds text, such as 'a'; to classify"),
        ({"weights": [1, -1, 1, 1, 1, 1]}, "weights has the negative value -1 in row 1"),
        ({"y": np.ones(6), "loss": jaxreg.Logistic()}, "y has only the class 1.0"),
        ({"y": np.zeros(6, bool), "loss": jaxreg.Logistic()}, "y has only the class False"),
        ({"y": np.full(6, 2), "loss": jaxreg.Multinomial(3)}, "y has only the class 2"),
        ({"y": np.zeros(6), "loss": jaxreg.Poisson()}, "y holds only zeros, .* Poisson"),
        ({"y": np.c_[Y**2, 0 * Y], "loss": jaxreg.Poisson()}, "only zeros in column 1"),
        (
            {"y": np.eye(6)[0], "weights": np.arange(6), "loss": jaxreg.Tweedie(1.5)},
            "y holds only zeros, .* Tweedie",
        ),
        ({"weights": np.zeros(6)}, "weights are all 0"),
        ({"weights": changed(np.ones(6), 5, np.nan)}, "weights has a missing value .* row 5"),
        ({"weights": np.ones((6, 1))}, r"weights has shape \(6, 1\)"),
        ({"offset": np.ones((6, 2))}, r"offset has shape \(6, 2\)"),
        ({"scaling": "z"}, "scaling must be 'standard', 'minmax' or None"),
        ({"missing": "ignore"}, "missing must be .* not 'ignore'"),
        ({"loss": "huber"}, "loss must be an instance"),
        ({"loss": jaxreg.Squared}, "loss must be an instance"),
        ({"penalty": 0.1}, "penalty must be one such as"),
        ({"penalty": jaxreg.Ridge(-1)}, "alpha must be finite and at least 0"),
        ({"solver": jaxreg.Exact}, "solver must be one such as"),
        ({"solver": jaxreg.Exact(), "penalty": jaxreg.Lasso()}, "use CoordinateDescent"),
        ({"solver": jaxreg.Exact(), "validation": (X, Y)}, "takes no `validation`"),
        ({"key": -1}, "seed from 0 to"),
        ({"key": 1.5}, "key must be one JAX key"),
        ({"features": ["a"]}, "X must be a DataFrame"),
    ],
)
def test_fit_names_the_cause(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jaxreg.fit(**{"X": X, "y": Y, **arguments})


def test_a_frame_is_blamed_by_its_own_labels():
    frame = pd.DataFrame(changed(X, (4, 2), np.nan), list("uvwxyz"), list("abc"))
    with pytest.raises(ValueError, match="row 'y', column 'c'"):
        jaxreg.fit(frame, Y)


def test_predict_and_score_name_the_cause():
    model = jaxreg.fit(X, Y)
    with pytest.raises(ValueError, match=r"X has 2 column.*fitted on 3"):
        jaxreg.predict(model, X[:, :2])
    with pytest.raises(ValueError, match="row 4, column 2"):
        jaxreg.predict(model, changed(X, (4, 2), np.nan))
    with pytest.raises(ValueError, match="y has inf in row 1"):
        jaxreg.score(model, X, changed(Y, 1, np.inf))
    with pytest.raises(ValueError, match=r"y has shape \(6, 2\)"):
        jaxreg.score(model, X, np.c_[Y, Y])
    with pytest.raises(TypeError, match="must be a fitted Model"):
        jaxreg.predict(X, model)


def test_traced_weights_cannot_choose_the_rows_to_drop():
    with pytest.raises(TypeError, match="only outside jit"):
        jax.jit(lambda w: jaxreg.fit(pd.DataFrame(X), Y, weights=w, missing="drop"))(np.ones(6))
