"""Products and solves with a Kronecker product of square matrices, which is never formed.

Vectors lie along the last axis, and leading axes broadcast.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensorlib.graph.basic import Variable
from tensorlib.graph.op import Cotangents
from tensorlib.linalg.factors import Eigh
from tensorlib.ops.composite import Composite
from tensorlib.ops.shape import Reshape, expand, length, lengths


def _unfolded(x: Variable, matrices: Sequence[Variable], at: int) -> Variable:
    """`x` as matrices whose rows go with the factor `at`.

    The columns go with the factors after that one, and then with those before it.
    """
    sizes: list[Any] = [length(matrix, -1) for matrix in matrices]
    before, after, batch = math.prod(sizes[:at]), math.prod(sizes[at + 1 :]), lengths(x)[:-1]
    turned = Reshape()(x, *batch, before, sizes[at] * after).mT if at else x
    return Reshape()(turned, *batch, sizes[at], after * before)


def _flattened(x: Variable) -> Variable:
    return Reshape()(x, *lengths(x)[:-2], length(x, -2) * length(x, -1))


def kronecker_matvec(
    matrices: Sequence[Variable], x: Variable, left_out: int | None = None
) -> Variable:
    """`kron(*matrices) @ x`, with the identity in the place of a factor that is `left_out`."""
    for at, matrix in enumerate(matrices):
        # Each turn moves the leading factor's axis to the back.
        rows = _unfolded(x, [*matrices[at:], *matrices[:at]], 0)
        x = _flattened((rows if at == left_out else matrix @ rows).mT)
    return x


def kronecker_eigh(matrices: Sequence[Variable]) -> tuple[Variable, list[Variable]]:
    """The eigenvalues of a product of symmetric matrices, and the factors of its eigenvectors."""
    values, vectors = zip(*map(Eigh(), matrices), strict=True)
    products = functools.reduce(lambda a, b: _flattened(expand(a, [-1]) * expand(b, [-2])), values)
    return products, list(vectors)


@dataclass(frozen=True, eq=False, repr=False)
class KroneckerSolve(Composite):
    """`inv(kron(*matrices) + shift * I) @ x`, for `count` matrices that are symmetric as built.

    Its gradient solves again. That of the eigenvectors would divide by the gaps between
    eigenvalues, most of which are all but zero for a smooth kernel.
    """

    count: int

    @property
    def core(self) -> tuple[int, ...]:  # type: ignore[override]
        return 1, 0, *[2] * self.count

    def expand(self, x: Variable, shift: Variable, *matrices: Variable) -> Variable:
        values, vectors = kronecker_eigh(matrices)
        rotated = kronecker_matvec([basis.mT for basis in vectors], x)
        return kronecker_matvec(vectors, rotated / (values + expand(shift, [-1])))

    def vjp(self, cotangent: Variable, out: Variable, *inputs: Variable) -> Cotangents:
        _, shift, *matrices = inputs
        back = self(cotangent, shift, *matrices)
        each = [
            -_unfolded(back, matrices, at)
            @ _unfolded(kronecker_matvec(matrices, out, left_out=at), matrices, at).mT
            for at in range(self.count)
        ]
        return [back, -(back * out).sum(axis=-1), *each]
