"""The shape of the loss around a model's coefficients, if they are at its minimum."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import solve_triangular

from ..._core.block import Params
from ..._core.linalg import dot
from ..._core.losses import Gamma, Squared, Tweedie
from ..._core.rows import Rows
from ..._model.jobs import goal_of
from ..._model.streams.data import StreamData
from ..._solvers.geometry import Geometry, geometry_of
from ..._solvers.problem import Line, Problem, pose
from ..._solvers.refinement import Estimate, refine
from ..._solvers.rowless import can_reread, geometry_without_rows
from . import sums
from .basis import Basis
from .sample import Sample, too_few_rows

_FARTHEST = 0.1
"""In standard errors, how far any combination of the coefficients may be from its optimum."""


class _Slopes(NamedTuple):
    """Weighted means with one entry for each target, in the units of the standardized problem."""

    deviance: np.ndarray
    pearson: np.ndarray
    excess: np.ndarray
    """How much lower the deviance is at the optimum."""
    factors: np.ndarray


@dataclass(frozen=True)
class Optimum:
    """Use it inside the sample's `placement.scope()`."""

    sample: Sample
    point: sums.Point
    basis: Basis
    cross: np.ndarray
    """XᵀWy of the standardized problem, over the total weight."""
    squares: np.ndarray
    """The mean square of each of its targets."""
    weight: float
    n_obs: float
    """The rows that count, or the sum of the weights if they are counts."""
    y_scale: np.ndarray
    deviance: np.ndarray
    """For each target, the mean of the standardized problem, as is `pearson`."""
    pearson: np.ndarray
    excess: np.ndarray
    """How much lower the deviance is at the very optimum."""
    factors: np.ndarray
    """For each target, or for all at once, `f @ f.T` inverts the expected Hessian in the basis."""

    @property
    def rows(self) -> Rows:
        return self.sample.new.rows

    @property
    def n_equations(self) -> int:
        return _n_equations(self.point)

    @property
    def n_params(self) -> int:
        return self.basis.rank * self.n_equations

    @property
    def df_resid(self) -> float:
        return self.n_obs - self.n_params

    @property
    def has_dispersion(self) -> bool:
        return isinstance(self.sample.model.loss, Squared | Gamma | Tweedie)

    @cached_property
    def noise(self) -> np.ndarray:
        """The dispersion over the sum of the weights: the variance along each direction."""
        if not self.has_dispersion:
            return np.full(len(self.pearson), 1 / self.weight)
        self.require_freedom()
        return self.pearson / self.df_resid

    @property
    def dispersion(self) -> np.ndarray:
        return self.noise * self.weight if self.has_dispersion else np.ones(len(self.pearson))

    @cached_property
    def observed_factors(self) -> np.ndarray:
        """As `factors`, for the observed Hessian."""
        if not isinstance(self.sample.model.loss, Gamma | Tweedie):
            return self.factors
        return _factors(self.rows.fold(sums.hessian, self.point), self.point, self.basis)

    def in_sums(self, factors: np.ndarray) -> np.ndarray:
        """Factors in the coordinates of the kernels."""
        return repeated(self.basis.in_sums, self.n_equations) @ factors

    def leverage_factors(self, what: str) -> Any:
        if self.point.coupled:
            raise ValueError(
                f"{what} needs one leverage for each row, and Multinomial has several."
            )
        return self.in_sums(self.observed_factors).astype(self.point.params.coef.dtype)

    def require_freedom(self) -> None:
        if self.df_resid <= 0:
            raise too_few_rows(self.n_obs, self.n_params)


def repeated(directions: np.ndarray, n_equations: int) -> np.ndarray:
    return directions if n_equations == 1 else np.kron(np.eye(n_equations), directions)


