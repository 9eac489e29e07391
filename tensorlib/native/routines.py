"""Routines for ops that do not fuse: checks, running totals, sorts, searches, large products."""

from tensorlib.errors import ShapeError
from tensorlib.native import elementwise, symbols
from tensorlib.native.ir import Builder, Pointer, Type, Value
from tensorlib.native.memory import Array, product
from tensorlib.native.region import RoutineSite, routine
from tensorlib.ops.control import Check
from tensorlib.ops.indexing import Argsort, Nonzero, SearchSorted
from tensorlib.ops.products import Convolve, MatMul
from tensorlib.ops.reduce import ArgReduce, Cumulative
from tensorlib.ops.shape import Dim, Reshape
from tensorlib.rewrite.simplifier import Require


@routine(Dim)
def _dim(site: RoutineSite, x: Array) -> Array:
    return Array([], x.shape[site.op.axis])


@routine(Require)
def _require(site: RoutineSite, a: Array, b: Array) -> None:
    site.space.require(
        a.item.eq(b.item) if site.op.relation == "eq" else a.item >= b.item, ShapeError
    )


@routine(Check)
def _check(site: RoutineSite, ok: Array) -> None:
    site.space.require(ok.item, site.op.error)


@routine(Reshape)
def _reshape(site: RoutineSite, x: Array, *sizes: Array) -> Array:
    return Array([size.item for size in sizes], x.pointer)


@routine(Cumulative)
def _cumulative(site: RoutineSite, x: Array) -> Array:
    b, op, out = site.b, site.op, site.new(x.dtype, x.shape)
    n, inner = x.shape[op.axis], x.strides[op.axis]
    with (
        site.space.batches((out, -op.axis), (x, -op.axis)) as (target, source),
        b.loop(inner) as column,
    ):
        total = b.local(x.dtype, initial=elementwise.neutral(op.combiner, x.dtype))
        with b.loop(n) as step:
            at = (n - 1 - step if op.reverse else step) * inner + column
            total.set(elementwise.compute(op.combiner, [total.value, source[at]]))
            target[at] = total.value
    return out


def _sorts_before(a: Value, b: Value) -> Value:
    """Whether `a` comes before `b` in NumPy's order, which puts NaN last."""
    if a.type.dtype == "bool":
        return ~a & b
    return (a < b) | (b.ne(b) & a.eq(a)) if a.type.is_float else a < b


@routine(ArgReduce)
def _arg_reduce(site: RoutineSite, x: Array) -> Array:
    b, out = site.b, site.new("int64", x.shape[:-1])
    with site.space.batches((out, 0), (x, 1)) as (target, source):
        best, position = b.local(x.dtype, initial=source[0]), b.local("int64", initial=0)
        with b.loop(x.shape[-1], 1) as at:
            new, old = source[at], best.value
            better = _sorts_before(*((old, new) if site.op.combiner == "maximum" else (new, old)))
            if new.type.is_float:
                better = old.eq(old) & (better | new.ne(new))
            best.set(b.select(better, new, old))
            position.set(b.select(better, at, position.value))
        target.store(position.value)
    return out


@routine(Nonzero)
def _nonzero(site: RoutineSite, x: Array) -> Array:
    b, out = site.b, site.new("int64", x.shape)
    count = b.local("int64", initial=0)
    with b.loop(x.shape[0]) as at:
        out.pointer[count.value] = at
        count.set(count.value + x.pointer[at].to("int64"))
    out.shape = [count.value]
    return out


@routine(Argsort)
def _argsort(site: RoutineSite, x: Array) -> Array:
    """Sort positions by a bottom-up merge sort, which is stable."""
    b, n = site.b, x.shape[-1]
    out, spare = site.new("int64", x.shape), site.new("int64", [n]).pointer
    with site.space.batches((out, 1), (x, 1)) as (order, keys):
        with b.loop(n) as at:
            order[at] = at
        with b.loop(62) as level:
            width = b.const(1) << level
            with b.when(width >= n):
                b.leave_loop()
            with b.loop(((n - 1) >> (level + 1)) + 1) as pair:
                start = pair * 2 * width
                _merge(
                    b,
                    keys,
                    order,
                    spare,
                    start,
                    b.min(start + width, n),
                    b.min(start + 2 * width, n),
                )
            b.copy(order, spare, n)
    return out


