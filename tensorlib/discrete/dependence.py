"""Element-wise dependence analysis: which elements of a parameter each value's elements read.

Elements are numbered in row-major order, and only the first and the last that are read are kept.
Where those are equal, terms are independent; where they are neighbours, terms form a Markov chain.
The analysis reads the present data, and errs only towards more dependence.
"""

import contextlib
import functools
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from tensorlib.errors import CHECK_ERRORS
from tensorlib.graph.basic import Apply, Variable
from tensorlib.graph.op import Primitive
from tensorlib.graph.subgraph import inner_graphs
from tensorlib.model.joint import Values
from tensorlib.model.readers import Readers
from tensorlib.ops.composite import (
    Identity,
    LengthCheck,
    LogSoftmax,
    LogSumExp,
    Softmax,
    StopGradient,
)
from tensorlib.ops.control import Check, IfElse
from tensorlib.ops.elemwise import Cast, Elemwise
from tensorlib.ops.indexing import Flip, Gather, Scatter, Slice, SliceUpdate
from tensorlib.ops.linalg import TriangularSolve
from tensorlib.ops.products import MatMul
from tensorlib.ops.reduce import ArgReduce, Cumulative, Reduce
from tensorlib.ops.shape import Broadcast, Concat, DimShuffle, Reshape, Retype
from tensorlib.ops.special.formula import Formula

_NO_ELEMENT = np.iinfo("int64").max
_ELEMENTWISE = Elemwise | Cast | Formula | Identity | StopGradient
_PYTHON_CALL = 10_000  # As many operations on one element take about as long.


class Span(NamedTuple):
    """For each element of a value, the first and the last element of the parameter that it reads.

    Both are 0 where it reads none. They are scalars if the value's elements cannot be told apart.
    """

    first: np.ndarray
    last: np.ndarray

    @property
    def reach(self) -> int:
        """The greatest distance between two elements that are read together."""
        return int((self.last - self.first).max(initial=0))


def _may_fail_on(node: Apply) -> Sequence[Variable]:
    """The inputs of which some value may raise an error, or take very long."""
    op = node.op
    if inner_graphs(op) or isinstance(op, IfElse) or not isinstance(op, Primitive):
        return node.inputs
    if isinstance(op, Gather | Check | Scatter):
        return node.inputs[2 if isinstance(op, Scatter) else 1 :]
    return () if op.n_operands is None else node.inputs[op.n_operands :]


