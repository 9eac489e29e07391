"""The compiler's rules, applied to a graph that goes back to the user."""

from tensorlib.graph.basic import Constant, Variable
from tensorlib.graph.replace import stand_in
from tensorlib.graph.traversal import ancestors
from tensorlib.graph.types import RandomGeneratorType
from tensorlib.rewrite.algebra import SIMPLIFY
from tensorlib.rewrite.rounding import exact_nodes
from tensorlib.rewrite.simplifier import Simplifier
from tensorlib.rewrite.stabilize import Stabilizer


def rewritten(outputs: list[Variable]) -> list[Variable]:
    """`outputs`, stabilised and simplified as far back as their inputs and random draws."""
    kept = [
        x for x in ancestors(outputs) if _is_drawn(x) or not (x.owner or isinstance(x, Constant))
    ]
    stabilize = Stabilizer()
    stabilize.copies.update((x, x) for x in kept)
    stable = stabilize(outputs)
    simplifier = Simplifier(SIMPLIFY, kept, [])
    results = simplifier.simplify(stable, exact_nodes(stable, False))
    return list(map(stand_in, results, outputs))


def _is_drawn(x: Variable) -> bool:
    return any(isinstance(operand.type, RandomGeneratorType) for operand in x.args)
