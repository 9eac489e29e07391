"""`Retype`: the one op that replacing a variable needs, to keep the static shape of the old one."""

from dataclasses import dataclass
from typing import Any

from tensorlib.graph.basic import Apply, Variable
from tensorlib.graph.op import Cotangents, Primitive
from tensorlib.graph.shapes import Shape, StaticShapes
from tensorlib.graph.types import StaticShape


@dataclass(frozen=True, eq=False, repr=False)
class Retype(Primitive):
    """The same value with other static lengths in its last axes. Those declared are checked."""

    shape: StaticShape

    def __str__(self) -> str:
        return "specify_shape"

    def make_node(self, *inputs: Any) -> Apply:
        node = super().make_node(*inputs)
        lead = node.out.type.shape[: node.out.ndim - len(self.shape)]
        node.out.type = node.out.type.clone(shape=(*lead, *self.shape))
        return node

    def extents(self, shapes: StaticShapes, x: Variable) -> Shape:
        declared = (None,) * (x.ndim - len(self.shape)) + self.shape
        pairs = zip(shapes.of(x), declared, strict=True)
        return tuple(own if goal is None else shapes.same(own, goal) for own, goal in pairs)

    def known(self, *inputs: Variable) -> int | None:
        return inputs[0].known

    def evaluate(self, x: Any) -> Any:
        return x

    def vjp(self, cotangent: Variable, out: Variable, x: Variable) -> Cotangents:
        return [cotangent]


def retype(x: Variable, shape: StaticShape) -> Variable:
    return x if x.type.shape == shape else Retype(shape)(x)
