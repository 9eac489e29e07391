"""`Collapsed`: a density's request with its sums shortened, and the data that this needs."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlib.collapse import rows
from tensorlib.collapse.rows import Data, is_costly
from tensorlib.collapse.summaries import Summary
from tensorlib.errors import CHECK_ERRORS, ParameterError, ShapeError, UnsuitedDataError
from tensorlib.graph.basic import Apply, Constant, Variable
from tensorlib.graph.op import Primitive
from tensorlib.graph.replace import transform
from tensorlib.graph.subgraph import Graph, merge_key
from tensorlib.graph.traversal import ancestors, toposort
from tensorlib.link.base import Failure
from tensorlib.ops import scalar as s
from tensorlib.ops.control import Check, IfElse
from tensorlib.ops.poles import MayBeInfinite, infinite_values
from tensorlib.ops.reduce import reduce
from tensorlib.ops.shape import Dim
from tensorlib.rewrite.request import CompileRequest
from tensorlib.rewrite.stabilize import Stabilizer

# The elements of a matrix need no indexing, so it takes this many to cost as much as a row.
_ELEMENTS_PER_ROW = 10


class Collapsed:
    """Chooses the rewrites that pay for the present `data`. They serve for later data too.

    Attributes:
        request: What to compile. Its last inputs are summaries, which `arguments` supplies.
        first_arguments: The present data and their summaries, which choosing has computed.
        notes: Sentences that say what was done.
    """

    def __init__(self, request: CompileRequest, data: Sequence[np.ndarray]) -> None:
        self.request, self.notes = request, list[str]()
        self._summaries = Graph(request.data, [])
        self.first_arguments = list(data)
        if not _may_gain(request, data):
            return
        from tensorlib.collapse.sums import Shortener  # Small models are spared its imports.

        shorten = Shortener(known := Data(dict(zip(request.data, data, strict=True))))
        stable = _merged(Stabilizer()(request.graph.outputs)[0], known)
        try:
            with np.errstate(all="ignore"):
                logp = shorten(stable)
            if logp is stable:
                return
            graph, summaries = _with_summaries_as_inputs(request.graph.inputs, logp, known)
            values = [np.asarray(known[x], order="C") for x in summaries]
        except CHECK_ERRORS as error:
            if not hasattr(error, "node"):
                raise
            return  # The plain code reports the fault when it is called, in the user's terms.
        self.request = dataclasses.replace(
            request, graph=graph, n_data=request.n_data + len(summaries)
        )
        self.notes = list(dict.fromkeys(shorten.notes))
        self._summaries = Graph(request.data, summaries)
        self.first_arguments += values

    def arguments(self, data: list[np.ndarray]) -> list[np.ndarray]:
        """Other `data`, and their summaries.

        It raises `Failure` for bad data, and `UnsuitedDataError` for any that need other rewrites.
        """
        try:
            return [*data, *(np.asarray(x, order="C") for x in self._summaries.evaluate(data))]
        except (*CHECK_ERRORS, ArithmeticError) as error:
            # The summary may be for a lazy branch that these data do not take.
            is_lazy = any(isinstance(x.op, IfElse) for x in ancestors(self.request.graph.outputs))
            if is_lazy or isinstance(error, ArithmeticError):
                raise UnsuitedDataError from error
            kind = ParameterError if isinstance(error, ParameterError) else ShapeError
            raise Failure(kind) from error


def _may_gain(request: CompileRequest, data: Sequence[np.ndarray]) -> bool:
    """A quick test, which spares small models the analysis: many rows, or a costly branch."""
    variables = list(ancestors(request.graph.outputs))
    arrays = [*data, *(x.data for x in variables if isinstance(x, Constant))]
    if any(max(x.shape, default=0) >= rows.FEWEST_ROWS for x in arrays):
        return True
    if any(x.size >= _ELEMENTS_PER_ROW * rows.FEWEST_ROWS for x in arrays):
        return True
    known = Data(dict(zip(request.data, data, strict=True)))
    return any(is_costly(x.op) and x.ndim and x not in known for x in variables) and any(
        x.op == s.switch and x not in known and all(y.ndim for y in x.args) and x.args[0] in known
        for x in variables
    )


def _merged(logp: Variable, data: Data) -> Variable:
    """The graph with equal nodes as one, and with one flag for each check."""
    nodes: dict[Any, Any] = {}

    def build(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
        if not isinstance(node.op, Primitive):
            return None
        inputs = [
            nodes.setdefault(merge_key(x), x) if isinstance(x, Constant) else x for x in inputs
        ]
        if isinstance(node.op, Check):
            inputs = [inputs[0], reduce("and_", inputs[1])]
        if (key := (node.op, *inputs)) not in nodes:
            is_same = inputs == node.inputs
            nodes[key] = node.outputs if is_same else node.op.rebuild_node(node, inputs)
        pairs = zip(node.outputs, nodes[key], strict=True)
        data.values.update((new, data.values[old]) for old, new in pairs if old in data.values)
        return nodes[key]

    return transform([logp], {}, build)[0]


def _with_summaries_as_inputs(
    inputs: Sequence[Variable], logp: Variable, data: Data
) -> tuple[Graph, list[Variable]]:
    """The graph of `logp` with a new input for each value made of summaries, and those values."""
    logp = _merged(logp, data)
    summarised, used = set[Variable](), [logp]
    for node in toposort([logp]):
        is_made = isinstance(node.op, Summary) or not summarised.isdisjoint(node.inputs)
        # A length stays in the graph, where the compiler can tell that it equals others.
        if is_made and node.outputs[0] in data and not isinstance(node.op, Dim):
            summarised.update(node.outputs)
        else:
            used += node.inputs
    proxies = {x: x.type(x.name) for x in dict.fromkeys(used) if x in summarised}
    # The gradient has to know of an infinity such as the logarithm of a dose of zero.
    infinite = {x for x in infinite_values(toposort(proxies)) if x.dtype.startswith("float")}
    marked = {x: MayBeInfinite()(new) if x in infinite else new for x, new in proxies.items()}
    return Graph([*inputs, *proxies.values()], transform([logp], marked)), list(proxies)
