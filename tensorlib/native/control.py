"""Routines for control flow: `Scan`, `Cond`, and calls to a user's own op."""

from collections.abc import Sequence
from typing import Any

from tensorlib.errors import ShapeError
from tensorlib.native.callbacks import CallbackFailed, entry_point
from tensorlib.native.ir import INDEX, Pointer, Value
from tensorlib.native.memory import Array, product
from tensorlib.native.region import RoutineSite, copy_into, routine
from tensorlib.native.symbols import Symbol, libc
from tensorlib.ops.control import Cond
from tensorlib.ops.scan import Scan


class _Deferred:
    """An output array whose `None` lengths are known only once a branch or a first step has run."""

    def __init__(self, site: RoutineSite, dtype: str, shape: Sequence[Any]) -> None:
        self.site, self.dtype, self.given = site, dtype, shape
        self.is_known = all(n is not None for n in shape)
        if self.is_known:
            self.array = site.new(dtype, shape)
            return
        self.slot = site.space.take_slot()
        self.address = site.b.local("ptr", initial=site.space.word(0).address)
        self.lengths = {
            at: site.b.local("int64", initial=0) for at, n in enumerate(shape) if n is None
        }

    def settle(self, shape: Sequence[Value]) -> None:
        """Allocate the array, now that its shape is known."""
        if not self.is_known:
            self.address.set(self.site.space.reserve(self.slot, self.dtype, shape).address)
            for at, cell in self.lengths.items():
                cell.set(shape[at])

    def current(self) -> Array:
        """The array as it stands at this point of the code."""
        if self.is_known:
            return self.array
        coerce = self.site.b.coerce
        shape = [
            self.lengths[at].value if n is None else coerce(n, INDEX)
            for at, n in enumerate(self.given)
        ]
        return Array(shape, Pointer(self.address.value, self.dtype))

    def result(self) -> Array:
        """The finished array, handed over to the site as one that the routine allocated."""
        array = self.current()
        if not self.is_known:
            array.slot = self.slot
            self.site.allocated.append(array)
        return array


def _require_shape(site: RoutineSite, array: Array, shape: Sequence[Value]) -> None:
    """Fail with a `ShapeError` unless `array` has this shape."""
    for actual, wanted in zip(array.shape, shape, strict=True):
        if actual is not wanted:
            site.space.require(actual.eq(wanted), ShapeError)


def _row(array: Array, at: Value) -> Array:
    """A view of `array[at]`."""
    row = Array(array.shape[1:], array.pointer + at * product(array.shape[1:]))
    return row if row.shape else Array([], row.item)


@routine(Scan)
def _scan(site: RoutineSite, steps: Array, *inputs: Array) -> list[Array]:
    """Write a loop around the body, which updates the carries and stacks what each step emits."""
    b, op, count = site.b, site.op, steps.item
    starts, sequences, constants = op.split(inputs)
    carries = [site.copy_of(start) for start in starts]
    rows = op.row_shapes([carry.shape for carry in carries])
    stacks = [
        _Deferred(site, x.dtype, [count, *row]) for x, row in zip(op.emitted, rows, strict=True)
    ]
    taken = b.local("int64", initial=0)
    with b.loop(count) as step:
        at = count - 1 - step if op.reverse else step
        states = [carry if carry.shape else Array([], carry.item) for carry in carries]
        results = site.run(0, [*states, *(_row(x, at) for x in sequences), *constants])
        for stack, row in zip(stacks, results[op.n_carries :], strict=True):
            if not stack.is_known:
                with b.when(step.eq(0)):
                    stack.settle([count, *row.shape])
            whole = stack.current()
            _require_shape(site, row, whole.shape[1:])
            copy_into(whole.pointer + at * product(row.shape), row)
        stop = results[-1].item if op.stops else None
        # A carry may be handed on as another, as taps are: all are read before any is written.
        changed = [
            (carry, site.copy_of(new) if new in carries else new)
            for carry, new in zip(carries, results, strict=False)
            if new is not carry
        ]
        for carry, new in changed:
            _require_shape(site, new, carry.shape)
            copy_into(carry.pointer, new)
        if stop is not None:
            taken.set(step + 1)
            with b.when(stop):
                b.leave_loop()
    results = [stack.result() for stack in stacks]
    for result in results if op.stops else ():
        result.shape = [taken.value, *result.shape[1:]]
    return carries + results


@routine(Cond)
def _cond(site: RoutineSite, flag: Array, *operands: Array) -> list[Array]:
    """Write both branches, each of which copies its results into the shared outputs."""
    outputs = [_Deferred(site, x.dtype, x.type.shape) for x in site.node.outputs]
    for position, taken in enumerate([flag.item, ~flag.item]):
        with site.b.when(taken):
            for output, result in zip(outputs, site.run(position, operands), strict=True):
                output.settle(result.shape)
                copy_into(output.current().pointer, result)
    return [output.result() for output in outputs]


@routine(object)
def _users_op(site: RoutineSite, *inputs: Array) -> list[Array]:
    """Call a user's op, by the protocol in `callbacks`, and copy its results into the arena."""
    space, outputs = site.space, site.node.outputs
    first = space.frame.size
    for array in inputs:
        space.describe(array, space.frame.words(1 + len(array.shape)))
    places = [space.frame.words(1 + x.ndim) for x in outputs]
    status = site.b.call(Symbol(entry_point, site.node), INDEX, space.word(first))
    space.require(status.eq(0), CallbackFailed)
    results = []
    for place, x in zip(places, outputs, strict=True):
        lent = space.described(place, x.dtype, x.type.shape)
        results.append(site.copy_of(lent))
        site.b.call(libc("free"), None, lent.pointer)
    return results
