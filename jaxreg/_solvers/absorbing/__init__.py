"""Fixed effects, which are taken out of every column and never made columns themselves.

`within` has the passes over the rows, `between` the system among the levels, `newton` the fit, and
`pruning` finds the rows that tell nothing.
"""