def optimum_of(sample: Sample) -> Optimum:
    model, new = sample.model, sample.new
    goal = goal_of(new.data, model.loss, None, "standard", model.provenance.intercept)
    known = new.data.moments if isinstance(new.data, StreamData) else None
    problem = pose(new.rows, goal, pairwise=True, moments=known)
    rereadable = can_reread(new.rows)
    geometry = geometry_of(problem, new.rows) if rereadable else geometry_without_rows(problem)[0]
    problem, line, params, (finite, *products, factor) = _prepare(problem, new.predictor.numbers)
    if not finite:
        raise new.data.fault(model.loss)
    eps = float(np.finfo(params.coef.dtype).eps)
    # Rows that are gone are asked for, which is an error, only if few digits would be left.
    whitened = float(geometry.condition) > eps ** (-1 / 3 if rereadable else -0.625)
    point = sums.Point(
        problem, params, sample.counts, 1 / sample.weight_unit, geometry.root if whitened else None
    )
    products = _on_host(*products)
    root, factor, shift, remainder, y_scale = _on_host(
        geometry.root,
        factor,
        problem.scaler.shift,
        problem.scaler.remainder,
        problem.y_scaler.scale,
    )
    center = (shift + remainder + sample.origin) * factor
    aliased = np.asarray(geometry.aliased)
    basis = Basis(root, aliased, factor, center, goal.intercept, whitened, eps)
    if isinstance(model.loss, Squared):
        slopes = _least_squares(new.rows, point, basis, products, geometry, line)
    else:
        slopes = _likelihood(new.rows, point, basis)
    weight = float(problem.moments.weight) * sample.weight_unit
    n_obs = weight if sample.counts and sample.weighted else int(problem.moments.count)
    optimum = Optimum(
        sample,
        point,
        basis,
        products[1],
        products[2],
        weight,
        n_obs,
        y_scale,
        slopes.deviance,
        slopes.pearson,
        slopes.excess,
        slopes.factors,
    )
    _require_same_rows(optimum)
    return optimum


@jax.jit
def _prepare(problem: Problem, numbers: jax.Array) -> tuple[Problem, Line, Params, tuple]:
    """The standardized problem, and the coefficients of a `Predictor` in its terms."""
    problem, numbers = problem.standardized(), numbers.astype(problem.user_scale.dtype)
    center, coef, level = numbers[:-1, 0], numbers[:-1, 1:], numbers[-1, 1:]
    level += dot(problem.center - center, coef)
    line = Line(coef, jnp.zeros_like(level), level)
    facts = (
        problem.moments.finite,
        problem.gram(),
        problem.cross(),
        problem.squares(),
        problem.factor,
    )
    return problem, line, problem.params(line), facts


def _least_squares(
    rows: Rows,
    point: sums.Point,
    basis: Basis,
    products: list[np.ndarray],
    geometry: Geometry,
    line: Line,
) -> _Slopes:
    """From the moments alone, unless a close fit or dependent features would cost digits."""
    coef, intercept = _on_host(*point.params)
    (gram, cross, squares), eps = products, basis.eps
    slope = cross - gram @ coef
    step = basis.root @ (basis.root.T @ slope)
    error = squares - (coef * (cross + slope) + step * slope).sum(axis=0)
    kept = (error / (1 + (coef**2).sum(axis=0))).min()  # The share that cancellation leaves.
    if basis.whitened or kept < eps ** (0.25 if can_reread(rows) else 0.625):
        start = Estimate(line, np.maximum(error, 0).astype(line.coef.dtype))
        exact = bool(kept < eps**0.6)
        best = refine(point.problem, rows, geometry, start, np.True_, exact)  # type: ignore[arg-type]
        error, *params = _on_host(best.error, *_params_of(point.problem, best.line))
        step, intercept = params[0] - coef, params[1] - intercept
    excess = (step * (gram @ step)).sum(axis=0) + intercept**2
    factors = np.eye(basis.rank)[None]
    if basis.whitened:  # A second Cholesky factor, of the whitened rows, is as accurate as QR.
        factors = _factors(rows.fold(sums.hessian, point), point, basis)
    return _Slopes(error, error, excess, factors)


_params_of = jax.jit(Problem.params)


