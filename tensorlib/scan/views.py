"""The common kinds of loop. `options` are those of `scan`; `mode` and `name` have no effect."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

from tensorlib.graph.basic import Variable, as_variable
from tensorlib.graph.types import RandomGeneratorType
from tensorlib.scan.basic import scan

__all__ = ["filter", "foldl", "foldr", "map", "reduce"]

Step = Callable[..., Any]


def map(
    fn: Step,
    sequences: Any,
    non_sequences: Any = None,
    truncate_gradient: int = -1,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
    return_updates: bool = True,
    **options: Any,
) -> Any:
    """The stacked results of `fn` for each element of `sequences`."""
    options |= {"truncate_gradient": truncate_gradient, "go_backwards": go_backwards}
    return scan(fn, sequences, None, non_sequences, return_updates=return_updates, **options)


def filter(
    fn: Step,
    sequences: Any,
    non_sequences: Any = None,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
) -> Any:
    """The elements of `sequences` for which `fn` is true. It may give a flag for each sequence."""
    several = isinstance(sequences, list | tuple)
    xs = [as_variable(x) for x in (sequences if several else [sequences])]
    xs = [x[::-1] for x in xs] if go_backwards else xs
    masks, _ = scan(fn, xs, None, non_sequences, return_list=True)
    if len(masks) not in (1, len(xs)):
        raise ValueError(f"filter: fn gives {len(masks)} flags for {len(xs)} sequences.")
    kept = [x[mask.astype("bool")] for x, mask in zip(xs, cycle(masks))]
    return kept if several else kept[0]


def reduce(
    fn: Step,
    sequences: Any,
    outputs_info: Any,
    non_sequences: Any = None,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
    return_updates: bool = True,
    **options: Any,
) -> Any:
    """The last step of a `scan`."""
    options |= {"go_backwards": go_backwards, "return_updates": return_updates}
    result = scan(fn, sequences, outputs_info, non_sequences, **options)
    stacks, updates = result if return_updates else (result, None)
    last = [_last(x) for x in stacks] if isinstance(stacks, list) else _last(stacks)
    return (last, updates) if return_updates else last


def _last(stack: Variable | None) -> Variable | None:
    """A step may have no output, and a generator is not stacked."""
    return stack if stack is None or isinstance(stack.type, RandomGeneratorType) else stack[-1]


def foldl(
    fn: Step,
    sequences: Any,
    outputs_info: Any,
    non_sequences: Any = None,
    mode: Any = None,
    name: str | None = None,
    return_updates: bool = True,
    **options: Any,
) -> Any:
    """`reduce` from the first element to the last."""
    return reduce(
        fn, sequences, outputs_info, non_sequences, False, mode, name, return_updates, **options
    )


def foldr(
    fn: Step,
    sequences: Any,
    outputs_info: Any,
    non_sequences: Any = None,
    mode: Any = None,
    name: str | None = None,
    return_updates: bool = True,
    **options: Any,
) -> Any:
    """`reduce` from the last element to the first."""
    return reduce(
        fn, sequences, outputs_info, non_sequences, True, mode, name, return_updates, **options
    )
