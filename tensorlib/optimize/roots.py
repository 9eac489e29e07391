"""Root finders. Each gives its last point, and whether that has been verified to be a root."""

from typing import Any

import numpy as np

from tensorlib import tensor as pt
from tensorlib.graph.basic import Variable
from tensorlib.linalg import solve
from tensorlib.ops.scan import iterate
from tensorlib.optimize.problem import Problem, choose, is_finite, norm


def _is_root(f: Problem, x: Variable) -> Variable:
    """Whether `f` vanishes, or at least doubles a little way off on both sides.

    That needs no scale for `f`, and tells a root from a pole, a jump or a positive minimum.
    """
    size, gap = norm(f(x)), f.epsilon**0.4 * (abs(x) + 1e-3)
    return (
        is_finite(x)
        & (size < np.inf)
        & ~(2 * size > norm(f(x - gap)))
        & ~(2 * size > norm(f(x + gap)))
    )


def dogleg(f: Problem, start: Variable) -> list[Variable]:
    """Newton's method for a system, within a trust region (Powell, 1970)."""
    jacobian, tolerance = f.derivative(), f.epsilon**0.5

    def step(x: Variable, value: Variable, radius: Variable, _: Variable) -> Any:
        matrix = jacobian(x)
        newton, downhill = -solve(matrix, value), -(value @ matrix)
        cauchy = downhill * (norm(downhill) / norm(matrix @ downhill)) ** 2
        cauchy = pt.switch(is_finite(cauchy), cauchy, radius)  # On level ground any way will do.
        move = _within(radius, cauchy, pt.switch(is_finite(newton), newton, cauchy))
        new = f(x + move)
        gain, hoped = (value @ value - y @ y for y in (new, value + matrix @ move))
        radius = pt.switch(gain > hoped / 2, pt.maximum(radius, 2 * norm(move)), radius)
        radius = pt.switch(gain > pt.maximum(hoped / 10, 0), radius, norm(move) / 2)
        is_rounding = (abs(value) <= 8 * f.epsilon * (abs(matrix) @ abs(x))).all()
        is_close = is_rounding | (abs(newton) <= tolerance * (abs(x) + 1)).all()
        is_done = (abs(newton) <= tolerance * abs(x) + f.epsilon**2).all()
        is_stuck = (is_close & ~(gain > 0)) | ~(radius > f.epsilon * (norm(x) + f.epsilon))
        return [
            *choose(gain > 0, [x + move, new], [x, value]),
            radius,
            is_close,
        ], is_done | is_stuck

    radius = 100 * pt.maximum(norm(start), 1)
    x, value, _, is_close = iterate(step, [start, f(start), radius, False], f.max_steps)
    return [x, pt.eq(value, 0).all() | (is_close & _is_root(f, x))]


def _within(radius: Variable, first: Variable, second: Variable) -> Variable:
    """The last point within `radius` on the path from the origin to `first` and on to `second`."""
    leg, room = second - first, radius**2 - first @ first
    share = room / (first @ leg + pt.sqrt((first @ leg) ** 2 + (leg @ leg) * room))
    inside = pt.switch(room > 0, first + share * leg, first * (radius / norm(first)))
    return pt.switch(norm(second) <= radius, second, inside)


def newton(f: Problem, start: Variable) -> list[Variable]:
    """Newton's method for a scalar."""
    slope = f.derivative()

    def step(x: Variable) -> Any:
        new, stop = _moved(f, x, -f(x) / slope(x))
        return [new], stop

    (x,) = iterate(step, [start], f.max_steps)
    return [x, _is_root(f, x)]


def secant(f: Problem, start: Variable, other: Variable) -> list[Variable]:
    """The secant method, from two points. It needs no derivative."""

    def step(x: Variable, value: Variable, last: Variable, last_value: Variable) -> Any:
        new, stop = _moved(f, x, value * ((x - last) / (last_value - value)))
        return [new, f(new), x, value], stop

    points = [start, f(start)], [other, f(other)]
    is_worse = abs(points[0][1]) > abs(points[1][1])  # SciPy's order, and so its root of several.
    starts = choose(is_worse, [*points[0], *points[1]], [*points[1], *points[0]])
    x, *_ = iterate(step, starts, f.max_steps)
    return [x, _is_root(f, x)]


def _moved(f: Problem, x: Variable, move: Variable) -> tuple[Variable, Variable]:
    """The next point, and whether the move is the last that is worth making."""
    is_tiny = abs(move) <= f.epsilon**0.75 * abs(x) + f.epsilon**2
    return pt.switch(is_finite(move), x + move, x), is_tiny | ~is_finite(move)


def bracketed(f: Problem, start: Variable, low: Variable, high: Variable) -> list[Variable]:
    """Bisection, or inverse quadratic interpolation where that is safe (Chandrupatla, 1997).

    The result is NaN unless `f` changes sign between the ends.
    """

    def step(a: Variable, fa: Variable, b: Variable, fb: Variable, share: Variable) -> Any:
        x = a + share * (b - a)
        fx = f(x)
        # The root stays between `x` and `b`, and `c` is the point that is given up.
        b, fb, c, fc = choose(pt.eq(fx > 0, fa > 0), [b, fb, a, fa], [a, fa, b, fb])
        place, height = (x - b) / (c - b), (fx - fb) / (fc - fb)
        is_monotonic = (height**2 < place) & ((1 - height) ** 2 < 1 - place)
        share = fx / (fb - fx) * fc / (fb - fc) + (c - x) / (b - x) * fx / (fc - fx) * fb / (
            fc - fb
        )
        least = f.epsilon * (2 * abs(x) + f.epsilon) / abs(b - x)
        share = pt.clip(pt.switch(is_monotonic, share, 0.5), least, 1 - least)
        return [x, fx, b, fb, share], ~((abs(fx) > 0) & (least < 0.5))

    ends = [low, f(low), high, f(high)]
    signs = pt.sign(ends[1]) * pt.sign(ends[3])
    limit = pt.switch(signs < 0, f.max_steps, 0)
    a, fa, b, fb, _ = iterate(step, [*ends, pt.constant(0.5, dtype=low.dtype)], limit)
    x = pt.switch(signs <= 0, pt.switch(abs(fb) < abs(fa), b, a), np.nan)
    return [x, _is_root(f, x)]
