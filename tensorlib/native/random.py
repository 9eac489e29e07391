"""`Draw` as calls to NumPy's C samplers, on a generator that is rebuilt on the stack.

The samplers and `bitgen_t` are NumPy's documented C interface. Selections, which NumPy makes in
Cython, are written out here so as to use the same random bits in the same way.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from tensorlib.errors import BackendUnavailableError
from tensorlib.graph.types import RandomGeneratorType
from tensorlib.native import symbols
from tensorlib.native.ir import POINTER, Builder, Pointer, Type, Value
from tensorlib.native.memory import Array, product
from tensorlib.native.region import RoutineSite, routine
from tensorlib.ops.random import DTYPES, Draw

# Room to spare for `binomial_t`, in which the binomial sampler keeps its set-up between draws.
_BINOMIAL_WORDS = 32
_STANDARD = {"exponential": [1], "normal": [0, 1], "uniform": [0, 1]}


@cache
def _sampler_address(name: str) -> int:
    library = ctypes.CDLL(np.random._generator.__file__)  # type: ignore[attr-defined]
    return symbols.address(getattr(library, f"random_{name}"))


@cache
def _pcg64_order() -> tuple[int, ...]:
    """Which of a generator's first four words lies at each place in NumPy's PCG64 state.

    That is NumPy's private affair, so it is observed. The high halves come first where NumPy was
    built without 128-bit integers, as on Windows.
    """
    generator = np.random.default_rng(0)
    generator.integers(2)
    interface, words = generator.bit_generator.ctypes, RandomGeneratorType().filter(generator)
    address, flag, buffered = (
        kind.from_address(interface.state_address + offset).value
        for kind, offset in ((ctypes.c_uint64, 0), (ctypes.c_uint32, 8), (ctypes.c_uint32, 12))
    )
    if [flag, buffered] == words[4:].tolist():
        for order in (0, 1, 2, 3), (1, 0, 3, 2):
            if ctypes.string_at(address, 32) == words.take(order).tobytes():
                return order
    raise BackendUnavailableError(
        f"NumPy {np.__version__} stores its generators in an unknown way: "
        "draw with mode='FAST_COMPILE' or mode='JAX'."
    )


@cache
def _pcg64_address(routine: tuple[str, tuple[int, ...]]) -> int:
    """The address of one of PCG64's functions, for code that has its words in some order."""
    name, order = routine
    if order != _pcg64_order():
        raise BackendUnavailableError(
            "The cached code is for another build of NumPy: run `python -m tensorlib.cache clear`."
        )
    return symbols.address(getattr(np.random.PCG64(0).ctypes, name))


class _Generator:
    """A `bitgen_t`, and the PCG64 state that it points to."""

    def __init__(self, site: RoutineSite, words: Pointer) -> None:
        self.site, b = site, site.b
        self._wide, header = b.local("uint64", 4).pointer, b.local(POINTER, 2).pointer
        self._buffer = Pointer((header + 1).address, "uint32")
        for at, word in enumerate(_pcg64_order()):
            self._wide[at] = words[word]
        header[0] = self._wide.address
        self._buffer[0], self._buffer[1] = words[4].to("uint32"), words[5].to("uint32")
        self._bitgen = b.local(POINTER, 5).pointer
        self._bitgen[0] = header.address
        for at, name in enumerate(("next_uint64", "next_uint32", "next_double", "next_uint64"), 1):
            self._bitgen[at] = b.address_of(symbols.Symbol(_pcg64_address, (name, _pcg64_order())))
        self.binomial = b.local("int64", _BINOMIAL_WORDS, initial=0).pointer

    def words(self) -> Array:
        out = self.site.new("uint64", [6])
        for at, word in enumerate(_pcg64_order()):
            out.pointer[word] = self._wide[at]
        out.pointer[4], out.pointer[5] = (self._buffer[at].to("uint64") for at in range(2))
        return out

    def call(self, name: str, dtype: str | None, *arguments: Any) -> Value:
        b = self.site.b
        values = (b.const(x) if isinstance(x, int) else x for x in arguments)
        result = None if dtype is None else Type(dtype)
        return b.call(symbols.Symbol(_sampler_address, name), result, self._bitgen, *values)

    def between(self, low: Value | int, top: Value) -> Value:
        """An integer from `low` to `top` inclusive, as `Generator.integers` draws it."""
        return self.call("bounded_uint64", "int64", low, top - low, 0, 0)


@routine(Draw)
def _draw(site: RoutineSite, *inputs: Array) -> list[Array]:
    op: Draw = site.op
    state, parameters, sizes = op.split(inputs)
    generator = _Generator(site, state.pointer)
    out = site.new(DTYPES[op.row.gives.lower()], [size.item for size in sizes])
    if not _fill_at_once(generator, op, out, parameters):
        _draw_each(generator, op, out, parameters)
    return [generator.words(), out]


def _fill_at_once(generator: _Generator, op: Draw, out: Array, parameters: Sequence[Array]) -> bool:
    """For the samplers so cheap that a call for each value would be much of the work."""
    if any(x.shape for x in parameters):
        return False
    values, count = [x.item for x in parameters], product(out.shape)
    if op.sampler == "integers":
        low, top = values
        generator.call("bounded_uint64_fill", None, low, top - low, count, 0, out.pointer)
    elif [x.constant for x in values] == _STANDARD.get(op.sampler):
        generator.call(f"standard_{op.sampler}_fill", None, count, out.pointer)
    else:
        return False
    return True


