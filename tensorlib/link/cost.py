"""A static estimate of the work in one run of a `Program`, without its work on data alone.

The unit is one cheap operation on one element of a SIMD loop. The weights are rough throughputs on
x86, which `python -m benchmarks.work` sets beside measured times. They read no clock, so choices
that rest on them are the same on a busy machine.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensorlib.graph.basic import Apply, Variable
from tensorlib.graph.op import Primitive
from tensorlib.graph.shapes import Extent
from tensorlib.ops.control import Cond
from tensorlib.ops.elemwise import Elemwise
from tensorlib.ops.indexing import Gather, Scatter
from tensorlib.ops.linalg import TriangularSolve
from tensorlib.ops.products import Convolve, MatMul
from tensorlib.ops.scan import Scan
from tensorlib.ops.shape import Dim
from tensorlib.rewrite.program import Program

_VIEWS = frozenset(
    {"Broadcast", "Check", "Dim", "DimShuffle", "Flip", "Reshape", "Retype", "Slice", "Windows"}
)
_WEIGHTS = {
    "Fourier": 40,
    "SparseProduct": 12,
    **dict.fromkeys(("true_div", "sqrt"), 5),
    **dict.fromkeys(("exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf"), 14),
    **dict.fromkeys(("softplus", "logaddexp", "log1mexp", "pow", "gammaln", "digamma"), 30),
    **dict.fromkeys(("exp2", "log2", "log10", "sin", "cos", "tan", "sinh", "cosh"), 18),
    **{f"arc{name}": 25 for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **dict.fromkeys(("neg", "rounded"), 0),
    **{"Cumulative": 12, "Sort": 60, "Argsort": 120, "SearchSorted": 100},
    **{"Eliminate": 12, "EliminateAdjoint": 16},
}
_CHEAP = frozenset(
    {"add", "sub", "mul", "absorbing_mul", "abs", "sign", "maximum", "minimum", "switch", "floor"}
    | {"ceil", "trunc", "rint"}
)
_LIBRARY_FUNCTION = 200  # Called for one element at a time.
_GATHER, _SCATTER = 4, 8
# In multiples of the cube of a matrix's side.
_FACTORISATIONS = {
    "Cholesky": 0.1,
    "CholeskyAdjoint": 0.2,
    "LU": 0.6,
    "QR": 2.0,
    "Eigh": 15.0,
    "Eig": 30.0,
    "Schur": 20.0,
    "SVD": 30.0,
    "Sylvester": 40.0,
}
_LIBRARY_CALL, _PYTHON_CALL = 3000, 10**5
# An operation costs a whole SIMD register, however few of its lanes it uses.
_LANES = 4
# A loop that can stop, such as a solver's, has a limit far above the steps that it usually takes.
_STEPS_BEFORE_STOPPING = 16


class Product(NamedTuple):
    """A number times lengths: each an input's position, and an axis or `None` for its value."""

    number: float = 1.0
    lengths: tuple[tuple[int, int | None], ...] = ()

    def times(self, *others: "Product") -> "Product":
        lengths = [length for each in (self, *others) for length in each.lengths]
        number = self.number * math.prod(each.number for each in others)
        return Product(number, tuple(sorted(lengths, key=str)))

    def magnitude(self) -> tuple[int, float]:
        """A key for sorting, in which any unknown length is larger than any number."""
        return len(self.lengths), self.number


Cost = list[Product]


def cost_of(program: Program) -> Cost:
    """The work as a polynomial in the lengths of the inputs, so that it holds for any data."""
    lengths: dict[tuple[Variable, int | None], Product] = {
        (x, axis): Product(1, ((at, axis),))
        for at, x in enumerate(program.inputs)
        for axis in (range(-x.ndim, 0) if x.ndim else [None])
        if x.ndim or (x.dtype.startswith("int") and x in program.data)
    }
    totals: dict[tuple[tuple[int, int | None], ...], float] = defaultdict(float)
    for term in _Estimator(program, lengths).terms(program.nodes[program.n_prepared :]):
        totals[term.lengths] += term.number
    return [Product(number, key) for key, number in totals.items()]


def evaluate_cost(cost: Cost, arguments: Sequence[np.ndarray]) -> int:
    """The work for these arguments."""

    def length(at: int, axis: int | None) -> int:
        return abs(int(arguments[at])) if axis is None else arguments[at].shape[axis]

    return round(sum(term.number * math.prod(length(*n) for n in term.lengths) for term in cost))


