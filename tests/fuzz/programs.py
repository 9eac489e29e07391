"""Random well-typed programs, grown one operation at a time beside their values.

Modes may differ by rounding, so a step is dropped where that would be magnified: jumps and poles
take only *exact* operands (small multiples of a power of two), and no inexact sum may cancel.
"""

import random
from dataclasses import dataclass, field

import numpy as np
from hypothesis import strategies as st

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.graph.subgraph import Graph
from tensorlib.scan import until

LENGTHS = [0, 1, 1, 2, 2, 3, 3, 4, 5, 8, 9, 13, 33, 37, 70]
DTYPES = ["float64"] * 6 + ["float32", "int64", "int64", "int32", "int8", "uint8", "bool"]
MAX_SIZE = 6000


class Rejected(Exception):
    pass


def expect(condition):
    if not condition:
        raise Rejected


@dataclass
class Program:
    """With `smooth`, inputs are finite float64 and off any grid, so that slopes can be measured."""

    seed: int
    steps: int
    smooth: bool
    inputs: list = field(default_factory=list, repr=False)

    def __post_init__(self):
        self.random, self.numpy = random.Random(self.seed), np.random.default_rng(self.seed)
        self.lengths = self.random.choices(LENGTHS, k=3)
        self.values, self.exact, self.single, self.made = {}, set(), set(), []
        self.error = None
        self.new_input(self.shape(self.random.choice([1, 1, 2, 2, 3])), "float64")
        for _ in range(self.steps * 8):
            if len(self.made) < self.steps and not self.error:
                self.try_step(self.random.choice(STEPS))
        others = self.random.sample(self.made, min(len(self.made), self.random.randint(0, 2)))
        self.outputs = [*others, self.made[-1] if self.made else self.inputs[0]]
        self.arguments = [self.values[x] for x in self.inputs]

    def shape(self, ndim):
        shape = self.random.choices(self.lengths, k=ndim)
        return shape if np.prod(shape) < MAX_SIZE else shape[:1]

    def array(self, shape, dtype):
        if self.smooth and dtype == "float64":
            return np.array(self.numpy.uniform(-2, 2, shape))
        values = np.array(self.numpy.integers(-12, 13, shape) / 4)
        if dtype.startswith("float") and self.random.random() < 0.2 and not self.smooth:
            odd = self.numpy.choice([np.nan, np.inf, -np.inf], shape)
            values = np.where(self.numpy.random(shape) < 0.15, odd, values)
        return np.array(abs(values) if dtype[0] == "u" else values).astype(dtype)

    def new_input(self, shape, dtype=None, value=None):
        dtype = dtype or ("float64" if self.smooth else self.random.choice(DTYPES))
        value = self.array(shape, dtype) if value is None else np.asarray(value, dtype)
        hidden = self.random.choice([0, 0.5, 1])
        static = [None if self.random.random() < hidden and n != 1 else n for n in value.shape]
        if self.inputs and self.random.random() < 0.25:
            x = pt.constant(value)
        else:
            x = pt.tensor(f"x{len(self.inputs)}", dtype=dtype, shape=static)
            self.inputs.append(x)
        self.values[x] = value
        if not (self.smooth and dtype == "float64"):
            self.exact.add(x)
        self.single.update([x] * (dtype == "float32"))
        return x

    def pick(self, ndim=0, floats=False):
        """A variable with at least `ndim` axes, most likely a recent one."""
        pool = [x for x in self.values if x.ndim >= ndim and (not floats or "float" in x.dtype)]
        expect(pool)
        recent = [x for x in self.made[-2:] if x in pool]
        return self.use(self.random.choice(recent if recent and self.chance(0.7) else pool))

    def use(self, x):
        self.operands.append(x)
        return x

    def partner(self, x):
        """Something that broadcasts against `x`, usually."""
        shape = self.values[x].shape
        tails = [y for y, v in self.values.items() if v.shape == shape[len(shape) - v.ndim :]]
        if self.chance(0.15):
            return self.random.choice([0, 1, 2, -1, 0.5, 3])
        if self.chance(0.6):
            return self.use(self.random.choice(tails if self.chance(0.95) else [*self.values]))
        tail = shape[self.random.randint(0, len(shape)) :]
        return self.fresh([1 if self.chance(0.25) else n for n in tail])

    def fresh(self, shape, dtype=None, value=None):
        return self.use(self.new_input(shape, dtype, value))

    def chance(self, probability):
        return self.random.random() < probability

    def axis(self, x):
        return self.random.randrange(-x.ndim, x.ndim)

    def integer(self, low, high):
        value = self.random.randint(low, high)
        return value if self.chance(0.6) else self.fresh((), "int64", value)

    def key(self, x):
        entries, count = [], self.random.choice(self.lengths)
        for n in self.values[x].shape[: self.random.randint(1, x.ndim)]:
            kind, over = self.random.random(), int(self.chance(0.03))
            if kind < 0.5 or not n:
                start, stop = (
                    self.integer(-n - 1, n + 1) if self.chance(0.5) else None for _ in "ab"
                )
                entries.append(slice(start, stop, self.random.choice([None, None, 2, -1, -3])))
            elif kind < 0.68:
                entries.append(self.integer(-n, n - 1 + over))
            elif kind < 0.93:
                shape = [count] if self.chance(0.8) else [2, 1]
                entries.append(self.fresh(shape, "int64", self.numpy.integers(-n, n + over, shape)))
            else:
                entries.append(self.fresh([n], "bool", self.numpy.random(n) < 0.5))
            entries += [None] * self.chance(0.08)
        return tuple(entries)

    def jump(self, *xs):
        """Operands of a discontinuous function."""
        expect(all(x in self.exact or not isinstance(x, pt.TensorVariable) for x in xs))
        return xs

    def away_from_zero(self, x):
        """An operand with a pole at zero. The sign of a zero is not promised."""
        value = np.asarray(self.values.get(x, x), float)
        if not (abs(value) < 0.1).any():
            return x
        return abs(self.jump(x)[0]) if not self.smooth else expect(False)

    def moderate(self, x):
        value = self.values[x].astype(float)
        expect((abs(value[np.isfinite(value)]) < 8).all())
        return x

    def try_step(self, step):
        self.operands, before = [], (len(self.inputs), dict(self.values))
        try:
            try:
                result = step(self)
            except (TypeError, ValueError, IndexError, OverflowError):
                raise Rejected from None
            self.keep(result, step in REARRANGING, step in EXACT or step in REARRANGING)
        except Rejected:
            del self.inputs[before[0] :]
            self.values = before[1]

    def keep(self, result, rearranges, may_be_exact):
        known = [x for x in self.values if not isinstance(x, pt.TensorConstant)]
        try:
            (value,) = Graph(known, [result]).evaluate([self.values[x] for x in known])
        except (ValueError, IndexError) as error:
            expect(self.chance(0.3) and not self.smooth)
            self.error = type(error)
            self.made.append(result)
            return
        expect(value.size <= MAX_SIZE and value.ndim <= 4 and result not in self.values)
        finite = value[np.isfinite(value)].astype(float)
        expect(value.dtype.kind != "f" or (abs(finite) < 1e3).all())
        expect(not self.smooth or finite.size == value.size)
        on_grid = (finite * 64 % 1 == 0).all()
        if value.dtype.kind != "f" or (
            may_be_exact and on_grid and self.exact.issuperset(self.operands)
        ):
            self.exact.add(result)
        elif not rearranges:
            expect((abs(finite) > 1e-2).all() or (self.smooth and (abs(finite) > 1e-6).all()))
        if result.dtype == "float32" or self.single.intersection(self.operands):
            expect(not self.smooth)
            self.single.add(result)
        self.values[result] = value
        self.made.append(result)


