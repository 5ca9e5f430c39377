"""Formulas, the negative binomial and fixed effects."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import splu

import jaxreg

from .trials import SEED, Row, Trial, features, rows_at


def formula(size):
    """The answer is the error of one coefficient, which no choice of basis changes."""
    import statsmodels.formula.api as smf

    rng, n = np.random.default_rng(SEED), rows_at(1_000_000, size)
    frame = pd.DataFrame(
        {"area": rng.lognormal(4, 0.4, n), "age": rng.uniform(0, 100, n), "z": rng.normal(size=n)}
    )
    for name, count in ("kind", 5), ("district", 25):
        frame[name] = pd.Categorical.from_codes(
            rng.integers(count, size=n), [f"l{i}" for i in range(count)]
        )
    frame["y"] = np.log(frame.area) + np.sin(frame.age / 30) + frame.z + rng.normal(size=n)
    text = "y ~ z + np.log(area) * kind + bs(age, df=5) + district"

    def pyfixest():
        import pyfixest

        return pyfixest.feols(text, frame, vcov="iid").se()["z"]

    def glum():
        from glum import GeneralizedLinearRegressor

        model = GeneralizedLinearRegressor(formula=text, drop_first=True, robust=False).fit(
            frame, context={"np": np}
        )
        return model.coef_table(X=frame, y=frame.y, context={"np": np}).se["z"]

    statsmodels = lambda: smf.ols(text, frame).fit().bse["z"]
    ours = lambda: jaxreg.summarize(jaxreg.fit(frame, text), frame).table.stderr["z"]
    return Trial(
        ours, {"statsmodels": statsmodels, "pyfixest": pyfixest, "glum": glum}, statsmodels(), 1e-4
    )


def negative_binomial(size):
    import statsmodels.api as sm

    X, signal, rng = features(rows_at(500_000, size), 50)
    y, design = (
        rng.poisson(np.exp(signal / 2) * rng.gamma(2, 0.5, len(X))) * 1.0,
        sm.add_constant(X),
    )

    def statsmodels(method, **options):
        return (
            sm.NegativeBinomial(y, design)
            .fit(method=method, maxiter=200, disp=0, **options)
            .params[1:]
        )

    def ours():
        model = jaxreg.fit(X, y, loss=jaxreg.NegativeBinomial())
        return np.append(model.coef, 1 / model.loss.theta)

    peers = {"statsmodels": partial(statsmodels, "bfgs", gtol=1e-6, skip_hessian=True)}
    return Trial(
        ours, peers, statsmodels("bfgs", gtol=1e-9, skip_hessian=True), 1e-5, bytes_read=X.nbytes
    )


def panel(n, few_movers):
    """Ten years of each worker, and 23 workers in a firm. Or 30% move once, to a nearby firm."""
    rng, workers, firms = np.random.default_rng(SEED), n // 10, max(n // 230, 2)
    worker, year = np.divmod(np.arange(workers * 10), 10)
    firm = rng.integers(firms, size=len(worker))
    if few_movers:
        moved = (rng.random(workers) < 0.3)[worker] & (year >= rng.integers(1, 10, workers)[worker])
        firm = (firm[::10][worker] + moved * rng.integers(-3, 4, workers)[worker]) % firms
    of_firm, of_worker = rng.normal(size=firms)[firm], rng.normal(size=workers)[worker]
    frame = pd.DataFrame(
        rng.normal(size=(len(worker), 5)) + (of_firm + of_worker)[:, None] / 2
    ).add_prefix("x")
    y = (
        frame.to_numpy() @ rng.normal(size=5)
        + of_firm
        + of_worker
        + year / 5
        + rng.normal(size=len(worker))
    )
    return frame.assign(y=y, worker=worker, firm=firm, year=year)


def within_coefficients(frame, few_movers):
    """From the dummy variables' normal equations: factorised if that is cheap, else by sweeps."""
    values, codes = frame.iloc[:, :6].to_numpy(copy=True), frame.iloc[:, 6:].to_numpy().T
    dummies = [sparse.csr_array((np.ones(len(own)), (np.arange(len(own)), own))) for own in codes]
    if few_movers:
        D = sparse.hstack(dummies, "csr")
        gram = D.T @ D + 1e-9 * sparse.eye_array(D.shape[1])
        sweeps = [(D, splu(gram.tocsc(), diag_pivot_thresh=0).solve)] * 4
    else:
        sweeps = [(D, (1 / np.maximum(D.sum(axis=0), 1))[:, None].__mul__) for D in dummies] * 12
    for D, solve in sweeps:
        values -= D @ solve(D.T @ values)
    return np.linalg.lstsq(values[:, :5], values[:, 5])[0]


def absorbed(few_movers, size):
    frame = panel(rows_at(1_000_000, size), few_movers)
    text = "y ~ x0 + x1 + x2 + x3 + x4 | worker + firm + year"

    def pyfixest(lsmr):
        import pyfixest

        options = {"demeaner": pyfixest.LsmrDemeaner()} if lsmr else {}
        return pyfixest.feols(
            text, frame, lean=True, store_data=False, copy_data=False, **options
        ).coef()

    peers = {"pyfixest LSMR": partial(pyfixest, True)}
    peers |= (
        {} if few_movers else {"pyfixest": partial(pyfixest, False)}
    )  # Which would take minutes.
    return Trial(
        lambda: jaxreg.fit(frame, text).coef, peers, within_coefficients(frame, few_movers), 1e-6
    )


ROWS = [
    Row("formula", "A formula with interactions and a spline, 1M rows, summarized", formula),
    Row("negbin", "Negative binomial with θ estimated, 500k×50", negative_binomial),
    Row("absorb-random", "Three absorbed factors, 1M rows", partial(absorbed, False)),
    Row("absorb-few", "The same, with few movers", partial(absorbed, True)),
]
