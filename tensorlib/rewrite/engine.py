"""The rewrite engine: one bottom-up walk that copies a graph and applies rules to each new node."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from tensorlib.graph.basic import Apply, Variable, on_behalf_of
from tensorlib.graph.replace import stand_in
from tensorlib.graph.traversal import toposort
from tensorlib.rewrite.rules import Context, RuleSet


class Rewriter(ABC):
    """Makes rewritten copies of graphs. `copies` maps each variable met so far to its copy.

    A node's operands are rewritten before the node, and so is whatever a rule builds. Subclasses
    say how a node is rebuilt: `Stabilizer` keeps equal nodes apart, and `Simplifier` merges them.
    """

    def __init__(self, rules: RuleSet, context: Context) -> None:
        self.rules, self.context = rules, context
        self.copies: dict[Variable, Variable] = {}

    def __call__(self, outputs: Sequence[Variable]) -> list[Variable]:
        for node in toposort(outputs, blockers=self.copies):
            self.visit(node)
        return [self.copy_of(x) for x in outputs]

    def visit(self, node: Apply) -> None:
        """Make the copies of a node's outputs, once those of its inputs exist."""
        if node.outputs[0] not in self.copies:
            with on_behalf_of(node):
                results = self.rebuild(node, [self.copy_of(x) for x in node.inputs])
                for old, new in zip(node.outputs, results, strict=True):
                    self.copies[old] = self.finish(old, stand_in(new, old))

    def apply_rules(self, outputs: list[Variable]) -> list[Variable]:
        """The outputs of one node, rewritten until no rule applies."""
        better = self.rules.apply(outputs[0], self.context) if len(outputs) == 1 else None
        return outputs if better is None else self([better])

    @abstractmethod
    def copy_of(self, x: Variable) -> Variable:
        """The copy of a variable that has been visited, or of an input or a constant."""

    @abstractmethod
    def rebuild(self, node: Apply, inputs: list[Variable]) -> list[Variable]:
        """The outputs of `node` on the copies of its inputs, after `apply_rules`."""

    @abstractmethod
    def finish(self, old: Variable, new: Variable) -> Variable:
        """What to record as the copy of `old`, given its rewritten value `new`."""
