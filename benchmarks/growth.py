"""Ten times the rows, with no peer: the time should grow in step, and the memory hardly at all."""

from dataclasses import replace
from functools import partial

import jaxreg

from . import descent, least_squares, modelling, models
from .trials import Row, Trial, regression, rows_at
from .trials import least_squares as solved


def tenfold(row):
    def build(size):
        return replace(row.build(10 * size if size == 1 else size), peers={})

    return Row(f"growth-{row.name}", f"{row.title}, ten times the rows", build)


def generated_stream(n, size):
    """One generated chunk over and over, so that the time is the fit's, not the generator's."""
    X, y = regression(250_000, 16)
    source = lambda: ((X.copy(), y) for _ in range(rows_at(n, size, 2 * len(X)) // len(X)))
    ours = lambda: jaxreg.fit(jaxreg.stream(source)).coef
    return Trial(ours, {}, solved(X, y), bytes_read=n * size * 17 * 8)


_GROWN = (
    "ols-2Mx32",
    "ols-frame",
    "descent-32",
    "lasso-cv",
    "logistic",
    "absorb-random",
    "absorb-few",
)

ROWS = [
    *(
        tenfold(row)
        for row in least_squares.ROWS + descent.ROWS + models.ROWS + modelling.ROWS
        if row.name in _GROWN
    ),
    Row("stream-10M", "Generated stream, 10M×16", partial(generated_stream, 10_000_000)),
    Row("stream-100M", "Generated stream, 100M×16", partial(generated_stream, 100_000_000)),
]
