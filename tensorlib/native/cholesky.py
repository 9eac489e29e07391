"""Register-blocked kernels for the Cholesky factorisation of mid-sized matrices, and its gradient.

Both work in place on a lower triangle, a *panel* of its rows at a time. The panel is transposed
into scratch memory, so that each of its rows has a SIMD lane, and is found there by substitution.
LAPACK's recursive blocking pays only for far larger matrices.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tensorlib.native.ir import Pointer, Type, Value
from tensorlib.native.region import RoutineSite

# A panel's width in SIMD registers, and how many of its columns are updated together. The twelve
# totals and four operands fill AVX2's registers, and hide the latency of a multiply-add.
_REGISTERS, _GROUP = 3, 4


@dataclass(frozen=True)
class Square:
    """An `n` by `n` block of a row-major matrix that has `stride` columns."""

    corner: Pointer
    n: Value
    stride: Value

    def at(self, row: Any, column: Any) -> Pointer:
        return self.corner + row * self.stride + column

    def __getitem__(self, where: tuple[Any, Any]) -> Value:
        return self.at(*where).load()

    def __setitem__(self, where: tuple[Any, Any], value: Any) -> None:
        self.at(*where).store(value)


class Panel:
    """Scratch memory for some rows of a matrix with up to `n` columns, stored column by column."""

    def __init__(self, site: RoutineSite, dtype: str, n: Value) -> None:
        self.b, self._type = site.b, Type(dtype, site.space.lanes)
        self.width = _REGISTERS * site.space.lanes
        self._cells = site.new(dtype, [n, self.width]).pointer
        # Lanes that a short panel leaves idle would be slow if they held subnormal leftovers.
        with self.b.loop(n) as column:
            self.store(column, [self.b.const(0, self._type)] * _REGISTERS)

    def __getitem__(self, column: Value) -> Pointer:
        return self._cells + column * self.width

    def load(self, column: Value) -> list[Value]:
        lanes = self._type.lanes
        return [(self[column] + at).load(lanes) for at in range(0, self.width, lanes)]

    def store(self, column: Value, values: Sequence[Value]) -> None:
        for register, value in enumerate(values):
            (self[column] + register * self._type.lanes).store(value)

    def remainders(
        self,
        columns: Sequence[Value],
        weight: Callable[[Value, Value], Value],
        start: Any,
        stop: Any,
    ) -> list[list[Value]]:
        """Each column `j`, less the sum of `weight(j, k)` times column `k` over a range of `k`."""
        b = self.b
        totals = [[b.local(self._type, initial=x) for x in self.load(j)] for j in columns]
        with b.loop(stop, start) as k:
            solved = self.load(k)
            for j, registers in zip(columns, totals, strict=True):
                factor = -b.coerce(weight(j, k), self._type)
                for total, x in zip(registers, solved, strict=True):
                    total.set(b.fma(factor, x, total.value))
        return [[total.value for total in registers] for registers in totals]

    def subtract(self, columns: Sequence[Value], *terms: Any) -> None:
        """Replace the columns by their `remainders`. A column may be listed twice."""
        for j, values in zip(columns, self.remainders(columns, *terms), strict=True):
            self.store(j, values)


def _ranges_from_end(n: Value, size: int) -> Iterator[tuple[Value, Value]]:
    """Loop over pieces of `range(n)`, from the last one down. The piece at 0 may be short."""
    with n.builder.loop(n, step=size) as done:
        yield n.builder.max(n - done - size, 0), n - done


def factorise(a: Square, panel: Panel) -> None:
    """Replace the lower triangle of `a` by its Cholesky factor.

    A pivot that is not positive leaves NaN on the diagonal.
    """
    b, width = panel.b, panel.width
    # The first panel is the cheapest, so it is the one that may be short.
    with b.loop(a.n + 1, (a.n + width - 1) % width + 1, width) as bottom:
        top = b.max(bottom - width, 0)
        with b.loop(bottom, top) as i, b.loop(bottom) as j:
            panel[j][i - top] = a[i, j]
        with b.loop(bottom, step=_GROUP) as first:
            group = [b.min(first + at, bottom - 1) for at in range(_GROUP)]
            panel.subtract(group, lambda j, k: a[j, k], 0, first)
            with b.loop(group[-1] + 1, first) as j:
                (values,) = panel.remainders([j], lambda j, k: a[j, k], first, j)
                with b.when(j >= top):
                    panel.store(j, values)
                    a[j, j] = b.unary("sqrt", panel[j][j - top])
                inverse = 1 / a[j, j]
                panel.store(j, [x * inverse for x in values])
                with b.loop(bottom, b.max(top, j + 1)) as i:
                    a[i, j] = panel[j][i - top]


def solve_adjoint(s: Square, factor: Square, panel: Panel) -> None:
    """Replace the lower triangle `G` of `s` by that of the symmetric `S` with `tril(S @ L) = G`.

    This is back substitution with the transpose of the factor `L`, in which symmetry supplies the
    elements that lie beyond the diagonal.
    """
    b, n = panel.b, s.n
    corner = b.local(s.corner.dtype)

    def weight(j: Value, k: Value) -> Value:
        return factor[k, j]

    for top, bottom in _ranges_from_end(n, panel.width):
        with b.loop(bottom, top) as i, b.loop(bottom) as j:
            panel[j][i - top] = s[i, j]
        with b.loop(n, bottom) as k, b.loop(bottom, top) as i:
            panel[k][i - top] = s[k, i]
        for first, last in _ranges_from_end(bottom, _GROUP):
            # A column that crosses the diagonal is complete only once those before it are solved.
            complete = b.select(last > top, bottom, last)
            panel.subtract(
                [b.min(first + at, last - 1) for at in range(_GROUP)], weight, complete, n
            )
            with b.loop(last - first) as step:
                j = last - 1 - step
                inverse = 1 / factor[j, j]
                corner.set(panel[j][b.max(j - top, 0)])
                (values,) = panel.remainders([j], weight, j + 1, complete)
                panel.store(j, [x * inverse for x in values])
                with b.when(j >= top):
                    with b.loop(bottom, j + 1) as k:
                        panel[k][j - top] = mirrored = panel[j][k - top]
                        corner.set(b.fma(-factor[k, j], mirrored, corner.value))
                    panel[j][j - top] = corner.value * inverse
        with b.loop(bottom, top) as i, b.loop(i + 1) as j:
            s[i, j] = panel[j][i - top]
