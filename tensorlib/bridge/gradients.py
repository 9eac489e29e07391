"""PyTensor's own stabilising rewrites, for graphs that hold a gradient which PyTensor took.

tensorlib stabilises a formula before differentiating it. PyTensor differentiates it as written and
counts on rewrites of the result: the gradient of `log(sigmoid(z))` is `s * (1 - s) / s` until the
`s` cancels. Those rewrites take longer than all the rest of compiling, so other graphs skip them,
and only the ones about elementwise arithmetic are run.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import pytensor
from pytensor.compile import optdb
from pytensor.graph import FunctionGraph
from pytensor.graph.basic import Constant as TheirConstant
from pytensor.graph.rewriting.basic import (
    EquilibriumGraphRewriter,
    MergeOptimizer,
    PatternNodeRewriter,
    node_rewriter,
)
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.scalar import Mul, Second, Sub, Switch, TrueDiv
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.rewriting.basic import unconditional_constant_folding

from tensorlib.bridge.nested import all_nodes, rewrite_nested

_STAGES = ("canonicalize", "stabilize", "specialize")
_MODULES = {
    f"pytensor.tensor.rewriting.{name}" for name in ("basic", "elemwise", "math", "special")
}
# Words in the names of rewrites in those modules that only save work, as tensorlib's own do.
_SKIPPED = ("dot", "matmul", "usmm", "diag", "join", "split", "make_vector", "assert", "squaring")


def _is_seed(node: Any) -> bool:
    """Whether it is the `ones_like(cost)` from which `grad` starts."""
    if not isinstance(getattr(node.op, "scalar_op", None), Second) or node.outputs[0].type.ndim:
        return False
    return isinstance(value := node.inputs[1], TheirConstant) and value.data == 1


def _was_built_by_grad(node: Any) -> bool:
    """A pullback has no seed, but PyTensor records the calls that built each variable."""
    stacks = getattr(node.outputs[0].tag, "trace", ())
    return any(frame[0] == pytensor.gradient.__file__ for stack in stacks for frame in stack)


def _holds_gradient(outputs: Sequence[Any]) -> bool:
    return any(_is_seed(node) or _was_built_by_grad(node) for node in all_nodes(outputs))


@node_rewriter([Elemwise, DimShuffle])
def _fold_numbers(graph: Any, node: Any) -> Any:
    """Patterns need their numbers as constants. Work on arrays is left to compiled code."""
    shape = node.outputs[0].type.shape
    if None in shape or math.prod(shape) != 1:
        return None
    return unconditional_constant_folding.transform(graph, node)


def _unshuffled(x: Any) -> Any:
    while x.owner and isinstance(x.owner.op, DimShuffle):
        x = x.owner.inputs[0]
    return x


def _operands(x: Any, scalar_op: type) -> list[Any]:
    """The operands of `x`, if it is that elementwise function of them, apart from a transpose."""
    x = _unshuffled(x)
    matches = x.owner and isinstance(getattr(x.owner.op, "scalar_op", None), scalar_op)
    return x.owner.inputs if matches else []


def _is_eigenvalues(x: Any) -> bool:
    x = _unshuffled(x)
    if x.owner is None or x.index != 0 or len(x.owner.inputs) != 1:
        return False
    return type(getattr(x.owner.op, "core_op", x.owner.op)).__name__ == "Eigh"


def _is_inverse_gaps(x: Any) -> bool:
    """Whether it is `switch(eye, 0, 1 / (w[None, :] - w[:, None]))` for eigenvalues `w`."""
    for scalar_op in (Switch, TrueDiv):
        if not (operands := _operands(x, scalar_op)):
            return False
        x = operands[-1]
    pair = _operands(x, Sub)
    return bool(pair) and all(map(_is_eigenvalues, pair))


def _cancel_before_dividing_by_gaps(graph: Any) -> None:
    """The gradient of `eigh` divides a matrix by the gaps between eigenvalues, and later keeps only
    its skew part. For a smooth kernel the gaps are tiny, and the rounding of the rest swamps that.
    """
    for node in list(toposort(graph.outputs)):
        is_product = isinstance(getattr(node.op, "scalar_op", None), Mul) and len(node.inputs) == 2
        if is_product and _is_inverse_gaps(node.inputs[0]) and _was_built_by_grad(node):
            inverse_gaps, inner = node.inputs
            graph.replace(node.outputs[0], inverse_gaps * ((inner - inner.mT) / 2))


def _arithmetic_rewrites(stage: str) -> Iterator[Any]:
    everything = optdb[stage].query(RewriteDatabaseQuery(include=["fast_run"]))
    yield from (each for each in everything.global_rewriters if each.name == "local_second_sink")
    for rewrite in everything.get_node_rewriters():
        module = getattr(rewrite, "fn", rewrite).__module__
        is_arithmetic = isinstance(rewrite, PatternNodeRewriter) or module in _MODULES
        if is_arithmetic and not any(word in rewrite.name for word in _SKIPPED):
            yield rewrite


@functools.cache
def _rewriters() -> list[Any]:
    def until_settled(stage: str) -> Any:
        return EquilibriumGraphRewriter(
            [_fold_numbers, *dict.fromkeys(_arithmetic_rewrites(stage))],
            ignore_newtrees=optdb[stage].ignore_newtrees,
            max_use_ratio=pytensor.config.optdb__max_use_ratio,
            failure_callback=EquilibriumGraphRewriter.warn_inplace,
            cleanup_rewriters=[MergeOptimizer()],
        )

    lowering = optdb.query(RewriteDatabaseQuery(include=["lower_xtensor", "inline_ofg_expansion"]))
    return [lowering, MergeOptimizer(), *map(until_settled, _STAGES)]


def _rewrite(graph: Any) -> None:
    _cancel_before_dividing_by_gaps(graph)
    for rewriter in _rewriters():
        rewriter.rewrite(graph)


def with_stable_gradients(outputs: Sequence[Any]) -> Sequence[Any]:
    """PyTensor's `outputs` or, if they hold a gradient, a stabilised copy on the same inputs."""
    if not _holds_gradient(outputs):
        return outputs
    inputs = [x for x in graph_inputs(outputs) if not isinstance(x, TheirConstant)]
    graph = FunctionGraph(inputs, list(outputs), copy_inputs=False, copy_orphans=False)
    with pytensor.config.change_flags(traceback__limit=0):
        rewrite_nested(graph, _rewrite, lambda op: not hasattr(op, "build_inner_graph"))
    return graph.outputs
