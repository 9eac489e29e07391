"""Hints about the structure of tensors, which PyTensor's rewrites use and tensorlib's do not."""

from typing import Any

from tensorlib.graph.basic import Variable, as_variable

__all__ = ["assume"]


def assume(x: Any, *flags: bool | None, **assumptions: bool | None) -> Variable:
    """`x` itself. To exploit a structure, name it where it is used, as in `solve(assume_a=...)`."""
    return as_variable(x)