class _Estimator:
    def __init__(
        self, program: Program, lengths: Mapping[tuple[Variable, int | None], Product]
    ) -> None:
        self._program, self._given, self._found = program, lengths, dict[Variable, Product]()

    def length(self, extent: Extent) -> Product:
        """A length. One that is computed counts as the largest that it is computed from."""
        if not isinstance(extent, Variable):
            return Product(extent)
        if extent not in self._found:
            self._found[extent] = Product()  # A length may be found to depend on itself.
            self._found[extent] = self._computed(extent)
        return self._found[extent]

    def _computed(self, x: Variable) -> Product:
        if x.known is not None:
            return Product(abs(x.known))
        key = (x.args[0], x.op.axis) if isinstance(x.op, Dim) else (x, None)
        if key in self._given:
            return self._given[key]
        operands = x.args[0].args if isinstance(x.op, Dim) else x.args
        found = [
            self.size(y) if y.ndim else self.length(y)
            for y in operands
            if y.ndim or y.dtype == "int64"
        ]
        if str(x.op) == "mul":
            return Product().times(*found)
        return max(found, key=Product.magnitude, default=Product())

    def shape(self, x: Variable) -> list[Product]:
        return [self.length(extent) for extent in self._program.shapes[x]]

    def size(self, x: Variable) -> Product:
        return Product().times(*self.shape(x))

    def terms(self, nodes: Sequence[Apply]) -> Iterator[Product]:
        for node in nodes:
            if node in self._program.inner:
                yield from self._inner_terms(node)
            elif node.outputs and type(node.op).__name__ not in _VIEWS:
                yield from self._own_terms(node)

    def _inner_terms(self, node: Apply) -> Iterator[Product]:
        op, (first, *operands) = node.op, node.inputs
        repeats = Product(0.5) if isinstance(op, Cond) else self.length(first)
        if isinstance(op, Scan) and op.stops:
            repeats = repeats._replace(number=min(repeats.number, _STEPS_BEFORE_STOPPING))
        for program in self._program.inner[node]:
            lengths: dict[tuple[Variable, int | None], Product] = {}
            for inner, outer in zip(program.inputs, operands, strict=True):
                shape = self.shape(outer)  # A sequence has one more axis, at the front.
                lengths.update(((inner, axis), shape[axis]) for axis in range(-inner.ndim, 0))
                if outer.dtype == "int64" and not outer.ndim:
                    lengths[inner, None] = self.length(outer)
            # Each step of a loop waits for the last, so the processor overlaps little of its work.
            waiting = Product(2 if isinstance(op, Scan) else 1)
            for term in _Estimator(program, lengths).terms(program.nodes):
                yield term.times(repeats, waiting)

    def _own_terms(self, node: Apply) -> Iterator[Product]:
        op, kind, out = node.op, type(node.op).__name__, self.size(node.outputs[0])
        if not isinstance(op, Primitive):
            yield Product(_PYTHON_CALL)
        elif isinstance(op, MatMul | Convolve | TriangularSolve):
            sides = [self.shape(x)[-1] for x in node.inputs[: 2 if isinstance(op, Convolve) else 1]]
            inner = min(sides, key=Product.magnitude)
            yield from (Product(_LIBRARY_CALL), out.times(inner, Product(0.5)))
        elif kind == "Gemm":
            inner = self.shape(node.inputs[0])[-2 if vars(op)["transposed"][0] else -1]
            yield from (Product(_LIBRARY_CALL), out.times(inner, Product(0.5)))
        elif kind in _FACTORISATIONS:
            cube = self.size(node.inputs[0]).times(self.shape(node.inputs[0])[-1])
            yield from (Product(_LIBRARY_CALL), cube.times(Product(_FACTORISATIONS[kind])))
        else:
            read = node.inputs[1:] if isinstance(op, Gather | Scatter) else node.inputs
            sizes = [out, *map(self.size, read)]
            size = max(sizes, key=Product.magnitude)
            yield Product(_weight(op)).times(max(size, Product(_LANES), key=Product.magnitude))


def _weight(op: Primitive) -> float:
    """The work for each element, of an op that has no formula of its own above."""
    if isinstance(op, Elemwise):
        is_cheap = op.name in _CHEAP or op.kind in ("compare", "test", "bits")
        return _WEIGHTS.get(op.name, 1 if is_cheap else _LIBRARY_FUNCTION)
    if isinstance(op, Gather | Scatter):
        return _GATHER if isinstance(op, Gather) else _SCATTER
    return _WEIGHTS.get(type(op).__name__, 1)
