"""Algebra on the data: shortening a log-density's sums over rows, exactly.

`request.py` applies the rewrites that `sums.py` chooses to a density's graph. What they compute
from the data alone is worked out in NumPy, and enters the compiled code as further data.
"""
