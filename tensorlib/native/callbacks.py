"""Calls from compiled code to a user's own op.

The code passes the address of a row of words: each input's address and lengths, and then room for
each output's. The callee leaves each output in memory from `malloc`, which the caller frees.
"""

import ctypes
import functools
import math
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlib.graph.basic import Apply
from tensorlib.native.interface import descriptions
from tensorlib.native.symbols import address
from tensorlib.system import c_library

# A `PYFUNCTYPE` keeps the GIL, which takes longer to give up than this takes to run.
_malloc = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("malloc", c_library()))
_pending = threading.local()

# NumPy's C API fixes an array's data pointer right behind the object header. Reading it there
# takes a fifth of the time of `array.ctypes.data`, which is felt in a small call.
_DATA_OFFSET = object.__basicsize__
_word_at = ctypes.c_int64.from_address
# Each thread's arrays stay in place from call to call, so a set of views is kept for this many.
_KEPT_VIEWS = 64


class CallbackFailed(Exception):
    """A user's op raised. If it ran in Python, `take_error` has the exception."""


def take_error() -> BaseException | None:
    """Return and forget the exception that a user's op last raised in this thread."""
    return vars(_pending).pop("error", None)


def data_address(array: np.ndarray) -> int:
    """The address of an array's first element."""
    return _word_at(id(array) + _DATA_OFFSET).value


def view(start: int, dtype: str, shape: Sequence[int]) -> np.ndarray:
    """The array at an address, without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory: Any = (ctypes.c_char * size).from_address(start) if size else None
    return np.ndarray(shape, dtype, memory)


def _evaluate(
    node: Apply, function: Callable[..., Any] | None, inputs: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Run a node in Python: by its `perform`, or by its Numba `function` where the JIT is off."""
    if function is None:
        return node.op.evaluate_node(node, inputs)
    returned = function(*(x.copy() for x in inputs))
    results = returned if len(node.outputs) > 1 else [returned]
    pairs = zip(node.outputs, results, strict=True)
    return [x.type.filter(result, allow_downcast=True) for x, result in pairs]


def entry_point(node: Apply) -> int:
    """The address of the function that runs `node`. It lives as long as the node does."""
    function = node.op.numba_function(node)
    if function is not None:
        from tensorlib.native import numba_glue  # Numba is slow to import.

        if numba_glue.is_jit_enabled():
            compiled = vars(node)["entry_point"] = numba_glue.native_entry_point(node, function)
            return compiled.address
    places = descriptions(x.ndim for x in node.inputs)
    given, made = (
        struct.Struct(f"{sum(1 + x.ndim for x in part)}q") for part in (node.inputs, node.outputs)
    )
    row_at = (ctypes.c_char * (given.size + made.size)).from_address

    @functools.lru_cache(_KEPT_VIEWS)
    def inputs(words: tuple[int, ...]) -> list[np.ndarray]:
        pairs = zip(node.inputs, places, strict=True)
        return [view(words[at][0], x.dtype, words[at][1:]) for x, at in pairs]

    @ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
    def call(start: int) -> int:
        try:
            row = row_at(start)
            words: list[int] = []
            for result in _evaluate(node, function, inputs(given.unpack_from(row))):
                if not (memory := _malloc(result.nbytes + 1)):
                    raise MemoryError(f"There is no room for the result of {node.op}.")
                ctypes.memmove(memory, data_address(result), result.nbytes)
                words += memory, *result.shape
            made.pack_into(row, given.size, *words)
        except BaseException as error:  # Nothing can be raised through C.
            _pending.error = error
            return 1
        return 0

    vars(node)["entry_point"] = call
    return address(call)
