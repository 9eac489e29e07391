"""Checkpointing: a loop whose gradient recomputes most states instead of storing them."""

from collections.abc import Callable
from typing import Any

from tensorlib.graph.basic import Apply, Variable
from tensorlib.ops.indexing import window
from tensorlib.ops.scalar import maximum, minimum
from tensorlib.ops.scan import Scan, loop
from tensorlib.ops.shape import Length, Reshape, concat, iota, lengths
from tensorlib.scan.basic import scan
from tensorlib.tensor.arguments import require
from tensorlib.tensor.shape import as_length

__all__ = ["scan_checkpoints"]


def scan_checkpoints(
    fn: Callable[..., Any],
    sequences: Any = None,
    outputs_info: Any = None,
    non_sequences: Any = None,
    name: str | None = "checkpointscan_fn",
    n_steps: Any = None,
    save_every_N: Any = 10,
    padding: bool = True,
    return_updates: bool = True,
) -> Any:
    """`scan`, whose results have only every `save_every_N`-th step and the last one.

    Its gradient runs the steps again, and so keeps `n_steps / save_every_N + save_every_N` states
    in place of all. Any number of steps works unpadded, so `padding`, like `name`, has no effect.
    """
    every = as_length(save_every_N)
    message = "scan_checkpoints: save_every_N is {}, but must be at least 1."
    every = require(every, every > 0, ValueError, message, every)
    options = {"n_steps": n_steps, "return_list": True, "return_updates": True}
    outputs, updates = scan(fn, sequences, outputs_info, non_sequences, **options)
    node = next(x.owner for x in [*outputs, *updates.values()])
    if node.op.stops:
        raise ValueError("scan_checkpoints cannot stop early: leave out `until`, or use scan.")

    nested = dict(zip(node.outputs, _in_stretches(node, node.op, every), strict=True))
    for variable, new in updates.items():
        if variable.default_update is new:
            variable.default_update = nested[new]
    results = [nested[x] for x in outputs]
    result = results if len(results) > 1 else next(iter(results), None)
    updates = {x: nested[new] for x, new in updates.items()}
    if not return_updates and any(x.default_update is None for x in updates):
        raise ValueError(
            f"scan_checkpoints: the step updates {list(updates)}, so pass return_updates=True."
        )
    return (result, updates) if return_updates else result


def _in_stretches(node: Apply, op: Scan, every: Length) -> list[Variable]:
    """The outputs of a loop, from a loop over its whole stretches and then the last stretch."""
    steps, (starts, sequences, constants) = node.inputs[0], op.split(node.inputs[1:])
    count = maximum(steps - 1, 0) // every
    done = count * every

    def stretch(carries: list[Variable], rows: list[Variable], length: Length = every) -> Any:
        results = op(length, *carries, *rows, *constants, return_list=True)
        last = iota(minimum(length, 1)) - 1  # A slice would be a view, which keeps all the steps.
        return results[: op.n_carries], [stack[last] for stack in results[op.n_carries :]]

    whole = [Reshape()(window(x, 0, 0, done), count, every, *lengths(x)[1:]) for x in sequences]
    carries, saved = loop(stretch, count, starts, whole)
    rest = [window(x, 0, done, steps - done) for x in sequences]
    finals, lasts = stretch(carries, rest, steps - done)
    pairs = zip(saved, lasts, strict=True)
    return finals + [concat([Reshape()(x, count, *lengths(y)[1:]), y], 0) for x, y in pairs]
