"""Saturation: how the effect of spending levels off as the spending grows.

The names and parameters are those of PyMC-Marketing. Each curve is elementwise, is zero at zero
spend, and has finite gradients there.
"""

from typing import Any

from tensorlib.graph.basic import Variable
from tensorlib.ops.scalar import eq, log, sigmoid, switch, tanh
from tensorlib.signal.parameters import checked, in_one_float


def logistic_saturation(x: Any, lam: Any = 0.5) -> Variable:
    """`(1 - exp(-lam x)) / (1 + exp(-lam x))`, which rises to 1, and is half at `log(3) / lam`."""
    x, lam = in_one_float(x, lam)
    lam = checked(lam, lam >= 0, "logistic_saturation's lam must not be negative")
    return tanh(lam / 2 * x)


def michaelis_menten(x: Any, alpha: Any, lam: Any) -> Variable:
    """`alpha x / (lam + x)`, which rises to `alpha`, and is half of that at `lam`."""
    x, alpha, lam = in_one_float(x, alpha, lam)
    return alpha * x / (checked(lam, lam > 0, "michaelis_menten's lam must be positive") + x)


def hill_function(x: Any, slope: Any, kappa: Any) -> Variable:
    """`x**slope / (kappa**slope + x**slope)`, which rises to 1, and is half at `kappa`.

    A `slope` above 1 makes it S-shaped. With one below 1 it starts vertically, and its gradient at
    zero is given as zero. It is zero for negative `x` too.
    """
    x, slope, kappa = in_one_float(x, slope, kappa)
    slope = checked(slope, slope > 0, "hill_function's slope must be positive")
    kappa = checked(kappa, kappa > 0, "hill_function's kappa must be positive")
    # Powers would overflow for a steep curve.
    curve = sigmoid(slope * (log(switch(x <= 0, 1, x)) - log(kappa)))
    tangent_at_zero = switch(eq(x, 0) & eq(slope, 1), x / kappa, 0)
    return switch(x <= 0, tangent_at_zero, curve)