def named(p, names):
    return getattr(pt, p.random.choice(names.split()))


def arithmetic(p):
    x = p.pick()
    return named(p, "add sub mul mul")(*p.random.sample([x, p.partner(x)], 2))


def extreme(p):
    x = p.pick()
    return named(p, "maximum minimum")(x, p.partner(x))


def discontinuous_pair(p):
    x = p.pick()
    names = "lt le gt ge eq neq int_div mod and_ or_ xor left_shift right_shift"
    return named(p, names)(*p.jump(x, p.partner(x)))


def discontinuous(p):
    names = "floor ceil trunc sign isnan isinf invert round"
    (x,) = p.jump(p.pick())
    return named(p, names)(x) if p.chance(0.5) else x.astype(p.random.choice(DTYPES))


def signed(p):
    return named(p, "neg abs square")(p.pick())


def switch(p):
    x = p.pick()
    expect(x in p.exact or not (abs(p.values[x] - 0.3) < 1e-3).any())
    return pt.switch(x > 0.3, *p.random.sample([x, p.partner(x)], 2))


def transcendental(p):
    names = "exp exp expm1 tanh sigmoid softplus sin cos arctan erf erfc sinh arcsinh"
    return named(p, names)(p.moderate(p.pick()))


def singular(p):
    x = p.pick()
    if p.chance(0.3):
        return named(p, "gammaln digamma log1p")(abs(x) + 0.5)
    return named(p, "log log sqrt reciprocal")(p.away_from_zero(x))


def quotient(p):
    x = p.pick()
    y = p.partner(x)
    if p.chance(0.6):
        return x / p.away_from_zero(y)
    return pt.logaddexp(x, y) if p.chance(0.4) else abs(p.away_from_zero(p.moderate(x))) ** y


def axes(p, x):
    return p.random.choice([None, p.axis(x), p.axis(x), tuple({p.axis(x) % x.ndim for _ in "ab"})])


def reduction(p):
    x = p.pick(1)
    name = named(p, "sum sum sum max min")
    return name(x, axis=axes(p, x), keepdims=p.chance(0.3))


def rounded_reduction(p):
    x = p.moderate(p.pick(1))
    return named(p, "mean logsumexp softmax log_softmax")(x, axis=axes(p, x))


