"""Rules for PyTensor's ops that hold or stand for other graphs: batches, branches, xtensors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import pytensor.tensor
from pytensor.compile import optdb
from pytensor.compile.builders import OpFromGraph as TheirOpFromGraph
from pytensor.graph import FunctionGraph
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.xtensor.basic import XOp

from tensorlib.bridge.foreign import detached, their_pullback
from tensorlib.bridge.translate import RULES, Rule, Site, Translator, inline, look_up, rule
from tensorlib.compile.builders import OpFromGraph
from tensorlib.conditional import ifelse
from tensorlib.graph.basic import Constant, Variable, constant
from tensorlib.graph.replace import vectorize_graph
from tensorlib.graph.types import TensorType
from tensorlib.ops.elemwise import cast
from tensorlib.ops.shape import (
    DimShuffle,
    broadcast,
    common_lengths,
    concat,
    drop,
    expand,
    length,
    lengths,
    shuffle,
)


def batched(
    build: Callable[[list[Variable]], list[Variable]],
    inputs: Sequence[Variable],
    cores: Sequence[int],
) -> list[Variable]:
    """`build`, applied to the last `cores` axes of inputs that have equally many before those."""
    rank = inputs[0].ndim - cores[0]
    members, stacks = [], {}
    for x in inputs:
        if x.type.shape[:rank] == (1,) * rank:
            members.append(_only_member(x, rank))
        else:
            members.append(TensorType(x.dtype, x.type.shape[rank:])(x.name))
            stacks[members[-1]] = x
    singles, batch = build(members), common_lengths(inputs, rank)
    if not stacks:
        return [expand(y, range(rank)) for y in singles]
    # An output lacks the batch axes of the inputs that it does not depend on.
    return [
        broadcast(y, [*batch, *lengths(y)[y.ndim - single.ndim :]])
        if y.ndim == single.ndim or y.broadcastable[:rank] != tuple(n == 1 for n in batch)
        else y
        for y, single in zip(vectorize_graph(singles, stacks), singles, strict=True)
    ]


def _only_member(x: Variable, rank: int) -> Variable:
    if isinstance(x, Constant):
        return constant(x.data.reshape(x.data.shape[rank:]))
    if isinstance(x.op, DimShuffle):
        return shuffle(x.args[0], x.op.sources(x.args[0].ndim)[rank:])
    return drop(x, range(rank))


@rule("Blockwise")
def _blockwise(site: Site, *inputs: Variable) -> list[Variable]:
    def build(members: list[Variable]) -> list[Variable]:
        theirs = [pytensor.tensor.tensor(dtype=x.dtype, shape=x.type.shape) for x in members]
        outputs = site.op.core_op.make_node(*theirs).outputs
        return Translator(zip(theirs, members, strict=True))(outputs)

    return batched(build, inputs, [len(axes) for axes in site.op.inputs_sig])


@rule("OpFromGraph")
def _op_from_graph(site: Site, *inputs: Any) -> list[Variable]:
    op = site.op
    if op.pullback_overrides is None and type(op).pullback is TheirOpFromGraph.pullback:
        return inline(op.fgraph, inputs)
    proxies = [None if x is None else x.type(x.name) for x in inputs]
    wrapped = OpFromGraph(
        [x for x in proxies if x is not None],
        inline(op.fgraph, proxies),
        pullback=functools.partial(their_pullback, detached(site.node)[0]),
        name=op.name,
    )
    return wrapped(*(x for x in inputs if x is not None), return_list=True)


@rule("IfElse")
def _ifelse(site: Site, flag: Variable, *values: Variable) -> list[Variable]:
    thens, elses = list(values[: site.op.n_outs]), list(values[site.op.n_outs :])
    if flag.known is not None:
        return thens if flag.known else elses
    return ifelse(flag, thens, elses)


def _aligned(site: Site, inputs: Sequence[Variable]) -> list[Variable]:
    """`inputs` with the dims of the node's output, where those that one lacks have length 1."""
    wanted = site.node.outputs[0].type.dims
    return [
        shuffle(x, [old.type.dims.index(dim) if dim in old.type.dims else None for dim in wanted])
        for x, old in zip(inputs, site.node.inputs, strict=True)
    ]


def _elementwise(site: Site, *inputs: Variable) -> Any:
    return RULES["Elemwise"](site, *_aligned(site, inputs))


def _concatenate(site: Site, *inputs: Variable) -> Variable:
    pieces, axis = _aligned(site, inputs), site.node.outputs[0].type.dims.index(site.op.dim)
    sizes = common_lengths(pieces, pieces[0].ndim)

    def widened(x: Variable) -> Variable:
        return broadcast(cast(x, site.dtype), [*sizes[:axis], length(x, axis), *sizes[axis + 1 :]])

    return concat([*map(widened, pieces)], axis)


# PyTensor can lower these xtensor ops too, but that takes most of the time of translating a model.
_DIRECT: dict[str, Rule] = {
    "XElemwise": _elementwise,
    "Transpose": lambda site, x: _aligned(site, [x]),
    "Concat": _concatenate,
}


@functools.cache
def _xtensor_lowering() -> Any:
    return optdb["lower_xtensor"].query(RewriteDatabaseQuery(include=["minimum_compile"]))


@rule("XOp")
def _xtensor(site: Site, *inputs: Any) -> Any:
    """PyTensor says what the op is in plain tensors. Node by node, its variables stay our keys."""
    direct = look_up(_DIRECT, site.op)
    if direct and (results := direct(site, *inputs)) is not NotImplemented:
        return results
    node, originals = detached(site.node)
    graph = FunctionGraph(list(originals), node.outputs, clone=False)
    _xtensor_lowering().rewrite(graph)
    if any(isinstance(each.op, XOp) for each in graph.apply_nodes):
        raise NotImplementedError(f"PyTensor has no tensor operations for {site.op}.")
    return inline(graph, site.translator(list(originals.values())))
