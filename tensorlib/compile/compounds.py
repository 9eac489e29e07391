"""Complex tensors and sparse matrices at a function's edges. Compiled code gets their parts."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tensorlib.graph.basic import Apply, SharedVariable, Variable
from tensorlib.graph.replace import checked_replacements
from tensorlib.graph.subgraph import Graph
from tensorlib.graph.types import TensorType
from tensorlib.ops.compound import graph_of_parts, packer, parts, regrouped
from tensorlib.rewrite.request import CompileRequest


class SharedCompound(Variable):
    """A shared complex tensor or sparse matrix. Its parts are ordinary shared variables."""

    def __init__(
        self,
        type: TensorType,
        value: Any,
        name: str | None = None,
        strict: bool = False,
        allow_downcast: bool | None = None,
    ) -> None:
        super().__init__(type, name=name)
        self.conversion = strict, allow_downcast
        op = packer(type)
        arrays = op.split(type.filter(value, *self.conversion))
        each = zip(op.part_types(type), arrays, op.part_names, strict=True)
        own = [SharedVariable(kind, x, f"{name or op}.{part}") for kind, x, part in each]
        Apply(op, own, [self])

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> Any:
        """A copy of the value."""
        return self.op.evaluate(*(x.get_value() for x in self.args))  # type: ignore[attr-defined]

    def set_value(self, new_value: Any, borrow: bool = False) -> None:
        """Store a copy of `new_value`."""
        try:
            value = self.type.filter(new_value, *self.conversion)
        except TypeError as error:
            raise TypeError(f"Cannot set the shared variable {self}: {error}.") from None
        self.store(value)

    def store(self, value: Any) -> None:
        """Store a copy of a value that already has this variable's type."""
        for x, array in zip(self.args, self.op.split(value), strict=True):
            x.set_value(array)  # type: ignore[attr-defined]

    snapshot = get_value


def updates_of_parts(updates: Iterable[Any]) -> list[tuple[Variable, Any]]:
    """Pairs of a shared variable and its new value, with a pair for each part of a compound one."""
    pairs: list[tuple[Variable, Any]] = []
    for x, new in updates:
        if isinstance(x, SharedCompound):
            pairs += zip(x.args, parts(checked_replacements([(x, new)])[x]), strict=True)
        else:
            pairs.append((x, new))
    return pairs


def has_compounds(graph: Graph) -> bool:
    """Whether an input or an output is compound."""
    return any(x.type.is_compound for x in (*graph.inputs, *graph.outputs))


def request_for_parts(request: CompileRequest) -> CompileRequest:
    """`request` with real, dense inputs and outputs. Its data are so already."""
    return dataclasses.replace(request, graph=graph_of_parts(request.graph))


def call_on_parts(run: Callable[..., Any], graph: Graph, arguments: Sequence[Any]) -> list[Any]:
    """The outputs of `graph`, where `run` takes and gives their parts."""
    arrays: list[Any] = []
    for x, value in zip(graph.inputs, arguments, strict=True):
        arrays += packer(x.type).split(value) if x.type.is_compound else [value]
    return regrouped(graph.outputs, run(arrays), evaluated=True)
