"""Seeing inside graphs and compiled functions."""

import dataclasses
import itertools
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from tensorlib.graph.basic import Apply, Constant, Variable, as_variable, describe
from tensorlib.graph.named import positional
from tensorlib.graph.op import Cotangents, Op
from tensorlib.graph.subgraph import Graph, inner_graphs
from tensorlib.graph.traversal import toposort
from tensorlib.ops.elemwise import Elemwise
from tensorlib.ops.products import MatMul
from tensorlib.rewrite.program import Program, optimize

__all__ = ["Print", "debugprint", "dprint", "pp", "pprint", "pydotprint"]

_OPERATORS = {
    **{"add": "+", "sub": "-", "mul": "*", "true_div": "/", "int_div": "//", "mod": "%"},
    **{"pow": "**", "matmul": "@", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
    **{"and_": "&", "or_": "|", "xor": "^"},
}
# A part of a formula that is used twice is written out once, if it is longer than this.
_MAX_REPEATED = 60


def dprint(
    graph_like: Any,
    depth: int = -1,
    print_type: bool = False,
    print_shape: bool = False,
    file: TextIO | str | None = None,
    *,
    stop_on_name: bool = False,
    **options: Any,
) -> str | None:
    """List the operations of variables, or those left in a function or density once compiled.

    `depth` and `stop_on_name` limit how far back from variables the listing goes. With
    `file="str"` the text is returned. PyTensor's other `options` have no effect.
    """
    listing = _Listing(print_type, print_shape)
    if executable := getattr(graph_like, "_executable", None):
        lines = listing.of_program(optimize(executable.request))
    else:
        outputs = _outputs_of(graph_like)
        lines = listing.of_nodes(_nodes_near(outputs, depth, stop_on_name), outputs)
    text = "\n".join(lines)
    if isinstance(file, str):
        if file != "str":
            raise ValueError(f"dprint: file is an open file, 'str' or None, not {file!r}.")
        return text
    print(text, file=file or sys.stdout)
    return None


def _outputs_of(graph_like: Any) -> list[Variable]:
    items = graph_like if isinstance(graph_like, list | tuple) else [graph_like]
    given = (x for item in items for x in getattr(item, "outputs", None) or [item])
    return [as_variable(positional(x)) for x in given]


def pydotprint(
    fct: Any,
    outfile: Path | str | None = None,
    compact: bool = True,
    format: str = "png",
    with_ids: bool = False,
    high_contrast: bool = True,
    cond_highlight: Any = None,
    colorCodes: Mapping[str, str] | None = None,
    max_label_size: int = 70,
    scan_graphs: bool = False,
    var_with_name_simple: bool = False,
    print_output_file: bool = True,
    return_image: bool = False,
) -> bytes | None:
    """Draw the operations of variables, or those left in a compiled function, with Graphviz.

    The picture goes to `outfile`, by default "graph" with the suffix `format`, or is returned. Any
    `format` but "dot" needs Graphviz's program `dot`. `compact` leaves out unnamed results,
    `scan_graphs` adds the insides of loops and branches, and `colorCodes` has colours by the names
    of operations. `high_contrast` and `cond_highlight` have no effect.
    """
    if executable := getattr(fct, "_executable", None):
        outputs = list(optimize(executable.request).outputs)
    else:
        outputs = _outputs_of(fct)
    drawing = _Drawing(
        compact, with_ids, colorCodes or {}, max_label_size, scan_graphs, var_with_name_simple
    )
    image = "\n".join(["digraph {", *drawing.statements(outputs, "n"), "}\n"]).encode()
    if format != "dot":
        image = _rendered(image, format)
    if return_image:
        return image
    path = Path(outfile or "graph").with_suffix(f".{format}")
    path.write_bytes(image)
    if print_output_file:
        print(f"The picture is in {path}")
    return None


def _rendered(source: bytes, format: str) -> bytes:
    import subprocess

    try:
        done = subprocess.run(["dot", f"-T{format}"], input=source, capture_output=True)
    except FileNotFoundError:
        raise RuntimeError(
            f"pydotprint needs the program dot for format={format!r}: install Graphviz, or pass "
            "format='dot'."
        ) from None
    if done.returncode:
        raise RuntimeError(f"pydotprint: dot failed. {done.stderr.decode(errors='replace')}")
    return done.stdout


@dataclasses.dataclass
class _Drawing:
    """A graph in the DOT language: ellipses for operations, and boxes for variables."""

    compact: bool
    with_ids: bool
    colours: Mapping[str, str]
    max_label_size: int
    with_inner_graphs: bool
    names_alone: bool

    def shape(self, key: str, kind: str, label: str, colour: str) -> str:
        if len(label) > self.max_label_size:
            label = label[: max(self.max_label_size - 3, 0)] + "..."
        style = f"shape={kind}, style=filled, fillcolor={_quoted(colour)}"
        return f"{key} [label={_quoted(label)}, {style}];"

    def statements(self, outputs: Sequence[Variable], prefix: str) -> Iterator[str]:
        keys: dict[Variable, str] = {}
        nodes, results, numbers = toposort(outputs), set(outputs), itertools.count()

        def box(x: Variable, colour: str) -> str:
            keys[x] = f"{prefix}_variable{next(numbers)}"
            name = describe(x) if x.name or isinstance(x, Constant) else ""
            label = name if name and self.names_alone else f"{name} {x.type}".strip()
            return self.shape(keys[x], "box", label, "lightblue" if x in results else colour)

        for x in dict.fromkeys([*(x for node in nodes for x in node.inputs), *outputs]):
            if not x.owner:
                yield box(x, "lightgrey" if isinstance(x, Constant) else "palegreen")
        for number, node in enumerate(nodes):
            key, label = f"{prefix}_{number}", _title(node.op) + f" #{number}" * self.with_ids
            yield self.shape(key, "ellipse", label, self.colours.get(str(node.op), "white"))
            for position, x in enumerate(node.inputs):
                yield f'{keys[x]} -> {key} [label="{position if len(node.inputs) > 1 else ""}"];'
            for x in node.outputs:
                keys[x] = key
                if x.name or x in results or not self.compact:
                    yield box(x, "white")
                    yield f"{key} -> {keys[x]};"
            for field, graph in inner_graphs(node.op).items() if self.with_inner_graphs else ():
                yield f"subgraph cluster_{key}_{field} {{ label={_quoted(f'{field} of {label}')};"
                yield from self.statements(graph.outputs, f"{key}_{field}")
                yield "}"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def pprint(x: Any) -> str:
    """A variable as a formula in its inputs. Long parts that repeat get lines of their own."""
    x, listing = as_variable(positional(x)), _Listing(with_types=False, with_shapes=False)
    nodes = toposort([x])
    uses = Counter(y for node in nodes for y in node.inputs)
    formulas: dict[Variable, str] = {}
    definitions = []

    def text(y: Variable) -> str:
        return formulas[y] if y.owner else listing.label(y)

    for node in nodes:
        formula = _formula(node.op, [*map(text, node.inputs)])
        for y in node.outputs:
            formulas[y] = formula if len(node.outputs) == 1 else f"{formula}[{y.index}]"
        if sum(uses[y] for y in node.outputs) > 1 and len(formula) > _MAX_REPEATED:
            formulas.update({y: listing.label(y) for y in node.outputs})
            definitions.append(f"  where {listing.declared(node.outputs)} = {formula}")
    return "\n".join([text(x), *reversed(definitions)])


def _formula(op: Any, operands: list[str]) -> str:
    symbol = _OPERATORS.get(str(op)) if isinstance(op, Elemwise | MatMul) else None
    return f"({f' {symbol} '.join(operands)})" if symbol else f"{_title(op)}({', '.join(operands)})"


debugprint, pp = dprint, pprint


def _nodes_near(outputs: list[Variable], depth: int, stop_on_name: bool) -> list[Apply]:
    shown: set[Apply] = set()
    frontier = {x.owner for x in outputs if x.owner}
    while frontier and depth:
        shown |= frontier
        behind = (x for node in frontier for x in node.inputs if not (stop_on_name and x.name))
        frontier, depth = {x.owner for x in behind if x.owner} - shown, depth - 1
    return toposort(outputs, skip=lambda node: node not in shown)


class _Listing:
    """One line for each operation, in an order in which they can run."""

    def __init__(self, with_types: bool, with_shapes: bool) -> None:
        self.with_types, self.with_shapes = with_types, with_shapes
        self.labels: dict[Variable, str] = {}
        self.taken: set[str] = set()

    def label(self, x: Variable) -> str:
        if isinstance(x, Constant):
            return describe(x)
        if x not in self.labels:
            is_unique = x.name and x.name not in self.taken
            self.labels[x] = str(x.name) if is_unique else f"{x.name or ''}%{len(self.labels)}"
            self.taken.add(self.labels[x])
        return self.labels[x]

    def declared(self, variables: Sequence[Variable]) -> str:
        def one(x: Variable) -> str:
            shape = ", ".join("?" if n is None else str(n) for n in x.type.shape)
            typed = f"{self.label(x)}: {x.dtype if self.with_types else ''}[{shape}]"
            return typed if self.with_types or self.with_shapes else self.label(x)

        return ", ".join(map(one, variables))

    def of_nodes(
        self,
        nodes: Sequence[Apply],
        outputs: Sequence[Variable],
        inputs: Sequence[Variable] | None = None,
        program: Program | None = None,
    ) -> Iterator[str]:
        if inputs is None:
            made = {x for node in nodes for x in node.outputs}
            used = dict.fromkeys([*(x for node in nodes for x in node.inputs), *outputs])
            inputs = [x for x in used if x not in made and not isinstance(x, Constant)]
        if inputs:
            yield f"given {self.declared(inputs)}"
        for position, node in enumerate(nodes):
            call = f"{_title(node.op)}({', '.join(map(self.label, node.inputs))})"
            note = "  # from data alone" if program and position < program.n_prepared else ""
            yield (f"{self.declared(node.outputs)} = {call}" if node.outputs else call) + note
            for number, (field, graph) in enumerate(inner_graphs(node.op).items()):
                if program:
                    inner = self.of_program(program.inner[node][number])
                else:
                    inner = self.of_nodes(graph.nodes, graph.outputs, graph.inputs)
                yield f"  {field}:"
                yield from (f"    {line}" for line in inner)
        yield f"return {', '.join(map(self.label, outputs))}"

    def of_program(self, program: Program) -> Iterator[str]:
        return self.of_nodes(program.nodes, program.outputs, program.inputs, program)


def _title(op: Any) -> str:
    """An op's name, with those of its settings that are not at their defaults."""
    if isinstance(op, Elemwise) or not dataclasses.is_dataclass(op):
        return str(op)
    settings = [
        f"{field.name}={getattr(value, '__name__', value)}"
        for field in dataclasses.fields(op)
        if not isinstance(value := getattr(op, field.name), Graph)
        if field.compare and value != field.default
    ]
    return f"{op}{{{', '.join(settings)}}}" if settings else str(op)


def _print_attributes(op: "Print", value: Any) -> None:
    for name in op.attrs:
        shown = getattr(value, name)
        print(op.message, name, "=", shown() if callable(shown) else shown)


class Print(Op):
    """`Print(message)(x)` is `x`, and prints its value, or those `attrs` of it, when computed.

    `global_fn(op, value)`, if given, is called instead of printing.
    """

    global_fn: Callable[..., Any] | None = None

    def __init__(
        self,
        message: str = "",
        attrs: Sequence[str] = ("__str__",),
        global_fn: Callable[..., Any] | None = None,
    ) -> None:
        self.message, self.attrs, self.global_fn = message, tuple(attrs), global_fn

    def make_node(self, *inputs: Any) -> Apply:
        (x,) = map(as_variable, inputs)
        return Apply(self, [x], [x.type()])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        (self.global_fn or _print_attributes)(self, inputs[0])
        output_storage[0][0] = inputs[0]

    def grad(self, inputs: list[Variable], output_grads: list[Variable]) -> Cotangents:
        return output_grads
