"""Minima in one variable, without derivatives, by Brent's method (1973)."""

import math
from typing import Any

import numpy as np

from tensorlib import tensor as pt
from tensorlib.graph.basic import Variable
from tensorlib.ops.scan import iterate
from tensorlib.optimize.problem import Problem, choose, is_finite

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_GOLDEN_SECTION = 2 - _GOLDEN_RATIO


def _point(f: Problem, x: Variable) -> list[Variable]:
    """`x` and its height, which is infinite outside the function's domain."""
    return [x, pt.switch(pt.isnan(value := f(x)), np.inf, value)]


def brent(f: Problem, start: Variable, a: Variable, b: Variable, c: Variable) -> list[Variable]:
    """Search between `a` and `c`, around a lower `b`. If `c` is NaN, walk downhill to find them."""

    def walk(
        a: Variable, fa: Variable, b: Variable, fb: Variable, c: Variable, fc: Variable
    ) -> Any:
        d, fd = _point(f, c + _GOLDEN_RATIO * (c - b))
        return [b, fb, c, fc, d, fd], ~(fd < fc)

    is_open, first, second = pt.isnan(c), _point(f, a), _point(f, b)
    a, fa, b, fb = choose(is_open & (first[1] < second[1]), second + first, first + second)
    c, fc = _point(f, pt.switch(is_open, b + _GOLDEN_RATIO * (b - a), c))
    limit = pt.switch(is_open & (fc < fb), f.max_steps, 0)
    a, fa, b, fb, c, fc = iterate(walk, [a, fa, b, fb, c, fc], limit)
    is_valley = (fb <= pt.minimum(fa, fc)) & (fb < pt.maximum(fa, fc)) & pt.eq(a < b, b < c)
    is_valley &= is_finite(c) & is_finite(fb)
    x, _, success = _narrow(f, pt.minimum(a, c), pt.maximum(a, c), b, is_valley)
    return [pt.switch(is_valley, x, np.nan), success]


def bounded(f: Problem, start: Variable, lower: Variable, upper: Variable) -> list[Variable]:
    """Search between the bounds. A minimum at one of them is returned as exactly that bound."""
    is_interval = is_finite(upper - lower) & (lower <= upper)
    inside = lower + _GOLDEN_SECTION * (upper - lower)
    x, value, success = _narrow(f, lower, upper, inside, is_interval)
    for bound in lower, upper:
        is_near = abs(x - bound) <= f.epsilon**0.3 * (upper - lower) + f.epsilon**0.45 * abs(x)
        x = pt.switch(is_near & (f(bound) <= value), bound, x)
    return [pt.switch(is_interval, x, np.nan), success]


def _narrow(
    f: Problem, low: Variable, high: Variable, inside: Variable, is_valid: Variable
) -> list[Variable]:
    """Shrink an interval, by parabolas through the three best points or else by golden sections.

    Gives the best point, its height, and whether the interval has closed on it.
    """

    def step(_: Variable, low: Variable, high: Variable, last: Variable, *rest: Variable) -> Any:
        earlier, x, fx, w, fw, v, fv = rest
        tolerance = f.epsilon**0.5 * (abs(x) + 1e-3)
        p, q = (x - w) * (fx - fv), (x - v) * (fx - fw)
        to_vertex = ((x - w) * p - (x - v) * q) / (2 * (q - p))
        wider = pt.switch(high - x > x - low, high, low) - x
        room = pt.minimum(x + to_vertex - low, high - x - to_vertex)
        is_trusted = (abs(earlier) > tolerance) & (abs(to_vertex) < abs(earlier) / 2) & (room > 0)
        to_vertex = pt.switch(room < 2 * tolerance, pt.sign(wider) * tolerance, to_vertex)
        move, earlier = choose(is_trusted, [to_vertex, last], [_GOLDEN_SECTION * wider, wider])
        u, fu = _point(
            f, x + pt.switch(move < 0, -1, 1).astype(x.dtype) * pt.maximum(abs(move), tolerance)
        )
        u, fu = choose((low <= u) & (u <= high), [u, fu], [x, fx])
        x, fx, u, fu = choose(fu <= fx, [u, fu, x, fx], [x, fx, u, fu])
        low, high = choose(u < x, [u, high], [low, u])
        third = choose((fu <= fv) | pt.eq(v, x) | pt.eq(v, w), [u, fu], [v, fv])
        others = choose((fu <= fw) | pt.eq(w, x), [u, fu, w, fw], [w, fw, *third])
        is_closed = pt.maximum(x - low, high - x) <= 2 * tolerance
        return [is_closed, low, high, move, earlier, x, fx, *others], is_closed

    zero = pt.zeros_like(low)
    starts = [False, low, high, zero, zero, *_point(f, inside) * 3]
    is_closed, _, _, _, _, x, value, *_ = iterate(step, starts, pt.switch(is_valid, f.max_steps, 0))
    return [x, value, is_closed & is_finite(value)]
