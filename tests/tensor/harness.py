"""Checks a table of rows against NumPy, with all rows of a group in one compiled function.

A row is a function of a namespace and of some inputs. It is called with `tensorlib.tensor` and
variables, and again with NumPy and arrays. The names of its parameters choose the inputs.
"""

import inspect
import warnings
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace

import numpy as np

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.graph import vectorize_graph
from tests.support import assert_close, central_differences, without_c_optimisation
from tests.tensor.reference import numpy


def reals(*shape, low=-2.0, high=2.0):
    return lambda rng: rng.uniform(low, high, shape)


def integers(*shape, low=-9, high=10, dtype="int64"):
    return lambda rng: rng.integers(low, high, shape).astype(dtype)


INPUTS = {
    **dict.fromkeys("st", reals()),
    **dict.fromkeys("vw", reals(4)),
    **dict.fromkeys("XY", reals(3, 4)),
    "u": reals(3),
    "z": reals(7),
    "Z": reals(4, 2),
    "S": reals(3, 3),
    "T": reals(2, 3, 4),
    "W": reals(2, 4, 3),
    "row": reals(1, 4),
    "col": reals(3, 1),
    "P": reals(3, 4, low=0.3),
    "U": reals(3, 4, low=0.1, high=0.9),
    **dict.fromkeys("pq", reals(4, low=0.5)),
    "rates": reals(4, low=0.1, high=0.9),
    "rate": reals(low=0.1, high=0.9),
    "knots": lambda rng: np.linspace(-1.5, 1, 5) + rng.uniform(0, 0.4, 5),
    "heights": reals(5),
    **dict.fromkeys("KL", integers(3, 4)),
    "K8": integers(3, 4, low=-128, high=128, dtype="int8"),
    "K32": integers(3, 4, dtype="int32"),
    "N": integers(3, 4, low=0, high=3),
    "N8": integers(3, 4, low=0, high=256, dtype="uint8"),
    "N64": integers(3, 4, low=0, high=2**62, dtype="uint64"),
    "counts": integers(4, low=0, high=3),
    **dict.fromkeys("ij", integers(5, low=-3, high=3)),
    "perm": lambda rng: rng.permutation(4),
    **dict.fromkeys("BD", integers(3, 4, low=0, high=2, dtype="bool")),
    "mask": lambda rng: rng.permutation([True, False, True]),
}
# Lengths and offsets that are known only at run time. They are never batched.
SIZES = {"n": np.int64(3), "k": np.int64(1), "yes": np.True_, "no": np.False_}
# Two arrangements, so that the operands of one row meet in different pairs.
EXTREMES = (
    [np.inf, None, 0.0, None, np.nan, None, -np.inf, None, np.inf, -np.inf, 0.0, None],
    [np.inf, 0.0, 0.0, None, None, np.nan, -np.inf, np.inf, -np.inf, None, None, None],
)
BATCH_SHAPES = [(2, 1), (2,), ()]


def listed(result):
    return list(result) if isinstance(result, list | tuple) else [result]


@dataclass(eq=False)
class Row:
    build: object
    # What NumPy computes, if that is not `build` itself.
    reference: object = None
    # Whether the shape depends on values, so that no batch of results can be formed.
    ragged: bool = False
    # Whether the operation is defined for finite numbers only.
    finite: bool = False
    note: str = ""

    def __str__(self):
        return self.note or inspect.getsource(self.build).strip()

    @cached_property
    def names(self):
        parameters = [*inspect.signature(self.build).parameters.values()][1:]
        return [each.name for each in parameters if each.default is each.empty]

    def sample(self, seed=0):
        rng = np.random.default_rng(seed)
        return [SIZES[x] if x in SIZES else np.asarray(INPUTS[x](rng)) for x in self.names]

    def expected(self, arrays):
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return [*map(np.asarray, listed((self.reference or self.build)(numpy, *arrays)))]

    def inputs(self, arrays, static=False):
        return [declare(x, static, name) for name, x in zip(self.names, arrays, strict=True)]

    def outputs(self, inputs, namespace=pt):
        return listed(self.build(namespace, *inputs))

    @cached_property
    def derivatives(self):
        return Derivatives(self)


def rows(*builds, **options):
    return [Row(build, **options) for build in builds]


def declare(array, static=False, name=None):
    shape = [n if static or n == 1 else None for n in array.shape]
    return pt.tensor(name, dtype=array.dtype, shape=shape)


