"""Quick statistics of one variable's draws, behind the warnings that follow a run.

Each takes an array indexed by chain and draw, and reads the first `length` draws of `chains`. It
does so a block at a time, because the array may be on disk and larger than memory.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

__all__ = [
    "Concentration",
    "concentration",
    "count_not_finite",
    "is_constant",
    "never_moves",
    "relative_jump",
    "split_rhat",
]

_BLOCK_ELEMENTS = 2**20  # 8 MiB at a time
_PROBES = 10  # A chain that moves is never equal at this many separate draws.
_MOST_MARKED = 100  # Each is a separate read, and more would hardly move their median.


def _block_rows(array: Any) -> int:
    return max(1, _BLOCK_ELEMENTS // max(1, math.prod(array.shape[2:])))


def _blocks(array: Any, chains: list[int], start: int, end: int) -> Iterator[np.ndarray]:
    rows = _block_rows(array)
    for chain in chains:
        for first in range(start, end, rows):
            yield array[chain, first : min(first + rows, end)]


def count_not_finite(array: Any, chains: list[int], length: int) -> int:
    """How many draws have an element that is infinite or NaN."""
    return sum(
        int((~np.isfinite(block)).any(axis=tuple(range(1, block.ndim))).sum())
        for block in _blocks(array, chains, 0, length)
    )


def is_constant(array: Any, chain: int, length: int) -> bool:
    """Whether a chain has one finite value at evenly spaced draws across its second half."""
    last = array[chain, length - 1]
    probes = np.linspace(length // 2, length - 1, _PROBES).astype(int).tolist()
    return bool(np.isfinite(last).all()) and all(
        np.array_equal(array[chain, draw], last) for draw in probes
    )


def never_moves(array: Any, chains: list[int], length: int) -> bool:
    """Whether every draw of each chain is the same as its first."""
    return all(
        (block == array[chain, 0]).all()
        for chain in chains
        for block in _blocks(array, [chain], 0, length)
    )


def split_rhat(array: Any, chains: list[int], length: int) -> np.ndarray:
    """Gelman and Rubin's statistic on half chains, for each element; NaN for a constant."""
    half = length // 2
    means, variances = [], []
    with np.errstate(all="ignore"):
        for chain in chains:
            for start in (0, length - half):
                origin = np.asarray(array[chain, start], np.float64)
                total, squares = np.zeros((2, *origin.shape))
                for block in _blocks(array, [chain], start, start + half):
                    values = block - origin
                    total, squares = total + values.sum(0), squares + (values * values).sum(0)
                means.append(origin + total / half)
                variances.append((squares - total**2 / half) / (half - 1))
        between = np.var(np.subtract(means, means[0]), axis=0, ddof=1)
        return np.sqrt((half - 1) / half + between / np.mean(variances, axis=0))


def relative_jump(array: Any, chains: list[int], length: int) -> float:
    """The mean squared jump between draws over their variance, for the slowest element.

    It is 2 for independent draws, and near 0 for a chain that creeps. Only the latest are read.
    """
    start = max(0, length - max(_PROBES, _block_rows(array)))
    jumps, variances = 0.0, 0.0
    with np.errstate(all="ignore"):
        for chain in chains:
            values = np.asarray(array[chain, start:length], np.float64)
            jumps = jumps + (np.diff(values, axis=0) ** 2).mean(axis=0)
            variances = variances + (values - values[0]).var(axis=0)
        return float(np.fmin.reduce(np.divide(jumps, variances), axis=None, initial=np.inf))


class Concentration(NamedTuple):
    """Half of some marked draws have an element beyond `value`, as do a `share` of all draws.

    `chance` is the probability that as many random draws would show so much in any element.
    """

    chance: float
    element: tuple[int, ...]
    is_below: bool
    value: float
    share: float


def concentration(
    array: Any, chains: list[int], length: int, marked: list[tuple[int, int]]
) -> Concentration:
    """The element in whose tail the `marked` (chain, draw) pairs gather most."""
    from scipy.special import bdtrc

    marked = marked[:: math.ceil(len(marked) / _MOST_MARKED)]
    with np.errstate(all="ignore"):
        values = np.array([array[chain, draw] for chain, draw in marked])
        median, lowest, highest = np.median(values, axis=0), values.min(0), values.max(0)
    counts = np.zeros((4, *median.shape))
    for block in _blocks(array, chains, 0, length):
        beyond = block <= median, block >= median, block <= highest, block >= lowest
        counts += [flags.sum(axis=0) for flags in beyond]
    shares = np.where(np.isfinite(median), counts / (len(chains) * length), 1.0)
    halves, wholes = shares[:2], shares[2:]
    side, *element = at = tuple(map(int, np.unravel_index(halves.argmin(), halves.shape)))
    # A sign test on the median has little power with few draws, so the least extreme is tested too.
    # Bonferroni's correction is for the choice of test, element and side.
    by_median = bdtrc((len(marked) - 1) // 2, len(marked), halves[at])
    chance = min(by_median, wholes[at] ** len(marked)) * shares.size
    value = float(median[tuple(element)])
    return Concentration(chance, tuple(element), side == 0, value, float(halves[at]))
