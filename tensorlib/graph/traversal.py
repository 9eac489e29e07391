"""Walks over a graph. All are iterative, and linear in its size."""

from collections.abc import Collection, Iterable, Iterator

from tensorlib.graph.basic import Constant, SharedVariable, Variable, toposort

__all__ = ["ancestors", "explicit_graph_inputs", "graph_inputs", "toposort"]


def ancestors(
    graphs: Iterable[Variable], blockers: Collection[Variable] | None = None
) -> Iterator[Variable]:
    """`graphs` and every variable that they depend on, not looking behind `blockers`."""
    blocked = set(blockers) if isinstance(blockers, list | tuple) else blockers or ()
    seen: set[Variable] = set()
    stack = list(graphs)[::-1]
    while stack:
        variable = stack.pop()
        if variable not in seen:
            seen.add(variable)
            yield variable
            if variable not in blocked:
                stack += reversed(variable.args)


def graph_inputs(
    graphs: Iterable[Variable], blockers: Collection[Variable] | None = None
) -> Iterator[Variable]:
    """The inputs, constants and shared variables that `graphs` depend on."""
    return (variable for variable in ancestors(graphs, blockers) if not variable.owner)


def is_data(x: Variable) -> bool:
    """Whether `x` depends on nothing but constants and shared variables."""
    return next(explicit_graph_inputs(x), None) is None


def explicit_graph_inputs(graph: Variable | Iterable[Variable]) -> Iterator[Variable]:
    """The inputs for which a function of `graph` needs arguments."""
    roots = graph_inputs([graph] if isinstance(graph, Variable) else graph)
    return (root for root in roots if not isinstance(root, Constant | SharedVariable))
