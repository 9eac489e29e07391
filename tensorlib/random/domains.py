"""The values that parameters may take. They are no wider than NumPy's samplers can survive."""

from math import inf

from tensorlib import dtypes
from tensorlib.graph.basic import Variable
from tensorlib.ops.elemwise import cast
from tensorlib.ops.reduce import reduce
from tensorlib.ops.scalar import eq
from tensorlib.random.variate import Domain

# Beyond this rate a Poisson draw may not fit in an int64.
MAX_RATE = 9.2e18
# Wide enough for probabilities that were normalised in float32.
_SUM_TOLERANCE = 1e-4


def total(x: Variable) -> Variable:
    return reduce("add", x, [-1])


def _is_whole(x: Variable) -> Variable:
    whole = cast(x, "int64")
    if x.dtype in dtypes.FLOATS:
        return eq(cast(whole, x.dtype), x) & (x < 2.0**63)
    return eq(whole < 0, x < 0)


def _is_simplex(p: Variable) -> Variable:
    return reduce("and_", p >= 0, [-1]) & (abs(total(p) - 1) <= _SUM_TOLERANCE)


finite = Domain("finite", lambda x: abs(x) < inf)
positive = Domain("positive and finite", lambda x: (x > 0) & (x < inf))
nonnegative = Domain("non-negative and finite", lambda x: (x >= 0) & (x < inf))
rate = Domain(f"between 0 and {MAX_RATE}", lambda x: (x >= 0) & (x <= MAX_RATE))
probability = Domain("between 0 and 1", lambda x: (x >= 0) & (x <= 1))
chance = Domain("above 0 and at most 1", lambda x: (x > 0) & (x <= 1))
simplex = Domain("non-negative and sum to 1", _is_simplex)
integer = Domain("an integer that fits in int64", _is_whole, "int64")
count = Domain("a non-negative integer", lambda x: _is_whole(x) & (x >= 0), "int64")
urn = Domain(
    "an integer from 0 to 10**9 - 1",
    lambda x: _is_whole(x) & (x >= 0) & (cast(x, "int64") < 10**9),
    "int64",
)
data = Domain()
