"""Factorisations and triangular solves: inline for small matrices, else SciPy's LAPACK and BLAS.

Fortran is column-major, so it sees each of our matrices transposed. Most routines here therefore
solve the transposed problem, which needs no copying.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorlib.native import symbols
from tensorlib.native.cholesky import Panel, Square, factorise, solve_adjoint
from tensorlib.native.fortran import blas, lapack, lapack_with_workspace
from tensorlib.native.ir import INDEX, Builder, Pointer, Type, Value
from tensorlib.native.memory import Array
from tensorlib.native.region import RoutineSite, routine
from tensorlib.ops.linalg import (
    LU,
    QR,
    SVD,
    Cholesky,
    CholeskyAdjoint,
    Eig,
    Eigh,
    Schur,
    Sylvester,
    TriangularSolve,
)
from tensorlib.rewrite.matrices import TransposedSolve

# Up to this many rows, a library spends longer on its preparations than on the arithmetic.
_TINY = 16
# Up to this many rows, if the number is static, loops are written out and values stay in registers.
_UNROLLED = 12
# Up to this many rows, substituting in a panel of columns at once beats the library's `trsm`, as
# the panel stays in the first-level cache. Its registers are enough to keep the processor busy.
_PANEL_ROWS, _PANEL_REGISTERS = 192, 8
# Up to this many rows, the Cholesky kernels beat the library. They read the whole factor for each
# panel, which is quick only while that stays in the cache; and the library may use several cores.
_KERNEL_ROWS = 1024
# A larger matrix's gradient is found in blocks this wide, with which BLAS is near its peak.
_ADJOINT_BLOCK = 192


def _if(b: Builder, flag: Value) -> Iterator[None]:
    """Write an `if` around the body of a Python `for`, or nothing if `flag` is statically false."""
    if flag.constant is None:
        with b.when(flag):
            yield
    elif flag.constant:
        yield


def _is_unrolled(n: Value) -> bool:
    return n.constant is not None and n.constant <= _UNROLLED


def _range(n: Value, start: Any, stop: Any) -> Iterator[Any]:
    """Yield the counter of a loop over some of `n` rows, which is unrolled for a small static n."""
    b = n.builder
    if _is_unrolled(n):
        yield from range(b.coerce(start, INDEX).constant, b.coerce(stop, INDEX).constant)
    else:
        with b.loop(stop, start) as position:
            yield position


def _elements(b: Builder, rows: Value, columns: Value) -> Iterator[tuple[Value, Value]]:
    """Yield the counters of two nested loops over the elements of a matrix."""
    with b.loop(rows) as i, b.loop(columns) as j:
        yield i, j


def _transpose(b: Builder, target: Pointer, source: Pointer, n: Value) -> None:
    for i, j in _elements(b, n, n):
        target[i * n + j] = source[j * n + i]


class _Tiny:
    """A square matrix. Where loops over it are unrolled, each element is loaded at most once."""

    def __init__(self, corner: Pointer, n: Value) -> None:
        self._square, self._is_unrolled = Square(corner, n, n), _is_unrolled(n)
        self._known: dict[Pointer, Value] = {}

    def __getitem__(self, where: tuple[Any, Any]) -> Value:
        place = self._square.at(*where)
        if not self._is_unrolled or place not in self._known:
            self._known[place] = place.load()
        return self._known[place]

    def __setitem__(self, where: tuple[Any, Any], value: Value) -> None:
        self._square[where] = self._known[self._square.at(*where)] = value


def _tiny_cholesky(n: Value, target: Pointer, a: Pointer) -> None:
    """Factorise column by column. A pivot that is not positive leaves 0 or NaN on the diagonal."""
    b, factor = n.builder, _Tiny(target, n)
    total = b.local(a.dtype)

    def remainder(i: Any, j: Any) -> Value:
        total.set(a[i * n + j])
        for k in _range(n, 0, j):
            total.set(b.fma(-factor[i, k], factor[j, k], total.value))
        return total.value

    for j in _range(n, 0, n):
        factor[j, j] = root = b.unary("sqrt", remainder(j, j))
        for i in _range(n, j + 1, n):
            factor[i, j], target[j * n + i] = remainder(i, j) * (1 / root), 0


def _copy_lower(b: Builder, target: Pointer, source: Pointer, n: Value) -> None:
    """Copy the lower triangle, and fill the rest with zeros."""
    with b.loop(n) as i:
        b.copy(target + i * n, source + i * n, i + 1)
        size = (n - 1 - i) * Type(target.dtype).itemsize
        b.call(
            symbols.libc("memset"), None, target + i * n + i + 1, b.const(0, Type("int32")), size
        )


@routine(Cholesky)
def _cholesky(site: RoutineSite, x: Array) -> Array:
    b, n, out = site.b, x.shape[-1], site.new(x.dtype, x.shape)
    with site.space.batches((out, 2), (x, 2)) as (factor, a):
        ok = b.local("bool", initial=True)
        for _ in _if(b, n <= _TINY):
            _tiny_cholesky(n, factor, a)
        for _ in _if(b, n > _TINY):
            _copy_lower(b, factor, a, n)
            for _ in _if(b, n <= _KERNEL_ROWS):
                factorise(Square(factor, n, n), Panel(site, x.dtype, n))
            for _ in _if(b, n > _KERNEL_ROWS):
                ok.set(lapack(site, "potrf", "U", n, factor, n).eq(0))
        for i in _range(n, 0, n):
            root = factor[i * n + i]
            ok.set(ok.value & (root > 0) & (root < np.inf))
        with b.when(~ok.value), b.loop(n * n) as at:
            factor[at] = np.nan
    return out


def _tiny_adjoint(n: Value, target: Pointer, *operands: Pointer) -> None:
    """Solve `tril(s @ factor) = tril(cotangent)` for a symmetric `s`, from its last column back."""
    b, (s, factor, cotangent) = n.builder, (_Tiny(x, n) for x in (target, *operands))
    total = b.local(target.dtype)
    for step in _range(n, 0, n):
        j = n - 1 - step
        inverse = 1 / factor[j, j]
        for back in _range(n, 0, step + 1):
            i = n - 1 - back
            total.set(cotangent[i, j])
            for later in _range(n, 0, step):  # The newest element comes last, to overlap its wait.
                k = n - 1 - later
                total.set(b.fma(-s[b.max(i, k), b.min(i, k)], factor[k, j], total.value))
            target[j * n + i] = 0
            s[i, j] = total.value * inverse


def _blocked_adjoint(site: RoutineSite, s: Square, factor: Square) -> None:
    """`solve_adjoint` for blocks on the diagonal, with BLAS for the rest of a large matrix."""
    b, n, dtype = site.b, s.n, s.corner.dtype
    block = b.select(n <= _KERNEL_ROWS, n, _ADJOINT_BLOCK)
    panel = Panel(site, dtype, block)

    with b.loop((n - 1) // block + 1) as done:
        below = done * block
        size = b.min(block, n - below)
        start, stop = n - below - size, n - below
        own, pivots = (Square(x.at(start, start), size, n) for x in (s, factor))
        for _ in _if(b, n > _KERNEL_ROWS):
            with b.when(below > 0):
                side, weights = (s.at(stop, start), n), (factor.at(stop, start), n)
                solved, block_at = (s.at(stop, stop), n), (own.corner, n)
                blas(site, "symm", "R", "U", size, below, -1.0, *solved, *weights, 1.0, *side)
                blas(site, "trsm", "L", "U", "N", "N", size, below, 1.0, pivots.corner, n, *side)
                sizes = size, size, below
                blas(site, "gemm", "N", "T", *sizes, -1.0, *weights, *side, 1.0, *block_at)
                with b.loop(size) as i, b.loop(size, i + 1) as j:
                    own[i, j] = 0
        solve_adjoint(own, pivots, panel)


@routine(CholeskyAdjoint)
def _cholesky_adjoint(site: RoutineSite, left: Array, right: Array) -> Array:
    b, n = site.b, left.shape[-1]
    out = site.new(left.dtype, [*site.batch_shape((left, 2), (right, 2)), n, n])
    with site.space.batches((out, 2), (left, 2), (right, 2)) as pointers:
        s, factor, cotangent = (Square(pointer, n, n) for pointer in pointers)
        for _ in _if(b, n <= _UNROLLED):
            _tiny_adjoint(n, *pointers)
        for _ in _if(b, n > _UNROLLED):
            _copy_lower(b, s.corner, cotangent.corner, n)
            _blocked_adjoint(site, s, factor)
        for i in _range(n, 0, n):
            s[i, i] = s[i, i] * 0.5
    return out


def _substitute(
    site: RoutineSite,
    x: Pointer,
    a: Pointer,
    rhs: Pointer,
    n: Value,
    width: Value,
    lanes: int,
    room: int,
) -> None:
    """Solve a triangular system by substitution, `lanes` columns at a time.

    The system has at most `room` rows, and at least `lanes` columns.
    """
    b, kind = site.b, Type(a.dtype, lanes)
    solved, total = b.local(kind, min(room, n.constant or room)), b.local(kind)

    def row(step: Any) -> Any:
        return step if site.op.lower else n - 1 - step

    def element(i: Any, j: Any) -> Value:
        return a[j * n + i] if isinstance(site.op, TransposedSolve) else a[i * n + j]

    with b.loop(width, step=lanes) as start:
        column = b.min(start, width - lanes)  # Overlapping is cheaper than masking.
        for step in _range(n, 0, n):
            i = row(step)
            total.set((rhs + column + i * width).load(lanes))
            for earlier in _range(n, 0, step):
                total.set(b.fma(-element(i, row(earlier)), solved[earlier], total.value))
            value = total.value if site.op.unit else total.value * (1 / a[i * n + i])
            solved[step] = value
            (x + column + i * width).store(value)


def _panel(site: RoutineSite, rows: int | None, columns: int | None) -> int:
    """How many columns of a system to substitute in at once; 0 to leave it to the library."""
    space = site.space
    if not (rows and columns and _TINY < rows <= _PANEL_ROWS and columns >= space.lanes):
        return 0
    registers = min(_PANEL_REGISTERS, 1 << ((columns // space.lanes).bit_length() - 1))
    if rows * registers > space.tile_room:
        return 0
    space.tile_room -= rows * registers
    return registers * space.lanes


@routine(TransposedSolve)
@routine(TriangularSolve)
def _triangular_solve(site: RoutineSite, left: Array, right: Array) -> Array:
    b, lanes, n, width = site.b, site.space.lanes, left.shape[-1], right.shape[-1]
    out = site.new(left.dtype, [*site.batch_shape((left, 2), (right, 2)), *right.shape[-2:]])
    transposed = isinstance(site.op, TransposedSolve)
    side, unit = "U" if site.op.lower != transposed else "L", "U" if site.op.unit else "N"
    for_vector, for_matrix = "NT" if transposed else "TN"
    panel = _panel(site, n.constant, width.constant)
    with site.space.batches((out, 2), (left, 2), (right, 2)) as (x, a, rhs):
        for _ in _if(b, n <= _TINY):
            for _ in _if(b, width < lanes):
                _substitute(site, x, a, rhs, n, width, 1, _TINY)
            for _ in _if(b, width >= lanes):
                _substitute(site, x, a, rhs, n, width, lanes, _TINY)
        for _ in _if(b, n > _TINY):
            if panel:
                _substitute(site, x, a, rhs, n, width, panel, _PANEL_ROWS)
                continue
            b.copy(x, rhs, n * width)
            for _ in _if(b, width.eq(1)):
                blas(site, "trsv", side, for_vector, unit, n, a, n, x, 1)
            for _ in _if(b, width > 1):
                blas(site, "trsm", "R", side, for_matrix, unit, width, n, 1.0, a, n, x, width)
    return out


def _tiny_lu(b: Builder, a: Pointer, swaps: Pointer, n: Value) -> None:
    """Gaussian elimination in place, with LAPACK's choice of pivots."""
    with b.loop(n) as k:
        best = b.local("int64", initial=k)
        with b.loop(n, k + 1) as i:
            best.set(b.select(abs(a[i * n + k]) > abs(a[best.value * n + k]), i, best.value))
        swaps[k] = chosen = best.value
        top, other = a + k * n, a + chosen * n
        with b.loop(n) as j:
            top[j], other[j] = other[j], top[j]
        with b.when(top[k].ne(0)), b.loop(n, k + 1) as i:
            row = a + i * n
            row[k] = multiple = row[k] / top[k]
            with b.loop(n, k + 1) as j:
                row[j] = row[j] - multiple * top[j]


