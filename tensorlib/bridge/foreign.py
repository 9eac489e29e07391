"""Ops and gradients that only PyTensor knows."""

import contextlib
from collections.abc import Sequence
from typing import Any

import pytensor.gradient
from pytensor.graph.basic import Constant as TheirConstant
from pytensor.scalar import ScalarType
from pytensor.tensor import as_tensor_variable
from pytensor.tensor.exceptions import ShapeError as TheirShapeError
from pytensor.tensor.type_other import SliceType

from tensorlib.bridge.roots import has_type, is_sparse, type_of
from tensorlib.bridge.translate import Site, Translator, conform, rule
from tensorlib.errors import NullTypeGradError
from tensorlib.graph.basic import Apply, Variable
from tensorlib.graph.op import Cotangents, NullType, Op
from tensorlib.graph.types import TensorType


def detached(node: Any) -> tuple[Any, dict[Any, Any]]:
    """A copy of PyTensor's `node` on inputs of its own, and what each of those stands for."""
    originals = {}

    def detach(x: Any) -> Any:
        if isinstance(x, TheirConstant):
            return x
        if is_sparse(x):
            return TheirConstant(x.type, Translator().one(x))
        if isinstance(x.type, SliceType) and x.owner:
            return x.owner.op(*map(detach, x.owner.inputs))
        originals[fresh := x.type()] = x
        return fresh

    return node.clone_with_new_inputs(list(map(detach, node.inputs))), originals


def their_pullback(
    node: Any,
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    cotangents: Sequence[Variable],
) -> Cotangents:
    """The gradient that PyTensor gives its detached `node`, in terms of our variables."""
    operands = list(filter(has_type, node.inputs))
    seeds = [
        y.type.clone(dtype=g.dtype)() if type(y_ours.type) is TensorType else _disconnected()
        for y, y_ours, g in zip(node.outputs, outputs, cotangents, strict=True)
    ]
    try:
        found = node.op.pullback(list(node.inputs), list(node.outputs), seeds)
    except NotImplementedError as error:
        raise NullTypeGradError(f"The op {node.op} has no gradient: give it a pullback.") from error
    pairs = zip([*operands, *node.outputs, *seeds], [*inputs, *outputs, *cotangents], strict=True)
    translator = Translator((theirs, conform(ours, theirs)) for theirs, ours in pairs)

    def translated(gradient: Any) -> Variable | None:
        if isinstance(gradient.type, pytensor.gradient.NullType):
            return NullType(gradient.type.why_null)()
        return translator.one(gradient) if has_type(gradient) else None

    return [translated(g) for x, g in zip(node.inputs, found, strict=True) if has_type(x)]


def _disconnected() -> Any:
    return pytensor.gradient.DisconnectedType()()


class Foreign(Op, group="bridge"):
    """Runs a detached node of PyTensor's on those of its inputs that are tensors or generators."""

    def __init__(self, node: Any) -> None:
        self.node = node

    def __str__(self) -> str:
        op = self.node.op
        if hasattr(op, "scalar_op"):
            return type(op.scalar_op).__name__
        # Functions that were wrapped as ops share a class, and are told apart by their text.
        return str(op) if type(op).__name__ == "FromFunctionOp" else type(op).__name__

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        given = iter(inputs)
        values = [next(given) if has_type(x) else x.data for x in self.node.inputs]
        pairs = zip(self.node.inputs, values, strict=True)
        values = [value[()] if isinstance(x.type, ScalarType) else value for x, value in pairs]
        self.node.op.perform(self.node, values, output_storage)

    def pullback(
        self, inputs: list[Variable], outputs: list[Variable], cotangents: list[Variable]
    ) -> Cotangents:
        return their_pullback(self.node, inputs, outputs, cotangents)


@rule("Op")
def foreign(site: Site, *inputs: Any) -> list[Variable]:
    operands = [x for x in inputs if isinstance(x, Variable)]
    types = list(map(type_of, site.node.outputs))
    if any(kind.is_compound for kind in (*types, *(x.type for x in operands))):
        raise NotImplementedError(f"tensorlib has no {site.op} of complex or sparse values.")
    node, _ = detached(site.node)
    if any(None in kind.shape for kind in types) and hasattr(node.op, "infer_shape"):
        with contextlib.suppress(NotImplementedError, TheirShapeError):
            types = list(map(_refined, types, _static_shapes(node, inputs)))
    return Apply(Foreign(node), operands, [kind() for kind in types]).outputs


def _static_shapes(node: Any, inputs: Sequence[Any]) -> list[list[int | None]]:
    translator = Translator(zip(node.inputs, inputs, strict=True))
    shapes = [tuple(x.shape) if hasattr(x, "shape") else None for x in node.inputs]
    return [
        [translator.one(as_tensor_variable(n)).known for n in shape or ()]
        for shape in node.op.infer_shape(node, shapes)
    ]


def _refined(kind: TensorType, shape: Sequence[int | None]) -> TensorType:
    if type(kind) is not TensorType:
        return kind
    return kind.clone(shape=[b if a is None else a for a, b in zip(kind.shape, shape, strict=True)])
