"""Sparse X. `matrices` takes one in, and `rows` hands it to kernels."""
