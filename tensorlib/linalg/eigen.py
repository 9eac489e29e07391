"""Eigenvalues and eigenvectors of matrices that need not be symmetric."""

from dataclasses import dataclass
from typing import Any

from tensorlib.graph.basic import Variable
from tensorlib.graph.op import Cotangents
from tensorlib.linalg.factors import guarded, leading_elements
from tensorlib.linalg.matrices import float_matrix, identity_like
from tensorlib.linalg.solvers import solve
from tensorlib.ops import linalg as ops
from tensorlib.ops.composite import Composite
from tensorlib.ops.compound import from_parts, parts
from tensorlib.ops.linalg import on_diagonal
from tensorlib.ops.reverse import filled_with_zeros
from tensorlib.ops.scalar import eq, sign, sqrt, switch
from tensorlib.ops.shape import expand
from tensorlib.tensor.complex import conj


@dataclass(frozen=True, eq=False, repr=False)
class Eig(Composite, pickled_as="linalg.Eig"):
    """Its gradient is that of a cost which no scaling of the eigenvectors changes."""

    core = 2

    def expand(self, a: Variable) -> list[Variable]:
        return guarded(ops.Eig(), a)

    def vjp(self, cotangents: Cotangents, outputs: list[Variable], a: Variable) -> Cotangents:
        """Giles (2008), "Collected matrix derivative results", with conjugates."""
        bars = filled_with_zeros(cotangents, outputs)
        values, adjoint = conj(from_parts(*outputs[:2])), conj(from_parts(*outputs[2:])).mT
        inner = identity_like(a) * expand(from_parts(*bars[:2]), [-1])
        if any(bar is not None for bar in cotangents[2:]):
            gaps = switch(on_diagonal(a), 1, expand(values, [-2]) - expand(values, [-1]))
            inner = switch(on_diagonal(a), inner, adjoint @ from_parts(*bars[2:]) / gaps)
        return parts(solve(adjoint, inner @ adjoint, b_ndim=2))[:1]


def eig(x: Any) -> tuple[Variable, Variable]:
    """The complex eigenvalues `w` and eigenvectors `v` of a real matrix: `x @ v = v * w`.

    They are in LAPACK's order. Each vector has length 1, and its largest element is real.
    """
    *values, real, imag = Eig()(float_matrix("eig", x, square=True))
    # These factors are all 1, but they give the gradient the vectors' length and phase.
    is_pivot = leading_elements(switch(eq(imag, 0), real, 0))
    head, tail = (switch(is_pivot, part, 0).sum(axis=-2, keepdims=True) for part in (real, imag))
    size = sqrt((real * real + imag * imag).sum(axis=-2, keepdims=True) * (head**2 + tail**2))
    factors = from_parts(head, -tail) * (sign(head) / size)
    return from_parts(*values), from_parts(real, imag) * factors
