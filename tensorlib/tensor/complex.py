"""Making complex tensors, and taking them apart."""

from typing import Any

from tensorlib import dtypes
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.ops.compound import from_parts, parts
from tensorlib.ops.elemwise import cast, common_dtype
from tensorlib.ops.scalar import arctan2, cos, sin
from tensorlib.tensor.arguments import as_operand
from tensorlib.tensor.creation import zeros_like

__all__ = ["angle", "complex", "complex_from_polar", "conj", "conjugate", "imag", "real"]


def complex(real: Any, imag: Any) -> Variable:
    """`real + 1j * imag`, for real tensors that broadcast."""
    operands = [as_operand(real), as_operand(imag)]
    dtype = dtypes.real(dtypes.promote(common_dtype(operands), "complex64"))
    return from_parts(*(cast(x, dtype) for x in operands))


def complex_from_polar(abs: Any, angle: Any) -> Variable:
    """The complex numbers with these absolute values and angles."""
    return complex(cos(angle) * abs, sin(angle) * abs)


def real(z: Any) -> Variable:
    """The real part."""
    z = as_variable(z)
    return parts(z)[0] if z.dtype in dtypes.COMPLEX else z


def imag(z: Any) -> Variable:
    """The imaginary part, which is zero for a real tensor."""
    z = as_variable(z)
    return parts(z)[1] if z.dtype in dtypes.COMPLEX else zeros_like(z)


def angle(z: Any) -> Variable:
    """The angle from the positive real axis, between -pi and pi."""
    return arctan2(imag(z), real(z))


def conjugate(z: Any) -> Variable:
    """`z` with its imaginary part negated."""
    z = as_variable(z)
    return from_parts(real(z), -imag(z)) if z.dtype in dtypes.COMPLEX else z


conj = conjugate
