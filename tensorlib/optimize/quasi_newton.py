"""Minima in several variables by BFGS and L-BFGS, within any bounds on each.

The methods are those of Nocedal and Wright, "Numerical Optimization", chapters 6 and 7.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlib import tensor as pt
from tensorlib.conditional import ifelse
from tensorlib.errors import NullTypeGradError
from tensorlib.graph.basic import Variable
from tensorlib.ops.linalg import Cholesky
from tensorlib.ops.reduce import Reduce
from tensorlib.ops.scan import iterate, loop
from tensorlib.ops.shape import length
from tensorlib.optimize.problem import Problem, choose, is_finite, norm

_REMEMBERED_STEPS = 16
_LINE_SEARCH_STEPS = 60
# After this many steps that lower neither the function nor its gradient, only rounding is left. A
# search that would fail by stopping gets ten times as many.
_IDLE_STEPS = 20
# The Hessian of more unknowns than this is too dear to form for a check.
_MAX_CHECKED_SIZE = 1000

Memory = Sequence[Variable]


class Dense:
    """BFGS's estimate of the inverse Hessian: a matrix, and whether it has been updated yet."""

    @staticmethod
    def start(x: Variable) -> Memory:
        return [pt.eye(length(x, 0), dtype=x.dtype), pt.constant(False)]

    @staticmethod
    def times(memory: Memory, scale: Variable, vector: Variable) -> Variable:
        return pt.switch(memory[1], 1, scale) * (memory[0] @ vector)

    @staticmethod
    def updated(memory: Memory, scale: Variable, s: Variable, y: Variable) -> Memory:
        matrix = pt.switch(memory[1], 1, scale) * memory[0]
        image = matrix @ y / (s @ y)
        half = (1 + y @ image) / (2 * (s @ y)) * s - image
        return [matrix + pt.outer(half, s) + pt.outer(s, half), pt.constant(True)]


class Limited:
    """L-BFGS's estimate: the latest steps, their changes of gradient, and a weight for each."""

    @staticmethod
    def start(x: Variable) -> Memory:
        rows = pt.zeros((_REMEMBERED_STEPS, length(x, 0)), x.dtype)
        return [rows, rows, pt.zeros(_REMEMBERED_STEPS, x.dtype)]

    @staticmethod
    def times(memory: Memory, scale: Variable, vector: Variable) -> Variable:
        def remove(carries: list[Variable], row: list[Variable]) -> Any:
            (q,), (s, y, weight) = carries, row
            return [q - (share := weight * (s @ q)) * y], [share]

        def restore(carries: list[Variable], row: list[Variable]) -> Any:
            (r,), (s, y, weight, share) = carries, row
            return [r + (share - weight * (y @ r)) * s], []

        (q,), shares = loop(remove, _REMEMBERED_STEPS, [vector], memory, reverse=True)
        return loop(restore, _REMEMBERED_STEPS, [scale * q], [*memory, *shares])[0][0]

    @staticmethod
    def updated(memory: Memory, scale: Variable, s: Variable, y: Variable) -> Memory:
        pairs = zip(memory, [s, y, 1 / (s @ y)], strict=True)
        return [pt.concatenate([rows[1:], new[None]]) for rows, new in pairs]


