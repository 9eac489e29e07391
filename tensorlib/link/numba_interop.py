"""Calls between tensorlib's code and Numba's: `jit_fn` for `njit` callers, and users' Numba ops.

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
from tensorlib.link.base import Failure
from tensorlib.link.native import NativeExecutable
from tensorlib.native.interface import descriptions

_CHECK_FAILED = "A check failed inside jit_fn. Call the function itself to see which."
_malloc = types.ExternalFunction("malloc", types.intp(types.intp))
_free = types.ExternalFunction("free", types.void(types.intp))


@intrinsic
def _pointer(context: Any, address: Any) -> Any:
    """Convert an integer address to a pointer, in Numba code."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate


def _places(variables: Sequence[Variable], first: int) -> list[tuple[int, Variable, int]]:
    """Each variable's position, itself, and the word at which it is described."""
    words = descriptions((x.ndim for x in variables), first)
    return [(at, x, words[at].start) for at, x in enumerate(variables)]


def _dtype(x: Variable) -> str:
    return "np.bool_" if x.dtype == "bool" else f"np.{x.dtype}"


def _copy_described(x: Variable, word: int) -> str:
    """An expression that copies the array described at `word`."""
    shape = "".join(f"words[{word + 1 + axis}], " for axis in range(x.ndim))
    return f"numba.carray(pointer(words[{word}]), ({shape}), {_dtype(x)}).copy()"


def _conform(name: str, x: Variable, error: str) -> list[str]:
    """Lines that make `name` a C-ordered array of the type of `x`, or run `error`."""
    wrong = [f"{name}.ndim != {x.ndim}"]
    wrong += (f"{name}.shape[{at}] != {n}" for at, n in enumerate(x.type.shape) if n is not None)
    convert = f"{name} = np.asarray({name}_given).astype({_dtype(x)}).copy()"
    return [convert, *(f"if {test}: {error}" for test in wrong)]


def _describe(name: str, x: Variable, word: int, address: str) -> list[str]:
    """Lines that write the address and the lengths of the array `name` from `word` on."""
    lengths = (f"words[{word + 1 + axis}] = {name}.shape[{axis}]" for axis in range(x.ndim))
    return [f"words[{word}] = {address}", *lengths]


def _define(parameters: Sequence[str], lines: Sequence[str], **names: Any) -> Any:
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


def _without_jit(executable: NativeExecutable) -> Callable[..., Any]:
    """A plain Python function that behaves like `dispatcher`'s."""

    def call(*arguments: Any) -> tuple[np.ndarray, ...]:
        pairs = zip(executable.request.graph.inputs, arguments, strict=True)
        # Copies, because the executable takes data that are the same object to be unchanged.
        arrays = [x.type.filter(np.array(given, x.dtype)) for x, given in pairs]
        try:
            return tuple(executable(arrays))
        except Failure as failure:
            raise failure.error(_CHECK_FAILED) from None

    return call


def dispatcher(executable: NativeExecutable) -> Callable[..., Any]:
    """Make a Numba function that runs the code. Each call has its own frame, for threads."""
    if not is_jit_enabled():
        return _without_jit(executable)
    graph = executable.request.graph
    inputs, lines = _places(graph.inputs, 1), ["words = template.copy()"]
    for at, x, word in inputs:
        lines += _conform(
            f"x{at}", x, f"raise TypeError('Argument {at} must have shape {x.type.shape}.')"
        )
        lines += _describe(f"x{at}", x, word, f"x{at}.ctypes.data")
    # Using the arguments after the call keeps Numba from freeing them before it.
    lines += ["status = run(words.ctypes.data)", "if status == 0:"]
    outputs = _places(graph.outputs, 1 + sum(1 + x.ndim for x in graph.inputs))
    lines += [
        f"    results = ({''.join(f'{_copy_described(x, word)}, ' for _, x, word in outputs)})"
    ]
    lines += [f"keep(({''.join(f'x{at}, ' for at, _, _ in inputs)}words))"]
    lines += ["for slot in slots: free(words[slot])"]
    errors = {
        f"error{status}": error for status, error in enumerate(executable.interface.frame.errors, 1)
    }
    lines += (f"if status == {name[5:]}: raise {name}(failed)" for name in errors)
    glue = _define(
        [f"x{at}_given" for at, _, _ in inputs],
        [*lines, "return results"],
        template=executable.template,
        slots=np.array(executable.interface.frame.slots, "int64"),
        run=ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(executable.address_of("run")),
        keep=numba.njit(lambda arrays: None),
        failed=_CHECK_FAILED,
        owner=executable,
        **errors,
    )
    return numba.njit(glue)


def native_entry_point(node: Apply, function: Callable[..., Any]) -> Any:
    """Compile a C function that runs a user's Numba `function`, as `native.callbacks` asks."""
    inputs = _places(node.inputs, 0)
    outputs = _places(node.outputs, sum(1 + x.ndim for x in node.inputs))
    arguments = ", ".join(_copy_described(x, word) for _, x, word in inputs)
    results = ", ".join(f"y{at}_given" for at, _, _ in outputs)
    lines = ["try:", f"    {results} = function({arguments})", "except Exception:", "    return 1"]
    for at, x, _ in outputs:
        lines += _conform(f"y{at}", x, "return 1")
    for at, x, word in outputs:
        lines += _describe(f"y{at}", x, word, f"malloc(y{at}.nbytes + 1)")
        lines += [f"if words[{word}] == 0: return 1"]
        lines += [
            f"numba.carray(pointer(words[{word}]), y{at}.size, {_dtype(x)})[:] = y{at}.ravel()"
        ]
    compiled = function if numba.extending.is_jitted(function) else numba.njit(function)
    glue = _define(["words"], [*lines, "return 0"], function=compiled)
    return numba.cfunc(types.int64(types.CPointer(types.int64)))(glue)
