"""Named subgraphs. They keep their own gradient rule, and are expanded only for compiling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlib.graph.basic import Apply, Variable, as_variable
from tensorlib.graph.op import Cotangents, Op, Primitive
from tensorlib.graph.replace import vectorize_graph
from tensorlib.graph.subgraph import Graph
from tensorlib.ops.reduce import greatest, reduce
from tensorlib.ops.scalar import eq, exp, isinf, log, switch
from tensorlib.ops.shape import Broadcast, expand


class Composite(Primitive):
    """Subclasses define `expand(*inputs)`, which builds the outputs from other ops.

    Without a `vjp`, the expansion is what gets differentiated and batched. With one, the op must
    accept leading batch axes, as `core` describes them. `expand` may look at its inputs' types and
    `known` values, but not at the elements of constant arrays: compiled code is reused for others.
    """

    expand: Callable[..., Any]

    @property
    def has_gradient_rule(self) -> bool:
        return type(self).vjp is not Primitive.vjp

    def expansion(self, inputs: Sequence[Variable]) -> list[Variable]:
        outputs = self.expand(*inputs)
        return [outputs] if isinstance(outputs, Variable) else list(outputs)

    def make_node(self, *inputs: Any) -> Apply:
        variables = [as_variable(x) for x in inputs]
        return Apply(self, variables, [output.type() for output in self.expansion(variables)])

    extents_node = Op.extents_node

    def evaluate_node(self, node: Apply, values: Sequence[Any]) -> list[np.ndarray]:
        inputs = [x.type(str(x)) for x in node.inputs]
        for proxy, x in zip(inputs, node.inputs, strict=True):
            proxy.known = x.known
        return Graph(inputs, self.expansion(inputs)).evaluate(values)

    def batch_node(self, node: Apply, inputs: Sequence[Variable], rank: int) -> Any:
        if self.has_gradient_rule:
            return super().batch_node(node, inputs, rank)
        proxies = [x.type() for x in node.inputs]
        return vectorize_graph(self.expansion(proxies), dict(zip(proxies, inputs, strict=True)))


@dataclass(frozen=True, eq=False, repr=False)
class Identity(Composite):
    """The input, as a variable that rewrites do not look through while it is differentiated."""

    def expand(self, x: Variable) -> Variable:
        return x

    def vjp(self, cotangent: Variable, out: Variable, x: Variable) -> Cotangents:
        return [cotangent]


@dataclass(frozen=True, eq=False, repr=False)
class StopGradient(Composite):
    """The input, with a gradient of zero or, if `disconnects`, no path for a gradient at all."""

    disconnects: bool = False

    def expand(self, x: Variable) -> Variable:
        return x

    def vjp(self, cotangent: Variable, out: Variable, x: Variable) -> Cotangents:
        return [None]


@dataclass(frozen=True, eq=False, repr=False)
class Recomputed(Composite):
    """The first input, with the gradient of its `twin`, which is equal to it."""

    def expand(self, x: Variable, twin: Variable) -> Variable:
        return x

    def vjp(self, cotangent: Variable, out: Variable, x: Variable, twin: Variable) -> Cotangents:
        return [None, cotangent]


@dataclass(frozen=True, eq=False, repr=False)
class LengthCheck(Composite):
    """The first input, checked to have the lengths that the others give.

    `function` drops the check where the lengths need an input that it is not given.
    """

    n_operands = 1

    def expand(self, x: Variable, *sizes: Variable) -> Variable:
        return Broadcast()(x, *sizes)


def _shifted_exponentials(
    x: Variable, axes: tuple[int, ...]
) -> tuple[Variable, Variable, Variable]:
    """The peak, `x` less the peak, and the sum of the exponentials of that."""
    peak = greatest(x, axes)
    peak = switch(isinf(peak), 0, peak)
    shifted = x - expand(peak, axes)
    return peak, shifted, reduce("add", exp(shifted), axes)


@dataclass(frozen=True, eq=False, repr=False)
class LogSumExp(Composite):
    """`log(sum(exp(x)))` without overflow."""

    axes: tuple[int, ...]

    masks = True

    def expand(self, x: Variable) -> Variable:
        peak, _, total = _shifted_exponentials(x, self.axes)
        return peak + log(total)

    def vjp(self, cotangent: Variable, out: Variable, x: Variable) -> Cotangents:
        # Terms that are all impossible have no weights to share, and contribute nothing.
        weights = switch(eq(x, -np.inf), 0, Softmax(self.axes)(x))
        return [expand(cotangent, self.axes) * weights]


@dataclass(frozen=True, eq=False, repr=False)
class Softmax(Composite):
    """`exp(x)`, scaled to sum to one."""

    axes: tuple[int, ...]

    def expand(self, x: Variable) -> Variable:
        _, shifted, total = _shifted_exponentials(x, self.axes)
        return exp(shifted) * expand(1 / total, self.axes)

    def vjp(self, cotangent: Variable, out: Variable, x: Variable) -> Cotangents:
        return [out * (cotangent - expand(reduce("add", cotangent * out, self.axes), self.axes))]


@dataclass(frozen=True, eq=False, repr=False)
class LogSoftmax(Composite):
    """The logarithm of `Softmax`, finite where that underflows."""

    axes: tuple[int, ...]

    def expand(self, x: Variable) -> Variable:
        _, shifted, total = _shifted_exponentials(x, self.axes)
        return shifted - expand(log(total), self.axes)

    def vjp(self, cotangent: Variable, out: Variable, x: Variable) -> Cotangents:
        total = expand(reduce("add", cotangent, self.axes), self.axes)
        return [cotangent - Softmax(self.axes)(x) * total]
