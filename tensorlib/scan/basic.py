"""`scan`: taps, updates and early stops, as sugar over the carries and sequences of a `Scan`."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import SharedVariable, Variable, as_variable
from tensorlib.graph.replace import checked_replacements, stand_in, transform
from tensorlib.graph.traversal import ancestors, toposort
from tensorlib.graph.types import RandomGeneratorType, TensorType
from tensorlib.ops.composite import Identity, StopGradient
from tensorlib.ops.indexing import flip, window
from tensorlib.ops.scalar import maximum, minimum, switch
from tensorlib.ops.scan import loop
from tensorlib.ops.shape import Length, concat, iota, length, retype
from tensorlib.scan.utils import until
from tensorlib.tensor.arguments import require

__all__ = ["scan"]


def scan(
    fn: Callable[..., Any],
    sequences: Any = None,
    outputs_info: Any = None,
    non_sequences: Any = None,
    n_steps: Any = None,
    truncate_gradient: int = -1,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
    profile: Any = False,
    allow_gc: bool | None = None,
    strict: bool = False,
    return_list: bool = False,
    return_updates: bool = True,
) -> Any:
    """Loop over `fn`, and stack what it returns at each step.

    A loop is compiled with the function that holds it and may use any outer variable, so `mode`,
    `name`, `profile`, `allow_gc` and `strict` have no effect.

    Args:
        fn: Takes the sequences' elements, the earlier outputs and the non-sequences. Returns its
            outputs and then, if it has them, a dictionary of updates and an `until`.
        sequences: Tensors to step through, or `dict(input=x, taps=[-1, 0])` for several elements.
        outputs_info: For each output, its initial value, `None` if `fn` does not take it back, or
            `dict(initial=rows, taps=[-2, -1])` to take several earlier values. A generator is
            carried from step to step, and its result is its last state.
        non_sequences: Values that every step receives.
        n_steps: The number of steps; by default, as many as the shortest sequence allows.
        truncate_gradient: How many of the last steps gradients flow through; -1 is all of them.
        go_backwards: Whether to start from the sequences' ends.
        return_list: Whether a single output comes in a list too.
        return_updates: Whether to return `(outputs, updates)`, or the outputs alone.
    """
    if truncate_gradient < 1 and truncate_gradient != -1:
        raise ValueError(f"scan: truncate_gradient is -1 or positive, not {truncate_gradient}.")
    steps, rows = _aligned(_listed(sequences), n_steps, go_backwards)
    states = [_state(info) for info in _listed(outputs_info)]
    fixed = [x if x is None else as_variable(x) for x in _listed(non_sequences)]

    slices = [TensorType(x.dtype, x.type.shape[1:])(x.name and f"{x.name}[t]") for x in rows]
    past = [x for state in states if state for x in state.arguments()]
    begun = Identity()(steps).owner.serial
    outputs, updates, stop = _parsed(_call(fn, slices, past, fixed))
    if states and len(states) != len(outputs):
        raise ValueError(
            f"scan: the step returns {len(outputs)} outputs, but outputs_info has {len(states)} "
            "entries. Give it one for each output, with None for those that are not fed back."
        )
    if updates and not return_updates:
        raise ValueError(f"scan: the step updates {list(updates)}, so pass return_updates=True.")
    outer = {x for x in fixed if x is not None and x.owner}
    outer |= _earlier_draws([*outputs, *stop, *updates.values()], begun)
    implied = default_updates([*outputs, *stop], updates, outer)
    updates |= implied
    _warn_of_repeated_draws([*outputs, *stop], {*past, *updates}, begun)

    for position, state in enumerate(states):
        outputs[position] = state.conformed(outputs[position]) if state else outputs[position]
    if truncate_gradient != -1:
        if stop:
            raise ValueError(
                "scan: truncate_gradient counts steps from the end, which `until` leaves open: "
                "leave out one of them."
            )
        is_late = TensorType("bool", ())()
        slices, rows = [*slices, is_late], [*rows, iota(steps) >= steps - truncate_gradient]
        outputs = [_with_gradient_if(is_late, x) for x in outputs]
        updates = {x: _with_gradient_if(is_late, new) for x, new in updates.items()}
    fed_back = [(state, x) for state, x in zip(states, outputs, strict=False) if state]
    nexts = [state.advanced(x) for state, x in fed_back]
    stacked = [x for x in outputs if not _is_generator(x)]

    def step(carries: list[Variable], elements: list[Variable]) -> tuple[list[Variable], ...]:
        placeholders = [*(state.carry for state, _ in fed_back), *updates, *slices]
        replaced = {x: x for x in outer} | dict(zip(placeholders, carries + elements, strict=True))
        results = transform([*nexts, *updates.values(), *stacked, *stop], replaced)
        return results[: len(carries)], results[len(carries) :]

    starts = [*(state.start for state, _ in fed_back), *updates]
    finals, stacks = loop(step, steps, starts, rows, stops=bool(stop))
    last = dict(zip((x for _, x in fed_back), finals, strict=False))
    if lost := [x for x in outputs if _is_generator(x) and x not in last]:
        raise TypeError(f"scan: the generator {lost[0]} needs its first state in outputs_info.")
    remaining = iter(stacks)
    results = [last[x] if _is_generator(x) else next(remaining) for x in outputs]

    updates = dict(zip(updates, finals[len(fed_back) :], strict=True))
    for variable, new in implied.items():
        if new.owner and new.owner.serial > begun:  # Built in the step, it means nothing outside.
            variable.default_update = updates[variable]  # type: ignore[attr-defined]
    result = results if return_list or len(results) > 1 else next(iter(results), None)
    return (result, updates) if return_updates else result


def _listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _call(fn: Callable[..., Any], slices: list[Any], past: list[Any], fixed: list[Any]) -> Any:
    try:
        return fn(*slices, *past, *fixed)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:  # It came from inside the step.
            raise
        raise TypeError(
            f"scan passes the step {len(slices)} elements of sequences, then {len(past)} earlier "
            f"outputs, then {len(fixed)} non-sequences, but {error}."
        ) from None


def _is_generator(x: Variable) -> bool:
    return isinstance(x.type, RandomGeneratorType)


def _with_gradient_if(flag: Variable, x: Variable) -> Variable:
    return switch(flag, x, StopGradient()(x)) if x.dtype in dtypes.INEXACT else x


def _taps(spec: Mapping[str, Any], default: int) -> list[int]:
    return [int(tap) for tap in _listed(spec.get("taps"))] or [default]


def _aligned(
    sequences: list[Any], n_steps: Any, go_backwards: bool
) -> tuple[Length, list[Variable]]:
    """The number of steps, and a sequence of just that length for each tap."""
    views = []
    for spec in sequences:
        x, taps = (spec["input"], _taps(spec, 0)) if isinstance(spec, Mapping) else (spec, [0])
        x = as_variable(x)
        if not x.ndim:
            raise TypeError(f"scan: the sequence {x} is a scalar; pass it in non_sequences.")
        earliest, latest = min(0, *taps), max(0, *taps)
        count = length(x, 0)
        if latest > earliest:
            count = maximum(count - (latest - earliest), 0)
        for tap in taps:
            view = window(x, 0, tap - earliest, count) if latest > earliest else x
            views.append(flip(view, 0) if go_backwards else view)
    available = [length(x, 0) for x in views]

    if n_steps is None:
        if not views:
            raise ValueError("scan: give sequences or n_steps, so that the loop has an end.")
        steps = functools.reduce(minimum, available)
    else:
        steps = as_variable(n_steps)
        if steps.ndim or steps.dtype not in dtypes.INTEGERS:
            raise TypeError(f"scan: n_steps must be an integer scalar, not {steps}: {steps.type}.")
        steps = steps.astype("int64")
        message = "scan: n_steps is {}, but cannot be negative."
        steps = require(steps, steps >= 0, ValueError, message, steps)
        for count in available:
            message = "scan: n_steps is {}, but a sequence has elements for only {}."
            steps = require(steps, steps <= count, ValueError, message, steps, count)
    whole = n_steps is None and len(views) == 1
    return steps, views if whole else [window(x, 0, 0, steps) for x in views]


class _State(NamedTuple):
    """An output that is fed back. With `taps`, the carry holds the last few values as its rows."""

    start: Variable
    carry: Variable
    taps: Sequence[int]

    def arguments(self) -> list[Variable]:
        return [self.carry[tap] for tap in self.taps] or [self.carry]

    def conformed(self, new: Variable) -> Variable:
        """A step's output, in the type of the initial value."""
        old = self.arguments()[0]
        if not (np.can_cast(new.dtype, old.dtype) and old.type.admits(new.type.shape)):
            raise TypeError(
                f"scan: the initial value {self.start} is {old.type}, but a step makes it "
                f"{new.type}. Give it the dtype and shape that the steps produce: 0.0, say, not 0."
            )
        return stand_in(new.astype(old.dtype), old)

    def advanced(self, new: Variable) -> Variable:
        return concat([self.carry[1:], new[None]], 0) if self.taps else new


