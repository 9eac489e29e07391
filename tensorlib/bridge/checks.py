"""When a failed check of PyMC's on a parameter raises, and when it gives a log-density of -inf.

A check is translated as -inf unless it has been exchanged for a strict one here.
"""

from collections.abc import Sequence
from typing import Any

from pytensor import scalar
from pytensor.graph.rewriting.basic import GraphRewriter, get_active_mode
from pytensor.graph.traversal import toposort

from tensorlib.bridge.nested import all_nodes, rewrite_nested

# PyMC adds one of these rewrites to the mode in which it compiles a model's functions.
_LENIENT_REWRITES = {"local_check_parameter_to_ninf_switch", "local_remove_check_parameter"}


def checks_parameters(node: Any) -> bool:
    """Whether it is a check of PyMC's whose failure means a log-density of -inf, not an error."""
    return getattr(node.op, "can_be_replaced_by_ninf", False)


def strict_check(node: Any) -> Any:
    """The output of a check like `node` that raises."""
    return type(node.op)(node.op.msg, can_be_replaced_by_ninf=False)(*node.inputs)


class StrictChecks(GraphRewriter):
    """Makes every check raise, as in PyTensor's own modes, unless it is PyMC that compiles."""

    def apply(self, fgraph: Any) -> None:
        if _LENIENT_REWRITES.isdisjoint(get_active_mode(fgraph).provided_optimizer.include):
            rewrite_nested(fgraph, _make_strict, _holds_checks)


def _holds_checks(op: Any) -> bool:
    return any(map(checks_parameters, all_nodes(op.fgraph.outputs)))


def _make_strict(fgraph: Any) -> None:
    for node in filter(checks_parameters, list(toposort(fgraph.outputs))):
        fgraph.replace(node.outputs[0], strict_check(node))


def exponentiated_checks(outputs: Sequence[Any]) -> list[Any]:
    """The checks whose -inf would reach `outputs` as a probability of zero, innermost first."""
    nodes = list(toposort(outputs))
    exponentiated: set[Any] = set()
    for node in reversed(nodes):
        op = getattr(node.op, "scalar_op", None)
        if isinstance(op, scalar.Log | scalar.Log1p):
            continue
        if isinstance(op, scalar.Exp | scalar.Expm1) or not exponentiated.isdisjoint(node.outputs):
            exponentiated.update(node.inputs)
    return [node for node in nodes if checks_parameters(node) and node.outputs[0] in exponentiated]
