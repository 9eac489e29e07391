"""Routines that put elements in order: sorts, searches and the positions of extremes.

NumPy's own sort and `argmax` do most of the work. They are SIMD code for this processor, and need
neither Python nor the GIL.
"""

from tensorlib.native import symbols
from tensorlib.native.ir import INDEX, Pointer, Type, Value
from tensorlib.native.memory import Array, product
from tensorlib.native.region import RoutineSite, routine
from tensorlib.ops.indexing import Argsort, SearchSorted, Sort
from tensorlib.ops.reduce import ArgReduce

_SIGN_BIT, _ALL_BITS = 1 << 63, 2**64 - 1
# A line up to this long is searched for its extreme sooner than NumPy has set up its SIMD loop.
_SHORT_LINE = 8
# Bisections that run side by side, so that each one's loads overlap the others' waiting.
_SEARCHES = 8


def _sorts_before(a: Value, b: Value) -> Value:
    """Whether `a` comes before `b` in NumPy's order, which puts NaN last."""
    return (a < b) | (b.ne(b) & a.eq(a)) if a.type.is_float else a < b


def _call_numpy(name: str, line: Pointer, n: Value, *results: Pointer) -> None:
    """Call one of NumPy's routines. Their last argument is an array, which numbers do not need."""
    b = n.builder
    b.call(symbols.numpy(name, line.dtype), Type("int32"), line, n, *results, b.const(0))


@routine(Sort)
def _sort(site: RoutineSite, x: Array) -> Array:
    b, n, out = site.b, x.shape[-1], site.new(x.dtype, x.shape)
    with b.when(n > 0), site.space.batches((out, 1), (x, 1)) as (target, source):
        b.copy(target, source, n)
        _call_numpy("sort", target, n)
    return out


def _key(x: Value) -> Value:
    """An unsigned integer that sorts as `x` does. Both zeros have one key, and so have all NaNs."""
    if x.type.dtype[0] == "u":
        return x.to("uint64")
    if not x.type.is_float:
        return x.to("int64").bits_as("uint64") ^ _SIGN_BIT
    b, size = x.builder, abs(x.to("float64")).bits_as("uint64")
    return b.select(x.ne(x), _ALL_BITS, b.select(x < 0, -size, size) + _SIGN_BIT)


def _bit_length(x: Value) -> Value:
    """How many bits hold an unsigned integer, or for a huge one perhaps one more."""
    return ((x | 1).to("float64").bits_as("uint64") >> 52) - 1022


@routine(Argsort)
def _argsort(site: RoutineSite, x: Array) -> Array:
    """Sort words that have the key in their high bits and the position in their low ones.

    That is stable, and quicker than sorting through positions. Where keys are too long to fit, the
    runs that tie are sorted again by the bits that were left out.
    """
    b, n, out = site.b, x.shape[-1], site.new("int64", x.shape)
    site.space.require(n < 2**31, MemoryError)  # Or else two words would not hold a key.
    with b.when(n > 0), site.space.batches((out, 1), (x, 1)) as (order, line):
        words, width = Pointer(order.address, "uint64"), _bit_length((n - 1).bits_as("uint64"))
        position_bits = (b.const(1, width.type) << width) - 1
        low, high = b.local("uint64", initial=_ALL_BITS), b.local("uint64", initial=0)
        with b.loop(n) as at:
            words[at] = key = _key(line[at])
            low.set(b.min(low.value, key))
            high.set(b.max(high.value, key))
        least = low.value
        left_out = b.max(_bit_length(high.value - least) + width, 64) - 64
        with b.loop(n) as at:
            words[at] = ((words[at] - least) >> left_out << width) | at.bits_as("uint64")
        _call_numpy("sort", words, n)

        def sort_ties(run: Pointer, count: Value) -> None:
            rest_bits = (b.const(1, width.type) << left_out) - 1
            previous, in_order = b.local("uint64", initial=0), b.local("bool", initial=True)
            with b.loop(count) as at:
                position = run[at] & position_bits
                rest = (_key(line[position.bits_as("int64")]) - least) & rest_bits
                run[at] = word = (rest << width) | position
                in_order.set(in_order.value & (previous.value <= word))
                previous.set(word)
            with b.when(~in_order.value):
                _call_numpy("sort", run, count)

        with b.when(left_out > 0):
            start = b.local("int64", initial=0)
            with b.loop(n + 1, 1) as stop:
                differs = (words[stop - 1] ^ words[b.min(stop, n - 1)]) > position_bits
                with b.when(differs | stop.eq(n)):
                    with b.when(stop - start.value > 1):
                        sort_ties(words + start.value, stop - start.value)
                    start.set(stop)
        with b.loop(n) as at:
            words[at] = words[at] & position_bits
    return out


@routine(ArgReduce)
def _arg_reduce(site: RoutineSite, x: Array) -> Array:
    b, n, out = site.b, x.shape[-1], site.new("int64", x.shape[:-1])
    with site.space.batches((out, 0), (x, 1)) as (target, source):
        if n.constant is None or n.constant > _SHORT_LINE:
            _call_numpy(str(site.op), source, n, target)
            return out
        best, position = source[0], b.const(0)
        for at in range(1, n.constant):
            new = source[at]
            better = best < new if site.op.combiner == "maximum" else new < best
            if new.type.is_float:
                better = better | (new.ne(new) & best.eq(best))
            best, position = b.select(better, new, best), b.select(better, at, position)
        target.store(position)
    return out


@routine(SearchSorted)
def _search_sorted(site: RoutineSite, table: Array, values: Array) -> Array:
    """Search by bisection, unless the values belong where the one before them did."""
    b, n, out = site.b, table.shape[0], site.new("int64", values.shape)
    lanes, entries = max(_SEARCHES, site.space.lanes) if values.shape else 1, table.pointer

    def passes(entry: Value, value: Value) -> Value:
        is_left = site.op.side == "left"
        return _sorts_before(entry, value) if is_left else ~_sorts_before(value, entry)

    def at_each(positions: Value) -> Value:
        return b.pack([entries[positions.lane(lane)] for lane in range(lanes)])

    previous, found = b.local("int64", initial=0), b.local(Type("int64", lanes), initial=0)
    for at, used in b.in_lanes(b.coerce(product(values.shape), INDEX), lanes, compact=True):
        with b.when(n > 0):
            some, guess = (values.pointer + at).load(lanes, used), previous.value
            too_high = ~passes(entries[b.max(guess - 1, 0)], some) & (guess > 0)
            too_low = passes(entries[b.min(guess, n - 1)], some) & (guess < n)
            found.set(guess)
            with b.when(b.across("any", too_high | too_low)):
                left = b.local("int64", initial=n)
                found.set(0)
                with b.loop(64):
                    half = (left.value + 1) >> 1
                    probe = found.value + (half - 1)
                    found.set(b.select(passes(at_each(probe), some), probe + 1, found.value))
                    left.set(left.value - half)
                    with b.when(left.value.eq(0)):
                        b.leave_loop()
                previous.set(found.value.lane(lanes - 1))
        (out.pointer + at).store(found.value, used)
    return out