def _state(info: Any) -> _State | None:
    initial, taps = (
        (info.get("initial"), _taps(info, -1)) if isinstance(info, Mapping) else (info, [-1])
    )
    if initial is None:
        if isinstance(info, Mapping) and info.get("taps"):
            raise ValueError(f"scan: an output with taps {taps} needs an initial value.")
        return None
    start = as_variable(initial)
    if taps == [-1]:
        return _State(start, start.type(start.name), ())
    if max(taps) >= 0:
        raise ValueError(f"scan: an output's taps look back, so they are negative, unlike {taps}.")
    depth = -min(taps)
    if not start.ndim or start.type.shape[0] in range(depth):
        raise ShapeError(
            f"scan: taps {taps} need {depth} initial rows, but {start} has shape "
            f"{start.type.shape}."
        )
    rows = retype(start[:depth], (depth, *start.type.shape[1:]))
    return _State(rows, rows.type(start.name), taps)


def _is_updates(item: Any) -> bool:
    """Whether `item` is a dictionary of updates, or a list of pairs that stands for one."""
    return isinstance(item, Mapping) or (
        isinstance(item, list | tuple)
        and len(item) > 0
        and all(
            isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], Variable)
            for pair in item
        )
        and all(isinstance(target, SharedVariable) for target, _ in item)
    )


