"""The discrete Fourier transform, on tensors whose last axis pairs real and imaginary parts."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tensorlib.graph.basic import Variable
from tensorlib.graph.op import Cotangents, Primitive
from tensorlib.graph.shapes import Shape, StaticShapes
from tensorlib.ops.elemwise import cast
from tensorlib.ops.scalar import eq, switch
from tensorlib.ops.shape import iota, length


@dataclass(frozen=True, eq=False, repr=False)
class Fourier(Primitive):
    """One of NumPy's transforms along the last axis before any pairs, with no scaling.

    The second input is the result's length. For "fft" and "ifft" it is that of the operand, and a
    spectrum of `n` real numbers has `n // 2 + 1` elements.
    """

    kind: Literal["fft", "ifft", "rfft", "irfft"]

    n_operands = 1

    def __str__(self) -> str:
        return self.kind

    @property
    def core(self) -> int:  # type: ignore[override]
        return 1 if self.kind == "rfft" else 2

    def extents(self, shapes: StaticShapes, x: Variable, count: Variable) -> Shape:
        shape = shapes.of(x)
        shapes.at_least(shape[-self.core], 1)
        if self.kind != "rfft":
            shapes.same(shape[-1], 2)
        size = shapes.at_least(shapes.value(count), 1)
        return (*shape[: -self.core], size, *([] if self.kind == "irfft" else [2]))

    def transform(self, numpy: Any, x: Any, count: int) -> Any:
        """The result, from `numpy` or `jax.numpy`."""
        if self.kind != "rfft":
            x = x[..., 0] + 1j * x[..., 1]
        norm = "forward" if self.kind in ("ifft", "irfft") else "backward"
        y = getattr(numpy.fft, self.kind)(x, None if self.kind == "rfft" else count, norm=norm)
        return y if self.kind == "irfft" else numpy.stack([y.real, y.imag], -1)

    def evaluate(self, x: np.ndarray, count: np.ndarray) -> np.ndarray:
        return self.transform(np, x, int(count))

    def vjp(self, cotangent: Variable, out: Variable, x: Variable, count: Variable) -> Cotangents:
        size = length(x, -self.core)
        if self.kind == "rfft":
            return [Fourier("irfft")(cotangent / _multiplicity(count, size, x.dtype), size), None]
        if self.kind == "irfft":
            return [Fourier("rfft")(cotangent, size) * _multiplicity(size, count, x.dtype), None]
        return [Fourier("ifft" if self.kind == "fft" else "fft")(cotangent, size), None]


def _multiplicity(frequencies: Any, n: Any, dtype: str) -> Variable:
    """How often each element of a real signal's half spectrum occurs in the whole one."""
    at = iota(frequencies, 1)
    return cast(switch(eq(at, 0) | eq(2 * at, n), 1, 2), dtype)