def quasi_newton(
    inverse: type[Dense | Limited], f: Problem, start: Variable, *bounds: Variable
) -> list[Variable]:
    """The last point, and whether it is level there and curves down in no direction."""
    gradient, noise = f.derivative(), f.epsilon ** (2 / 3)
    level = max(f.tolerance or 0, 1e-5, f.epsilon ** (1 / 3))

    def inside(x: Variable) -> Variable:
        return pt.clip(x, *bounds) if bounds else x

    def freedom(x: Variable, slope: Variable) -> Variable:
        """False for each unknown that presses against a bound."""
        lower, upper = bounds or (-np.inf, np.inf)
        return ~(((x <= lower) & (slope > 0)) | ((x >= upper) & (slope < 0)))

    def steepness(x: Variable, slope: Variable) -> Variable:
        return _largest(pt.switch(freedom(x, slope), slope, 0))

    def search(x: Variable, value: Variable, slope: Variable, direction: Variable) -> Memory:
        """A point that meets the Wolfe conditions, or the last that was lower, or else `x`."""

        def attempt(size: Variable, low: Variable, high: Variable, *best: Variable) -> Any:
            new = inside(ahead := x + size * direction)
            point = [new, f(new), gradient(new)]
            before, after = slope @ (new - x), point[2] @ (new - x)
            # Where rounding hides the descent, the slopes still show it (Hager and Zhang, 2005).
            seems_lower = (point[1] <= value + noise * abs(value)) & (after <= -0.8 * before)
            is_lower = (point[1] <= value + 1e-4 * before) | seems_lower
            is_lower &= (before < 0) & is_finite(point[2])
            is_far_enough = (after >= 0.9 * before) | pt.neq(new, ahead).any()
            low, high, *kept = choose(is_lower, [size, high, *point], [low, size, *best])
            size = pt.switch(
                high < np.inf, pt.maximum((low + high) / 2 * (low > 0), high / 4), 4 * size
            )
            return [size, low, high, *kept], (is_lower & is_far_enough) | pt.eq(new, x).all()

        sizes = [pt.constant(n, dtype=x.dtype) for n in (1, 0, np.inf)]
        return iterate(attempt, [*sizes, x, value, slope], _LINE_SEARCH_STEPS)[3:]

    def step(x: Variable, value: Variable, slope: Variable, *rest: Variable) -> Any:
        least, idle, scale, *memory = rest
        is_free = freedom(x, slope)
        descent = pt.switch(is_free, -slope, 0)
        direction = pt.switch(is_free, inverse.times(memory, scale, descent), 0)
        direction = pt.switch(direction @ descent > 0, direction, scale * descent)
        new, new_value, new_slope = search(x, value, slope, direction)
        s, y = new - x, pt.switch(is_free, new_slope - slope, 0)
        is_convex = s @ y > f.epsilon * norm(s) * norm(y)
        scale = pt.switch(is_convex, (s @ y) / (y @ y), scale)
        kept = choose(is_convex, inverse.updated(memory, scale, s, y), memory)
        steep = steepness(new, new_slope)
        idle = pt.switch((steep < least) | (new_value < value - noise * abs(value)), 0, idle + 1)
        patience = pt.switch(steep <= level, _IDLE_STEPS, 10 * _IDLE_STEPS)
        stop = ~(steep > goal) | (idle >= patience) | pt.eq(s, 0).all()
        return [new, new_value, new_slope, pt.minimum(least, steep), idle, scale, *kept], stop

    x = inside(start)
    first = steepness(x, slope := gradient(x))
    # A gradient through the solution is only as accurate as that, so by default it is polished.
    goal = noise * pt.minimum(first, 1) if f.tolerance is None else f.tolerance
    starts = [x, f(x), slope, first, 0, 1 / pt.maximum(norm(slope), 1), *inverse.start(x)]
    x, value, slope, *_ = iterate(step, starts, f.max_steps)
    is_level = steepness(x, slope) <= level
    return [x, is_finite(value) & is_level & _curves_up(gradient, x, freedom(x, slope))]


def _largest(x: Variable) -> Variable:
    return Reduce("maximum", tuple(range(-x.ndim, 0)), may_be_empty=True)(abs(x))


def _curves_up(gradient: Problem, x: Variable, is_free: Variable) -> Variable:
    """False at a saddle or a maximum. It is computed only if the flag of success is used."""
    try:
        hessian = gradient.derivative()(x)
    except NullTypeGradError:  # A user's op may have a first derivative alone.
        return pt.constant(True)
    hessian = pt.switch(is_free & is_free[:, None] & (abs(hessian) < np.inf), hessian, 0)
    slack = gradient.epsilon**0.25 * _largest(hessian) + gradient.epsilon**2
    factor = Cholesky()(hessian + slack * pt.eye(length(x, 0), dtype=x.dtype))
    return ifelse(x.shape[0] <= _MAX_CHECKED_SIZE, is_finite(factor), True)