@routine(LU)
def _lu(site: RoutineSite, x: Array) -> list[Array]:
    b, n = site.b, x.shape[-1]
    outputs = [site.new(x.dtype, x.shape), *(site.new("int64", x.shape[:-1]) for _ in range(2))]
    with site.space.batches(*zip([*outputs, x], [2, 1, 1, 2], strict=True)) as pointers:
        packed, swaps, order, a = pointers
        for _ in _if(b, n <= _TINY):
            b.copy(packed, a, n * n)
            _tiny_lu(b, packed, swaps, n)
        for _ in _if(b, n > _TINY):
            columns, pivots = site.new(x.dtype, [n, n]).pointer, site.new("int32", [n]).pointer
            _transpose(b, columns, a, n)
            lapack(site, "getrf", n, n, columns, n, pivots)
            _transpose(b, packed, columns, n)
            with b.loop(n) as i:
                swaps[i] = pivots[i].to("int64") - 1
        with b.loop(n) as i:
            order[i] = i
        with b.loop(n) as i:
            j = swaps[i]
            order[i], order[j] = order[j], order[i]
    return outputs


@routine(QR)
def _qr(site: RoutineSite, x: Array) -> list[Array]:
    b, (*batch, m, n) = site.b, x.shape
    rank = b.min(m, n)
    k = m if site.op.full else rank
    outputs = [site.new(x.dtype, [*batch, m, k]), site.new(x.dtype, [*batch, k, n])]
    packed, scales = site.new(x.dtype, [m, n]).pointer, site.new(x.dtype, [rank]).pointer
    with site.space.batches(*((each, 2) for each in [*outputs, x])) as (q, r, a):
        for _ in _if(b, rank > 0):
            b.copy(packed, a, m * n)
            lapack_with_workspace(site, "gelqf", n, m, packed, n, scales)
        for i, j in _elements(b, k, n):
            r[i * n + j] = b.select(i <= j, packed[i * n + j], 0)
        for i, j in _elements(b, m, rank):
            q[i * k + j] = packed[i * n + j]
        for _ in _if(b, k > 0):
            lapack_with_workspace(site, "orglq", k, m, rank, q, k, scales)
    return outputs


