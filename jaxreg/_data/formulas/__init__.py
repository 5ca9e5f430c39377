"""Formulas. `parsing` reads one, `formula` codes its terms, and `expansion` makes their numbers.

A table always holds the raw columns. They are expanded only as kernels are about to see them.
"""
