"""Variables, operations and the tools that walk and rebuild their graphs."""

from tensorlib.graph.basic import Apply, Constant, Variable, clone
from tensorlib.graph.op import Op
from tensorlib.graph.replace import clone_replace, graph_replace, vectorize_graph
from tensorlib.graph.rewriting.utils import rewrite_graph
from tensorlib.graph.traversal import ancestors, explicit_graph_inputs, graph_inputs
from tensorlib.graph.type import Type

__all__ = [
    "Apply",
    "Constant",
    "Op",
    "Type",
    "Variable",
    "ancestors",
    "clone",
    "clone_replace",
    "explicit_graph_inputs",
    "graph_inputs",
    "graph_replace",
    "rewrite_graph",
    "vectorize_graph",
]
