"""Finds the addresses of outside functions: the C library's, Python's, NumPy's and SciPy's."""

import ctypes
import re
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy._core import _multiarray_umath

from tensorlib import system
from tensorlib.errors import BackendUnavailableError

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

# Positions that the binary interface of NumPy 2 fixes: of `PyDataType_GetArrFuncs` in its C API,
# and of routines in the `PyArray_ArrFuncs` which that gives.
_NUMPY_ABI, _GET_ROUTINES = 0x02000000, 365
_NUMPY_ROUTINES = {"argmax": 26, "sort": 33, "argmin": 46}


class Symbol(NamedTuple):
    """An outside function. `resolve(name)` finds its address each time that the code is loaded."""

    resolve: Callable[[Any], int]
    name: Any


def address(function: object) -> int:
    """The address of a ctypes function."""
    return ctypes.cast(function, ctypes.c_void_p).value or 0  # type: ignore[arg-type]


@cache
def _in_c_library(name: str) -> int:
    """The address of a function of the C or the math library."""
    return address(getattr(system.c_library(), name))


def _in_python(name: str) -> int:
    """The address of a function of CPython's C API."""
    return address(ctypes.pythonapi[name])


@cache
def _in_capsule(path: str) -> int:
    """The address of the Cython function `module.name`."""
    module, _, name = path.rpartition(".")
    capsule = import_module(module).__pyx_capi__[name]
    return _capsule_pointer(capsule, _capsule_name(capsule))


@cache
def _with_32_bit_integers(path: str) -> int:
    """The address of a BLAS or LAPACK routine, which generated code passes 32-bit integers to."""
    module, _, name = path.rpartition(".")
    signature = _capsule_name(import_module(module).__pyx_capi__[name]).decode()
    if not re.search(r"(\(|, )int \*", signature):
        raise BackendUnavailableError(
            f"{path} takes 64-bit integers (ILP64), but Numba and C modes pass 32-bit ones. "
            "Install SciPy from PyPI or conda-forge, or use mode='JAX' or 'FAST_COMPILE'. "
            f"Its signature is `{signature}`."
        )
    return _in_capsule(path)


@cache
def _special_on_doubles(name: str) -> int:
    """The address of the version of a `scipy.special` function that takes and gives doubles."""
    module = "scipy.special.cython_special"
    for key, capsule in import_module(module).__pyx_capi__.items():
        on_doubles = re.fullmatch(
            rb"double \((double, )+int __pyx_skip_dispatch\)", _capsule_name(capsule)
        )
        if on_doubles and re.fullmatch(rf"(__pyx_fuse_[\d_]+)?{name}", key):
            return _in_capsule(f"{module}.{key}")
    raise LookupError(
        f"{module} has no {name} on doubles: upgrade SciPy, or write the function in "
        "tensorlib/native/elementwise.py."
    )


@cache
def _in_numpy(routine: tuple[str, str]) -> int:
    """The address of one of the routines that NumPy's C API has for a dtype."""
    (name, dtype), table = routine, ctypes.POINTER(ctypes.c_void_p)
    api = ctypes.cast(_capsule_pointer(vars(_multiarray_umath)["_ARRAY_API"], None), table)
    if ctypes.PYFUNCTYPE(ctypes.c_uint)(api[0])() == _NUMPY_ABI:
        routines = ctypes.PYFUNCTYPE(table, ctypes.py_object)(api[_GET_ROUTINES])(np.dtype(dtype))
        if found := routines[_NUMPY_ROUTINES[name]]:
            return found
    raise BackendUnavailableError(
        f"NumPy {np.__version__} does not export its {name} of {dtype} as NumPy 2.0 to 2.5 do. "
        "Install one of those, or use mode='JAX' or 'FAST_COMPILE'."
    )


def libc(name: str) -> Symbol:
    """A function of the C or the math library."""
    return Symbol(_in_c_library, name)


def cpython(name: str) -> Symbol:
    """A function of CPython's C API. It must be one that needs no GIL."""
    return Symbol(_in_python, name)


def blas(name: str) -> Symbol:
    """A BLAS routine, as SciPy exports it."""
    return Symbol(_with_32_bit_integers, f"scipy.linalg.cython_blas.{name}")


def lapack(name: str) -> Symbol:
    """A LAPACK routine, as SciPy exports it."""
    return Symbol(_with_32_bit_integers, f"scipy.linalg.cython_lapack.{name}")


def numpy(name: str, dtype: str) -> Symbol:
    """NumPy's "sort", "argmax" or "argmin" of contiguous elements."""
    return Symbol(_in_numpy, (name, dtype))


def special(name: str) -> Symbol:
    """A function of `scipy.special`. Its last argument, a flag of Cython's, is ignored."""
    return Symbol(_special_on_doubles, name)
