"""Summing a finite parameter out of its factors, and drawing it from its full conditional."""

import math
from typing import Any, NamedTuple

import numpy as np

from tensorlib import tensor as pt
from tensorlib.compile.sharedvalue import shared
from tensorlib.discrete.factors import Factors, by_element
from tensorlib.graph.basic import Variable
from tensorlib.ops.scan import loop
from tensorlib.ops.shape import lengths
from tensorlib.random import RandomStream


class FiniteRange(NamedTuple):
    """The least and the greatest value of each element of a parameter, in row-major order."""

    lower: np.ndarray
    upper: np.ndarray

    @property
    def count(self) -> int:  # type: ignore[override]
        """The most values that one element has."""
        return int((self.upper - self.lower).max(initial=0)) + 1

    def value(self, offsets: Variable) -> Variable:
        """The values that lie `offsets` above the least. Those past the greatest become that."""
        lower, upper = (_same_or_each(bound) for bound in self)
        is_even = (self.upper - self.lower == self.count - 1).all()
        return lower + offsets if is_even else pt.minimum(lower + offsets, upper)

    def restrict(self, table: Variable) -> Variable:
        """A table by offset and element, in which offsets past the greatest are impossible."""
        is_inside = np.arange(self.count)[:, None] <= self.upper - self.lower
        return table if is_inside.all() else pt.switch(shared(is_inside), table, -math.inf)


def _same_or_each(bound: np.ndarray) -> Any:
    return int(bound[0]) if (bound == bound[0]).all() else shared(bound, shape=bound.shape)


def finite_range(lower: np.ndarray, upper: np.ndarray) -> FiniteRange | None:
    """The integers between two arrays of floats, if each element has finitely many."""
    lower, upper = lower.ravel(), upper.ravel()
    # Beyond this, floats cannot count, and no such range is small enough to enumerate.
    if (
        not (lower.size and (np.maximum(abs(lower), abs(upper)) < 2.0**53).all())
        or (lower > upper).any()
    ):
        return None
    return FiniteRange(np.ceil(lower).astype("int64"), np.floor(upper).astype("int64"))


def choose(table: Variable, uniform: Variable) -> Variable:
    """Positions on the first axis of a table of log-weights, drawn by inverting their CDF.

    Where all are impossible, as may be at a chain's start, they are equally likely.
    """
    table = pt.maximum(table, np.finfo("float64").min)
    totals = pt.exp(table - table.max(axis=0)).cumsum(axis=0)
    return (totals[:-1] < uniform * totals[-1]).sum(axis=0)


class Summed(NamedTuple):
    """The terms that are left when a parameter is summed out, and a draw of that parameter."""

    logp: Variable
    draw: Variable


def sum_out(factors: Factors, values: FiniteRange, srng: RandomStream) -> Summed:
    """Sum over a parameter whose elements are independent, or form a Markov chain."""
    z, size = factors.z, values.lower.size
    singles = [factor for factor in factors.factors if not factor.span.reach]
    candidates = _as_parameter(z, values.value(pt.arange(values.count)[:, None]))
    table = values.restrict(factors.for_each(by_element(singles, size), z, candidates))
    uniform = 1 - srng.uniform(size=size, dtype="float64")  # Zero would pick an impossible value.
    if factors.reach:
        logp, offsets = _forward_backward(table, _pair_table(factors, values), uniform)
    else:
        logp, offsets = pt.logsumexp(table, axis=0), choose(table, uniform)
    return Summed(logp, values.value(offsets).reshape(z.type.shape).astype(z.dtype))


def _as_parameter(z: Variable, rows: Variable) -> Variable:
    """Rows of values, each of one element or of all, in the shape and dtype of `z`."""
    count, shape = rows.type.shape[0], z.type.shape
    own = (1,) * z.ndim if rows.type.shape[1] == 1 else shape
    return pt.broadcast_to(rows.astype(z.dtype).reshape((count, *own)), (count, *shape))


def _pair_table(factors: Factors, values: FiniteRange) -> Variable:
    """The terms that join neighbours, by element, its offset and the next element's offset.

    Giving the even elements one value and the odd ones another covers every pair at once.
    """
    z, count, size = factors.z, values.count, values.lower.size
    is_even, pairs = pt.eq(pt.arange(size) % 2, 0), pt.arange(count * count)[:, None]
    candidates = _as_parameter(z, values.value(pt.switch(is_even, pairs // count, pairs % count)))
    joined = by_element([factor for factor in factors.factors if factor.span.reach], size)
    table = factors.for_each(joined, z, candidates).reshape((count, count, size))
    return pt.switch(is_even, table, table.transpose(1, 0, 2)).transpose(2, 0, 1)


def _forward_backward(
    singles: Variable, pairs: Variable, uniform: Variable
) -> tuple[Variable, Variable]:
    """A chain's log-probability by the forward algorithm, and its states by backward sampling."""
    count, size = lengths(singles)

    def forward(messages: list[Variable], rows: list[Variable]) -> Any:
        filtered = messages[0] + rows[0]
        return [pt.logsumexp(filtered[:, None] + rows[1], axis=0)], [filtered]

    def backward(following: list[Variable], rows: list[Variable]) -> Any:
        state = choose(rows[0] + rows[1][:, following[0]], rows[2])
        return [state], [state]

    # No term joins the last element to another, so any state may stand for that other.
    (last,), (filtered,) = loop(forward, size, [pt.zeros(count, "float64")], [singles.T, pairs])
    _, (states,) = loop(backward, size, [pt.zeros((), "int64")], [filtered, pairs, uniform], True)
    return last[0], states