@dataclass
class Case:
    """A row's share of a compiled function: `calls` pairs arguments with expected results."""

    row: Row
    inputs: list
    outputs: list
    calls: list
    rtol: float = 1e-11
    atol: float = 1e-13


def run(cases, mode):
    try:
        inputs = [x for case in cases for x in case.inputs]
        outputs = [y for case in cases for y in case.outputs]
        fn = tl.function(inputs, outputs, mode=mode, on_unused_input="ignore")
        for calls in zip(*(case.calls for case in cases), strict=True):
            results = iter(fn(*(x for arrays, _ in calls for x in arrays)))
            for case, (_, expected) in zip(cases, calls, strict=True):
                for output, wanted in zip(case.outputs, expected, strict=True):
                    actual = next(results)
                    assert output.dtype == actual.dtype == wanted.dtype
                    assert output.type.admits(actual.shape)
                    if wanted.dtype.kind == "f":
                        assert_close(actual, wanted, case.rtol, case.atol)
                    else:
                        np.testing.assert_array_equal(actual, wanted, strict=True)
    except Exception as error:
        if len(cases) == 1:
            error.add_note(f"Row: {cases[0].row}")
            raise
        raise ExceptionGroup("Rows fail", _failures(cases, mode) or [error]) from None


def _failures(cases, mode):
    errors = []
    for case in cases:
        try:
            run([case], mode)
        except Exception as error:
            errors.append(error)
    return errors


def static_case(row):
    """Static lengths, and with them every length of the result that does not depend on values."""
    arrays = row.sample()
    inputs = row.inputs(arrays, static=True)
    outputs = row.outputs(inputs)
    if not (row.ragged or set(row.names) & set(SIZES)):
        assert all(None not in y.type.shape for y in outputs), row
    return Case(row, inputs, outputs, [(arrays, row.expected(arrays))])


def float32_case(row):
    """Single precision stays single, and is accurate to it."""
    arrays = [x.astype("float32") if x.dtype == "float64" else x for x in row.sample()]
    if not any(x.dtype == "float32" for x in arrays):
        return None
    inputs = row.inputs(arrays, static=True)
    return Case(row, inputs, row.outputs(inputs), [(arrays, row.expected(arrays))], 2e-5, 2e-6)


def _with_extremes(arrays):
    for position, x in enumerate(arrays):
        if x.dtype.kind == "f" and x.ndim:
            pairs = zip(x.flat, np.resize(EXTREMES[position % 2], x.size), strict=True)
            x = np.reshape([own if odd is None else odd for own, odd in pairs], x.shape)
        yield x


def _emptied(arrays, length):
    return [x[tuple(slice(0 if n == length else n) for n in x.shape)] for x in arrays]


def unknown_case(row):
    """One compiled function takes ordinary values, NaN and infinities, and empty arrays."""
    arrays = row.sample()
    extremes = arrays if row.finite else [*_with_extremes(arrays)]
    calls = [(each, row.expected(each)) for each in (arrays, extremes)]
    for length in (3, 4):
        try:
            calls.append((_emptied(arrays, length), row.expected(_emptied(arrays, length))))
        except (
            ValueError,
            IndexError,
            ZeroDivisionError,
        ):  # Such as the maximum of nothing: see test_errors.py.
            calls.append(calls[0])
    inputs = row.inputs(arrays)
    return Case(row, inputs, row.outputs(inputs), calls)


def batched_case(row, static, arrangement):
    """The inputs get different leading axes, which broadcast to a batch of 2 by 2.

    The integer `arrangement` chooses which input gets which, and whether one of a pair gets none.
    """
    data = [name for name in row.names if name not in SIZES]
    if row.ragged or not data:
        return None
    turn = arrangement % min(len(data), 3)
    leads = {name: BATCH_SHAPES[(at + turn) % 3] for at, name in enumerate(data)}
    if len(data) == 2 and arrangement % 3 == 0:
        leads[data[turn]] = ()
    arrays = [
        np.reshape([a, b], leads[name] + a.shape) if leads.get(name) else a
        for name, a, b in zip(row.names, row.sample(0), row.sample(1), strict=True)
    ]

    def member(at):
        pairs = zip(arrays, row.sample(), strict=True)
        return [np.broadcast_to(x, (2, 2, *core.shape))[at] for x, core in pairs]

    members = zip(*(row.expected(member(at)) for at in np.ndindex(2, 2)), strict=True)
    expected = [np.reshape(each, (2, 2, *each[0].shape)) for each in members]
    cores, inputs = row.inputs(row.sample(), static), row.inputs(arrays, static)
    batched = vectorize_graph(row.outputs(cores), dict(zip(cores, inputs, strict=True)))
    outputs = [
        pt.broadcast_to(y, (2, 2, *y.shape[y.ndim - wanted.ndim + 2 :]))
        for y, wanted in zip(batched, expected, strict=True)
    ]
    return Case(row, inputs, outputs, [(arrays, expected)])


