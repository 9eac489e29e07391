"""`wrap_py`: a Python function of arrays as an operation."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tensorlib.graph.basic import Apply
from tensorlib.graph.op import Op
from tensorlib.graph.types import TensorType
from tensorlib.pickling import as_call

__all__ = ["as_op", "wrap_py"]

Types = TensorType | Sequence[TensorType]


class _FunctionOp(Op):
    def __init__(self, fn: Callable[..., Any], itypes: Types, otypes: Types) -> None:
        functools.update_wrapper(self, fn, updated=())
        self.fn, self.name = fn, getattr(fn, "__name__", type(fn).__name__)
        self.itypes, self.otypes = _types(itypes), _types(otypes)

    def __str__(self) -> str:
        return self.name

    def _pickled_form(self, name: str) -> Any:
        # As a decorator, the op has taken the name under which pickle would seek the function.
        if getattr(sys.modules.get(self.__module__), self.name, None) is self:
            return self.name
        return as_call(name, self.fn, self.itypes, self.otypes)

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        returned = self.fn(*inputs)
        results = returned if isinstance(returned, list | tuple) else [returned]
        if len(results) != len(output_storage):
            raise ValueError(
                f"{self} returned {len(results)} values, but has {len(output_storage)} otypes."
            )
        for cell, result in zip(output_storage, results, strict=True):
            cell[0] = result


def _types(given: Types) -> list[TensorType]:
    types = list(given) if isinstance(given, Sequence) else [given]
    if not all(isinstance(kind, TensorType) for kind in types):
        raise TypeError(f"wrap_py needs types, such as [tensor.dvector], not {given!r}.")
    return types


def wrap_py(
    itypes: Types, otypes: Types, infer_shape: Any = None
) -> Callable[[Callable[..., Any]], Op]:
    """Decorate a function from arrays of `itypes` to arrays of `otypes`, to use it in graphs.

    It runs in Python in every mode, and has no gradient. `infer_shape` has no effect.
    """
    return lambda fn: _FunctionOp(fn, itypes, otypes)


as_op = wrap_py
