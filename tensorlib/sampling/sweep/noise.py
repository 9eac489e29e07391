"""Random numbers as a function of a seed, which are the same in every mode."""

import math

import numpy as np

from tensorlib import tensor as pt
from tensorlib.graph.basic import Variable

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


class Noise:
    """Uniform numbers from the SplitMix64 stream that starts at `seed`, a whole float64."""

    def __init__(self, seed: Variable) -> None:
        self._seed, self._used = seed.astype("int64").astype("uint64"), 0

    def reserve(self, count: int) -> int:
        """The first of `count` positions in the stream that nothing else will use."""
        self._used += count
        return self._used - count

    def at(self, positions: Variable) -> Variable:
        """The numbers at some positions, strictly between 0 and 1."""
        bits = self._seed + (positions + 1).astype("uint64") * _INCREMENT
        for shift, factor in _ROUNDS:
            bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
        bits = (bits ^ (bits >> np.uint64(31))) >> np.uint64(12)
        return (bits.astype("int64").astype("float64") + 0.5) * 2.0**-52

    def uniform(self, *shape: int) -> Variable:
        """An array of fresh numbers."""
        size = math.prod(shape)
        return self.at(self.reserve(size) + pt.arange(size)).reshape(shape)
