"""Functions that transform functions."""

import functools
import re
from collections.abc import Callable
from typing import Any

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.graph.replace import vectorize_graph
from tensorlib.ops.shape import broadcast, lengths
from tensorlib.tensor.shape import broadcast_shape

__all__ = ["vectorize"]

_AXES = r"\((?:\w+(?:,\w+)*)?\)"
_SIGNATURE = re.compile(rf"({_AXES}(?:,{_AXES})*)->({_AXES}(?:,{_AXES})*)")


def _core_ranks(signature: str) -> list[list[int]]:
    """How many core axes each input has, and each output."""
    match = _SIGNATURE.fullmatch(signature.replace(" ", ""))
    if not match:
        raise ValueError(f"A signature looks like '(m,n),(n)->(m)', not {signature!r}.")
    return [
        [len(re.findall(r"\w+", axes)) for axes in re.findall(_AXES, side)]
        for side in match.groups()
    ]


def vectorize(func: Callable[..., Any], signature: str | None = None) -> Callable[..., Any]:
    """`func` applied over the leading axes of its arguments, which broadcast.

    `signature`, such as "(m,n),(n)->(m)", gives the axes that `func` itself sees: by default none.
    """
    ranks_in, ranks_out = _core_ranks(signature) if signature else (None, None)

    @functools.wraps(func)
    def vectorized(*args: Any) -> Any:
        xs = [*map(as_variable, args)]
        ranks = ranks_in or [0] * len(xs)
        if len(ranks) != len(xs) or any(x.ndim < n for x, n in zip(xs, ranks, strict=True)):
            shapes = [x.type.shape for x in xs]
            raise ShapeError(f"{xs}, of shapes {shapes}, do not fit the signature {signature}.")
        leads = [x.ndim - rank for x, rank in zip(xs, ranks, strict=True)]
        pairs = list(zip(xs, leads, strict=True))
        cores = [x.type.clone(shape=x.type.shape[lead:])(x.name) for x, lead in pairs]
        result = func(*cores)
        several = isinstance(result, list | tuple)
        outputs: list[Variable] = [*map(as_variable, result if several else [result])]
        if ranks_out and ranks_out != [output.ndim for output in outputs]:
            raise ShapeError(f"The results {outputs} do not fit the signature {signature}.")
        batch = broadcast_shape(*(lengths(x)[:lead] for x, lead in pairs), arrays_are_shapes=True)
        batched = vectorize_graph(outputs, dict(zip(cores, xs, strict=True)))
        whole = [
            broadcast(new, [*batch, *lengths(new)[new.ndim - old.ndim :]])
            for old, new in zip(outputs, batched, strict=True)
        ]
        return whole if several else whole[0]

    return vectorized
