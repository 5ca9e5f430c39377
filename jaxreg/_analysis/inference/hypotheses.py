"""`wald_test` and `lr_test`."""

import ast
import re
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from ..._runtime.messages import InputError, InputWarning, listing, warn
from .summary import Summary
from .wald import Test, wald_statistic

_LONGEST = 20_000
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def wald_test(summary: Summary, hypotheses: str | Sequence[str]) -> Test:
    """Test linear hypotheses, such as "a = 2 * b, c = 1", with the summary's own covariance.

    Coefficients go by their names in `summary.table`, in backticks if need be, and as `class:name`
    if the table has an outer level. With no `=`, a sum is tested against 0. The text is never run.
    """
    require_summary(summary)
    text = hypotheses if isinstance(hypotheses, str) else ", ".join(hypotheses)
    names = [":".join(map(str, n)) if isinstance(n, tuple) else n for n in summary.table.index]
    rows = _Equations(text, names).rows()
    used = rows[:, :-1].any(axis=0)
    covariance = summary.covariance.to_numpy()[np.ix_(used, used)]
    if np.isnan(covariance).any():
        raise InputError(
            "There is no covariance for {names}: a coefficient has no standard error, or they "
            "belong to different targets.",
            names=listing(np.array(names)[used].tolist()),
        )
    errors = np.sqrt(np.diag(covariance))
    left = rows[:, :-1][:, used]
    gaps, lengths = left @ summary._coef[used] + rows[:, -1], np.linalg.norm(left * errors, axis=1)
    if not lengths.all():
        raise InputError("One of the hypotheses has no coefficient in it.")
    rows = np.column_stack([left * errors, rows[:, -1]]) / lengths[:, None]
    vectors = np.linalg.svd(rows[:, :-1])[0]
    df = int(np.linalg.matrix_rank(rows[:, :-1], 1e-10))
    if np.abs(vectors[:, df:].T @ rows[:, -1]).max(initial=0) > 1e-9 * np.abs(rows[:, -1]).max():
        raise InputError("These hypotheses contradict each other.")
    mix = vectors[:, :df].T / lengths
    statistic = wald_statistic(mix @ gaps, mix @ left @ covariance @ left.T @ mix.T)
    return Test.of(statistic, df, summary._freedom)


def lr_test(smaller: Summary, larger: Summary) -> Test:
    """The likelihood-ratio test of a model against one that contains it, on the same rows.

    It is the F test of their deviances if the summaries use t, as those of least squares do.
    """
    for summary in smaller, larger:
        require_summary(summary)
        if not isinstance(summary.log_likelihood, float) or summary.cov != "classical":
            raise InputError(
                "lr_test needs the likelihood of one target, and trusts the model's variance, as "
                "only `cov='classical'` does; use wald_test."
            )
    _require_same_rows(smaller, larger)
    small, large = smaller._model, larger._model
    frees_theta = large.estimate is not None and small.estimate is None
    is_boundary = frees_theta and smaller.loss.startswith("Poisson")
    if not (
        smaller.loss == larger.loss
        or is_boundary
        or (large.estimate is not None and small.loss.name == large.loss.name)
    ):
        raise InputError(
            "{a} is no special case of {b}; compare their AIC.", a=smaller.loss, b=larger.loss
        )
    df = round(smaller.df_resid - larger.df_resid) + frees_theta
    a, b = (vars(summary) for summary in (smaller, larger))
    statistic = 2 * (b["log_likelihood"] - a["log_likelihood"])
    if large.loss.has_dispersion and (larger.use_t or not large.loss.quadratic):
        statistic = (a["deviance"] - b["deviance"]) / b["dispersion"]
    if df <= 0 or statistic < -1e-6:
        raise InputError("The second model must contain the first, and have more coefficients.")
    if small.schema and large.schema and (own := set(small.schema.names) - set(large.schema.names)):
        warn(
            InputWarning(
                "Only the smaller model uses {names}. The test holds only if the larger one "
                "contains it.",
                names=listing(sorted(own, key=str)),
            )
        )
    test = Test.of(max(statistic, 0.0), df, larger._freedom)
    if not is_boundary:
        return test
    # 1/θ cannot fall below 0, so half of the time it adds nothing to the statistic.
    without = Test.of(max(statistic, 0.0), df - 1, larger._freedom).pvalue if df > 1 else 0
    return test._replace(pvalue=(test.pvalue + without) / 2)


