"""Random well-typed programs, grown one operation at a time beside their values.

Modes may differ by rounding, so a step is dropped where that would be magnified: jumps and poles
take only *exact* operands (small multiples of a power of two), and no inexact sum may cancel.
"""

import random
from dataclasses import dataclass, field

import numpy as np
from hypothesis import strategies as st

import tensorlib.tensor as pt
from tensorlib.graph.subgraph import Graph
from tests.fuzz.steps import DTYPES, EXACT, LENGTHS, REARRANGING, STEPS, Rejected, expect

MAX_SIZE = 6000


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


def programs(smooth):
    return st.builds(Program, st.integers(0, 2**32), st.integers(1, 9), st.just(smooth))
