"""Turning checks on parameters into terms, so that one invalid candidate does not stop the rest."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import Any

from tensorlib import dtypes
from tensorlib.errors import ParameterError
from tensorlib.graph.basic import Apply, Variable
from tensorlib.graph.replace import transform
from tensorlib.graph.subgraph import Graph, inner_graphs
from tensorlib.graph.traversal import ancestors
from tensorlib.integrate.ode import Ode
from tensorlib.model.readers import Readers
from tensorlib.ops.control import Check, IfElse
from tensorlib.ops.scalar import isnan, switch
from tensorlib.ops.scan import Scan
from tensorlib.optimize.solution import Solution
from tensorlib.rewrite.stabilize import Stabilizer


def is_parameter_check(op: object) -> bool:
    """Whether an op's failure means that the point has no density."""
    return isinstance(op, Check) and op.error is ParameterError


def barrier(ok: Variable) -> Variable:
    """A term that is 0 where `ok` is true, and minus infinity elsewhere."""
    return switch(ok, 0.0, -math.inf).astype("float64")


def nan_as_impossible(logp: Variable) -> Variable:
    """A sampler rejects a point whose log-density is NaN, so it counts as minus infinity."""
    return switch(isnan(logp), -math.inf, logp)


def without_checks(terms: Sequence[Variable], moving: Collection[Variable]) -> list[Variable]:
    """Terms with the same sum, but -inf or NaN where a check that reads `moving` would fail."""
    terms = Stabilizer()(terms)
    readers, barriers = Readers(terms, moving), []
    choices = {x for x in ancestors(terms) if isinstance(x.op, IfElse)}
    always_run = set(ancestors(terms, choices))

    def build(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
        if not is_parameter_check(node.op):
            return _nan_on_failure(node, inputs) if node.outputs[0] in readers else None
        if node.inputs[1] not in readers:
            return None
        if node.out not in always_run:
            return _nan_on_failure(node, inputs)
        barriers.append(barrier(inputs[1]))
        return inputs[:1]

    return transform(terms, {}, build) + barriers


def _nan_on_failure(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
    """A check in a branch, a loop or a solver cannot be taken out, so it spoils its value."""
    op = node.op
    if is_parameter_check(op) and node.out.dtype in dtypes.FLOATS:
        return [switch(inputs[1].all(), inputs[0], math.nan).astype(node.out.dtype)]
    if isinstance(op, Scan | Ode | Solution):
        changes: dict[str, Any] = {"raises": False} if isinstance(op, Ode) else {}
        for name, graph in inner_graphs(op).items():
            changes[name] = Graph(graph.inputs, transform(graph.outputs, {}, _nan_on_failure))
        return dataclasses.replace(op, **changes).make_node(*inputs).outputs
    return None
