"""Compound values: complex tensors and sparse matrices, each held as several real, dense tensors.

Only `Pack` and `Part` touch such a value. Any other op that is called on one is at once written in
terms of its parts, by the rules in `ops/complex.py` and `sparse/rules.py`. The compiler cancels
each `Part` against its `Pack`, so that no rewrite and no back end meets a compound value.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlib import dtypes
from tensorlib.graph.basic import Apply, Constant, Variable, constant
from tensorlib.graph.op import Cotangents, Op, Primitive
from tensorlib.graph.replace import transform
from tensorlib.graph.shapes import Shape, StaticShapes
from tensorlib.graph.subgraph import Graph
from tensorlib.graph.types import TensorType
from tensorlib.ops.composite import Composite, Identity, StopGradient
from tensorlib.ops.control import IfElse
from tensorlib.ops.scan import Scan
from tensorlib.ops.shape import broadcast, dims, full

# `rule(op, *inputs)` gives the op's outputs, or `None` if it cannot take such inputs.
Rule = Callable[..., Any]


class Pack(Primitive):
    """A compound value, from its parts. A subclass describes one kind of such values.

    Its `evaluate` joins the parts' arrays into what a user receives, and `split` is the inverse.
    """

    # What each part is called, and the words for such values in errors.
    part_names: tuple[str, ...]
    description: str
    remedy: str

    def part_types(self, kind: TensorType) -> list[TensorType]:
        """The types of the parts of a value of that type."""
        raise NotImplementedError

    def split(self, value: Any) -> list[np.ndarray]:
        """The parts of a value that its type has accepted, as C-ordered arrays."""
        raise NotImplementedError

    def embed(self, cotangent: Variable, position: int, x: Variable) -> Variable:
        """The cotangent of `x`, given that of one of its parts."""
        raise NotImplementedError

    def rules(self) -> dict[Any, Rule]:
        """How other ops apply to such values, by their class. That for `Op` is the last resort."""
        raise NotImplementedError

    def rebuild_node(self, node: Apply, inputs: Sequence[Variable]) -> list[Variable]:
        return self.make_node(*inputs).outputs

    def evaluate_node(self, node: Apply, values: Sequence[Any]) -> list[Any]:
        return [self.evaluate(*values)]


@dataclass(frozen=True, eq=False, repr=False)
class Complex(Pack):
    """A complex tensor, from real and imaginary parts of one shape and dtype."""

    part_names = ("real", "imag")
    description = "complex"
    remedy = "apply it to tensor.real and tensor.imag, or to abs"

    def dtypes(self, real: Variable, imag: Variable) -> str:
        return dtypes.promote(real.dtype, "complex64")

    def extents(self, shapes: StaticShapes, real: Variable, imag: Variable) -> Shape:
        return tuple(map(shapes.same, shapes.of(real), shapes.of(imag)))

    def evaluate(self, real: np.ndarray, imag: np.ndarray) -> np.ndarray:
        result = np.empty(real.shape, dtypes.promote(real.dtype.name, "complex64"))
        result.real, result.imag = real, imag
        return result

    def vjp(self, cotangent: Variable, out: Variable, *inputs: Variable) -> Cotangents:
        return parts(cotangent)

    def batch(self, node: Apply, operands: list[Variable], rank: int) -> Any:
        return [from_parts(*operands)]

    def part_types(self, kind: TensorType) -> list[TensorType]:
        return [kind.clone(dtypes.real(kind.dtype))] * 2

    def split(self, value: np.ndarray) -> list[np.ndarray]:
        return [np.array(value.real, order="C"), np.array(value.imag, order="C")]

    def embed(self, cotangent: Variable, position: int, x: Variable) -> Variable:
        return from_parts(0, cotangent) if position else from_parts(cotangent, 0)

    def rules(self) -> dict[Any, Rule]:
        from tensorlib.ops.complex import RULES  # That module is built on this one.

        return RULES


def from_parts(real: Any, imag: Any) -> Variable:
    """`real + 1j * imag`, for floats of one dtype that broadcast. One may be a Python number."""
    dtype = (real if isinstance(real, Variable) else imag).dtype
    pair = [x if isinstance(x, Variable) else constant(x, dtype=dtype) for x in (real, imag)]
    if pair[0].broadcastable != pair[1].broadcastable:
        sizes = dims(full(dims(pair[0]), 0, "bool") | full(dims(pair[1]), 0, "bool"))
        pair = [broadcast(x, sizes) for x in pair]
    return Complex()(*pair)


def packer(kind: Any) -> Pack:
    """The op that builds compound values of this type."""
    return Complex() if kind.dtype in dtypes.COMPLEX else kind.packer


@dataclass(frozen=True, eq=False, repr=False)
class Part(Composite):
    """One of the parts of a compound value. It is a `Composite` so as to vanish when compiled."""

    position: int
    name: str

    masks = True
    has_gradient_rule = True

    def __str__(self) -> str:
        return self.name

    def make_node(self, *inputs: Any) -> Apply:
        (x,) = inputs
        part = packer(x.type).part_types(x.type)[self.position]()
        part.known = x.args[self.position].known if isinstance(x.op, Pack) else None
        return Apply(self, [x], [part])

    def rebuild_node(self, node: Apply, inputs: Sequence[Variable]) -> list[Variable]:
        return self.make_node(*inputs).outputs

    def expand(self, x: Variable) -> Variable:
        if isinstance(x, Constant):
            return parts(x)[self.position]
        if not isinstance(x.op, Pack):
            raise unsupported(x.op, x)
        return x.args[self.position]

    def evaluate_node(self, node: Apply, values: Sequence[Any]) -> list[np.ndarray]:
        return [packer(node.inputs[0].type).split(values[0])[self.position]]

    def vjp(self, cotangent: Variable, out: Variable, x: Variable) -> Cotangents:
        return [packer(x.type).embed(cotangent, self.position, x)]

    def batch_node(self, node: Apply, inputs: Sequence[Variable], rank: int) -> Any:
        (x,) = inputs
        return [x.args[self.position] if isinstance(x.op, Pack) else self(x)]


def parts(x: Variable) -> list[Variable]:
    """The tensors that hold `x`: itself, unless it is compound."""
    if not x.type.is_compound:
        return [x]
    if isinstance(x, Constant):
        return [*map(constant, Complex().split(x.data))]
    return [Part(*each)(x) for each in enumerate(packer(x.type).part_names)]


def all_parts(xs: Iterable[Variable]) -> list[Variable]:
    """The parts of each of `xs`, in one list."""
    return [part for x in xs for part in parts(x)]


def regrouped(like: Iterable[Any], items: Iterable[Any], evaluated: bool = False) -> list[Any]:
    """The inverse of `all_parts(like)`, for variables or, if `evaluated`, for their arrays."""
    remaining, results = iter(items), []
    for x in like:
        if x.type.is_compound:
            op = packer(x.type)
            own = [next(remaining) for _ in op.part_names]
            results.append(op.evaluate(*own) if evaluated else op(*own))
        else:
            results.append(next(remaining))
    return results


def graph_of_parts(graph: Graph) -> Graph:
    """The same graph, with parts in the place of its compound inputs and outputs."""
    inputs, replaced = list[Variable](), dict[Variable, Variable]()
    for x in graph.inputs:
        if x.type.is_compound:
            op = packer(x.type)
            pairs = zip(op.part_types(x.type), op.part_names, strict=True)
            own = [kind(f"{x}.{name}") for kind, name in pairs]
            replaced[x] = op(*own)
        inputs += own if x.type.is_compound else [x]

    def cancel(node: Apply, operands: list[Variable]) -> list[Variable] | None:
        if isinstance(node.op, Part) and isinstance(operands[0].op, Pack):
            return node.op.expansion(operands)
        return None

    return Graph(inputs, transform(all_parts(graph.outputs), replaced, cancel))


class UnsupportedValueError(TypeError, NotImplementedError):
    """An op cannot take complex or sparse values. The bridge leaves such a model to PyTensor."""


def unsupported(op: Any, x: Variable) -> UnsupportedValueError:
    """The error for an op that has no rule for the compound value `x`."""
    kind = packer(x.type)
    return UnsupportedValueError(
        f"{op} does not support {kind.description} values such as {x}: {kind.remedy}."
    )


def by_parts(node: Apply) -> list[Variable]:
    """What stands for the outputs of a new node that has a compound input or output."""
    op: Op = node.op
    is_inlined = isinstance(op, Composite) and not op.has_gradient_rule
    if is_inlined or isinstance(op, Pack | Part | Identity | StopGradient):
        return node.outputs
    compounds = [x for x in (*node.inputs, *node.outputs) if x.type.is_compound]
    rules: dict[Any, Rule] = {IfElse: _branches, Scan: _loop, **packer(compounds[0].type).rules()}
    for key in type(op), Op:
        if key in rules and (results := rules[key](op, *node.inputs)) is not None:
            return results if isinstance(results, list) else [results]
    raise unsupported(op, compounds[0])


def _branches(op: IfElse, flag: Variable, *values: Variable) -> list[Variable] | None:
    thens, elses = op.branches(values)
    for pair in zip(thens, elses, strict=True):
        if len({x.type.is_compound and packer(x.type) for x in pair}) > 1:
            return None
    return regrouped(thens, op(flag, *all_parts(values), return_list=True))


def _loop(op: Scan, steps: Variable, *inputs: Variable) -> list[Variable] | None:
    carries, sequences, _ = op.split(inputs)
    if not all(x.dtype in dtypes.COMPLEX for x in sequences if x.type.is_compound):
        return None
    counts = {"n_carries": len(all_parts(carries)), "n_sequences": len(all_parts(sequences))}
    flat = dataclasses.replace(op, body=graph_of_parts(op.body), **counts)  # type: ignore[arg-type]
    return regrouped(op.body.outputs, flat(steps, *all_parts(inputs), return_list=True))
