"""Calling and timing a density through its C signature, with no Python in the loop."""

import ctypes
import subprocess
import tempfile
import time
from functools import cache
from typing import Any

import numpy as np

_SOURCE = """
#include <stdint.h>
typedef int64_t (*density)(uint64_t, double *, double *, double *, void *);
int64_t repeat(density f, uint64_t n, double *points, double *grad, double *logp, void *data,
               int64_t count) {
    int64_t status = 0;
    for (int64_t i = 0; i < count; i++) status |= f(n, points + (i & 7) * n, grad, logp, data);
    return status;
}
typedef int (*stanli_grad)(void *model, double *x, double *logp, double *grad);
int64_t stanli(uint64_t n, double *x, double *grad, double *logp, void **entry_and_model) {
    return ((stanli_grad)entry_and_model[0])(entry_and_model[1], x, logp, grad);
}
"""


@cache
def _library() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", f"{folder}/repeat.so"]
        subprocess.run(command, input=_SOURCE, text=True, check=True)
        library = ctypes.CDLL(f"{folder}/repeat.so")
    library.repeat.argtypes, library.repeat.restype = [ctypes.c_uint64] * 7, ctypes.c_int64
    return library


def stanli_adapter() -> int:
    """The address of a density whose data are two pointers: to `stanli_grad`, and to its model."""
    return ctypes.cast(_library().stanli, ctypes.c_void_p).value or 0


def evaluate(address: int, data: int, x: np.ndarray) -> tuple[float, list[float]]:
    """The log-density and its gradient at `x`."""
    function = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_uint64] * 5)(address)
    grad, logp = np.empty_like(x), np.empty(1)
    if status := function(len(x), x.ctypes.data, grad.ctypes.data, logp.ctypes.data, data):
        raise RuntimeError(f"The density returned the status {status}.")
    return float(logp[0]), grad.tolist()


def microseconds(address: int, data: int, ndim: int, rounds: int = 15) -> float:
    """The time of one call in the best of some rounds of 50 ms, cycling through eight points."""
    points = np.random.default_rng(0).uniform(-0.3, 0.3, (8, ndim))
    arrays = points, np.empty(ndim), np.empty(1)

    def seconds_each(count: int) -> float:
        repeat, start = _library().repeat, time.perf_counter()
        if status := repeat(address, ndim, *(x.ctypes.data for x in arrays), data, count):
            raise RuntimeError(f"The density returned the status {status}.")
        return (time.perf_counter() - start) / count

    count = max(8, int(0.05 / min(seconds_each(8), seconds_each(32))))
    return 1e6 * min(seconds_each(count) for _ in range(rounds))
