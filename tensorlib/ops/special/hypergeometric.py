"""Gauss's hypergeometric function, for real arguments.

Transformations bring the argument into [0, 1] and avoid negative parameters, whose terms cancel.
The power series goes most of the way; the differential equation carries it on towards 1, which
needs no special case where `c - a - b` is whole. Relative errors are near 1e-13 unless negative
parameters remain, and large ones then lose digits.
"""

from math import inf
from typing import Any

from tensorlib.graph.basic import Variable
from tensorlib.ops import scalar as s
from tensorlib.ops.special.formula import Formula, scipy_row, series
from tensorlib.ops.special.gammas import gamma_sign


def _is_pole(x: Variable) -> Variable:
    return (x <= 0) & s.eq(x, s.floor(x))


def _power_term(n: Variable, term: Variable, *parameters: Variable) -> Any:
    """The terms of the function, and of `z` times its slope. They may grow again until `-c`."""
    a, b, c, z = parameters
    k = n - 1
    term = term * (a + k) * (b + k) * z
    term = term / (s.switch(s.eq(term, 0) & s.eq(c, -k), 1, c + k) * n)
    return [term, n * term], [term], (n < -c) & (abs(term) > 0)


def _taylor_term(n: Variable, before: Variable, last: Variable, *parameters: Variable) -> Any:
    """Term `n + 1` of the solution's Taylor series, a `share` of the `distance` towards 1."""
    a, b, c, distance, share = parameters
    k, z = n - 1, 1 - distance
    first_order = (2 * distance - 1) * k + c - (a + b + 1) * z
    term = (a + k) * (b + k) * distance * share * before / n - first_order * last
    term = term * share / (z * (n + 1))
    return [term, (n + 1) * term], [last, term], False


def _hop(
    n: Variable, value: Variable, slope: Variable, distance: Variable, *parameters: Variable
) -> Any:
    """Halve the distance to 1, or arrive at `goal`. The `slope` is scaled by the distance."""
    a, b, c, goal = parameters
    is_last = distance < 2 * goal
    share = s.switch(is_last, 1 - goal / distance, 0.5)
    is_moving, first = share > 0, slope * share
    change, scaled = series(
        _taylor_term, [first, first], [value, first], [a, b, c, distance, share], is_moving
    )
    state = [value + change, scaled * (1 - share) / share, s.switch(is_last, goal, distance / 2)]
    return [s.switch(is_moving, change, 0)], state, False


def _hyp2f1(a: Variable, b: Variable, c: Variable, z: Variable) -> Variable:
    degree = s.minimum(s.switch(_is_pole(a), -a, inf), s.switch(_is_pole(b), -b, inf))
    is_plain = (degree < inf) & ((z >= 1) | _is_pole(c))
    diverges = (z > 1) | (s.eq(z, 1) & (c <= a + b))
    is_infinite = (_is_pole(c) & (degree > -c)) | (diverges & ~is_plain)
    infinity = inf * s.switch(s.eq(z, 1), gamma_sign(a) * gamma_sign(b) * gamma_sign(c), 1)
    size = abs(a) + abs(b) + abs(c) + abs(z)

    # Pfaff's transformation and then Euler's (DLMF 15.8.1), each a power of the `distance` from 1.
    pfaff = (z < 0) & ~is_plain
    distance = s.switch(pfaff, 1 / (1 - z), 1 - z)
    power, b, z = (
        s.switch(pfaff, a, 0),
        s.switch(pfaff, c - b, b),
        s.switch(pfaff, -z * distance, z),
    )
    negative = s.minimum(a, 0) + s.minimum(b, 0)
    euler = (s.minimum(c - a, 0) + s.minimum(c - b, 0) > negative) & (distance > 0) & ~is_plain
    power = s.switch(euler, power + c - a - b, power)
    a, b = s.switch(euler, c - a, a), s.switch(euler, c - b, b)

    # The equation's other solutions must not swamp this one: hence the start near 1 for a large
    # `c`, and no hops where the series ends, or converges quickly even at 1.
    start = 1 / s.ceil(8 + abs(c) / 2)
    is_needed = (size < inf) & ~is_infinite
    hops = (distance < start) & (c - a - b < 12) & ~_is_pole(a) & ~_is_pole(b) & is_needed
    z = s.switch(hops, 1 - start, z)
    value, slope = series(_power_term, [1, 0], [1], [a, b, c, z], is_needed)
    (value,) = series(_hop, [value], [value, slope * start / z, start], [a, b, c, distance], hops)
    value = value * s.switch(pfaff | euler, s.exp(power * s.log(distance)), 1)
    # Scaling by infinity, not choosing it, leaves no finite derivative behind.
    return s.switch(is_needed, value, (size + 1) * infinity)


formula = Formula("hyp2f1_series", _hyp2f1)


def _partials(out: Variable, a: Variable, b: Variable, c: Variable, z: Variable) -> list[Any]:
    in_z = s.absorbing_mul(a * b / c, hyp2f1(a + 1, b + 1, c + 1, z))
    return [*(formula.derivative(position)(a, b, c, z) for position in range(3)), in_z]


hyp2f1 = scipy_row("hyp2f1", 4, _partials)
