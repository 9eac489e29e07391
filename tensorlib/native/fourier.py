"""The routine for Fourier transforms, which calls NumPy's pocketfft."""

import numpy as np

from tensorlib.native import pocketfft
from tensorlib.native.ir import INDEX, Pointer
from tensorlib.native.memory import Array, product
from tensorlib.native.region import RoutineSite, routine
from tensorlib.ops.fourier import Fourier

# A loop that runs out of memory has no way to say so. It then leaves this NaN, which arithmetic
# does not make, in its last result. The bits serve for both precisions.
_UNWRITTEN = 0x7FF5A5A57FA5A5A5


@routine(Fourier)
def _fourier(site: RoutineSite, x: Array, count: Array) -> Array:
    b, op, itemsize = site.b, site.op, np.dtype(x.dtype).itemsize
    batch, n, m = x.shape[: -op.core], x.shape[-op.core], count.item
    out = site.new(x.dtype, [*batch, m] if op.kind == "irfft" else [*batch, m, 2])
    lines = b.coerce(product(batch), INDEX)
    step, out_step = op.core * itemsize, (1 if op.kind == "irfft" else 2) * itemsize

    def words(*values: object) -> Pointer:
        cells = b.local("int64", len(values))
        for at, value in enumerate(values):
            cells[at] = value
        return cells.pointer

    def call(name: str) -> None:
        function, data = pocketfft.loop(name, x.dtype)
        arrays = x.pointer, b.by_reference(1.0, x.dtype), out.pointer
        arguments = words(*(array.address.bits_as("int64") for array in arrays))
        strides = words(n * step, 0, m * out_step, step, out_step)
        b.call(function, None, arguments, words(lines, n, m), strides, b.address_of(data))

    with b.when(lines > 0):
        last = Pointer((out.pointer + (product(out.shape) - 1)).address, f"int{8 * itemsize}")
        mark = _UNWRITTEN % 2 ** (8 * itemsize)
        last.store(mark)
        if op.kind == "rfft":
            for parity, name in enumerate(("rfft_n_even", "rfft_n_odd")):
                with b.when((n & 1).eq(parity)):
                    call(name)
        else:
            call(op.kind)
        site.space.require(last.load().ne(mark), MemoryError)
    return out
