"""The Fourier transform of complex tensors."""

from typing import Any

from tensorlib.graph.basic import Variable
from tensorlib.ops.compound import from_parts, parts
from tensorlib.ops.elemwise import cast
from tensorlib.ops.fourier import Fourier
from tensorlib.ops.shape import length
from tensorlib.tensor.fft import resized
from tensorlib.tensor.shape import as_length, moveaxis, stack

__all__ = ["fft"]


def fft(a: Any, n: Any = None, axis: Any = None) -> Variable:
    """NumPy's `fft` along an axis, by default the last, which is cut or padded to the length `n`.

    The result is complex128.
    """
    axis = -1 if axis is None else axis
    z = moveaxis(cast(a, "complex128"), axis, -1)
    z = z if n is None else resized(z, -1, as_length(n))
    pairs = Fourier("fft")(stack(parts(z), -1), length(z, -1))
    return moveaxis(from_parts(pairs[..., 0], pairs[..., 1]), -1, axis)
