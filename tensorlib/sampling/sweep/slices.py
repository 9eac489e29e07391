"""Slice sampling (Neal, 2003) for floats in which the log-density has no gradient, as a graph."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlib import tensor as pt
from tensorlib.discrete.guards import nan_as_impossible, without_checks
from tensorlib.graph.basic import Variable
from tensorlib.graph.replace import transform
from tensorlib.ops.scan import loop
from tensorlib.ops.shape import concat
from tensorlib.rewrite.program import unflatten
from tensorlib.sampling.sweep.noise import Noise

# An interval is never stepped out, which would cost evaluations. It starts at least this many
# standard deviations long, and now and then far longer, and is shrunk towards the old point.
_WIDTH = 5.0
_MOST_SHRINKS = 100  # Each about halves the interval, which by then is the old point alone.
_MOST_ROTATED = 100  # Warm-up has too few draws for the covariance of more elements.


def axes(size: int) -> np.ndarray:
    """The directions of the elements themselves, one unit long."""
    return np.eye(size).ravel() if size <= _MOST_ROTATED else np.ones(size)


def directions(draws: np.ndarray) -> np.ndarray:
    """Directions, a standard deviation long, along which some draws are about uncorrelated."""
    count, size = draws.shape
    scales = draws.std(axis=0)
    scales = np.where(np.isfinite(scales) & (scales > 0), scales, 1.0)
    if size > _MOST_ROTATED:
        return scales
    standard = np.nan_to_num((draws - draws.mean(axis=0)) / scales)
    # The ridge keeps a direction open that the few draws of early warm-up have not explored.
    ridge = (size / (size + count)) ** 2
    variances, vectors = np.linalg.eigh(standard.T @ standard / count + ridge * np.eye(size))
    return ((vectors * np.sqrt(variances)).T * scales).ravel()


def slices(
    terms: Sequence[Variable], moving: Sequence[Variable], tuning: Variable, noise: Noise
) -> list[Variable]:
    """The `moving` parameters after a slice update along each of the directions in `tuning`."""
    total = sum(x.sum().astype("float64") for x in without_checks(terms, moving))
    start = concat([x.astype("float64").ravel() for x in moving], 0)
    size = sum(math.prod(x.type.shape) for x in moving)  # type: ignore[arg-type, misc]
    first_shrink = noise.reserve(size * _MOST_SHRINKS)

    def logp(flat: Variable) -> Variable:
        parts = dict(zip(moving, unflatten(flat, moving), strict=True))
        return nan_as_impossible(transform([total], parts)[0])  # type: ignore[list-item]

    def along_one_direction(state: list[Variable], rows: list[Variable]) -> Any:
        (x, old), (at, row, uniform) = state, rows
        direction = row if row.ndim else row * pt.eq(pt.arange(size), at)
        level, width = old + pt.log(uniform[0]), _WIDTH / pt.sqrt(uniform[1])

        def shrink(search: list[Variable], _: list[Variable]) -> Any:
            left, right, tries, *_ = search
            t = left + (right - left) * noise.at(first_shrink + at * _MOST_SHRINKS + tries)
            new = logp(x + t * direction)
            ends = pt.switch(t < 0, t, left), pt.switch(t < 0, right, t)
            return [*ends, tries + 1, t, new], [new > level]

        left, zero = -width * uniform[2], pt.zeros((), "float64")
        search = [left, left + width, pt.zeros((), "int64"), zero, old]
        (*_, t, new), _ = loop(shrink, _MOST_SHRINKS, search, stops=True, histories=False)
        return [pt.switch(new > level, x + t * direction, x), pt.switch(new > level, new, old)], []

    rotated = tuning.reshape((size, size)) if size <= _MOST_ROTATED else tuning
    rows = [pt.arange(size), rotated, noise.uniform(size, 3)]
    start = start.reshape((size,))
    (end, _), _ = loop(along_one_direction, size, [start, logp(start)], rows, histories=False)
    return unflatten(end, moving)
