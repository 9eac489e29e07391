"""Fourier transforms of real tensors, with PyTensor's conventions.

The first axis is a batch, and all the others are transformed. A spectrum is real too: its last axis
has length 2, for the real and the imaginary part.
"""

import math
from typing import Any

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.ops.elemwise import cast
from tensorlib.ops.fourier import Fourier
from tensorlib.ops.indexing import SliceUpdate, window
from tensorlib.ops.scalar import minimum, sqrt
from tensorlib.ops.shape import Length, full, length, lengths
from tensorlib.tensor.arguments import check_option
from tensorlib.tensor.shape import as_lengths, moveaxis, specify_shape

__all__ = ["irfft", "irfft_op", "rfft", "rfft_op"]

_NORMS = [None, "ortho", "no_norm"]


def resized(x: Variable, axis: int, count: Length) -> Variable:
    """`x` with an axis cut, or padded with zeros, to the length `count`."""
    shape = lengths(x)
    own, shape[axis] = shape[axis], count
    if type(own) is type(count) is int and own >= count:
        return window(x, axis, 0, count)
    kept, update = minimum(own, count), SliceUpdate(axis % x.ndim - x.ndim, 1, False)
    return update(full(shape, 0, x.dtype), window(x, axis, 0, kept), 0, kept)


def _checked(x: Any, least: int, layout: str) -> Variable:
    x = as_variable(x)
    if x.ndim < least:
        raise ShapeError(f"{x} has shape {x.type.shape}, but needs {layout}: use x[None].")
    return cast(x, dtypes.real(x.dtype) if x.dtype in dtypes.INEXACT else "float64")


def _signal(x: Any) -> Variable:
    return _checked(x, 2, "a first axis for the batch")


def _spectrum(x: Any) -> Variable:
    return _checked(x, 3, "a first axis for the batch and a last one for the two parts")


def _sizes(s: Any, count: int) -> list[Any]:
    sizes = as_lengths(specify_shape(s, [count]) if isinstance(s, Variable) else s)
    if len(sizes) != count:
        raise ShapeError(f"The transform is over {count} axes, so its lengths cannot be {s}.")
    return sizes


def _along_inner_axes(op: Fourier, x: Variable) -> Variable:
    """A complex transform along each axis between the batch and the half spectrum."""
    for axis in range(1, x.ndim - 2):
        x = moveaxis(op(moveaxis(x, axis, -2), length(x, axis)), -2, axis)
    return x


def rfft_op(a: Any, s: Any = None) -> Variable:
    """`rfft` without scaling, of `a` cut or padded to the lengths `s`."""
    x = _signal(a)
    for axis, count in enumerate([] if s is None else _sizes(s, x.ndim - 1), 1):
        x = resized(x, axis, count)
    return _along_inner_axes(Fourier("fft"), Fourier("rfft")(x, length(x, -1) // 2 + 1))


def irfft_op(a: Any, s: Any = None) -> Variable:
    """`irfft` without scaling, whose result has the lengths `s`."""
    x = _spectrum(a)
    if s is None:
        return irfft(x, "no_norm")
    *inner, last = _sizes(s, x.ndim - 2)
    for axis, count in enumerate([*inner, last // 2 + 1], 1):
        x = resized(x, axis, count)
    return Fourier("irfft")(_along_inner_axes(Fourier("ifft"), x), last)


def _size(signal: Variable) -> Variable:
    return cast(math.prod(lengths(signal)[1:]), signal.dtype)  # type: ignore[arg-type]


def rfft(inp: Any, norm: str | None = None) -> Variable:
    """The spectra, of shape `(m, ..., n // 2 + 1, 2)`, of `m` real signals of shape `(..., n)`.

    With the `norm` "ortho" they are divided by the root of a signal's size. `None` and "no_norm"
    leave them as they are.
    """
    check_option("rfft", "norm", norm, _NORMS)
    x = _signal(inp)
    return rfft_op(x) / sqrt(_size(x)) if norm == "ortho" else rfft_op(x)


def irfft(inp: Any, norm: str | None = None, is_odd: bool = False) -> Variable:
    """The inverse of `rfft`. `is_odd` says whether the signals' last length is odd.

    The result is divided by a signal's size, for the `norm` "ortho" by its root, and for "no_norm"
    not at all.
    """
    check_option("irfft", "norm", norm, _NORMS)
    check_option("irfft", "is_odd", is_odd, [False, True])
    x = _spectrum(inp)
    count = 2 * (length(x, -2) - 1) + int(is_odd)
    y = Fourier("irfft")(_along_inner_axes(Fourier("ifft"), x), count)
    return y if norm == "no_norm" else y / (sqrt(_size(y)) if norm else _size(y))
