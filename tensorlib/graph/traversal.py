"""Walks over a graph. All are iterative, and linear in its size."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from tensorlib.graph.basic import Apply, Constant, SharedVariable, Variable, as_set, toposort
from tensorlib.graph.named import NamedTensor, positional

__all__ = [
    "ancestors", "apply_ancestors", "apply_depends_on", "applys_between", "explicit_graph_inputs",
    "general_toposort", "get_var_by_name", "graph_inputs", "io_toposort", "orphans_between",
    "toposort", "toposort_with_orderings", "truncated_graph_inputs", "variable_ancestors",
    "variable_depends_on", "vars_between", "walk", "walk_toposort",
]  # fmt: skip

Variables = Iterable[Variable]
Neighbours = Callable[[Any], Iterable[Any] | None]
Orderings = Mapping[Apply, Sequence[Apply]] | None


def ancestors(graphs: Variables, blockers: Variables | None = None) -> Iterator[Variable]:
    """`graphs` and every variable that they depend on, not looking behind `blockers`."""
    blocked = as_set(blockers)
    seen: set[Variable] = set()
    stack = [*map(positional, graphs)][::-1]
    while stack:
        variable = stack.pop()
        if variable not in seen:
            seen.add(variable)
            yield variable
            if variable not in blocked:
                stack += reversed(variable.args)


variable_ancestors = ancestors


def graph_inputs(graphs: Variables, blockers: Variables | None = None) -> Iterator[Variable]:
    """The inputs, constants and shared variables that `graphs` depend on."""
    return (variable for variable in ancestors(graphs, blockers) if not variable.owner)


def is_data(x: Variable) -> bool:
    """Whether `x` depends on nothing but constants and shared variables."""
    return next(explicit_graph_inputs(x), None) is None


def is_constant(x: Variable) -> bool:
    """Whether `x` depends on nothing but constants, and so can never change."""
    return all(isinstance(root, Constant) for root in graph_inputs([x]))


def explicit_graph_inputs(graph: Variable | Variables) -> Iterator[Variable]:
    """The inputs for which a function of `graph` needs arguments."""
    roots = graph_inputs(_listed(graph))
    return (root for root in roots if not isinstance(root, Constant | SharedVariable))


def _listed(given: Any) -> Iterable[Any]:
    return [given] if isinstance(given, Variable | NamedTensor | Apply) else given


def walk(
    nodes: Iterable[Any], expand: Neighbours, bfs: bool = True, return_children: bool = False
) -> Iterator[Any]:
    """`nodes` and all that `expand` leads to, once each, breadth first or else depth first.

    With `return_children`, each comes in a pair with what `expand` gave for it.
    """
    pending, seen = deque(nodes), set()
    while pending:
        if (node := pending.popleft() if bfs else pending.pop()) not in seen:
            seen.add(node)
            children = expand(node)
            yield (node, children) if return_children else node
            pending.extend(children or ())


def apply_ancestors(graphs: Variables, blockers: Variables | None = None) -> Iterator[Apply]:
    """The nodes that compute `graphs` from `blockers`, each before those that it needs."""
    return reversed(toposort(graphs, blockers))


def applys_between(ins: Variables, outs: Variables) -> Iterator[Apply]:
    """The nodes that compute `outs` from `ins`."""
    return apply_ancestors(outs, ins)


def vars_between(ins: Variables, outs: Variables) -> Iterator[Variable]:
    """The `ancestors` of `outs` as far back as `ins`, and the other outputs of their nodes."""
    stops = set(ins)

    def neighbours(x: Variable) -> list[Variable]:
        return [*x.owner.inputs, *x.owner.outputs] if x.owner and x not in stops else []

    return walk(map(positional, outs), neighbours, bfs=False)


def orphans_between(ins: Variables, outs: Variables) -> Iterator[Variable]:
    """The inputs, constants and shared variables that `outs` need besides `ins`."""
    stops = set(ins)
    return (x for x in graph_inputs(outs, stops) if x not in stops)


def variable_depends_on(variable: Variable, depends_on: Variable | Variables) -> bool:
    """Whether `variable` is among `depends_on`, or is computed from any of them."""
    return not set(_listed(depends_on)).isdisjoint(ancestors([variable]))


def apply_depends_on(apply: Apply, depends_on: Apply | Iterable[Apply]) -> bool:
    """Whether the node `apply` is among `depends_on`, or needs any of them."""
    return not set(_listed(depends_on)).isdisjoint(toposort(apply.outputs))


def truncated_graph_inputs(
    outputs: Sequence[Variable], ancestors_to_include: Variables | None = None
) -> list[Variable]:
    """The inputs of the smallest graph that leads from `ancestors_to_include` to `outputs`.

    They are those ancestors, and the nearest variables that depend on none of them.
    """
    included, dependent = set(ancestors_to_include or ()), set[Variable]()
    for node in toposort(outputs):
        if any(x in included or x in dependent for x in node.inputs):
            dependent.update(node.outputs)
    reached = walk(map(positional, outputs), lambda x: x.args if x in dependent else ())
    return [x for x in reached if x in included or x not in dependent]


def walk_toposort(graphs: Iterable[Any], deps: Neighbours) -> Iterator[Any]:
    """`graphs` and all that `deps` leads to, each after its own `deps`."""
    needs = dict(walk(graphs, lambda node: list(deps(node) or ()), return_children=True))
    try:
        return iter(list(TopologicalSorter(needs).static_order()))
    except CycleError as error:
        raise ValueError(f"The graph contains cycles, such as {error.args[1]}.") from None


def general_toposort(outputs: Iterable[Any], deps: Neighbours) -> list[Any]:
    """`walk_toposort` as a list."""
    return list(walk_toposort(outputs, deps))


def toposort_with_orderings(
    graphs: Variables, *, blockers: Variables | None = None, orderings: Orderings = None
) -> Iterator[Apply]:
    """`toposort`, in which a node also follows those that `orderings` lists for it."""
    stops, earlier = as_set(blockers), orderings or {}

    def owners(variables: Variables) -> list[Apply]:
        return [x.owner for x in variables if x.owner and x not in stops]

    return walk_toposort(
        owners(graphs), lambda node: [*owners(node.inputs), *earlier.get(node, ())]
    )


def io_toposort(inputs: Variables, outputs: Variables, orderings: Orderings = None) -> list[Apply]:
    """The nodes that compute `outputs` from `inputs`, in an order in which they can run."""
    return list(toposort_with_orderings(outputs, blockers=inputs, orderings=orderings))


def get_var_by_name(graphs: Variables, target_var_id: str) -> tuple[Variable, ...]:
    """The ancestors with this `name` or `auto_name`. The bodies of loops are not searched."""
    return tuple(
        x for x in ancestors(graphs) if target_var_id in (x.name, vars(x).get("auto_name"))
    )
