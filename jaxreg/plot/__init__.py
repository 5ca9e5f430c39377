"""Pictures of fits, drawn with matplotlib: `pip install "jaxreg[plot]"`.

Each function draws on `ax`, or else on a new figure, and returns the axes.
"""

from ._coefficients import coefficients, path
from ._curves import loss_curves
from ._losses import cross_validation
from ._rows import influence, predictions, qq, residuals
from ._trails import descent_path

__all__ = [
    "coefficients",
    "cross_validation",
    "descent_path",
    "influence",
    "loss_curves",
    "path",
    "predictions",
    "qq",
    "residuals",
]