def _parsed(returned: Any) -> tuple[list[Variable], dict[Variable, Variable], list[Variable]]:
    """A step's outputs, its updates, and a list of its stopping condition if it has one."""
    items = [returned] if _is_updates(returned) else _listed(returned)
    stop = [items.pop().condition] if items and isinstance(items[-1], until) else []
    updates = {x: new for item in filter(_is_updates, items) for x, new in dict(item).items()}
    outputs = [x for item in items if not _is_updates(item) for x in _listed(item)]
    if any(isinstance(x, until) for x in outputs):
        raise ValueError("scan: `until` must be the last thing that the step returns.")
    if not (outputs or updates):
        raise ValueError("scan: the step returns neither outputs nor updates.")
    for target in updates:
        if not isinstance(target, SharedVariable):
            raise TypeError(f"scan: only shared variables can be updated, and {target} is not one.")
    return list(map(as_variable, outputs)), checked_replacements(updates), stop


def _earlier_draws(outputs: list[Variable], serial: int) -> set[Variable]:
    """The values drawn by nodes older than `serial`. Each stays one value through all the steps."""
    return {
        x
        for x in ancestors(outputs)
        if x.owner and x.owner.serial < serial
        if any(map(_is_generator, x.args)) and not _is_generator(x)
    }


def _warn_of_repeated_draws(outputs: list[Variable], carried: set[Variable], serial: int) -> None:
    """A generator that the step takes from outside, and that nothing advances, stands still."""
    for node in toposort(outputs, skip=lambda node: node.serial < serial):
        for x in filter(_is_generator, node.inputs):
            if x not in carried and not (x.owner and x.owner.serial > serial):
                warnings.warn_explicit(
                    f"scan: {node.op} uses the same random numbers at every step. Draw from a "
                    "RandomStream, or return the next generator as an output or an update.",
                    UserWarning,
                    *node.origin,
                )


def default_updates(
    outputs: list[Variable], updates: Mapping[Variable, Variable], outer: set[Variable]
) -> dict[Variable, Variable]:
    """The default updates of the shared variables that a step reads and does not itself update."""
    found: dict[Variable, Variable] = {}
    pending = [*outputs, *updates.values()]
    while pending:
        fresh = {
            x: x.default_update
            for x in ancestors(pending, blockers=outer)
            if isinstance(x, SharedVariable) and x.default_update is not None
            if x not in found and x not in updates
        }
        found |= checked_replacements(fresh.items())
        pending = [found[x] for x in fresh]
    return found
