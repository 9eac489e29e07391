"""Variables, operations and the tools that walk and rebuild their graphs."""

from tensorlib.graph.basic import Apply, Constant, Variable
from tensorlib.graph.op import Op
from tensorlib.graph.replace import clone_replace, graph_replace, vectorize_graph
from tensorlib.graph.traversal import ancestors, explicit_graph_inputs, graph_inputs

__all__ = [
    "Apply",
    "Constant",
    "Op",
    "Variable",
    "ancestors",
    "clone_replace",
    "explicit_graph_inputs",
    "graph_inputs",
    "graph_replace",
    "vectorize_graph",
]
