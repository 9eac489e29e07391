"""Cyclic convolution by the fast Fourier transform, in the IR.

A sequence is a polynomial modulo `z**n - 1`. Each butterfly splits a remainder modulo
`z**(2 m) - w**2` into those modulo `z**m - w` and `z**m + w`, so a whole block shares one twiddle
factor `w`. Splitting stops at blocks of one SIMD register, which are multiplied as polynomials.
Nothing is ever reordered, and no lanes are shuffled.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tensorlib.native.ir import Builder, Pointer, Type, Value
from tensorlib.native.symbols import libc

# Blocks of up to this many complex numbers (16 KiB) go through all their levels while they are in
# the first-level cache.
_CHUNK = 1024
# Arrays are this much more than a power of two apart, or they would share their sets in the cache.
_GAP = 40


class Complex(NamedTuple):
    """A complex number, or a SIMD register of them."""

    real: Value
    imag: Value

    def plus(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def minus(self, other: "Complex") -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def times(self, other: "Complex") -> "Complex":
        fma, (a, b), (c, d) = self.real.builder.fma, self, other
        return Complex(fma(a, c, -(b * d)), fma(a, d, b * c))


class ComplexArray(NamedTuple):
    """Complex doubles in memory, with the real and the imaginary parts apart."""

    real: Pointer
    imag: Pointer

    def load(self, at: Value, lanes: int = 1) -> Complex:
        return Complex((self.real + at).load(lanes), (self.imag + at).load(lanes))

    def store(self, at: Value, value: Complex) -> None:
        self.real[at], self.imag[at] = value


class CyclicConvolution:
    """Convolves the `length` numbers in `data` with one kernel, in place.

    `length` is a power of two that fills two registers or more, and `scratch` has room for
    `scratch_size(length)` doubles. `write_twiddles` must have run on it first.
    """

    def __init__(self, b: Builder, lanes: int, scratch: Pointer, length: Value) -> None:
        self._b, self._lanes, self.length, self._blocks = b, lanes, length, length // lanes
        self.data, self._kernel, self._twiddles = (
            ComplexArray(scratch + first * (length + _GAP), scratch + second * (length + _GAP))
            for first, second in ((0, 1), (2, 4), (6, 7))
        )

    @staticmethod
    def scratch_size(length: Value) -> Value:
        return 8 * (length + _GAP)

    def write_twiddles(self) -> None:
        """At any level, block `j` has `exp(i pi t)`, where `t` is the bits of `j` reversed."""
        b, count = self._b, self._blocks >> 1
        with b.loop(count) as j:
            turn, weight = b.local("float64", initial=0.0), b.local("float64", initial=0.5)
            with b.loop(62) as bit:
                with b.when((j >> bit).eq(0)):
                    b.leave_loop()
                turn.set(b.fma(((j >> bit) & 1).to("float64"), weight.value, turn.value))
                weight.set(weight.value * 0.5)
            angle = turn.value * math.pi
            self._twiddles.store(j, Complex(*(b.apply(libc(f), angle) for f in ("cos", "sin"))))

    def _butterflies(self, inverse: bool) -> Iterator[tuple[Value, Value, Complex]]:
        """Loop over the pairs of positions and their factors, depth first to stay in the cache.

        Forwards a block is split just before its first chunk is; backwards it is joined just after
        its last one.
        """
        b, lanes = self._b, self._lanes
        chunk = b.min(self.length, _CHUNK)
        with b.loop(self.length, step=_CHUNK) as first, b.loop(62) as level:
            half = b.const(lanes) << level if inverse else self.length >> (level + 1)
            with b.when(half >= self.length if inverse else half < lanes):
                b.leave_loop()
            rounding = 0 if inverse else 2 * half - 1
            start, stop = ((at + rounding) // (2 * half) for at in (first, first + chunk))
            with b.loop(stop, start) as block:
                twiddle, low = self._twiddles.load(block), 2 * half * block
                with b.loop(low + half, low, lanes) as at:
                    yield at, at + half, twiddle

    def _forward(self) -> None:
        for low, high, twiddle in self._butterflies(inverse=False):
            x, y = self.data.load(low, self._lanes), self.data.load(high, self._lanes)
            y = y.times(twiddle)
            self.data.store(low, x.plus(y))
            self.data.store(high, x.minus(y))

    def _inverse(self) -> None:
        """Undo `_forward`, but for a factor of 2 at each level."""
        for low, high, (real, imag) in self._butterflies(inverse=True):
            x, y = self.data.load(low, self._lanes), self.data.load(high, self._lanes)
            self.data.store(low, x.plus(y))
            self.data.store(high, x.minus(y).times(Complex(real, -imag)))

    def take_kernel(self) -> None:
        """Make what is in `data` the kernel.

        Each block of its transform is stored after a copy times `z**lanes`, so that the block times
        any lower power of `z` is one load.
        """
        b, lanes, scale = self._b, self._lanes, 1 / self._blocks.to("float64")
        self._forward()
        with b.loop(self._blocks) as block:
            own = Complex(*(part * scale for part in self.data.load(block * lanes, lanes)))
            sign = b.select((block & 1).eq(0), 1.0, -1.0)
            wrap = Complex(*(part * sign for part in self._twiddles.load(block >> 1)))
            self._kernel.store(2 * lanes * block, own.times(wrap))
            self._kernel.store(2 * lanes * block + lanes, own)

    def convolve(self) -> None:
        """Replace `data` by its cyclic convolution with the kernel."""
        b, lanes = self._b, self._lanes
        self._forward()
        with b.loop(self.length, step=lanes) as at:
            total = Complex(*[b.const(0, Type("float64", lanes))] * 2)
            for power in range(lanes):
                shifted = self._kernel.load(2 * at + (lanes - power), lanes)
                total = total.plus(shifted.times(self.data.load(at + power)))
            self.data.store(at, total)
        self._inverse()
