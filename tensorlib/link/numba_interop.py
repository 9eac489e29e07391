"""`jit_fn` in Numba and C modes: a Numba function through which `njit` code calls ours."""

import ctypes
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from tensorlib.link.base import Failure
from tensorlib.link.native import NativeExecutable
from tensorlib.native.numba_glue import (
    conform,
    copy_described,
    define,
    describe,
    is_jit_enabled,
    places,
)

_CHECK_FAILED = "A check failed inside jit_fn. Call the function itself to see which."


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
    inputs, lines = places(graph.inputs, 1), ["words = template.copy()"]
    for at, x, word in inputs:
        lines += conform(
            f"x{at}", x, f"raise TypeError('Argument {at} must have shape {x.type.shape}.')"
        )
        lines += describe(f"x{at}", x, word, f"x{at}.ctypes.data")
    # Using the arguments after the call keeps Numba from freeing them before it.
    lines += ["status = run(words.ctypes.data)", "if status == 0:"]
    outputs = places(graph.outputs, 1 + sum(1 + x.ndim for x in graph.inputs))
    lines += [
        f"    results = ({''.join(f'{copy_described(x, word)}, ' for _, x, word in outputs)})"
    ]
    lines += [f"keep(({''.join(f'x{at}, ' for at, _, _ in inputs)}words))"]
    lines += ["for slot in slots: free(words[slot])"]
    errors = {
        f"error{status}": error for status, error in enumerate(executable.interface.frame.errors, 1)
    }
    lines += (f"if status == {name[5:]}: raise {name}(failed)" for name in errors)
    glue = define(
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
