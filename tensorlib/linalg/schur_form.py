"""The Schur form, with its gradient and its reordering.

Both of those solve a Sylvester equation in a triangle of blocks. Each of `n` sweeps solves with the
form's diagonal blocks alone, and so settles one more diagonal of the answer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tensorlib.graph.basic import Variable
from tensorlib.graph.op import Cotangents
from tensorlib.linalg.factors import QR, guarded
from tensorlib.linalg.matrices import diagonal, float_matrix, identity_like, take_rows
from tensorlib.ops import linalg as ops
from tensorlib.ops.composite import Composite
from tensorlib.ops.compound import from_parts
from tensorlib.ops.elemwise import cast
from tensorlib.ops.indexing import Argsort
from tensorlib.ops.linalg import offsets, on_diagonal
from tensorlib.ops.reverse import filled_with_zeros
from tensorlib.ops.scalar import abs, arctan, cos, eq, neq, sign, sin, sqrt, switch
from tensorlib.ops.scan import loop
from tensorlib.ops.shape import expand, length
from tensorlib.tensor.arguments import check_option
from tensorlib.tensor.complex import conj

# Whether an eigenvalue comes first, by its real part and its squared modulus.
_ORDERS: dict[str, Callable[[Variable, Variable], Variable]] = {
    "lhp": lambda real, square: real < 0,
    "rhp": lambda real, square: real >= 0,
    "iuc": lambda real, square: square <= 1,
    "ouc": lambda real, square: square > 1,
}


def _corners(form: Variable) -> Variable:
    """Whether each element is the lower left one of a 2 by 2 block."""
    row, column = offsets(form)
    return eq(row, column + 1) & neq(form, 0)


def _spins(form: Variable) -> tuple[Variable, Variable]:
    """The elements off the diagonal of 2 by 2 blocks, and a column of squared imaginary parts."""
    corners = _corners(form)
    spins = switch(corners | corners.mT, form, 0)
    return spins, -(spins * spins.mT).sum(axis=-1, keepdims=True)


def _solve_by_sweeps(
    form: Variable, residual: Callable[[Variable], Variable], start: Variable, free: Variable
) -> Variable:
    """Change the `free` elements of `start` until `residual` is zero there.

    Within one diagonal of blocks, it must change as `form @ x - x @ form` does.
    """
    (spins, squares), real = _spins(form), expand(diagonal(form), [-1])
    gaps = real - real.mT
    sums = gaps * gaps + squares + squares.mT
    determinants = switch(free, sums * sums - 4 * squares * squares.mT, 1)

    def sweep(state: list[Variable], _: list[Variable]) -> Any:
        # As `spins @ spins` is diagonal, two conjugate factors make the operator elementwise.
        error = switch(free, residual(state[0]), 0)
        error = gaps * error - spins @ error + error @ spins
        return [state[0] - (sums * error - 2 * spins @ error @ spins) / determinants], []

    return loop(sweep, length(form, -1), [start])[0][0]


def _sorted(form: Variable, vectors: Variable, order: str) -> list[Variable]:
    """The form of the same matrix in which the eigenvalues of that `order` come first."""
    real, identity = expand(diagonal(form), [-1]), identity_like(form)
    chosen = _ORDERS[order](real, real * real + _spins(form)[1])

    def residual(basis: Variable) -> Variable:
        image = form @ basis
        return image - basis @ switch(chosen, image, 0)

    # The chosen columns of `basis` span their eigenvalues' invariant subspace.
    basis = _solve_by_sweeps(form, residual, identity + form.zeros_like(), ~chosen & chosen.mT)
    places = Argsort()(cast(~chosen[..., 0], "int64"))
    turn, lengths = QR(full=False)(take_rows(basis.mT, places).mT)
    turn *= expand(sign(diagonal(lengths)), [-2])
    corners = take_rows(take_rows(_corners(form), places).mT, places).mT

    # A last rotation in each block makes its diagonal elements equal again.
    moved = turn.mT @ form @ turn
    real, shear = expand(diagonal(moved), [-1]), moved + moved.mT
    angles = switch(corners & neq(real, real.mT), arctan((real - real.mT) / shear) / 2, 0)
    angles -= angles.mT
    turn = turn @ switch(on_diagonal(form), cos(angles.sum(axis=-1, keepdims=True)), sin(angles))
    row, column = offsets(form)
    return [switch((row > column) & ~corners, 0, turn.mT @ form @ turn), vectors @ turn]


@dataclass(frozen=True, eq=False, repr=False)
class Schur(Composite, pickled_as="linalg.Schur"):
    order: str | None = None

    core = 2

    def expand(self, a: Variable) -> list[Variable]:
        form, vectors = guarded(ops.Schur(), a)
        return _sorted(form, vectors, self.order) if self.order else [form, vectors]

    def vjp(self, cotangents: Cotangents, outputs: list[Variable], a: Variable) -> Cotangents:
        """Lagrange multipliers for the form's structure make the cost stationary in rotations."""
        form, vectors = outputs
        form_bar, vectors_bar = filled_with_zeros(cotangents, outputs)

        def torque(total: Variable) -> Variable:
            moments = form.mT @ total - total @ form.mT + vectors.mT @ vectors_bar
            return moments - moments.mT

        corners, (row, column) = _corners(form), offsets(form)
        pulls = switch(corners, torque(form_bar) / (2 * (form + form.mT)), 0)
        start = form_bar + identity_like(form) * (pulls - pulls.mT).sum(axis=-1, keepdims=True)
        total = _solve_by_sweeps(form.mT, torque, start, (row > column) & ~corners)
        return [vectors @ total @ vectors.mT]


def _triangular(form: Variable, vectors: Variable) -> tuple[Variable, Variable]:
    """The complex form. Each block turns by a unitary matrix that starts with an eigenvector."""
    (spins, _), corners, (row, column) = _spins(form), _corners(form), offsets(form)
    shares = switch(corners, abs(spins) / (abs(spins) + abs(spins.mT)), 0)
    sines = switch(corners, sign(spins.mT) * sqrt(shares), 0)
    cosines = sqrt(1 - (shares + shares.mT).sum(axis=-1, keepdims=True))
    turn = from_parts(identity_like(form) * cosines, sines + sines.mT)
    return switch(row > column, 0, conj(turn) @ form @ turn), vectors @ turn


def schur(A: Any, output: str = "real", sort: str | None = None) -> tuple[Variable, Variable]:
    """`T, Z` with `Z @ T @ Z.conj().T = A`, `Z` unitary and `T` upper triangular.

    The `output` "real" leaves a 2 by 2 block on the diagonal for each pair of complex eigenvalues,
    and "complex" does not. `sort` puts first those in the left or right half-plane ("lhp", "rhp"),
    or inside or outside the unit circle ("iuc", "ouc").
    """
    check_option("schur", "output", output, ["real", "complex"])
    check_option("schur", "sort", sort, [None, *_ORDERS])
    form, vectors = Schur(sort)(float_matrix("schur", A, square=True))
    return (form, vectors) if output == "real" else _triangular(form, vectors)