@routine(Eigh)
def _eigh(site: RoutineSite, x: Array) -> list[Array]:
    b, n = site.b, x.shape[-1]
    outputs = [site.new(x.dtype, x.shape[:-1]), site.new(x.dtype, x.shape)]
    columns, integers = site.new(x.dtype, [n, n]).pointer, site.new("int32", [5 * n + 3]).pointer
    with site.space.batches(*zip([*outputs, x], [1, 2, 2], strict=True)) as (values, vectors, a):
        for _ in _if(b, n > 0):
            b.copy(columns, a, n * n)
            after = integers, 5 * n + 3
            job = "V" if site.is_used(site.node.outputs[1]) else "N"
            lapack_with_workspace(site, "syevd", job, "L", n, columns, n, values, after=after)
            if job == "V":
                _transpose(b, vectors, columns, n)
    return outputs


@routine(Eig)
def _eig(site: RoutineSite, x: Array) -> list[Array]:
    b, n = site.b, x.shape[-1]
    outputs = [site.new(x.dtype, shape) for shape in [x.shape[:-1]] * 2 + [x.shape] * 2]
    columns, packed = (site.new(x.dtype, [n, n]).pointer for _ in range(2))
    job = "V" if site.is_used(*site.node.outputs[2:]) else "N"
    with site.space.batches(*zip([*outputs, x], [1, 1, 2, 2, 2], strict=True)) as pointers:
        real, imaginary, real_vectors, imaginary_vectors, a = pointers
        for _ in _if(b, n > 0):
            _transpose(b, columns, a, n)
            arguments = "N", job, n, columns, n, real, imaginary, packed, 1, packed, n
            lapack_with_workspace(site, "geev", *arguments)
        # Two conjugate vectors are stored as the real and the imaginary part of the first.
        for j, i in _elements(b, n, n) if job == "V" else ():
            is_first, is_second = imaginary[j] > 0, imaginary[j] < 0
            real_vectors[i * n + j] = packed[(j - is_second.to("int64")) * n + i]
            other = packed[(j + is_first.to("int64")) * n + i]
            imaginary_vectors[i * n + j] = b.select(is_first, other, b.select(is_second, -other, 0))
    return outputs


