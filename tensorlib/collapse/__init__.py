"""Algebra on the data: shortening a log-density's sums over rows, exactly.

`collapse` applies the rewrites in `sums.py` to a density's graph. What they compute from the data
alone is worked out in NumPy, and enters the compiled code as further data.
"""
