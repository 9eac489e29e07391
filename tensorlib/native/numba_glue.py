"""Glue between frames and Numba's arrays, with which native code calls users' Numba functions.

Both sides have a fixed number of arrays of fixed ranks, so their glue is generated as Python text.
That text holds only positions and dtypes.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from tensorlib.graph.basic import Apply, Variable
from tensorlib.native.interface import descriptions
from tensorlib.system import c_library

# Given only their names, LLVM could find those of another C library, with another heap.
_malloc = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(("malloc", c_library()))
_free = ctypes.CFUNCTYPE(None, ctypes.c_int64)(("free", c_library()))


@intrinsic
def _pointer(context: Any, address: Any) -> Any:
    """Convert an integer address to a pointer, in Numba code."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate


def places(variables: Sequence[Variable], first: int) -> list[tuple[int, Variable, int]]:
    """Each variable's position, itself, and the word at which it is described."""
    words = descriptions((x.ndim for x in variables), first)
    return [(at, x, words[at].start) for at, x in enumerate(variables)]


def dtype_text(x: Variable) -> str:
    return "np.bool_" if x.dtype == "bool" else f"np.{x.dtype}"


def copy_described(x: Variable, word: int) -> str:
    """An expression that copies the array described at `word`."""
    shape = "".join(f"words[{word + 1 + axis}], " for axis in range(x.ndim))
    return f"numba.carray(pointer(words[{word}]), ({shape}), {dtype_text(x)}).copy()"


def conform(name: str, x: Variable, error: str) -> list[str]:
    """Lines that make `name` a C-ordered array of the type of `x`, or run `error`."""
    wrong = [f"{name}.ndim != {x.ndim}"]
    wrong += (f"{name}.shape[{at}] != {n}" for at, n in enumerate(x.type.shape) if n is not None)
    convert = f"{name} = np.asarray({name}_given).astype({dtype_text(x)}).copy()"
    return [convert, *(f"if {test}: {error}" for test in wrong)]


def describe(name: str, x: Variable, word: int, address: str) -> list[str]:
    """Lines that write the address and the lengths of the array `name` from `word` on."""
    lengths = (f"words[{word + 1 + axis}] = {name}.shape[{axis}]" for axis in range(x.ndim))
    return [f"words[{word}] = {address}", *lengths]


def define(parameters: Sequence[str], lines: Sequence[str], **names: Any) -> Any:
    """Define a Python function from lines of text, with `names` as extra globals."""
    scope = {
        "np": np,
        "numba": numba,
        "pointer": _pointer,
        "malloc": _malloc,
        "free": _free,
        **names,
    }
    exec("\n    ".join([f"def glue({', '.join(parameters)}):", *lines]), scope)
    return scope["glue"]


def is_jit_enabled() -> bool:
    """False under `NUMBA_DISABLE_JIT`, with which a user asks for Numba code to run as Python."""
    return not numba.config.DISABLE_JIT  # type: ignore[attr-defined]


def native_entry_point(node: Apply, function: Callable[..., Any]) -> Any:
    """Compile a C function that runs a user's Numba `function`, as `callbacks` asks."""
    inputs = places(node.inputs, 0)
    outputs = places(node.outputs, sum(1 + x.ndim for x in node.inputs))
    arguments = ", ".join(copy_described(x, word) for _, x, word in inputs)
    results = ", ".join(f"y{at}_given" for at, _, _ in outputs)
    lines = ["try:", f"    {results} = function({arguments})", "except Exception:", "    return 1"]
    for at, x, _ in outputs:
        lines += conform(f"y{at}", x, "return 1")
    for at, x, word in outputs:
        lines += describe(f"y{at}", x, word, f"malloc(y{at}.nbytes + 1)")
        lines += [f"if words[{word}] == 0: return 1"]
        lines += [
            f"numba.carray(pointer(words[{word}]), y{at}.size, {dtype_text(x)})[:] = y{at}.ravel()"
        ]
    compiled = function if numba.extending.is_jitted(function) else numba.njit(function)
    glue = define(["words"], [*lines, "return 0"], function=compiled)
    return numba.cfunc(types.int64(types.CPointer(types.int64)))(glue)