def _draw_each(generator: _Generator, op: Draw, out: Array, parameters: Sequence[Array]) -> None:
    is_vector = op.row.gives.isupper()
    parts = [(out, 1 if is_vector else 0), *zip(parameters, op.cores, strict=True)]
    with generator.site.space.batches(*parts) as (target, *sources):
        values = [x if core else x[0] for x, core in zip(sources, op.cores, strict=True)]
        if is_vector:
            lengths = [x.shape[-1] for x, core in parts if core]
            _VECTORS[op.sampler](generator, target, *values, *lengths)
        elif op.sampler in _SCALARS:
            target.store(_SCALARS[op.sampler](generator, *values))
        else:
            target.store(generator.call(op.sampler, out.dtype, *values))


def _fill(b: Builder, target: Pointer, count: Value, element: Callable[[Value], Any]) -> None:
    with b.loop(count) as at:
        target[at] = element(at)


def _shuffle(
    b: Builder, items: Pointer, count: Value, steps: Value, up_to: Callable[[Value], Value]
) -> None:
    """The first `steps` of Fisher and Yates's shuffle, from the end."""
    with b.loop(b.min(steps, count - 1)) as step:
        last = count - 1 - step
        other = up_to(last)
        items[last], items[other] = items[other], items[last]


def _permutation(generator: _Generator, out: Pointer, count: Value) -> None:
    b = generator.site.b
    _fill(b, out, count, lambda at: at)
    _shuffle(b, out, count, count, lambda last: generator.call("interval", "int64", last))


def _subset(generator: _Generator, out: Pointer, n: Value, count: Value) -> None:
    """The end of a shuffle for much of a large population, and otherwise Floyd's algorithm."""
    site, b = generator.site, generator.site.b
    is_dense = (n > 10000) & (count > n // 50)
    with b.when(is_dense):
        items = site.new("int64", [n]).pointer
        _fill(b, items, n, lambda at: at)
        _shuffle(b, items, n, count, lambda last: generator.between(0, last))
        b.copy(out, items + (n - count), count)
    with b.when(~is_dense):
        room = 2 * count + 1
        taken, place = site.new("int64", [room]).pointer, b.local("int64")
        _fill(b, taken, room, lambda _: -1)

        def find(item: Value) -> Pointer:
            """Where `item` is in the hash table `taken`, or where it would go."""
            place.set(item % room)
            with b.loop(room):
                entry = taken[place.value]
                with b.when(entry.eq(item) | entry.eq(-1)):
                    b.leave_loop()
                place.set(b.select((place.value + 1).eq(room), 0, place.value + 1))
            return taken + place.value

        with b.loop(count) as at:
            top = n - count + at
            drawn = generator.between(0, top)
            out[at] = item = b.select(find(drawn).load().eq(drawn), top, drawn)
            find(item).store(item)
        _shuffle(b, out, count, count, lambda last: generator.between(0, last))


def _weighted_subset(
    generator: _Generator, out: Pointer, p: Pointer, count: Value, n: Value
) -> None:
    """Rounds that each draw as many as are missing from those left, and keep the distinct ones."""
    site, b = generator.site, generator.site.b
    left, edges = (site.new("float64", [n]).pointer for _ in range(2))
    b.copy(left, p, n)
    found = b.local("int64", initial=0)
    with b.loop(count):
        with b.when(found.value.eq(count)):
            b.leave_loop()
        total = b.local("float64", initial=0)
        with b.loop(n) as at:
            total.set(total.value + left[at])
            edges[at] = total.value
        with b.loop(count - found.value):
            u = generator.call("standard_uniform", "float64")
            low, high = b.local("int64", initial=0), b.local("int64", initial=n - 1)
            with b.loop(64):
                with b.when(low.value >= high.value):
                    b.leave_loop()
                middle = (low.value + high.value) >> 1
                is_beyond = edges[middle] / total.value <= u
                low.set(b.select(is_beyond, middle + 1, low.value))
                high.set(b.select(is_beyond, high.value, middle))
            with b.when(left[low.value] > 0):
                out[found.value], left[low.value] = low.value, 0
                found.set(found.value + 1)


def _multinomial(
    generator: _Generator, out: Pointer, n: Value, p: Pointer, count: Value, _: Value
) -> None:
    _fill(generator.site.b, out, count, lambda _: 0)
    generator.call("multinomial", None, n, out, p, count, generator.binomial)


def _urn(
    generator: _Generator, out: Pointer, colors: Pointer, taken: Value, count: Value, _: Value
) -> None:
    b = generator.site.b
    total = b.local("int64", initial=0)
    with b.loop(count) as at:
        total.set(total.value + colors[at])
        out[at] = 0
    generator.call(
        "multivariate_hypergeometric_marginals", None, total.value, count, colors, taken, 1, out
    )


# The samplers whose arguments in C are not simply their parameters.
_SCALARS: dict[str, Callable[..., Value]] = {
    "binomial": lambda g, n, p: g.call("binomial", "int64", p, n, g.binomial),
    "integers": _Generator.between,
    "uniform": lambda g, low, high: g.call("uniform", "float64", low, high - low),
}
# These take the result's place, the parameters, and the lengths of the result and of any vector.
_VECTORS: dict[str, Callable[..., None]] = {
    "multinomial": _multinomial,
    "multivariate_hypergeometric": _urn,
    "permutation": _permutation,
    "subset": _subset,
    "weighted_subset": _weighted_subset,
}
