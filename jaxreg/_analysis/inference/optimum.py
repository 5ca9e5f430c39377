"""The shape of the loss around a model's coefficients, if they are at its minimum."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.block import split
from ..._core.hessian import Coupled, Grams
from ..._core.linalg import dot
from ..._core.rows import Rows
from ..._core.statistics import is_finite
from ..._data.padding import resized, square_root
from ..._model.new_rows import Predictor
from ..._model.task import Request
from ..._runtime.messages import InputError
from ..._runtime.programs import compiled
from ..._runtime.pytrees import cast
from ..._solvers.gram import GramFactor, factor_gram
from ..._solvers.information import FARTHEST
from ..._solvers.mean_loss import Quadratic
from ..._solvers.problem import Coefficients, Problem, problem_of
from ..._solvers.refinement import Estimate, refine
from . import sums
from .basis import Directions
from .sample import Sample, too_few_rows
from .sparsity import bandwidth_of


class _Slopes(NamedTuple):
    """Weighted means with one entry for each target, in the units of the standardized problem."""

    deviance: np.ndarray
    pearson: np.ndarray
    excess: np.ndarray
    """How much lower the deviance is at the optimum."""
    factors: np.ndarray
    curvature: Any = None


@dataclass(frozen=True)
class Optimum:
    """Use it inside the sample's `placement.scope()`."""

    sample: Sample
    point: sums.Evaluation
    basis: Directions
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
    curvature: Any
    """For a loss that is no likelihood, the mean and the variance of its second derivative. Its
    Hessian is then the observed one, and `pearson` the mean of G² over that mean."""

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
        return self.n_obs - self.n_params - self.sample.n_absorbed

    @property
    def has_dispersion(self) -> bool:
        return self.sample.model.loss.has_dispersion or self.curvature is not None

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
        if self.sample.model.loss.canonical or self.curvature is not None:
            return self.factors
        return _factors(
            sums.total(self.rows, sums.observed_hessian, self.point), self.point, self.basis
        )

    def in_sums(self, factors: np.ndarray) -> np.ndarray:
        """Factors in the coordinates of the kernels."""
        return _directions(self.point, self.basis) @ factors

    def leverage_factors(self, what: str) -> Any:
        """For kernels, and so square, whatever the rank."""
        if self.point.coupled:
            raise InputError(
                "{what} needs one leverage for each row, and {name} has several.",
                what=what,
                name=self.sample.model.loss.name,
            )
        factors = self.in_sums(self.observed_factors).astype(self.point.theta.dtype)
        return resized(factors, self.basis.rank, self.basis.width + 1, 2)

    def require_freedom(self) -> None:
        if self.df_resid <= 0:
            raise too_few_rows(self.n_obs, self.n_params + self.sample.n_absorbed)


def repeated(directions: np.ndarray, n_equations: int) -> np.ndarray:
    return directions if n_equations == 1 else np.kron(np.eye(n_equations), directions)


def optimum_of(sample: Sample) -> Optimum:
    model, (data, placement, rows, predictor) = sample.model, vars(sample.new).values()
    spec = Request(predictor.loss, intercept=model.provenance.intercept).spec(placement.columns)
    statistics, p = data.statistics(rows, spec.loss, True, False), len(model.center)
    if not is_finite(statistics.moments):
        raise data.fault(model.loss)
    problem = problem_of(spec, *statistics)
    gram = factor_gram(problem, rows)
    problem, coefs, theta, facts = _prepare(problem, predictor)
    cross, factor, center, squares, y_scale = _on_host(*facts)
    eps, root = float(np.finfo(theta.dtype).eps), square_root(gram.root, p)
    # Rows that are gone are asked for, which is an error, only if few digits would be left.
    whitened = float(gram.condition) > eps ** (-1 / 3 if rows.access else -0.625)
    whitening = placement.columns.padded(placement.columns.padded(root), 1) if whitened else None
    point = sums.Evaluation(problem, theta, sample.counts, 1 / sample.weight_unit, whitening)
    aliased, center = np.asarray(gram.aliased)[:p], (center[:p] + sample.origin) * factor[:p]
    basis = Directions(
        root.astype(float),
        aliased,
        factor[:p],
        center,
        spec.intercept,
        whitened,
        eps,
        rows.n_features,
    )
    weight = float(problem.moments.weight) * sample.weight_unit
    n_obs = weight if sample.counts and sample.weighted else int(problem.moments.count)
    if spec.loss.is_piecewise_linear:
        point = replace(point, bandwidth=bandwidth_of(sample, point, n_obs).astype(theta.dtype))
    if spec.loss.quadratic:
        slopes = _least_squares(rows, point, basis, gram, coefs)
    else:
        slopes = (_likelihood if spec.loss.is_likelihood else _any_loss)(rows, point, basis)
    optimum = Optimum(sample, point, basis, cross[:p], squares, weight, n_obs, y_scale, *slopes)
    _require_same_rows(optimum)
    return optimum


@compiled
def _prepare(
    problem: Problem, predictor: Predictor
) -> tuple[Problem, Coefficients, jax.Array, tuple]:
    """The standardized problem, the predictor's numbers in its terms, and some of its figures."""
    problem, (center, theta) = (
        problem.standardized(),
        cast((predictor.center, predictor.theta), problem.dtype),
    )
    coef, at_center = split(theta)
    coefs = Coefficients(coef, 0 * at_center, at_center + dot(problem.center - center, coef))
    facts = (
        problem.cross(),
        problem.factor,
        problem.scaler.center,
        problem.squares(),
        problem.y_scaler.scale,
    )
    return problem, coefs, problem.theta(coefs), facts


