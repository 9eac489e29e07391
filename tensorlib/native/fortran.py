"""Calls from generated code to BLAS and LAPACK.

A routine is named without its prefix, and is taken in the precision of its first array of floats.
Letters, Python's floats and lengths are passed by reference, the lengths in 32 bits.
"""

from collections.abc import Sequence

from numpy.linalg import LinAlgError

from tensorlib import dtypes
from tensorlib.native import symbols
from tensorlib.native.ir import Pointer, Value
from tensorlib.native.region import RoutineSite

Argument = Pointer | Value | int | float | str


def blas(site: RoutineSite, name: str, *arguments: Argument) -> None:
    """Call a BLAS routine."""
    _call(site, symbols.blas(_prefixed(name, arguments)), arguments)


def lapack(site: RoutineSite, name: str, *arguments: Argument) -> Value:
    """Call a LAPACK routine, and give its status."""
    status = site.b.local("int32")
    _call(site, symbols.lapack(_prefixed(name, arguments)), (*arguments, status.pointer))
    return status.value


def lapack_with_workspace(
    site: RoutineSite, name: str, *arguments: Argument, after: tuple[Argument, ...] = ()
) -> None:
    """Ask a routine how much scratch memory it wants, and run it with that. It must succeed."""
    dtype = _precision(arguments)
    wanted = site.b.local(dtype)
    lapack(site, name, *arguments, wanted.pointer, -1, *after)
    size = (wanted.value.to("float64") * 1.0001).to("int64") + 1  # A float32 may round it down.
    status = lapack(site, name, *arguments, site.new(dtype, [size]).pointer, size, *after)
    site.space.require(status.eq(0), LinAlgError)


def _precision(arguments: Sequence[Argument]) -> str:
    return next(x.dtype for x in arguments if isinstance(x, Pointer) and x.dtype in dtypes.FLOATS)


def _prefixed(name: str, arguments: Sequence[Argument]) -> str:
    return ("d" if _precision(arguments) == "float64" else "s") + name


def _call(site: RoutineSite, symbol: symbols.Symbol, arguments: Sequence[Argument]) -> None:
    b = site.b
    for length in dict.fromkeys(x for x in arguments if isinstance(x, Value)):
        site.space.require(length < 2**31, MemoryError)

    def reference(x: Argument) -> Pointer:
        if isinstance(x, Pointer):
            return x
        if isinstance(x, str):
            return b.by_reference(ord(x), "int8")
        return b.by_reference(x, _precision(arguments) if isinstance(x, float) else "int32")

    b.call(symbol, None, *map(reference, arguments))
