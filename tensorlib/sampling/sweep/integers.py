"""Gibbs and Metropolis updates of an integer parameter, as graphs of the model's parameters.

If no term reads two elements that lie `period` or more apart, every `period`-th element is
independent of the others given the rest, and they all move at once. Independent elements have a
period of 1, a Markov chain of 2, and elements that all act together move one at a time.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorlib import tensor as pt
from tensorlib.compile.sharedvalue import shared
from tensorlib.discrete.factors import Factors, by_element
from tensorlib.discrete.guards import nan_as_impossible
from tensorlib.discrete.sums import FiniteRange, choose
from tensorlib.graph.basic import Variable
from tensorlib.graph.replace import stand_in, transform
from tensorlib.ops.indexing import Scatter
from tensorlib.ops.scalar import add
from tensorlib.ops.scan import loop
from tensorlib.sampling.sweep.noise import Noise

# Trying every value is cheap if there are this few, or if that takes about a millisecond at most.
_FEW_VALUES, _SMALL_WORK = 8, 3_000_000
_PROPOSALS = 4  # For each element. A random walk needs about as many to cross its conditional.
_LARGEST = 2.0**53  # A position holds integers as floats.
_FARTHEST_LEAP = 2.0**17  # A wider range would leave fewer leaps for the sizes that counts have.

# The new values of a group, given its log-density as a graph of them, and each element's inputs.
Update = Callable[[Callable[[Variable], Variable], Sequence[Variable]], Variable]


def suits_gibbs(factors: Factors, values: FiniteRange) -> bool:
    """Whether every value of every element can be tried in each sweep."""
    work = (factors.reach + 1) * values.count * factors.work
    return values.count <= _FEW_VALUES or work <= _SMALL_WORK


def gibbs(factors: Factors, values: FiniteRange, noise: Noise) -> Variable:
    """The parameter after each element is drawn from its full conditional."""

    def update(logp: Callable[[Variable], Variable], inputs: Sequence[Variable]) -> Variable:
        old, lower, upper, uniform = inputs
        candidates, trial = lower + pt.arange(values.count)[:, None], old.type()
        table = factors.for_each(logp(trial), trial, pt.minimum(candidates, upper))
        offsets = choose(pt.switch(candidates <= upper, table, -math.inf), uniform)
        return pt.minimum(lower + offsets, upper)

    size = values.lower.size
    bounds = [shared(bound, shape=(size,)) for bound in values]
    return _by_groups(factors, update, [*bounds, noise.uniform(size)])


def metropolis(
    factors: Factors, bounds: Sequence[Variable], widths: Variable, noise: Noise, leaps: bool
) -> Variable:
    """The parameter after a few random-walk proposals for each element, of about its `widths`.

    With `leaps`, each is followed by one of a count of any size: no walk crosses the gap between
    the modes of a zero-inflated count, or of another mixture.
    """
    size = math.prod(factors.z.type.shape)  # type: ignore[arg-type]
    jumps = _jumps(widths[:, None], noise, size, _PROPOSALS)
    rows = [jumps, *(noise.uniform(size, _PROPOSALS) for _ in range(3 if leaps else 1))]

    def update(logp: Callable[[Variable], Variable], inputs: Sequence[Variable]) -> Variable:
        old, lower, upper, *rows = inputs

        def tried(state: list[Variable], new: Variable, threshold: Variable) -> list[Variable]:
            # A value outside the bounds is not evaluated, as it may be an index out of range.
            new = pt.switch((new < lower) | (new > upper), state[0], new)
            return _accepted(state, new, nan_as_impossible(logp(new)), threshold)

        def step(state: list[Variable], row: list[Variable]) -> Any:
            state = tried(state, state[0] + row[0], pt.log(row[1]))
            if leaps:
                new, log_odds = _leap(state[0], row[2])
                # A search for a possible start keeps walking, as a leap would undo its progress.
                new = pt.switch(pt.eq(state[1], -math.inf), state[0], new)
                state = tried(state, new, pt.log(row[3]) - log_odds)
            return state, []

        start = [old, nan_as_impossible(logp(old))]
        return loop(step, _PROPOSALS, start, [x.T for x in rows], histories=False)[0][0]

    each = [pt.clip(x.astype("float64"), -_LARGEST, _LARGEST) for x in bounds]
    each = [pt.broadcast_to(x, factors.z.type.shape).reshape((size,)) for x in each]
    return _by_groups(factors, update, [*each, *rows])


def exchanges(factors: Factors, widths: Variable, noise: Noise) -> Variable:
    """Metropolis steps for counts with a fixed total: each proposal moves some between two."""
    z: Any = factors.z
    size, length = math.prod(z.type.shape), z.type.shape[-1]
    total = by_element(factors.factors, 1)[0]

    def logp(flat: Variable) -> Variable:
        return nan_as_impossible(_at(total, z, flat))

    def step(state: list[Variable], rows: list[Variable]) -> Any:
        giver, taker, jump, threshold = rows
        new = Scatter(True)(Scatter(True)(state[0], -jump, giver), jump, taker)
        new = pt.switch((new < 0).any(), state[0], new)
        return _accepted(state, new, logp(new), threshold), []

    count = _PROPOSALS * size
    givers = pt.arange(count) % size
    shifts = 1 + (noise.uniform(count) * (length - 1)).astype("int64")
    takers = givers - givers % length + (givers + shifts) % length
    rows = [givers, takers, _jumps(widths[givers], noise, count), pt.log(noise.uniform(count))]
    flat = z.astype("int64").reshape((size,))
    (flat, _), _ = loop(step, count, [flat, logp(flat)], rows, histories=False)
    return flat.reshape(z.type.shape).astype(z.dtype)


def _jumps(widths: Variable, noise: Noise, *shape: int) -> Variable:
    """Symmetric jumps, whose sizes are log-uniform from 1 to a few widths.

    The widths are those of the marginal posterior, and a conditional may be much narrower.
    """
    sizes = pt.exp(noise.uniform(*shape) * pt.log(3 + 3 * widths)).astype("int64")
    return pt.switch(noise.uniform(*shape) < 0.5, -sizes, sizes)


def _leap(old: Variable, uniform: Variable) -> tuple[Variable, Variable]:
    """A count whose successor is log-uniform, whatever `old` is, and the log of Hastings' ratio."""

    def log_chance(count: Variable) -> Variable:
        return pt.log(pt.log1p(1 / (1 + count.astype("float64"))))

    new = pt.exp(uniform * math.log(_FARTHEST_LEAP)).astype("int64") - 1
    can_return = (old >= 0) & (old + 1 < _FARTHEST_LEAP)
    return new, pt.switch(can_return, log_chance(old) - log_chance(new), -math.inf)


