"""Quadratics with an L1 penalty and bounds: a whole lasso, or one step of `Newton`."""