def _merge(
    b: Builder,
    keys: Pointer,
    runs: Pointer,
    merged: Pointer,
    start: Value,
    middle: Value,
    stop: Value,
) -> None:
    """Merge the sorted runs `start:middle` and `middle:stop` of `runs` into `merged`."""
    taken = b.local("int64", initial=start)
    with b.loop(stop, start) as at:
        left = taken.value
        right = middle + at - left
        first, second = runs[b.min(left, stop - 1)], runs[b.min(right, stop - 1)]
        from_right = (left >= middle) | ((right < stop) & _sorts_before(keys[second], keys[first]))
        merged[at] = b.select(from_right, second, first)
        taken.set(b.select(from_right, left, left + 1))


@routine(SearchSorted)
def _search_sorted(site: RoutineSite, table: Array, values: Array) -> Array:
    """Search by bisection."""
    b, out = site.b, site.new("int64", values.shape)
    with site.space.batches((out, 0), (values, 0)) as (target, source):
        low, high = b.local("int64", initial=0), b.local("int64", initial=table.shape[0])
        with b.loop(64):
            with b.when(low.value >= high.value):
                b.leave_loop()
            middle = (low.value + high.value) >> 1
            entry, value = table.pointer[middle], source[0]
            beyond = (
                _sorts_before(entry, value)
                if site.op.side == "left"
                else ~_sorts_before(value, entry)
            )
            low.set(b.select(beyond, middle + 1, low.value))
            high.set(b.select(beyond, high.value, middle))
        target.store(low.value)
    return out


def _zeros(site: RoutineSite, dtype: str, shape: list[Value]) -> Array:
    """Allocate an array of zeros."""
    out = site.new(dtype, shape)
    size = site.b.coerce(product(out.shape), Type("int64")) * Type(dtype).itemsize
    site.b.call(symbols.libc("memset"), None, out.pointer, site.b.const(0, Type("int32")), size)
    return out


@routine(MatMul)
def _matmul(site: RoutineSite, left: Array, right: Array) -> Array:
    """Multiply matrices with BLAS's `gemm`.

    BLAS is column-major, so it is asked for the transpose, with the operands in the other order.
    """
    b, (m, k), n = site.b, left.shape[-2:], right.shape[-1]
    out = _zeros(site, left.dtype, [*site.batch_shape((left, 2), (right, 2)), m, n])
    site.space.require(b.max(b.max(m, n), k) < 2**31, MemoryError)
    rows, inner, columns = (b.by_reference(size, "int32") for size in (m, k, n))
    plain, one = b.by_reference(ord("N"), "int8"), b.by_reference(1, left.dtype)
    gemm = symbols.blas("dgemm" if left.dtype == "float64" else "sgemm")
    with (
        b.when(b.min(b.min(m, n), k) > 0),
        site.space.batches((out, 2), (left, 2), (right, 2)) as (c, x, y),
    ):
        b.call(
            gemm,
            None,
            plain,
            plain,
            columns,
            rows,
            inner,
            one,
            y,
            columns,
            x,
            inner,
            one,
            c,
            columns,
        )
    return out


@routine(Convolve)
def _convolve(site: RoutineSite, x: Array, kernel: Array, start: Array, count: Array) -> Array:
    """Convolve by adding a shifted multiple of the longer operand for each lag of the shorter.

    This serves lengths that are large or unknown. `rules.py` turns short ones into reductions.
    """
    b, lanes, first, size = site.b, site.space.lanes, start.item, count.item
    out = _zeros(site, x.dtype, [*site.batch_shape((x, 1), (kernel, 1)), size])
    n, lags = b.max(x.shape[-1], kernel.shape[-1]), b.min(x.shape[-1], kernel.shape[-1])
    with site.space.batches((out, 1), (x, 1), (kernel, 1)) as (target, *operands):
        longer, shorter = (
            Pointer(b.select(x.shape[-1] >= kernel.shape[-1], one.address, other.address), x.dtype)
            for one, other in (operands, operands[::-1])
        )
        with b.loop(lags) as lag:
            low, weight = b.max(lag, first), shorter[lag]
            for at, used in b.in_lanes(b.max(b.min(lag + n, first + size) - low, 0), lanes):
                totals, values = target + (low - first) + at, longer + (low - lag) + at
                totals.store(
                    b.fma(values.load(lanes, used), weight, totals.load(lanes, used)), used
                )
    return out
