"""The tables of JAX lowerings: one for primitives, and one for elementwise functions."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from tensorlib.graph.basic import Apply

Lowering = TypeVar("Lowering", bound=Callable[..., Any])


class LoweringSite(NamedTuple):
    """The context in which a lowering runs for one node: shapes, known values and checks."""

    node: Apply
    # The outputs' shapes. Take lengths from here, as the inputs that give them may be traced.
    shapes: list[tuple[int, ...]]
    # The inputs' values where they are known while tracing, and `None` elsewhere.
    known: list[Any]
    # Whether NaN must be where NumPy puts it. A sampler's density is spared that work.
    exact: bool
    # `require(ok, error)` makes the call raise `error` unless every element of `ok` is true.
    require: Callable[[Any, type[Exception]], None]

    @property
    def shape(self) -> tuple[int, ...]:
        (shape,) = self.shapes
        return shape


LOWERINGS: dict[type, Callable[..., Any]] = {}
# By `Elemwise.name`, where JAX has no function, or one with other results than NumPy's. Operands
# have the working dtype, and are not broadcast beforehand.
ELEMENTWISE: dict[str, Callable[..., Any]] = {}


def lowers(op_class: type) -> Callable[[Lowering], Lowering]:
    """Register `function(op, site, *inputs)`, which gives a JAX array or a list of them."""

    def register(function: Lowering) -> Lowering:
        LOWERINGS[op_class] = function
        return function

    return register
