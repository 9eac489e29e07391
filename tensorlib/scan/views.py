"""The common kinds of loop. `options` are those of `scan`."""

from collections.abc import Callable
from typing import Any

from tensorlib.graph.basic import Variable
from tensorlib.graph.types import RandomGeneratorType
from tensorlib.scan.basic import scan

__all__ = ["foldl", "foldr", "map", "reduce"]

Step = Callable[..., Any]


def map(
    fn: Step,
    sequences: Any,
    non_sequences: Any = None,
    truncate_gradient: int = -1,
    go_backwards: bool = False,
    **options: Any,
) -> Any:
    """The stacked results of `fn` for each element of `sequences`."""
    return scan(
        fn, sequences, None, non_sequences, None, truncate_gradient, go_backwards, **options
    )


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
    last = [_last(x) for x in stacks] if isinstance(stacks, list) else _last(stacks)
    return (last, updates) if return_updates else last


def _last(stack: Variable | None) -> Variable | None:
    """A step may have no output, and a generator is not stacked."""
    return stack if stack is None or isinstance(stack.type, RandomGeneratorType) else stack[-1]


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