def short_product(p):
    x = p.pick(1)
    axis = p.axis(x)
    expect(p.values[x].shape[axis] < 6)
    return named(p, "prod cumprod")(x, axis=axis)


def running_sum(p):
    x = p.pick(1)
    return pt.cumsum(x, axis=p.axis(x))


def ordering(p):
    (x,) = p.jump(p.pick(1))
    if p.chance(0.2):
        return pt.searchsorted(pt.sort(x.ravel()), *p.jump(p.partner(x)))
    return named(p, "argmax argmin argsort all any")(x, axis=p.axis(x))


def rearrange(p):
    x = p.pick(1)
    axis, shape = p.axis(x), p.values[x].shape
    return p.random.choice(
        [
            lambda: x.transpose(p.random.sample(range(x.ndim), x.ndim)),
            lambda: pt.expand_dims(x, axis),
            lambda: x.reshape(p.random.choice([(-1,), shape[::-1], (shape[-1], -1)])),
            lambda: pt.flip(x, axis),
            lambda: pt.sort(x, axis),
            lambda: pt.roll(x, p.integer(-3, 3), axis),
            lambda: pt.repeat(x, p.integer(0, 2), axis),
            lambda: pt.tile(x, p.random.randint(1, 2)),
            lambda: pt.broadcast_to(x, (p.integer(0, 5), *x.shape)),
            lambda: pt.specify_shape(x, shape),
            lambda: pt.pad(x, 1, mode=p.random.choice(["constant", "edge"])),
            lambda: p.random.choice([pt.diagonal, pt.tril, pt.triu])(x),
            lambda: pt.ones_like(x),
        ]
    )()


def join(p):
    x = p.pick(1)
    alike = [y for y, value in p.values.items() if value.shape == p.values[x].shape]
    others = [p.use(y) for y in p.random.choices(alike, k=p.random.randint(1, 2))]
    return named(p, "concatenate stack")([x, *others], axis=p.axis(x))


def index(p):
    x = p.pick(1)
    return x[p.key(x)]


def update(p):
    x = p.pick(1)
    part = x[p.key(x)]
    value = p.fresh((), x.dtype) if p.chance(0.4) else part[::-1] if part.ndim else part
    return p.random.choice([part.set, part.inc])(value)


def product(p):
    x = p.pick(1)
    n, others = p.values[x].shape[-1], p.shape(p.random.randint(0, 1))
    if p.chance(0.2) and x.ndim > 1:
        return x @ x.mT
    return pt.outer(x.ravel(), p.fresh([2])) if p.chance(0.1) else x @ p.fresh([n, *others])


def convolution(p):
    x = p.pick(1)
    kernel = p.fresh(
        [*p.values[x].shape[-2:-1][: p.random.randint(0, 1)], p.random.choice(LENGTHS[1:])]
    )
    expect(p.values[x].shape[-1])
    return pt.signal.convolve1d(
        *p.random.sample([x, kernel], 2), p.random.choice(["full", "valid", "same"])
    )


def linear_algebra(p):
    x = p.moderate(p.pick(2, floats=True))
    n = p.values[x].shape[-2]
    expect(n < 14 and np.isfinite(p.values[x]).all())
    matrix, linalg = x @ x.mT + 4 * np.eye(n), tl.linalg
    return p.random.choice(
        [
            lambda: linalg.cholesky(matrix).sum(-1),
            lambda: linalg.solve(matrix, x, b_ndim=2),
            lambda: linalg.slogdet(matrix)[1],
        ]
    )()


def branch(p):
    x = p.pick()
    alike = [y for y in p.values if (y.ndim, y.dtype) == (x.ndim, x.dtype)]
    other = p.use(p.random.choice(alike))
    return tl.ifelse(
        p.fresh((), "bool", p.chance(0.5)), x + x, other[::-1] if other.ndim else other
    )


def loop(p):
    x = p.moderate(p.pick(1, floats=True))
    shape = p.values[x].shape
    start, rate = p.fresh(shape[1:], x.dtype), p.fresh((), x.dtype)
    expect(np.isfinite(p.values[rate]))
    stops, sums = p.chance(0.25), p.chance(0.3)

    def step(row, at, state):
        new = pt.tanh(rate * state / 4) + (pt.sin(row).sum() if sums else pt.cos(row))
        return ([new, row * rate], until(at >= 2)) if stops else [new, row * rate]

    sequences = [x, pt.arange(x.shape[0])]
    results = tl.scan(
        step, sequences, [start, None], go_backwards=p.chance(0.2), return_updates=False
    )
    return p.random.choice([*results, results[0][-1]])


REARRANGING = [rearrange, rearrange, join, index, index, extreme, switch]
EXACT = [arithmetic] * 4 + [reduction] * 3 + [discontinuous_pair, discontinuous, signed]
EXACT += [short_product, running_sum, ordering, update, update, product, convolution, branch]
STEPS = REARRANGING + EXACT + [transcendental] * 2 + [singular, quotient, rounded_reduction]
STEPS += [linear_algebra, loop]


def programs(smooth):
    return st.builds(Program, st.integers(0, 2**32), st.integers(1, 9), st.just(smooth))
