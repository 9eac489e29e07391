"""The table of special functions."""

import math

from tensorlib.ops.elemwise import row, scipy_special
from tensorlib.ops.scalar import exp

gammaln = row("gammaln", 1, "float", scipy_special("gammaln"), lambda out, x: [digamma(x)])
digamma = row("digamma", 1, "float", scipy_special("psi"), lambda out, x: [polygamma(1, x)])
polygamma = row(
    "polygamma",
    2,
    "float",
    scipy_special("polygamma"),
    lambda out, n, x: [None, polygamma(n + 1, x)],
)
erf = row(
    "erf", 1, "float", scipy_special("erf"), lambda out, x: [2 / math.sqrt(math.pi) * exp(-x * x)]
)
