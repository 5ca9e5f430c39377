"""scikit-learn estimators over `jaxreg.fit`, for pipelines. They need `jaxreg[sklearn]`."""

from numbers import Integral
from typing import Any, Self

import numpy as np

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "jaxreg.sklearn needs scikit-learn; run `pip install 'jaxreg[sklearn]'`.", name=error.name
    ) from error
from sklearn.utils import Tags, check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ._core.loss import Loss
from ._core.losses import Logistic, Multinomial, Squared
from ._core.penalties import ElasticNet, Penalty, Ridge
from ._data.arrays import by_row
from ._model.fitting import fit
from ._model.prediction import predict

__all__ = ["Classifier", "Regressor"]


class _Estimator(BaseEstimator):
    def __init__(
        self,
        *,
        alpha: float,
        l1_ratio: float,
        solver: Any,
        scaling: str | None,
        fit_intercept: bool,
        random_state: Any,
        missing: str,
        unseen: str,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.solver = solver
        self.scaling = scaling
        self.fit_intercept = fit_intercept
        self.random_state = random_state
        self.missing = missing
        self.unseen = unseen

    def _checked(self, X: Any, y: Any, weights: Any, **options: Any) -> tuple[Any, Any, Any]:
        """A frame stays one, so that its categories are coded. Rows pair by position, not index."""
        if not hasattr(X, "columns") or y is None:
            X, y = validate_data(self, X, y, **self._array_checks, **options)
        else:
            y = validate_data(self, y=y, **options)
            X = validate_data(self, X, skip_check_array=True)
        if weights is not None:
            weights = by_row(np.asarray(weights, float), "sample_weight", len(y), 1)
            if not weights.any():
                raise ValueError("sample_weight is all zero; give some row a positive weight.")
        return X, y, weights

    def _fit(self, X: Any, y: np.ndarray, loss: Any, weights: Any) -> None:
        self.model_ = fit(
            X,
            y,
            loss=loss,
            penalty=self._penalty(),
            solver=self.solver,
            key=self._seed(),
            scaling=self.scaling,
            intercept=self.fit_intercept,
            weights=weights,
            missing=self.missing,
        )

    def _predict(self, X: Any, **options: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        by_name = hasattr(X, "columns") and hasattr(self, "feature_names_in_")
        as_it_is = by_name or self._has_levels
        X = validate_data(self, X, reset=False, skip_check_array=as_it_is, **self._array_checks)
        unseen: Any = self.unseen
        return predict(self.model_, X, unseen=unseen, **options)

    @property
    def _array_checks(self) -> dict[str, Any]:
        return {"ensure_all_finite": self.missing == "raise" or "allow-nan", "accept_sparse": "csr"}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.missing == "raise"
        tags.input_tags.allow_nan = self.missing == "impute"
        return tags

    @property
    def _has_levels(self) -> bool:
        schema = self.model_.schema
        return schema is not None and bool(schema.categories)

    def _penalty(self) -> Penalty | None:
        if self.alpha == 0:
            return None
        return Ridge(self.alpha) if self.l1_ratio == 0 else ElasticNet(self.alpha, self.l1_ratio)

    def _seed(self) -> Any:
        """With no `random_state`, a solver that draws refuses to run, as in `fit`."""
        if self.random_state is None or isinstance(self.random_state, Integral):
            return self.random_state
        return int(check_random_state(self.random_state).randint(2**31))


class Regressor(RegressorMixin, _Estimator):
    """`jaxreg.fit` as a regressor: least squares by default. `model_` is the fitted `Model`.

    Args:
        loss: A jaxreg loss, such as `Huber(1.0)` or `Poisson()`.
        alpha: The strength of the penalty, beside the mean loss. 0 is none.
        l1_ratio: From 0 for a ridge to 1 for a lasso.
        solver: A jaxreg solver. By default, the best one for the problem.
        scaling: "standard", "minmax" or None. The penalty is on the scaled features.
        fit_intercept: Whether to fit one.
        random_state: The seed of a solver that draws at random.
        missing: "raise", "impute", or "drop", which leaves incomplete rows out of training.
        unseen: For a level that training did not see, as a rare one in a fold, the "average" level
            by default, or "raise".

    >>> Regressor().fit([[1.0], [2.0], [4.0]], [3.0, 5.0, 9.0]).coef_.tolist()
    [2.0]
    """

    def __init__(
        self,
        *,
        loss: Any = None,
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        solver: Any = None,
        scaling: str | None = "standard",
        fit_intercept: bool = True,
        random_state: Any = None,
        missing: str = "raise",
        unseen: str = "average",
    ) -> None:
        self.loss = loss
        super().__init__(
            alpha=alpha,
            l1_ratio=l1_ratio,
            solver=solver,
            scaling=scaling,
            fit_intercept=fit_intercept,
            random_state=random_state,
            missing=missing,
            unseen=unseen,
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._checked(X, y, sample_weight, multi_output=True, y_numeric=True)
        self._fit(X, y, Squared() if self.loss is None else self.loss, weights)
        self.coef_, self.intercept_ = self.model_.coef.T, self.model_.intercept
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._predict(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        if isinstance(self.loss, Loss):
            tags.target_tags.positive_only = not self.loss.accepts(np.array(-1.0))  # type: ignore[arg-type]
        return tags


class Classifier(ClassifierMixin, _Estimator):
    """Logistic regression, or multinomial for over two classes, with the options of `Regressor`.

    The default is a faint ridge, since classes that can be separated have no optimum without one.
    Pass `alpha=0` for maximum likelihood, which `jaxreg.summarize` needs. `class_weight` is
    "balanced" or a dict by class, and multiplies the rows' weights.
    """

    def __init__(
        self,
        *,
        alpha: float = 1e-4,
        l1_ratio: float = 0.0,
        solver: Any = None,
        scaling: str | None = "standard",
        fit_intercept: bool = True,
        random_state: Any = None,
        missing: str = "raise",
        unseen: str = "average",
        class_weight: Any = None,
    ) -> None:
        self.class_weight = class_weight
        super().__init__(
            alpha=alpha,
            l1_ratio=l1_ratio,
            solver=solver,
            scaling=scaling,
            fit_intercept=fit_intercept,
            random_state=random_state,
            missing=missing,
            unseen=unseen,
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._checked(X, y, sample_weight)
        check_classification_targets(y)
        # A class whose rows all have weight 0 is absent, as it would be if they were deleted.
        self.classes_ = np.unique(y if weights is None else y[weights != 0])
        if (count := len(self.classes_)) < 2:
            raise ValueError("y has only one class; a classifier needs two or more.")
        numbers = np.searchsorted(self.classes_, y).clip(max=count - 1)
        if self.class_weight is not None:
            weights = np.ones(len(y)) if weights is None else weights
            weights = weights * self._class_weights(np.bincount(numbers, weights))[numbers]
        self._fit(X, numbers, Logistic() if count == 2 else Multinomial(count), weights)
        self.coef_ = np.atleast_2d(self.model_.coef.T)
        self.intercept_ = np.atleast_1d(self.model_.intercept)
        return self

    def _class_weights(self, totals: np.ndarray) -> np.ndarray:
        if self.class_weight == "balanced":
            return totals.mean() / totals
        return compute_class_weight(self.class_weight, classes=self.classes_, y=self.classes_)

    def predict(self, X: Any) -> np.ndarray:
        numbers = self._predict(X, output="label")
        return self.classes_[numbers]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        linear = self.decision_function(X)
        linear = linear if linear.ndim == 2 else np.column_stack([np.zeros_like(linear), linear])
        return linear - np.logaddexp.reduce(linear, axis=1, keepdims=True)

    def decision_function(self, X: Any) -> np.ndarray:
        """The linear prediction: for two classes, the log odds of the second."""
        return self._predict(X, output="linear")
