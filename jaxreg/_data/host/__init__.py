"""Rows in host memory reach compiled code a window at a time, with no copy of the whole."""