def _least_squares(
    rows: Rows, point: sums.Evaluation, basis: Directions, gram: GramFactor, coefs: Coefficients
) -> _Slopes:
    """From the moments alone, unless a close fit or dependent features would cost digits."""
    error, excess, digits = _least_error(point.problem, gram, point.theta)
    if basis.whitened or float(digits) < (0.75 if rows.access else 0.375):
        best = refine(
            rows, point.problem, gram, Estimate(coefs, error), np.True_, float(digits) < 0.4
        )
        error, excess = best.error, _excess_over(point.problem, point.theta, best.coefs)
    factors = np.eye(basis.rank)[None]
    if basis.whitened:  # A second Cholesky factor, of the whitened rows, is as accurate as QR.
        factors = _factors(sums.total(rows, sums.observed_hessian, point), point, basis)[:1]
    return _Slopes(*_on_host(error, error, excess), factors)  # type: ignore[call-arg]


@compiled
def _least_error(problem: Problem, gram: GramFactor, theta: jax.Array) -> tuple[jax.Array, ...]:
    """The mean squared error at the optimum, that at θ less it, and the share of digits kept."""
    quadratic = Quadratic.of(problem)
    best = jnp.pad(theta[:-1] - gram.solve(quadratic.gradient(theta)[:-1]), ((0, 1), (0, 0)))
    loss = quadratic.loss(best)
    return 2 * loss, _excess(quadratic, theta - best), quadratic.digits_left(best, loss)


@compiled
def _excess_over(problem: Problem, theta: jax.Array, best: Coefficients) -> jax.Array:
    return _excess(Quadratic.of(problem), theta - problem.theta(best))


def _excess(quadratic: Quadratic, step: jax.Array) -> jax.Array:
    return jnp.maximum((step * dot(quadratic.gram, step)).sum(axis=0), 0)


def _likelihood(rows: Rows, point: sums.Evaluation, basis: Directions) -> _Slopes:
    total = sums.total(rows, sums.slopes, point)
    loss, pearson, gradient = _on_host(total.loss, total.pearson, total.gradient)
    factors = _factors(total.information, point, basis)
    return _Slopes(2 * loss, pearson, _fall(gradient, factors, point, basis), factors)


def _any_loss(rows: Rows, point: sums.Evaluation, basis: Directions) -> _Slopes:
    gradient, loss, squares, mean, second = _on_host(*sums.total(rows, sums.loss_moments, point))
    factors = _factors(sums.total(rows, sums.observed_hessian, point), point, basis)
    # At a corner the gradient is not 0, so only the solver can vouch for the optimum.
    excess = _fall(gradient, factors, point, basis) * (point.bandwidth is None)
    return _Slopes(2 * loss, squares / mean, excess, factors, (mean, second - mean**2))


def _fall(gradient: Any, factors: Any, point: sums.Evaluation, basis: Directions) -> np.ndarray:
    """That of the deviance by Newton's step."""
    gradient = gradient.T.reshape(len(factors), 1, -1) @ _directions(point, basis)
    return ((gradient @ factors) ** 2).sum(axis=(1, 2))


def _directions(point: sums.Evaluation, basis: Directions) -> np.ndarray:
    """`in_sums` for each equation. Coupled classes are measured against the first."""
    return (
        np.kron(np.eye(point.theta.shape[1])[:, 1:], basis.in_sums)
        if point.coupled
        else basis.in_sums
    )


def _factors(found: Grams | Coupled, point: sums.Evaluation, basis: Directions) -> np.ndarray:
    """Upper triangular, so that the slopes do not depend on the intercept's direction."""
    directions = _directions(point, basis)
    hessians = directions.T @ sums.matrices(found) @ directions
    try:
        # Nothing is swapped in inverting an upper triangle, so this is plain substitution.
        return np.linalg.inv(np.linalg.cholesky(np.asarray_chkfinite(hessians)).mT)
    except ValueError:
        raise InputError(
            "The loss is flat or not finite at these coefficients, so they have no standard "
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
    theta, at_center = _on_host(optimum.point.theta, model.at_center)
    eps = max(optimum.basis.eps, float(np.finfo(model.coef.dtype).eps))
    rounding = eps * (
        64 * (1 + np.abs(theta[:-1]).sum(axis=0)) + 2 * np.abs(at_center) / optimum.y_scale
    )
    rounding = rounding.sum() if optimum.point.coupled else rounding
    remedy = "Pass the X, y, weights and offset of the fit"
    if not (near := optimum.excess <= FARTHEST**2 * noise + rounding**2).all():
        with np.errstate(divide="ignore", invalid="ignore"):
            distance = np.sqrt(optimum.excess / noise)[~near].max()
        raise InputError(
            "The coefficients are {distance:.3g} standard errors from the optimum for this data, "
            "so standard errors and p-values would mislead. {remedy}, or refit with `solver=None`.",
            distance=distance,
            remedy=remedy,
        )
    if differing := _differing(optimum, eps, rounding):
        raise InputError(
            "These rows have {differing} than those of the fit. {remedy}.",
            differing=differing,
            remedy=remedy,
        )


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
    units = optimum.y_scale / np.asarray(model.y_scaler.scale, float)
    units = units ** (model.loss.homogeneity or 0) / (2 - model.loss.quadratic)
    loss, blur = (
        np.mean(units * part)
        for part in (optimum.deviance + optimum.excess, rounding**2 + eps**0.5)
    )
    return (
        None
        if np.isclose(loss, float(model.info.loss), rtol=0.02, atol=blur)
        else "other residuals"
    )


def _n_equations(point: sums.Evaluation) -> int:
    return point.theta.shape[1] - 1 if point.coupled else 1


def _on_host(*arrays: Any) -> list[np.ndarray]:
    return [np.asarray(array, float) for array in arrays]
