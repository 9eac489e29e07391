"""Operations that decide whether other work is done: checks and branches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Apply, Variable
from tensorlib.graph.elements import first_true
from tensorlib.graph.op import Cotangents, Primitive, dtype_of, is_batched
from tensorlib.graph.shapes import Shape, StaticShapes
from tensorlib.graph.subgraph import Graph
from tensorlib.graph.types import StaticShape
from tensorlib.ops.shape import retype, with_full_batch


@dataclass(frozen=True, eq=False, repr=False)
class Check(Primitive):
    """`Check(error, message)(x, ok, *shown)` is `x`, unless some element of `ok` is false.

    Then it raises, and each "{}" in the message shows the next of `shown` at that element.
    A user's text goes into such a message through `verbatim`.
    """

    error: type[Exception]
    message: str = field(default="", compare=False)

    explains_itself = True

    def dtypes(self, x: Variable, *others: Variable) -> Any:
        return dtype_of(x)

    def extents(self, shapes: StaticShapes, x: Variable, *others: Variable) -> Shape:
        return shapes.of(x)

    def evaluate(self, x: np.ndarray, ok: np.ndarray, *shown: np.ndarray) -> np.ndarray:
        if ok.all():
            return x
        at = first_true(~ok)
        message = fill_in(self.message, *(_element(value, ok, at) for value in shown))
        raise self.error(f"{message} (at index {', '.join(map(str, at))})" if at else message)

    def vjp(self, cotangent: Variable, out: Variable, x: Variable, *others: Variable) -> Cotangents:
        return [cotangent, *[None] * len(others)]

    def batch(self, node: Apply, operands: list[Variable], rank: int) -> Any:
        return [self(*operands)]


def verbatim(text: object) -> str:
    """`text` as a part of a message, in which `fill_in` changes nothing."""
    return str(text).replace("{}", "{\0}")


def fill_in(message: str, *values: object) -> str:
    """`message` with the next of `values` for each "{}"."""
    first, *rests = message.split("{}", len(values))
    filled = (f"{value}{rest}" for value, rest in zip(values, rests, strict=False))
    return (first + "".join(filled)).replace("{\0}", "{}")


def _element(value: np.ndarray, ok: np.ndarray, at: tuple[int, ...]) -> Any:
    if value.shape[: ok.ndim] == ok.shape:  # Perhaps with more axes: a whole vector or matrix.
        return value[at]
    try:
        return np.broadcast_to(value, ok.shape)[at]
    except ValueError:
        return value


def _either_shape(a: Variable, b: Variable) -> StaticShape:
    if a.ndim != b.ndim:
        raise ShapeError("both branches must have the same number of axes")
    return tuple(m if m == n else None for m, n in zip(a.type.shape, b.type.shape, strict=True))


@dataclass(frozen=True, eq=False, repr=False)
class IfElse(Primitive):
    """`IfElse()(flag, *thens, *elses)`: a lazy choice between variables of the surrounding graph.

    The compiler turns it into a `Cond`, once it knows which work belongs to one branch alone.
    """

    def __str__(self) -> str:
        return "ifelse"

    @staticmethod
    def branches(values: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        return values[: len(values) // 2], values[len(values) // 2 :]

    def _taken(self, flag: Any, values: Sequence[Any]) -> Sequence[Any]:
        thens, elses = self.branches(values)
        return thens if flag else elses

    def dtypes(self, flag: Variable, *values: Variable) -> list[Any]:
        return [dtype_of(x) for x in self.branches(values)[0]]

    def extents(self, shapes: StaticShapes, flag: Variable, *values: Variable) -> list[Shape]:
        return list(map(_either_shape, *self.branches(values)))

    def needs(self, node: Apply, values: Mapping[Variable, Any]) -> Sequence[Variable]:
        flag, *choices = node.inputs
        return [flag] if values[flag] is None else self._taken(values[flag], choices)

    def evaluate(self, flag: np.ndarray, *values: np.ndarray) -> list[np.ndarray]:
        return list(self._taken(flag, values))

    def vjp_node(self, node: Apply, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        # What later nodes have learnt of a length holds only for the branch that is taken.
        pairs = zip(cotangents, node.outputs, strict=True)
        each = [None if g is None else retype(g, out.type.shape) for g, out in pairs]
        return [None, *each, *each]  # Reverse mode guards each by its branch.

    def batch_node(self, node: Apply, inputs: Sequence[Variable], rank: int) -> Any:
        flags = is_batched(node, inputs)
        if flags[0]:
            return None
        # Where either branch has batch axes, both need them.
        either = [a or b for a, b in zip(*self.branches(flags[1:]), strict=True)]
        widened = with_full_batch(node, inputs, rank)
        choices = zip(widened[1:], inputs[1:], [*either, *either], strict=True)
        chosen = [wide if needs_batch else own for wide, own, needs_batch in choices]
        return self.make_node(inputs[0], *chosen).outputs


@dataclass(frozen=True, eq=False, repr=False)
class Cond(Primitive):
    """`Cond(then, otherwise)(flag, *operands)` runs one of two graphs on the operands."""

    then: Graph
    otherwise: Graph

    def dtypes(self, *inputs: Variable) -> list[Any]:
        return [x.dtype for x in self.then.outputs]

    def extents(self, shapes: StaticShapes, *inputs: Variable) -> list[Shape]:
        return list(map(_either_shape, self.then.outputs, self.otherwise.outputs))

    def evaluate(self, flag: np.ndarray, *operands: np.ndarray) -> list[np.ndarray]:
        return (self.then if flag else self.otherwise).evaluate(operands)
