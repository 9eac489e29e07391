"""Convolutions of long or unknown lengths: by direct sums, or by FFT where that is quicker.

`rules.py` turns short ones into reductions. An FFT spreads its rounding errors, and any NaN, evenly
over a block. So each of its results is checked against that error, and summed directly unless it
stands well clear.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorlib.native.fft import CyclicConvolution
from tensorlib.native.ir import Builder, Pointer, Type, Value
from tensorlib.native.memory import Array, Workspace
from tensorlib.native.region import RoutineSite, routine
from tensorlib.ops.products import Convolve

# Sums in flight: as many registers as it takes to hide the latency of a multiply-add.
_REGISTERS = 4
# The error of an FFT's result is largest for constants and pure tones, at 2^-50 of the product of
# the operands' norms. A result is kept if the sizes of its terms add up to this share of that
# product, so its error is within 1e-11 of their sum. With a steady scale, nearly all pass.
_TRUSTED_SHARE = 2.0**-12
# The least sum of squares that underflow cannot have made too small.
_MIN_SQUARES = 1e-280
# Terms summed between two looks at whether they are large enough to vouch for the FFT's result.
_TERMS_PER_LOOK = 256
# Measured costs of a transform, in direct multiply-adds: for each element at each level, and for
# what each element needs besides. Its length is tried from 2^8 on.
_LEVEL_COST, _ELEMENT_COST, _MIN_LEVELS = 4.0, 40.0, 8


@dataclass(frozen=True, eq=False, repr=False)
class FastConvolve(Convolve):
    """A `Convolve` of floats that may round as an FFT does."""

    def __str__(self) -> str:
        return "convolve"


@dataclass
class _Line:
    """One convolution, with `weights` the shorter operand in reverse.

    `out[t]` is the sum over `j` of `weights[j] * signal[offset + t + j]`, for `t` below `size`.
    """

    b: Builder
    lanes: int
    out: Pointer
    size: Value
    signal: Pointer
    n: Value
    weights: Pointer
    lags: Value
    offset: Value

    def _total(self, sums: Value) -> Value:
        if sums.type.is_float:
            return self.b.across("sum", sums)
        return sum(map(sums.lane, range(1, sums.type.lanes)), sums.lane(0))

    def sum_one(self, t: Value, enough: Value | None = None) -> None:
        """Sum the terms of `out[t]`; or leave it as it is, once their sizes add up to `enough`."""
        b, kind, start = self.b, Type(self.out.dtype, _REGISTERS * self.lanes), self.offset + t
        low, high = b.max(-start, 0), b.min(self.lags, self.n - start)
        sums, sizes = b.local(kind, initial=0), b.local(kind, initial=0)

        def add_terms(first: Value, count: Value) -> None:
            for at, used in b.in_lanes(count, kind.lanes):
                weights = (self.weights + first + at).load(kind.lanes, used)
                values = (self.signal + (start + first) + at).load(kind.lanes, used)
                sums.set(b.fma(weights, values, sums.value))
                if enough is not None:
                    sizes.set(b.fma(abs(weights), abs(values), sizes.value))

        if enough is None:
            add_terms(low, b.max(high - low, 0))
            self.out[t] = self._total(sums.value)
            return
        is_vouched = b.local("bool", initial=False)
        with b.loop(high, low, _TERMS_PER_LOOK) as first:
            add_terms(first, b.min(high - first, _TERMS_PER_LOOK))
            is_vouched.set(self._total(sizes.value).to("float64") >= enough)
            with b.when(is_vouched.value):
                b.leave_loop()
        with b.when(~is_vouched.value):
            self.out[t] = self._total(sums.value)

    def sum_directly(self) -> None:
        """Sum results that have all their terms a tile at a time, and the others one by one."""
        b, kind = self.b, Type(self.out.dtype, _REGISTERS * self.lanes)
        low = b.max(-self.offset, 0)
        high = b.min(self.size, self.n - self.lags + 1 - self.offset)
        tiled = b.select(high - low >= kind.lanes, high - low, 0)
        with b.loop(low + tiled, low, kind.lanes) as start:
            t = b.min(start, high - kind.lanes)  # Overlapping is cheaper than masking.
            sums, values = b.local(kind, initial=0), self.signal + (self.offset + t)
            with b.loop(self.lags) as j:
                sums.set(b.fma((values + j).load(kind.lanes), self.weights[j], sums.value))
            (self.out + t).store(sums.value)
        with b.loop(self.size - tiled) as other:
            self.sum_one(b.select(other < low, other, other + tiled))

    def _norm(self, part: Pointer, length: Value) -> Value:
        """The Euclidean norm of whole registers of doubles, or more where squares underflow."""
        b, squares = self.b, self.b.local(Type("float64", 2 * self.lanes), initial=0)
        with b.loop(length, step=2 * self.lanes) as at:
            some = (part + at).load(2 * self.lanes)
            squares.set(b.fma(some, some, squares.value))
        return b.unary("sqrt", b.across("sum", squares.value) + _MIN_SQUARES)

    def _read_padded(self, part: Pointer, length: Value, start: Value) -> None:
        """Fill `part` with the signal from `start` on, and with zeros beyond its ends."""
        b, lanes = self.b, self.lanes
        with b.loop(length, step=lanes) as at:
            (part + at).store(b.const(0, Type("float64", lanes)))
        low = b.max(-start, 0)
        for at, used in b.in_lanes(b.max(b.min(length, self.n - start) - low, 0), lanes):
            some = (self.signal + (start + low) + at).load(lanes, used)
            (part + low + at).store(some.to("float64"), used)

    def _write_checked(self, results: Pointer, first: Value, count: Value, least: Value) -> None:
        """Copy an FFT's results to `out` from `first` on, and check those smaller than `least`."""
        b, lanes, dtype = self.b, self.lanes, self.out.dtype
        with b.loop(count, step=lanes) as at:
            used = b.min(count - at, lanes)
            some = (results + at).load(lanes, used)
            (self.out + first + at).store(some.to(dtype), used)
            is_clear = (abs(some) >= least) & (abs(some) < math.inf)
            with b.when(b.across("any", ~is_clear)), b.loop(at + used, at) as t:
                size = abs(results[t])
                is_finite = (size < math.inf) & (least < math.inf)
                with b.when(~(is_finite & (size >= least))):
                    self.sum_one(first + t, b.select(is_finite, least, math.nan))

    def transform(self, fft: CyclicConvolution) -> None:
        """Convolve by overlap-save, with two blocks at once as the real and imaginary parts."""
        b, length, (real, imag) = self.b, fft.length, fft.data
        with b.loop(length) as at:
            weight = self.weights[b.max(self.lags - 1 - at, 0)].to("float64")
            real[at], imag[at] = b.select(at < self.lags, weight, 0.0), 0.0
        least_per_norm = _TRUSTED_SHARE * self._norm(real, length)
        fft.take_kernel()
        step = length - self.lags + 1

        def part(which: Value) -> Pointer:
            return Pointer(b.select(which.eq(0), real.address, imag.address), "float64")

        with b.loop((self.size - 1) // (2 * step) + 1) as pair:
            norms = b.local("float64", initial=0.0)
            with b.loop(2) as which:
                self._read_padded(part(which), length, self.offset + (2 * pair + which) * step)
                norms.set(norms.value + self._norm(part(which), length))
            fft.convolve()
            with b.loop(2) as which:
                first = (2 * pair + which) * step
                results, count = part(which) + (self.lags - 1), b.min(step, self.size - first)
                self._write_checked(results, first, count, least_per_norm * norms.value)


def _fft_length(b: Builder, size: Value, lags: Value) -> Value:
    """The length of transform that takes least time, or 0 if direct sums take less."""
    best = b.local("int64", initial=0)
    least_cost = b.local("float64", initial=size.to("float64") * lags.to("float64"))
    with b.loop(48, _MIN_LEVELS) as levels:
        length = b.const(1) << levels
        with b.when(length > lags):
            pairs = (size - 1) // (2 * (length - lags + 1)) + 1
            elements = (2 * pairs + 1).to("float64") * length.to("float64")
            cost = elements * b.fma(levels.to("float64"), _LEVEL_COST, _ELEMENT_COST)
            best.set(b.select(cost < least_cost.value, length, best.value))
            least_cost.set(b.min(cost, least_cost.value))
            with b.when(pairs.eq(1)):
                b.leave_loop()
    return best.value


def _convolve_line(space: Workspace, arguments: Sequence[Value], dtype: str, is_fast: bool) -> None:
    """Write the procedure for one convolution. `length` is that of its transform, or 0."""
    b, (*addresses, scratch, size, n, lags, start, length) = space.b, arguments
    out, longer, shorter, weights = (Pointer(address, dtype) for address in addresses)
    with b.loop(lags) as lag:
        weights[lag] = shorter[lags - 1 - lag]
    line = _Line(b, space.lanes, out, size, longer, n, weights, lags, start - lags + 1)
    if is_fast:
        with b.when(length > 0):
            line.transform(CyclicConvolution(b, space.lanes, Pointer(scratch, "float64"), length))
            b.finish(0)
    line.sum_directly()


@routine(FastConvolve)
@routine(Convolve)
def _convolve(site: RoutineSite, x: Array, kernel: Array, start: Array, count: Array) -> Array:
    """The code for a line is long, so all convolutions of one kind share it."""
    b, size, x_is_longer = site.b, count.item, x.shape[-1] >= kernel.shape[-1]
    n, lags = b.max(x.shape[-1], kernel.shape[-1]), b.min(x.shape[-1], kernel.shape[-1])
    out = site.new(x.dtype, [*site.batch_shape((x, 1), (kernel, 1)), size])
    weights = scratch = site.new(x.dtype, [lags]).pointer
    length = b.const(0)
    if is_fast := isinstance(site.op, FastConvolve):
        length = _fft_length(b, size, lags)
        scratch = site.new("float64", [CyclicConvolution.scratch_size(length)]).pointer
        CyclicConvolution(b, site.space.lanes, scratch, length).write_twiddles()
    name = f"{'fast' if is_fast else 'direct'}_convolve_{x.dtype}"
    write = functools.partial(_convolve_line, dtype=x.dtype, is_fast=is_fast)
    with site.space.batches((out, 1), (x, 1), (kernel, 1)) as (target, one, other):
        longer = b.select(x_is_longer, one.address, other.address)
        shorter = b.select(x_is_longer, other.address, one.address)
        addresses = target.address, longer, shorter, weights.address, scratch.address
        site.space.shared(name, write, *addresses, size, n, lags, start.item, length)
    return out
