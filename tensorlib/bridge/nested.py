"""Walks over PyTensor's graphs that also enter the graphs inside ops, such as a loop's step."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pytensor.compile.rewriting import rewrite_inner_graph
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import applys_between


def all_nodes(outputs: Sequence[Any]) -> Iterator[Any]:
    """The nodes that compute `outputs`, and the nodes inside those."""
    for node in applys_between([], outputs):
        yield node
        if isinstance(op := getattr(node.op, "core_op", node.op), HasInnerGraph):
            yield from all_nodes(op.fgraph.outputs)


def rewrite_nested(
    graph: Any, rewrite: Callable[[Any], None], enters: Callable[[Any], bool]
) -> None:
    """Apply `rewrite` to a `FunctionGraph`, and inside each op for which `enters` is true."""
    rewrite(graph)
    rewrite_inner_graph(
        graph,
        lambda op: hasattr(op, "clone_with_inner_graph") and enters(op),
        lambda linker, op, node, inner, mode: rewrite_nested(inner, rewrite, enters),
    )
