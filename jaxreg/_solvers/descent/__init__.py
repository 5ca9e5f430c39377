"""Gradient descent.

A run is cut into legs: stretches of steps whose rows are gathered together, and between which it
may be validated or stopped. Parameters are one `(p + 1, k)` array `theta`, the intercept last.
"""

from .options import GradientDescent

__all__ = ["GradientDescent"]
