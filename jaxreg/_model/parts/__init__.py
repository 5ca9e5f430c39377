"""The pure parts as users call them.

Each is one compiled program, unless it is given large NumPy arrays. JAX would copy those, which
takes longer than the arithmetic, so they are read in place, a window at a time.
"""
