"""The rule for PyTensor's `Scan`."""

import itertools
from typing import Any

from pytensor.tensor.basic import AllocEmpty
from pytensor.tensor.subtensor import IncSubtensor

from tensorlib import tensor as pt
from tensorlib.bridge.translate import Site, inline, rule
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.ops.scan import loop
from tensorlib.ops.shape import Length, full, length, lengths
from tensorlib.tensor.shape import as_length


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


def _padded(stack: Variable, rows: Variable) -> Variable:
    """A truncated gradient runs for fewer steps than its output has rows, and leaves zeros."""
    missing = as_length(rows) - length(stack, 0)
    return _joined(stack, full([missing, *lengths(stack)[1:]], 0, stack.dtype))


@rule("Scan")
def _scan(site: Site, steps: Variable, *inputs: Any) -> list[Variable]:
    """Each traced output is a window that slides along a buffer, and our loop carries its rows.

    A *tape* (PyTensor's mit-mot, which gradients use) is read and written anywhere in its window.
    A *recurrence* (mit-sot and sit-sot) reads earlier rows and writes the next.
    """
    op, node, info, count = site.op, site.node, site.op.info, as_length(steps)
    outer = site.translator
    reads, writes = info.mit_mot_in_slices, info.mit_mot_out_slices
    tapes = outer(op.outer_mitmot(node.inputs))
    lags = info.mit_sot_in_slices + info.sit_sot_in_slices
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
    mapped = zip(stacks[len(outputs) :], op.outer_nitsot(node.inputs), strict=False)
    outputs += (
        stack if info.as_while or rows is node.inputs[0] else _padded(stack, outer.one(rows))
        for stack, rows in mapped
    )
    return [*outputs, *states]
