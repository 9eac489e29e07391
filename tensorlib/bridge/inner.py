"""Rules for PyTensor's ops that hold or stand for other graphs: batches, loops and xtensors."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import pytensor.tensor
from pytensor.compile import optdb
from pytensor.compile.builders import OpFromGraph as TheirOpFromGraph
from pytensor.graph import FunctionGraph
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.tensor.basic import AllocEmpty
from pytensor.tensor.subtensor import IncSubtensor
from pytensor.xtensor.basic import XOp

from tensorlib import tensor as pt
from tensorlib.bridge.foreign import detached, their_pullback
from tensorlib.bridge.translate import Site, Translator, inline, rule
from tensorlib.compile.builders import OpFromGraph
from tensorlib.conditional import ifelse
from tensorlib.graph.basic import Constant, Variable, as_variable, constant
from tensorlib.graph.replace import vectorize_graph
from tensorlib.graph.types import TensorType
from tensorlib.ops.scan import loop
from tensorlib.ops.shape import (
    DimShuffle,
    Length,
    broadcast,
    common_lengths,
    drop,
    expand,
    lengths,
    shuffle,
)
from tensorlib.tensor.shape import as_length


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
    return (
        [
            broadcast(y, [*batch, *lengths(y)[y.ndim - single.ndim :]])
            if y.ndim == single.ndim or y.broadcastable[:rank] != tuple(n == 1 for n in batch)
            else y
            for y, single in zip(vectorize_graph(singles, stacks), singles, strict=True)
        ]
        if stacks
        else [expand(y, range(rank)) for y in singles]
    )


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


@functools.cache
def _xtensor_lowering() -> Any:
    return optdb["lower_xtensor"].query(RewriteDatabaseQuery(include=["minimum_compile"]))


@rule("XOp")
def _xtensor(site: Site, *inputs: Any) -> list[Variable]:
    """PyTensor says what the op is in plain tensors. Node by node, its variables stay our keys."""
    node, originals = detached(site.node)
    graph = FunctionGraph(list(originals), node.outputs, clone=False)
    _xtensor_lowering().rewrite(graph)
    if any(isinstance(each.op, XOp) for each in graph.apply_nodes):
        raise NotImplementedError(f"PyTensor has no tensor operations for {site.op}.")
    return inline(graph, site.translator(list(originals.values())))


def _first_rows(site: Site, buffer: Any, count: int) -> list[Variable]:
    """The initial values of a recurrence, which PyTensor puts at the start of an empty buffer."""
    node = buffer.owner
    if node and isinstance(node.op, IncSubtensor) and node.op.set_instead_of_inc:
        whole, start = node.inputs[:2]
        is_empty = whole.owner and isinstance(whole.owner.op, AllocEmpty)
        if is_empty and start.type.ndim == whole.type.ndim:
            buffer = start
    rows = site.translator.one(buffer)
    return [rows[at] for at in range(count)]


def _head(x: Variable, count: Length) -> Variable:
    return x if isinstance(count, int) and count == x.type.shape[0] else x[:count]


def _joined(*pieces: Any) -> Variable:
    """Stacks, and lists of rows, one after another."""
    return pt.concatenate([as_variable(x) for x in pieces if isinstance(x, Variable) or x])


@rule("Scan")
def _scan(site: Site, steps: Variable, *inputs: Any) -> list[Variable]:
    """Each traced output is a window that slides along a buffer, and our loop carries its rows.

    A *tape* (PyTensor's mit-mot, which gradients use) is read and written anywhere in its window.
    A *recurrence* (mit-sot and sit-sot) reads earlier rows and writes the next.
    """
    op, node, info, count = site.op, site.node, site.op.info, as_length(steps)
    outer = site.translator
    reads, writes = info.mit_mot_in_slices, info.mit_mot_out_slices
    tapes, lags = (
        outer(op.outer_mitmot(node.inputs)),
        info.mit_sot_in_slices + info.sit_sot_in_slices,
    )
    lows = [min(0, *taps) for taps in reads]
    spans = [max(*r, *w) - low for r, w, low in zip(reads, writes, lows, strict=True)]
    buffers = [*op.outer_mitsot(node.inputs), *op.outer_sitsot(node.inputs)]
    pasts = [_first_rows(site, x, -min(taps)) for x, taps in zip(buffers, lags, strict=True)]
    groups = [[tape[at] for at in range(span)] for tape, span in zip(tapes, spans, strict=True)]
    groups += [*pasts, outer(op.outer_untraced_sit_sot(node.inputs))]
    sequences = outer(op.outer_seqs(node.inputs))
    sequences += [tape[span:] for tape, span in zip(tapes, spans, strict=True)]

    def regrouped(carries: list[Variable]) -> list[list[Variable]]:
        rest = iter(carries)
        return [list(itertools.islice(rest, len(group))) for group in groups]

    def step(carries: list[Variable], slices: list[Variable]) -> Any:
        *held, states = regrouped(carries)
        windows = [[*rows, x] for rows, x in zip(held, slices[info.n_seqs :], strict=False)]
        histories = held[len(tapes) :]
        arguments = [
            *slices[: info.n_seqs],
            *(
                w[tap - low]
                for w, taps, low in zip(windows, reads, lows, strict=True)
                for tap in taps
            ),
            *(rows[tap] for rows, taps in zip(histories, lags, strict=True) for tap in taps),
            *states,
            *outer(op.outer_non_seqs(node.inputs)),
        ]
        results = iter(inline(op.fgraph, arguments))
        for window, taps, low in zip(windows, writes, lows, strict=True):
            for tap in taps:
                window[tap - low] = next(results).astype(window[0].dtype)
        for rows in histories:
            rows.append(next(results).astype(rows[0].dtype))
        emitted = [*(window[0] for window in windows), *(rows[-1] for rows in histories)]
        emitted += itertools.islice(results, info.n_nit_sot)
        nexts = [x for rows in [*windows, *histories] for x in rows[1:]]
        nexts += itertools.islice(results, len(states))
        return nexts, [*emitted, *(flag.astype("bool") for flag in results)]

    starts = [x for group in groups for x in group]
    finals, stacks = loop(
        step, count, starts, [_head(x, count) for x in sequences], stops=info.as_while
    )
    *held, states = regrouped(finals)
    outputs = [
        _joined(stack, rows, tape[count + span :])
        for stack, rows, tape, span in zip(stacks, held, tapes, spans, strict=False)
    ]
    outputs += map(_joined, pasts, stacks[len(tapes) :])
    outputs += stacks[len(outputs) :][: info.n_nit_sot]
    return [*outputs, *states]
