"""Joining the members' arrays in NumPy, so that compiled code takes a few arguments for many."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Constant, Variable
from tensorlib.graph.types import TensorType


class _Recipe(NamedTuple):
    function: Callable[..., Any]
    sources: tuple[Variable, ...]


class Packing:
    """Makes new inputs, and computes them from a graph's own inputs and constants.

    Members of one shape are *stacked* along a new first axis. Those whose first lengths may differ
    are *ragged*: joined along that axis, beside a vector of the lengths.
    """

    def __init__(self, varying: Collection[Variable]) -> None:
        self.varying = set(varying)
        self._inputs: dict[_Recipe, Variable] = {}
        self._recipes: dict[Variable, _Recipe] = {}
        self._known_lengths: dict[Variable, list[int | None]] = {}
        self._checks: list[Variable] = []

    def __contains__(self, x: Variable) -> bool:
        return x in self._recipes

    def _input(
        self, kind: TensorType, function: Callable[..., Any], *sources: Variable
    ) -> Variable:
        if (recipe := _Recipe(function, sources)) not in self._inputs:
            self._inputs[recipe] = x = kind(f"{sources[0]}, packed")
            self._recipes[x] = recipe
            if not self.varying.isdisjoint(sources):
                self.varying.add(x)
        return self._inputs[recipe]

    def stacked(self, members: Sequence[Variable]) -> Variable:
        """The stack of inputs or constants of one shape."""
        shapes = zip(*(x.type.shape for x in members), strict=True)
        shape = [next((n for n in lengths if n is not None), None) for lengths in shapes]
        kind = members[0].type.clone(shape=(len(members), *shape))
        x = self._input(kind, _stacker(len(shape)), *members)
        self._known_lengths[x] = [member.known for member in members]
        return x

    def joined(self, members: Sequence[Variable]) -> tuple[Variable, Variable]:
        """Ragged data: all their rows, and how many each has."""
        lengths = self._input(TensorType("int64", (len(members),)), _lengths, *members)
        self._known_lengths[lengths] = [x.type.shape[0] for x in members]
        kind = members[0].type
        rows = kind.clone(shape=(self._total(lengths), *kind.shape[1:]))
        return self._input(rows, _join, *members), lengths

    def _total(self, lengths: Variable) -> int | None:
        known: list[Any] = self._known_lengths[lengths]
        return None if None in known else sum(known)

    def owners(self, lengths: Variable) -> Variable:
        """For each row, the member that it belongs to."""
        return self._input(TensorType("int64", (self._total(lengths),)), _owners, lengths)

    def positions(self, lengths: Variable) -> Variable:
        """For each row, its position among its member's."""
        return self._input(TensorType("int64", (self._total(lengths),)), _positions, lengths)

    def require_same(self, lengths: Variable, others: Variable) -> None:
        """Have `evaluate` check that each member has as many rows by one count as by the other."""
        if lengths is not others:
            self._checks.append(self._input(lengths.type, _same, lengths, others))

    def common_length(self, lengths: Variable) -> Variable:
        """The number of rows of every member. `evaluate` checks that there is one such number."""
        self._checks.append(self._input(TensorType("int64", ()), _common, lengths))
        return self._checks[-1]

    def evaluate(
        self, wanted: Sequence[Variable], given: Mapping[Variable, np.ndarray]
    ) -> list[np.ndarray]:
        """The values of `wanted`, or a `ShapeError`. Varying inputs may have more leading axes."""
        values = dict(given)

        def value(x: Variable) -> np.ndarray:
            if isinstance(x, Constant):
                return x.data
            if x not in values:
                function, sources = self._recipes[x]
                values[x] = np.asarray(function(*map(value, sources)), x.dtype, order="C")
            return values[x]

        for check in self._checks:
            value(check)
        return [*map(value, wanted)]


@functools.cache
def _stacker(ndim: int) -> Callable[..., np.ndarray]:
    """The function that stacks arrays before their last `ndim` axes."""

    def stack(*arrays: np.ndarray) -> np.ndarray:
        if len({x.shape for x in arrays}) > 1:
            raise ShapeError("like terms differ in their shapes")
        return np.stack(arrays, -1 - ndim)

    return stack


def _join(*arrays: np.ndarray) -> np.ndarray:
    if len({x.shape[1:] for x in arrays}) > 1:
        raise ShapeError("like terms differ in more than their first length")
    return np.concatenate(arrays)


def _lengths(*arrays: np.ndarray) -> list[int]:
    return [len(x) for x in arrays]


def _owners(lengths: np.ndarray) -> np.ndarray:
    if (lengths < 0).any():
        raise ShapeError(f"a length is {lengths.min()}, but must be at least 0")
    return np.repeat(np.arange(len(lengths)), lengths)


def _positions(lengths: np.ndarray) -> np.ndarray:
    owners = _owners(lengths)
    return np.arange(len(owners)) - (np.cumsum(lengths) - lengths)[owners]


def _same(lengths: np.ndarray, others: np.ndarray) -> np.ndarray:
    if (differ := lengths != others).any():
        raise ShapeError(f"lengths {lengths[differ][0]} and {others[differ][0]} must be equal")
    return lengths


def _common(lengths: np.ndarray) -> np.ndarray:
    return _same(lengths, np.full_like(lengths, lengths[0]))[0]
