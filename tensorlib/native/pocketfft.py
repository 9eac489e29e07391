"""Finds the loops of NumPy's Fourier transforms, which need neither Python nor the GIL."""

import ctypes
from functools import cache
from importlib import import_module

import numpy as np

from tensorlib.errors import BackendUnavailableError
from tensorlib.native.symbols import Symbol


class _Ufunc(ctypes.Structure):
    """What follows the object's header in a `PyUFuncObject`, which NumPy 2's C API fixes."""

    _fields_ = (
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        *((name, ctypes.POINTER(ctypes.c_void_p)) for name in ("functions", "data")),
        ("ntypes", ctypes.c_int),
    )


@cache
def _in_ufunc(wanted: tuple[str, str, str]) -> int:
    name, dtype, field = wanted
    ufunc = getattr(import_module("numpy.fft._pocketfft_umath"), name, None)
    if isinstance(ufunc, np.ufunc) and ufunc.signature in ("(n),()->(m)", "(m),()->(n)"):
        fields = _Ufunc.from_address(id(ufunc) + object.__basicsize__)
        # The second operand, a scale, is real and has the precision of the others.
        precisions = [types[1] for types in ufunc.types]
        if (fields.nin, fields.nout, fields.ntypes) == (2, 1, len(precisions)) and fields.functions:
            table = getattr(fields, field)
            return (table[precisions.index(np.dtype(dtype).char)] or 0) if table else 0
    raise BackendUnavailableError(
        f"NumPy {np.__version__} does not have its {name} as NumPy 2.0 to 2.5 do. "
        "Install one of those, or use mode='JAX' or 'FAST_COMPILE'."
    )


def loop(name: str, dtype: str) -> tuple[Symbol, Symbol]:
    """A ufunc's `loop(arguments, lengths, strides, data)`, and the `data` that it takes."""
    return Symbol(_in_ufunc, (name, dtype, "functions")), Symbol(_in_ufunc, (name, dtype, "data"))