def _likelihood(rows: Rows, point: sums.Point, basis: Basis) -> _Slopes:
    total = rows.fold(sums.slopes, point)
    loss, pearson, coef, intercept = _on_host(total.loss, total.pearson, *total.gradient)
    factors = _factors(total.information, point, basis)
    gradient = (np.vstack([intercept, coef]).T @ basis.in_sums).reshape(len(factors), 1, -1)
    return _Slopes(2 * loss, pearson, ((gradient @ factors) ** 2).sum(axis=(1, 2)), factors)


def _factors(grams: sums.Grams, point: sums.Point, basis: Basis) -> np.ndarray:
    """Upper triangular, so that the slopes do not depend on the intercept's direction."""
    directions = repeated(basis.in_sums, _n_equations(point))
    hessians = directions.T @ grams.matrices(point.coupled) @ directions
    try:
        lowers = np.linalg.cholesky(hessians)
        identity = np.eye(hessians.shape[1])
        return np.array([solve_triangular(lower, identity, lower=True).T for lower in lowers])
    except (np.linalg.LinAlgError, ValueError):
        raise ValueError(
            "The likelihood is flat or not finite at these coefficients, so they have no standard "
            "errors. Check that these are the rows of the fit, and that no feature gives y away."
        ) from None


def _require_same_rows(optimum: Optimum) -> None:
    """Refuse rows other than those of the fit, and coefficients that are short of the optimum."""
    model, problem = optimum.sample.model, optimum.point.problem
    count, n_rows = int(problem.moments.count), int(model.info.n_rows)
    if count != n_rows:
        raise ValueError(
            f"The fit used {n_rows:,} rows, and these are {count:,}; pass the rows of the fit."
        )
    # Small weights would widen the errors of a fixed dispersion until anything passed.
    noise = optimum.noise if optimum.has_dispersion else np.minimum(optimum.noise, 1 / count)
    # Rounding the coefficients moves the prediction, which shows beside a near-perfect fit.
    coef, level = _on_host(optimum.point.params.coef, model.level)
    eps = max(optimum.basis.eps, float(np.finfo(model.coef.dtype).eps))
    rounding = eps * (64 * (1 + np.abs(coef).sum(axis=0)) + 2 * np.abs(level) / optimum.y_scale)
    rounding = rounding.sum() if optimum.point.coupled else rounding
    remedy = "Pass the X, y, weights and offset of the fit"
    if not (near := optimum.excess <= _FARTHEST**2 * noise + rounding**2).all():
        with np.errstate(divide="ignore", invalid="ignore"):
            distance = np.sqrt(optimum.excess / noise)[~near].max()
        raise ValueError(
            f"The coefficients are {distance:.3g} standard errors from the optimum for this data, "
            f"so standard errors and p-values would mislead. {remedy}, or refit with solver=None."
        )
    if differing := _differing(optimum, eps, rounding):
        raise ValueError(f"These rows have {differing} than those of the fit. {remedy}.")


def _differing(optimum: Optimum, eps: float, rounding: np.ndarray) -> str | None:
    """What tells these rows from those of the fit, although they have the same optimum."""
    model, basis = optimum.sample.model, optimum.basis
    weight, covariance = float(model.info.weight), model.covariance
    if 0 < weight < np.inf and not np.isclose(optimum.weight, weight, rtol=1e-4, atol=0):
        return "another total weight"
    if basis.intercept and not (covariance and covariance.withheld.any()):
        mean = (
            np.asarray(model.center, float) + (covariance.drift if covariance else 0)
        ) * basis.factor
        if not np.allclose(mean, basis.center, rtol=100 * eps, atol=eps**0.3):
            return "other means"
    squared = isinstance(model.loss, Squared)
    units = (optimum.y_scale / np.asarray(model.y_scaler.scale, float)) ** 2 if squared else 0.5
    loss, blur = (
        np.mean(units * part)
        for part in (optimum.deviance + optimum.excess, rounding**2 + eps**0.5)
    )
    return (
        None
        if np.isclose(loss, float(model.info.loss), rtol=0.02, atol=blur)
        else "other residuals"
    )


def _n_equations(point: sums.Point) -> int:
    return len(point.params.intercept) - 1 if point.coupled else 1


def _on_host(*arrays: Any) -> list[np.ndarray]:
    return [np.asarray(array, float) for array in arrays]
