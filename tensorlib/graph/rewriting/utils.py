"""Rewriting a graph without compiling it."""

from collections.abc import Sequence
from typing import Any

from tensorlib.graph.operators import late
from tensorlib.graph.replace import map_outputs

__all__ = ["rewrite_graph"]


def rewrite_graph(
    graph: Any,
    include: Sequence[str] = ("canonicalize",),
    custom_rewrite: None = None,
    clone: bool = False,
    **options: Any,
) -> Any:
    """A stabilised and simplified copy of a variable, or of a list of them.

    Inputs, shared variables and random draws stay the same variables. The rules cannot be chosen,
    so `include` and the `options` have no effect. Checks that only compare lengths may be dropped.
    """
    if custom_rewrite is not None:
        raise TypeError(
            f"rewrite_graph cannot apply {custom_rewrite}: there are no custom rewriters. "
            "Find the variables with graph.traversal, and exchange them with graph_replace."
        )
    return map_outputs(graph, late("rewritten", "rewrite.standalone"))