@routine(SVD)
def _svd(site: RoutineSite, x: Array) -> list[Array]:
    b, (*batch, m, n) = site.b, x.shape
    k = b.min(m, n)
    job, columns, rows = ("A", m, n) if site.op.full else ("S", k, k)
    job = job if site.is_used(*site.node.outputs[::2]) else "N"
    outputs = [site.new(x.dtype, [*batch, *core]) for core in ([m, columns], [k], [rows, n])]
    spare, integers = site.new(x.dtype, [m, n]).pointer, site.new("int32", [8 * k]).pointer
    with site.space.batches(*zip([*outputs, x], [2, 1, 2, 2], strict=True)) as (u, s, vh, a):
        for _ in _if(b, k > 0):
            b.copy(spare, a, m * n)
            arguments = job, n, m, spare, n, s, vh, n, u, columns
            lapack_with_workspace(site, "gesdd", *arguments, after=(integers,))
        for _ in _if(b, k.eq(0)):
            for basis, size in (u, columns), (vh, rows):
                for i, j in _elements(b, size, size):
                    basis[i * size + j] = i.eq(j).to(x.dtype)
    return outputs


def _schur(site: RoutineSite, form: Pointer, vectors: Pointer, a: Pointer, n: Value) -> None:
    """Find the real Schur form of what Fortran sees at `a`, and its vectors."""
    real, imaginary = (site.new(a.dtype, [n]).pointer for _ in range(2))
    unused, count = form, site.b.local("int32").pointer  # Those for sorting the eigenvalues.
    site.b.copy(form, a, n * n)
    arguments = "V", "N", unused, n, form, n, count, real, imaginary, vectors, n
    lapack_with_workspace(site, "gees", *arguments, after=(unused,))


