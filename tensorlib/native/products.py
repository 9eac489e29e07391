"""Matrix products that are wide enough for BLAS, which reads transposed operands in place."""

from dataclasses import dataclass

from tensorlib.graph.basic import Variable
from tensorlib.graph.op import Primitive
from tensorlib.graph.shapes import Shape, StaticShapes
from tensorlib.native.fortran import blas
from tensorlib.native.memory import Array, product
from tensorlib.native.region import RoutineSite, routine
from tensorlib.ops.shape import DimShuffle

# `syrk` does half of the work of `gemm`, but has no quick path for small matrices. It pays from
# about this many multiplications on.
_MIN_SYMMETRIC_WORK = 10**5


@dataclass(frozen=True, eq=False, repr=False)
class Gemm(Primitive):
    """A `MatMul` of floats, whose operands may each be given as their transpose."""

    transposed: tuple[bool, bool]

    def __str__(self) -> str:
        return "matmul"

    def extents(self, shapes: StaticShapes, a: Variable, b: Variable) -> Shape:
        rows = shapes.of(a)[-1 if self.transposed[0] else -2]
        columns = shapes.of(b)[-2 if self.transposed[1] else -1]
        return (*shapes.broadcast(a, b, core=2), rows, columns)


def blas_product(a: Variable, b: Variable) -> Variable:
    """`a @ b` as a `Gemm`. The inner lengths must have been checked."""
    flags = _is_transpose(a), _is_transpose(b)
    return Gemm(flags)(a.mT if flags[0] else a, b.mT if flags[1] else b)


def combination_of_rows(a: Variable, b: Variable) -> Variable | None:
    """`a @ b` as a `Gemm`, if it is a weighted sum of contiguous rows of unknown size.

    A loop would keep its totals in memory, and for short rows wait for each store.
    """
    if b.type.shape == (None, 1) and _is_transpose(a) and a.type.shape == (None, None):
        return Gemm((False, False))(b.mT, a.mT).mT
    is_plain = b.type.shape == (None, None) and not _is_transpose(b)
    return blas_product(a, b) if is_plain and a.type.shape == (1, None) else None


def _is_transpose(x: Variable) -> bool:
    """Whether `x` is a view whose columns are contiguous."""
    return isinstance(x.op, DimShuffle) and x.op.sources(x.args[0].ndim)[-2] == -1


@routine(Gemm)
def _gemm(site: RoutineSite, left: Array, right: Array) -> Array:
    """BLAS is column-major, so it is asked for the transpose, with the operands exchanged."""
    b, dtype, flags = site.b, left.dtype, site.op.transposed
    m, k = left.shape[-2:][:: -1 if flags[0] else 1]
    n = right.shape[-2 if flags[1] else -1]
    out = site.new(dtype, [*site.batch_shape((left, 2), (right, 2)), m, n])
    with b.when(k.eq(0)), b.loop(product(out.shape)) as at:
        out.pointer[at] = 0
    first, second = ("T" if flag else "N" for flag in flags)
    with (
        b.when(b.min(b.min(m, n), k) > 0),
        site.space.batches((out, 2), (left, 2), (right, 2)) as (c, x, y),
    ):

        def general() -> None:
            # `gemm` would first copy the matrix, which takes longer than its product with a vector.
            if m.constant in (None, 1):
                with b.when(m.eq(1)):
                    shape = right.shape[:-3:-1]
                    blas(site, "gemv", second, *shape, 1.0, y, shape[0], x, 1, 0.0, c, 1)
            with b.when(m > 1):
                operands = y, right.shape[-1], x, left.shape[-1]
                blas(site, "gemm", second, first, n, m, k, 1.0, *operands, 0.0, c, n)

        if left is not right or first == second:
            general()
            return out
        is_large = product([size.to("float64") for size in (n, n, k)]) >= _MIN_SYMMETRIC_WORK
        with b.when(~is_large):
            general()
        with b.when(is_large):
            blas(site, "syrk", "L", second, n, k, 1.0, y, right.shape[-1], 0.0, c, n)
            with b.loop(n) as i, b.loop(i) as j:
                c[i * n + j] = c[j * n + i]
    return out