class Derivatives:
    """A cost made of a row's results, and finite differences of NumPy's version of it."""

    def __init__(self, row):
        rng = np.random.default_rng(2)
        self.row, self.arrays = row, row.sample()
        results = row.expected(self.arrays)
        self.varied = [at for at, x in enumerate(self.arrays) if x.dtype.kind == "f"]
        self.weights = {
            at: np.asarray(rng.uniform(-1, 1, y.shape) / (1 + abs(y)))
            for at, y in enumerate(results)
            if y.dtype == "float64"
        }
        self.directions = [
            np.asarray(rng.uniform(-1, 1, self.arrays[at].shape)) for at in self.varied
        ]

    def cost(self, results, weights):
        pairs = zip(self.weights, weights, strict=True)
        return sum(((results[at] * weight + 1) ** 2).sum() for at, weight in pairs)

    def _numpy_cost(self, *arrays):
        return self.cost(self.row.expected(arrays), self.weights.values())

    def _numpy_slope(self, *arrays, step=1e-4):
        ahead, behind = list(arrays), list(arrays)
        for at, direction in zip(self.varied, self.directions, strict=True):
            ahead[at], behind[at] = arrays[at] + step * direction, arrays[at] - step * direction
        return (self._numpy_cost(*ahead) - self._numpy_cost(*behind)) / (2 * step)

    @cached_property
    def expected(self):
        first = [central_differences(self._numpy_cost, self.arrays, at) for at in self.varied]
        slope = self._numpy_slope
        return first + [central_differences(slope, self.arrays, at, 1e-4) for at in self.varied]


def derivative_case(row, static):
    """The gradient, and the Hessian times a direction."""
    check = row.derivatives
    if not (check.varied and check.weights):
        return None
    inputs = row.inputs(check.arrays, static)
    weights, directions = ([*map(declare, x)] for x in (check.weights.values(), check.directions))
    wrt = [inputs[at] for at in check.varied]
    first = tl.grad(check.cost(row.outputs(inputs), weights), wrt, disconnected_inputs="ignore")
    slope = sum((g * direction).sum() for g, direction in zip(first, directions, strict=True))
    outputs = first + tl.grad(slope, wrt, disconnected_inputs="ignore")
    arrays = [*check.arrays, *check.weights.values(), *check.directions]
    return Case(row, inputs + weights + directions, outputs, [(arrays, check.expected)], 2e-5, 5e-6)


CHECKS = {
    "static": static_case,
    "unknown": unknown_case,
    "float32": float32_case,
    "batched": batched_case,
    "derivatives": derivative_case,
}


def _forms(position, mode):
    """Whether the row at `position` in its group is checked with static lengths, or without."""
    if mode == "FAST_COMPILE":
        return [False, True]
    # Compiling both forms of every row would take minutes. C and NUMBA share their lowering, so
    # each takes the form that the other leaves out.
    is_even = position % 2 == 0
    return [not is_even if mode == "C" else is_even]


def cases_of(group, check, mode):
    forms = [(at, row, static) for at, row in enumerate(group) for static in _forms(at, mode)]
    if check == "batched":
        # The form alternates with the position, so the arrangement changes every other row.
        cases = (batched_case(row, static, at // 2) for at, row, static in forms)
    elif check == "derivatives":
        cases = (derivative_case(row, static) for _, row, static in forms)
    else:
        cases = map(CHECKS[check], group)
    return [case for case in cases if case]


def check_rows(group, check, mode):
    cases = cases_of(group, check, mode)
    assert cases
    # These two make the most code, of operations that the other three check in optimised C.
    with without_c_optimisation() if check in ("batched", "derivatives") else nullcontext():
        run(cases, mode)


def names_used(group, module, attribute=None):
    """The names that the rows look up in `module`: their namespace, or that attribute of it."""
    seen = set()

    class Recorder:
        def __getattr__(self, name):
            seen.add(name)
            return getattr(module, name)

    for row in group:
        namespace = SimpleNamespace(**{attribute: Recorder()}) if attribute else Recorder()
        row.outputs(row.inputs(row.sample()), namespace)
    return seen