def _accepted(
    state: Sequence[Variable], new: Variable, logp: Variable, threshold: Variable
) -> list[Variable]:
    """The values and their log-density after Metropolis' test. From an impossible start, all go."""
    moves = (threshold < logp - state[1]) | pt.eq(state[1], -math.inf)
    return [pt.switch(moves, new, state[0]), pt.switch(moves, logp, state[1])]


def _at(logp: Variable, z: Variable, flat: Variable) -> Variable:
    return transform([logp], {z: stand_in(flat.reshape(z.type.shape).astype(z.dtype), z)})[0]


def _by_groups(factors: Factors, update: Update, inputs: Sequence[Variable]) -> Variable:
    """The parameter after `update` has moved each group of independent elements in turn.

    `update` gets the group's old values, and then its rows of each of `inputs`.
    """
    z: Any = factors.z
    size, period = math.prod(z.type.shape), factors.reach + 1
    members = math.ceil(size / period)
    # Short groups are filled with copies of the last element, which move but are never read.
    places = pt.arange(period)[:, None] + period * pt.arange(members)
    flat = z.astype("int64").reshape((size,))
    padded = flat[pt.minimum(pt.arange(members * period), size - 1)]

    def step(state: list[Variable], rows: list[Variable]) -> Any:
        def placed(group: Variable) -> Variable:
            return Scatter(False)(state[0], group, rows[0])

        sums = _by_member(factors, rows[0][0], period, members)
        new = update(lambda group: _at(sums, z, placed(group)[:size]), rows[1:])
        return [placed(new)], []

    rows = [places, *(x[pt.minimum(places, size - 1)] for x in [flat, *inputs])]
    (padded,), _ = loop(step, period, [padded], rows, histories=False)
    return padded[:size].reshape(z.type.shape).astype(z.dtype)


def _by_member(factors: Factors, start: Variable, period: int, members: int) -> Variable:
    """The terms, summed by the one element among `start::period` that each can read.

    A term that reads none of those is a constant, so it may go to any.
    """
    if period == 1 or members == 1:
        return by_element(factors.factors, members)
    sums = []
    for logp, span in factors.factors:
        first = shared(span.first.ravel())
        slots = pt.minimum((first - start + period - 1) // period, members - 1)
        terms = logp.ravel() if span.first.ndim else logp.sum()
        sums.append(Scatter(True)(pt.zeros(members, "float64"), terms, slots))
    return functools.reduce(add, sums)