@routine(Schur)
def _schur_form(site: RoutineSite, x: Array) -> list[Array]:
    b, n = site.b, x.shape[-1]
    outputs = [site.new(x.dtype, x.shape) for _ in range(2)]
    columns, *results = (site.new(x.dtype, [n, n]).pointer for _ in range(3))
    with site.space.batches(*((each, 2) for each in [*outputs, x])) as (*targets, a):
        for _ in _if(b, n > 0):
            _transpose(b, columns, a, n)
            _schur(site, results[0], results[1], columns, n)
            for target, result in zip(targets, results, strict=True):
                _transpose(b, target, result, n)
    return outputs


@routine(Sylvester)
def _sylvester(site: RoutineSite, *operands: Array) -> Array:
    """Fortran sees the transposed equation, with `n` rows and the second matrix on the left."""
    b, dtype, (m, n) = site.b, operands[2].dtype, operands[2].shape[-2:]
    out = site.new(dtype, [*site.batch_shape(*((each, 2) for each in operands)), m, n])
    s, u, t, v = (site.new(dtype, [size, size]).pointer for size in (n, n, m, m))
    spare, scale = site.new(dtype, [m, n]).pointer, b.local(dtype)

    def change_basis(x: Pointer, source: Pointer, flags: str, factor: Pointer | float) -> None:
        blas(site, "gemm", flags[0], "N", n, m, n, 1.0, u, n, source, n, 0.0, spare, n)
        blas(site, "gemm", "N", flags[1], n, m, m, factor, spare, n, v, m, 0.0, x, n)

    parts = ((each, 2) for each in (out, *operands))
    with b.when(b.min(m, n) > 0), site.space.batches(*parts) as (x, first, second, q):
        ok, is_lyapunov = b.local("bool", initial=True), b.local("bool", initial=m.eq(n))
        for matrix, size in (first, m), (second, n):
            with b.loop(size * size) as at:
                ok.set(ok.value & (abs(matrix[at]) < np.inf))
        for i, j in _elements(b, b.select(m.eq(n), n, 0), n):
            is_lyapunov.set(is_lyapunov.value & first[i * n + j].eq(second[j * n + i]))
        with b.when(ok.value):
            _schur(site, s, u, second, n)
            with b.when(is_lyapunov.value):  # A matrix's form serves its transpose too.
                b.copy(t, s, n * n)
                b.copy(v, u, n * n)
            with b.when(~is_lyapunov.value):
                _schur(site, t, v, first, m)
            change_basis(x, q, "TN", 1.0)
            letter = b.by_reference(b.select(is_lyapunov.value, ord("T"), ord("N")), "int8")
            status = lapack(site, "trsyl", "N", letter, 1, n, m, s, n, t, m, x, n, scale.pointer)
            ok.set(status.eq(0))
            change_basis(x, x, "NT", b.by_reference(1 / scale.value, dtype))
        with b.when(~ok.value), b.loop(m * n) as at:
            x[at] = np.nan
    return out
