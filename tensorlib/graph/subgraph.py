"""`Graph`: a function from inputs to outputs, as loops, branches and the compiler hold one."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tensorlib.errors import MissingInputError, ShapeError
from tensorlib.graph.basic import Apply, Constant, Variable
from tensorlib.graph.op import Primitive, describe_operands
from tensorlib.graph.replace import stand_in, transform
from tensorlib.graph.shapes import ActualShapes
from tensorlib.graph.traversal import ancestors, toposort
from tensorlib.pickling import Picklable

# Short integer arrays are usually shapes, axes or permutations, which decide the shapes of other
# values. Longer ones are usually a data set's indices, which should not force a new compilation.
MAX_LITERAL_INTEGERS = 16


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Graph(Picklable, group="graph"):
    """Computes `outputs` from `inputs` and constants alone."""

    inputs: Sequence[Variable]
    outputs: Sequence[Variable]

    @cached_property
    def nodes(self) -> list[Apply]:
        return toposort(self.outputs, blockers=set(self.inputs))

    def __call__(self, *arguments: Variable) -> list[Variable]:
        """The outputs, rebuilt on `arguments`."""
        pairs = zip(self.inputs, arguments, strict=True)
        return transform(self.outputs, {old: stand_in(new, old) for old, new in pairs})

    def __getstate__(self) -> dict[str, Any]:
        return {"inputs": self.inputs, "outputs": self.outputs}

    def evaluate(self, arguments: Sequence[Any]) -> list[np.ndarray]:
        """Run the graph exactly as it was written, with every check and the fullest errors."""
        values = _Values(zip(self.inputs, arguments, strict=True))
        pending = list(self.outputs)
        while pending:
            node = pending[-1].owner
            if node is None or pending[-1] in values:
                pending.pop()
                continue
            # A branch asks for its inputs one at a time, so that only the one taken is run.
            needs = getattr(node.op, "needs", None) if isinstance(node.op, Primitive) else None
            needed = needs(node, values) if needs else node.inputs
            if missing := [x for x in needed if x.owner and x not in values]:
                pending += reversed(missing)
            else:
                values.update(zip(node.outputs, _run(node, values, bool(needs)), strict=True))
        return [values[output] for output in self.outputs]


class _Values(dict):
    def __missing__(self, variable: Variable) -> np.ndarray | None:
        if isinstance(variable, Constant):
            return variable.data
        if not variable.owner:
            raise MissingInputError(f"{variable} has no value.")
        return None


def _run(node: Apply, values: _Values, is_lazy: bool) -> list[np.ndarray]:
    shapes = ActualShapes(values)
    try:
        if not is_lazy:
            node.op.extents_node(node, shapes)
        with np.errstate(all="ignore"):
            return node.op.evaluate_node(node, [values[x] for x in node.inputs])
    except Exception as error:
        if not hasattr(error, "node"):  # An inner graph's node has been named already.
            place = f"{node.op} of {describe_operands(node.op, node.inputs, shapes)}"
            line = f"built at {node.origin[0]}, line {node.origin[1]}"
            if getattr(node.op, "explains_itself", False):
                error.add_note(f"It was {line}.")
            elif type(error) in (ShapeError, IndexError) and isinstance(node.op, Primitive):
                error.args = (f"In {place}: {error}. It was {line}.",)
            else:
                error.add_note(f"Raised by {place}, {line}.")
            error.__dict__.update(node=str(node), origin=node.origin)
        raise


def close_over(
    inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> tuple[Graph, list[Variable]]:
    """A graph with an input added for each outer variable that it uses, and those variables."""
    inside, used, opened = set(inputs), list(outputs), set()
    for node in toposort(outputs, blockers=set(inputs)):
        if not inside.isdisjoint(node.inputs):
            inside.update(node.outputs)
            used += node.inputs
            if isinstance(node.op, Primitive) and node.op.expands_in_loops:
                opened.add(node)
    if opened:

        def expand(node: Any, operands: list[Variable]) -> list[Variable] | None:
            return node.op.expansion(operands) if node in opened else None

        return close_over(inputs, transform(outputs, {x: x for x in inputs}, expand))
    outer = [
        x
        for x in dict.fromkeys(used)
        if x not in inside and not (isinstance(x, Constant) and x.data.size == 1)
    ]
    proxies = {x: x.type(x.name) for x in outer}
    return Graph([*inputs, *proxies.values()], transform(outputs, dict(proxies))), outer


def inner_graphs(op: Any) -> dict[str, Graph]:
    """The graphs that an op holds, by field name."""
    if not isinstance(op, Primitive):
        return {}
    return {name: value for name, value in vars(op).items() if isinstance(value, Graph)}


def max_literal_size(dtype: str) -> int:
    """The most elements that a constant of `dtype` can have and still be a literal."""
    return 1 if dtype.startswith("float") else MAX_LITERAL_INTEGERS


def is_literal(x: Variable) -> bool:
    """Whether `x` is a constant whose value is part of the generated code and of its cache key.

    Rewrites may read a literal's elements. Any other constant is data: it is passed by pointer, so
    that graphs which differ only in such values share their code.
    """
    return isinstance(x, Constant) and x.data.size <= max_literal_size(x.dtype)


def merge_key(x: Constant) -> Any:
    """The same for constants that the compiler takes as one: those of equal type and elements."""
    if is_literal(x):
        return x.type, x.data.tobytes()
    return x.type, x.checksum


def fingerprint(graph: Graph) -> tuple[str | None, list[Constant]]:
    """A digest of all that compiled code depends on, and the constants that are its data.

    There is no digest where an op's behaviour is a user's Python code.
    """
    from hashlib import sha256

    digest, data = sha256(), dict[Any, tuple[int, Constant]]()
    built_in = _feed(graph, digest, data)
    return digest.hexdigest() if built_in else None, [x for _, x in data.values()]


def _feed(graph: Graph, digest: Any, data: dict[Any, tuple[int, Constant]]) -> bool:
    labels: dict[Variable, Any] = {x: position for position, x in enumerate(graph.inputs)}
    for x in ancestors(graph.outputs, blockers=set(graph.inputs)):
        if isinstance(x, Constant) and x not in labels:
            key = merge_key(x)
            value = key if is_literal(x) else data.setdefault(key, (len(data), x))[0]
            labels[x] = (x.dtype, x.data.shape, value)
    digest.update(repr([x.type for x in graph.inputs]).encode())
    built_in = True
    for number, node in enumerate(graph.nodes):
        fields = _identifying_fields(node.op)
        built_in &= fields is not None
        facts = fields, [labels[x] for x in node.inputs], [(x.type, x.known) for x in node.outputs]
        digest.update(repr(facts).encode())
        for inner in inner_graphs(node.op).values():
            built_in &= _feed(inner, digest, data)
        labels.update((x, (number, x.index)) for x in node.outputs)
    digest.update(repr([labels[x] for x in graph.outputs]).encode())
    return built_in


def _identifying_fields(op: Any) -> list[Any] | None:
    """Values whose text, with the op's inner graphs, tells it from any other, if there are such."""
    if not (
        isinstance(op, Primitive) and op.__module__.startswith("tensorlib.") and op.is_closed()
    ):
        return None
    plain = [type(op), *(value for value in op._identity() if not isinstance(value, Graph))]
    return plain if all(map(_is_told_by_repr, plain)) else None


def _is_told_by_repr(value: Any) -> bool:
    """A long array is not, nor is a function, nor a class that shares or has lost its name."""
    if isinstance(value, tuple):
        return all(map(_is_told_by_repr, value))
    if isinstance(value, type):
        return getattr(sys.modules.get(value.__module__), value.__qualname__, None) is value
    return value is None or isinstance(value, str | int | float | np.generic)
