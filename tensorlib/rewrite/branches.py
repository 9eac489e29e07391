"""Turning `IfElse` into `Cond`, whose branches own the work that only they need."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from tensorlib.graph.basic import Apply, Variable
from tensorlib.graph.replace import stand_in, transform
from tensorlib.graph.subgraph import Graph, is_literal
from tensorlib.graph.traversal import ancestors, toposort
from tensorlib.ops.control import Cond, IfElse

# Work needed under more conditions than this is done eagerly, since each gets its own copy.
_MAX_CONDITIONS = 4
# No linker takes less of Python's stack than this for a branch inside a branch.
_FRAMES_PER_LEVEL = 3

Conditions = frozenset[tuple[Variable, bool]]
_ALWAYS: Conditions = frozenset()


def _either(a: Conditions | None, b: Conditions) -> Conditions:
    if a is None or not b:
        return b
    both = a | b
    covers_all = any((flag, not taken) in both for flag, taken in b)
    return _ALWAYS if not a or covers_all or len(both) > _MAX_CONDITIONS else both


def _always_needed(nodes: list[Apply], outputs: Sequence[Variable]) -> list[Apply]:
    needed: dict[Apply | None, Conditions] = {x.owner: _ALWAYS for x in outputs}
    for node in reversed(nodes):
        when = [needed[node]] * len(node.inputs)
        if isinstance(node.op, IfElse) and not needed[node]:
            sides = [frozenset({(node.inputs[0], taken)}) for taken in (True, False)]
            when[1:] = [side for side in sides for _ in node.outputs]
        for x, conditions in zip(node.inputs, when, strict=True):
            needed[x.owner] = _either(needed.get(x.owner), conditions)
    return [node for node in nodes if not needed[node]]


def _refuse_deep_nesting(nodes: list[Apply], outputs: Sequence[Variable]) -> None:
    """Raise at once for branches nested deeper than Python's stack allows.

    Each level is copied once for every level around it, so the stack would run out only slowly.
    """
    # The depth and the name of the one branch that holds all of a node's users, if there is one.
    outermost = (0, None, None)
    inside: dict[Apply | None, tuple[Any, ...]] = {x.owner: outermost for x in outputs}
    for node in reversed(nodes):
        places = [inside[node]] * len(node.inputs)
        if isinstance(node.op, IfElse):
            places[1:] = [
                (inside[node][0] + 1, node, side) for side in (0, 1) for _ in node.outputs
            ]
        for x, place in zip(node.inputs, places, strict=True):
            inside[x.owner] = place if inside.get(x.owner, place) == place else outermost
    flags = {node.inputs[0] for node in nodes if isinstance(node.op, IfElse)}
    depth = min(max(place[0] for place in inside.values()), len(flags))
    if depth * _FRAMES_PER_LEVEL > sys.getrecursionlimit():
        raise RecursionError(f"{depth} branches are inside one another.")


def isolate_branches(outputs: Sequence[Variable]) -> list[Variable]:
    """`outputs` with no `IfElse` outside an inner graph."""
    nodes = toposort(outputs)
    if not any(isinstance(node.op, IfElse) for node in nodes):
        return list(outputs)
    _refuse_deep_nesting(nodes, outputs)
    eager = _always_needed(nodes, outputs)
    available = {x for node in eager for x in node.outputs}

    # Choices on one flag at one depth cannot depend on each other, so they share a `Cond`.
    depth: dict[Apply | None, int] = defaultdict(int)
    groups: dict[tuple[int, Variable], list[Apply]] = defaultdict(list)
    for node in nodes:
        is_choice = isinstance(node.op, IfElse) and node.outputs[0] in available
        depth[node] = max((depth[x.owner] for x in node.inputs), default=0) + (
            1 if is_choice else 0
        )
        if is_choice:
            groups[depth[node], node.inputs[0]].append(node)

    new: dict[Variable, Variable] = {}
    for (_, flag), members in sorted(groups.items(), key=lambda group: group[0][0]):
        sides = [
            [x for node in members for x in IfElse.branches(node.inputs[1:])[i]] for i in (0, 1)
        ]
        operands = [
            x
            for x in ancestors(sides[0] + sides[1], blockers=available)
            if x in available or not (x.owner or is_literal(x))
        ]
        graphs = [_branch(sides[0], operands, flag, True), _branch(sides[1], operands, flag, False)]
        results = Cond(*graphs).make_node(*transform([flag, *operands], new)).outputs
        olds = [x for node in members for x in node.outputs]
        new.update((old, stand_in(result, old)) for old, result in zip(olds, results, strict=True))
    return transform(outputs, new)


def _branch(
    outputs: list[Variable], operands: list[Variable], flag: Variable, taken: bool
) -> Graph:
    def settle(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
        if isinstance(node.op, IfElse) and node.inputs[0] is flag:
            return IfElse.branches(inputs[1:])[0 if taken else 1]
        return None

    proxies = {x: x.type(x.name) for x in operands}
    return Graph(list(proxies.values()), transform(outputs, dict(proxies), settle))
