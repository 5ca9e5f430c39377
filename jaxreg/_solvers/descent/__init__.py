"""Gradient descent. One step of it is in `_core/step.py`, and this folder runs many.

`solver` has the user's settings, and `run` is a whole descent. Its method is `manual`, at the
user's rate, or `automatic`. Steps are taken in groups, whose rows `loader` gathers together, and
between which `loop` may validate or stop.
"""

from .solver import GradientDescent

__all__ = ["GradientDescent"]