class Dependence(Readers):
    """How `outputs` read the elements of the parameter `z`. `values` are those at some point.

    Attributes:
        work: About how many operations on one element are repeated when `z` changes.
        is_regular: Whether the same operations run, on the same shapes, whatever `z` is.
        is_total: Whether they can also be tried for any value at all, unlike an index.
    """

    def __init__(
        self, outputs: Sequence[Variable], z: Variable, free: Collection[Variable], values: Values
    ) -> None:
        super().__init__(outputs, [z])
        self._values, self._varying = values, Readers(outputs, free)
        numbers = np.arange(math.prod(shape := self.shape(z))).reshape(shape)
        self._whole = Span(np.array(0), np.array(numbers.size - 1))
        # The last element is the first of those numbered backwards, so one analysis finds both.
        self._least = {z: numbers}, {z: -numbers}
        for node in self.nodes if numbers.size > 1 else ():
            self._follow(node)
        self.work = sum(map(self._work, self.nodes))
        self.is_regular = not (self.ragged or any(isinstance(x.op, IfElse) for x in self.nodes))
        self.is_total = not any(x in self for node in self.nodes for x in _may_fail_on(node))

    def span(self, x: Variable) -> Span:
        """What the elements of `x`, which depends on the parameter, read of it."""
        if x not in self._least[0]:
            return self._whole
        first, last = self._least[0][x], -self._least[1][x]
        return Span(*(np.where(first == _NO_ELEMENT, 0, end) for end in (first, last)))

    def shape(self, x: Variable) -> tuple[int, ...]:
        """The shape of `x`. It raises `ValueError` if that depends on the parameters' values."""
        if x in self._varying.ragged:
            raise ValueError(f"{x} has no fixed shape.")
        return self._values[x].shape if None in x.type.shape else x.type.shape  # type: ignore[return-value]

    def _work(self, node: Apply) -> int:
        if not isinstance(node.op, Primitive):
            return _PYTHON_CALL
        try:
            size = max(math.prod(self.shape(x)) for x in [*node.inputs, *node.outputs])
        except CHECK_ERRORS:
            size = max(x.size for x in self._values.values())
        return size * (1 + sum(len(graph.nodes) for graph in inner_graphs(node.op).values()))

    def _follow(self, node: Apply) -> None:
        """Record what a node's outputs read. Those that get no record may read every element."""
        is_check = isinstance(node.op, Check)
        operands = node.inputs[: 1 if is_check else node.op.n_operands]
        places = [] if is_check else node.inputs[len(operands) :]
        if any(x in self and x not in self._least[0] for x in operands):
            return
        if not operands or any(x in self._varying for x in places):
            return
        with contextlib.suppress(*CHECK_ERRORS):
            for least in self._least:
                marks = [
                    least[x] if x in self else np.broadcast_to(_NO_ELEMENT, self.shape(x))
                    for x in operands
                ]
                if (found := self._least_marks(node, marks)) is None:
                    return
                least |= {x: _spread(found, self.shape(x)) for x in node.outputs}

    def _least_marks(self, node: Apply, marks: list[np.ndarray]) -> np.ndarray | None:
        """For each output element, the least mark among the operands' elements that it reads.

        The result may lack the last axes of an output, along which it is then the same.
        """
        op, x = node.op, marks[0]
        if isinstance(op, _ELEMENTWISE):
            return np.broadcast_to(_minimum(marks), self.shape(node.out))
        if isinstance(op, Check | Retype | LengthCheck | Broadcast):
            return np.broadcast_to(x, self.shape(node.out))
        if isinstance(op, DimShuffle | Reshape | Slice | Flip | Concat):
            return op.evaluate(*marks, *(self._values[y] for y in node.inputs[len(marks) :]))
        if isinstance(op, SliceUpdate):
            where = [self._values[y] for y in node.inputs[2:]]
            return np.minimum(x, SliceUpdate(op.axis, op.step, False).evaluate(*marks, *where))
        if isinstance(op, Gather):
            return self._gathered(x, node.inputs[1:], marks[1:])
        if isinstance(op, Scatter) and not any(y in self._varying for y in node.inputs[2:]):
            key, result = tuple(self._values[y] for y in node.inputs[2:]), x.copy()
            np.minimum.at(result, key, np.broadcast_to(marks[1], result[key].shape))
            return result
        if isinstance(op, Reduce | LogSumExp | ArgReduce):
            return x.min(getattr(op, "axes", -1), initial=_NO_ELEMENT)
        if isinstance(op, Softmax | LogSoftmax | Cumulative):
            return _least_along(x, op.axis if isinstance(op, Cumulative) else op.axes)
        if isinstance(op, MatMul):
            return np.minimum(_least_along(x, -1), _least_along(marks[1], -2))
        if isinstance(op, TriangularSolve):
            return np.minimum(_least_along(x, (-2, -1)), _least_along(marks[1], -2))
        if isinstance(core := getattr(op, "core", 0), int) and core:  # A batch of matrices.
            return _minimum([y.min(tuple(range(-core, 0)), initial=_NO_ELEMENT) for y in marks])
        return None

    def _gathered(
        self, x: np.ndarray, indices: Sequence[Variable], marks: list[np.ndarray]
    ) -> np.ndarray:
        """An index that depends on any parameter may pick any element along its axis."""
        is_open = [index in self._varying for index in indices]
        key = [
            np.zeros(self.shape(index), "int64") if flag else self._values[index]
            for index, flag in zip(indices, is_open, strict=True)
        ]
        picked = _least_along(x, tuple(np.flatnonzero(is_open)))[tuple(key)]
        return np.minimum(picked, _spread(_minimum(marks), picked.shape))


def _spread(marks: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """`marks`, repeated along the last axes of `shape` that it lacks."""
    return np.broadcast_to(marks.reshape(marks.shape + (1,) * (len(shape) - marks.ndim)), shape)


def _minimum(marks: Sequence[np.ndarray]) -> np.ndarray:
    return np.asarray(functools.reduce(np.minimum, marks))


def _least_along(x: np.ndarray, axes: int | tuple[int, ...]) -> np.ndarray:
    return x.min(axes, keepdims=True, initial=_NO_ELEMENT)
