"""Whether a problem is small enough to be worth its Hessian."""

from ..problem import Spec
from .lbfgs import LBFGS
from .newton import Newton

_MOST_FOR_NEWTON = 1024
"""Beyond this many coupled coefficients, a Hessian costs more than the passes that it saves."""
_MOST_WITH_L1 = 256
"""With an L1 penalty or bounds, each step factorises its Hessian many times, which only a
good many rows outweigh."""


def newton_or_lbfgs(spec: Spec, n_rows: int, n_features: int) -> Newton | LBFGS:
    smooth = spec.penalty is None or spec.penalty.smooth
    size = n_features * spec.loss.n_outputs(1)
    most = _MOST_FOR_NEWTON if smooth or n_rows > 10 * size else _MOST_WITH_L1
    return Newton() if spec.loss.is_piecewise_linear or size <= most else LBFGS()
