"""The common kinds of loop. `options` are those of `scan`."""

from collections.abc import Callable
from typing import Any

from tensorlib.scan.basic import scan

__all__ = ["foldl", "foldr", "map", "reduce"]

Step = Callable[..., Any]


def map(fn: Step, sequences: Any, non_sequences: Any = None, **options: Any) -> Any:
    """The stacked results of `fn` for each element of `sequences`."""
    return scan(fn, sequences, None, non_sequences, **options)


def reduce(
    fn: Step,
    sequences: Any,
    outputs_info: Any,
    non_sequences: Any = None,
    go_backwards: bool = False,
    *,
    return_updates: bool = True,
    **options: Any,
) -> Any:
    """The last step of a `scan`."""
    options |= {"go_backwards": go_backwards, "return_updates": return_updates}
    result = scan(fn, sequences, outputs_info, non_sequences, **options)
    stacks, updates = result if return_updates else (result, None)
    last = [x[-1] for x in stacks] if isinstance(stacks, list) else stacks[-1]
    return (last, updates) if return_updates else last


def foldl(
    fn: Step, sequences: Any, outputs_info: Any, non_sequences: Any = None, **options: Any
) -> Any:
    """`reduce` from the first element to the last."""
    return reduce(fn, sequences, outputs_info, non_sequences, False, **options)


def foldr(
    fn: Step, sequences: Any, outputs_info: Any, non_sequences: Any = None, **options: Any
) -> Any:
    """`reduce` from the last element to the first."""
    return reduce(fn, sequences, outputs_info, non_sequences, True, **options)