def require_summary(summary: object) -> None:
    if not isinstance(summary, Summary):
        raise TypeError(f"This takes results of summarize, not a {type(summary).__name__}.")


def _require_same_rows(a: Summary, b: Summary) -> None:
    shared = [key for key in a._means if key in b._means]
    ours, theirs = ([summary._means[key] for key in shared] for summary in (a, b))
    eps = max(np.finfo(summary._model.coef.dtype).eps for summary in (a, b))
    if a.n_obs != b.n_obs or not np.allclose(ours, theirs, rtol=eps**0.6, atol=100 * eps):
        raise InputError(
            "These fits are of different rows ({a:,} and {b:,}), weights or targets, so their "
            "likelihoods cannot be compared. Fit both on the rows that are complete for both.",
            a=a.n_obs,
            b=b.n_obs,
        )


class _Equations:
    """Each name and number becomes a mark, so Python's parser sees none of the user's text."""

    def __init__(self, text: str, names: list[str]) -> None:
        self.text, self.names = text, names
        self.marks: list[np.ndarray] = []

    def rows(self) -> np.ndarray:
        """For each equation, the factor of each coefficient and a constant, which sum to 0."""
        if len(self.text) > _LONGEST:
            self._refuse(f"are over {_LONGEST:,} characters long")
        rows = []
        try:
            tree: Any = ast.parse(f"({self._marked()},)", mode="eval").body
            for node in (
                tree.elts if isinstance(tree, ast.Tuple) else self._refuse("cannot be read")
            ):
                sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else [node]
                values = np.array([self._value(side) for side in sides])
                rows += list(values if len(sides) == 1 else values[:-1] - values[1:])
        except (SyntaxError, RecursionError, MemoryError):
            self._refuse("cannot be read")
        return np.array(rows)

    def _marked(self) -> str:
        spellings = {f"`{name}`": i for i, name in enumerate(self.names)}
        spellings |= {n: i for i, n in enumerate(self.names) if not re.fullmatch(_NUMBER, n)}
        known = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
        pattern = rf"(?P<name>{known})(?![\w\[.:])|(?P<number>{_NUMBER})(?!\w)"
        pattern += r"|==?|[-+*/(),]|(?P<other>[^\s=,]+)"

        def mark(match: re.Match) -> str:
            if match["other"]:
                self._refuse(
                    f"have {match[0]!r} at character {match.start() + 1}, which is no coefficient"
                )
            if not match.lastgroup:
                return " == " if match[0][0] == "=" else f" {match[0]} "
            self.marks.append(value := np.zeros(len(self.names) + 1))
            value[spellings.get(match[0], -1)] = 1 if match["name"] else float(match[0])
            return f" _{len(self.marks) - 1} "

        return re.sub(pattern, mark, self.text)

    def _value(self, node: ast.expr) -> np.ndarray:
        match node:
            case ast.Name():
                return self.marks[int(node.id[1:])]
            case ast.UnaryOp():
                return self._value(node.operand) * (-1 if isinstance(node.op, ast.USub) else 1)
            case ast.BinOp():
                a, b = self._value(node.left), self._value(node.right)
                if isinstance(node.op, ast.Add | ast.Sub):
                    return a + b if isinstance(node.op, ast.Add) else a - b
                a, b = (b, a) if isinstance(node.op, ast.Mult) and b[:-1].any() else (a, b)
                if not b[:-1].any() and (b[-1] or isinstance(node.op, ast.Mult)):
                    return a * b[-1] if isinstance(node.op, ast.Mult) else a / b[-1]
        return self._refuse("are not linear")

    def _refuse(self, problem: str) -> NoReturn:
        raise InputError(
            "The hypotheses {problem}. Write them as a = 2 * b, c = 1, with the names {names}.",
            problem=problem,
            names=listing(self.names, most=30),
        ) from None
