"""Standard errors, intervals and influence.

`sample` matches the training rows to a model, `sums` has the kernels that pass over them, and
`optimum` and `covariance` turn those sums into matrices on the host, where they cost no
compilation.
"""
