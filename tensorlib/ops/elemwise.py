"""Functions applied to each element, and the rules by which their operands get one dtype."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tensorlib import dtypes
from tensorlib.graph.basic import Apply, Constant, Variable, as_variable, constant
from tensorlib.graph.op import Cotangents, NullType, Primitive
from tensorlib.graph.shapes import Shape, StaticShapes
from tensorlib.pickling import as_call, moved_names
from tensorlib.pickling.names import register, too_new
from tensorlib.settings import config

# What a function computes in, given its operands' common dtype:
#   number   that dtype             float    the float that NumPy would choose
#   ratio    floatX for integers    bits     that dtype, which must not be a float
#   compare  that dtype, giving bool          test     a float, giving bool
#   select   the common dtype of all but the first operand, a condition
Kind = Literal["number", "float", "ratio", "bits", "compare", "test", "select"]

FUNCTIONS: dict[str, Elemwise] = {}

# NumPy's arithmetic on booleans is logic. Other functions of the kind "number" see them as int8.
_ON_BOOLEANS = {"add": "or_", "maximum": "or_", "mul": "and_", "minimum": "and_"}


@dataclass(frozen=True, eq=False, repr=False)
class Elemwise(Primitive):
    """A scalar function applied across operands, which broadcast from the right.

    `partials(out, *operands)` gives the derivative in each operand, with `None` for zero.
    """

    name: str
    arity: int = field(compare=False, repr=False)
    kind: Kind = field(compare=False, repr=False)
    function: Callable[..., Any] = field(compare=False, repr=False)
    partials: Callable[..., Sequence[Any]] | None = field(compare=False, repr=False)

    def __str__(self) -> str:
        return self.name

    def _identity(self) -> Any:
        return (self.name,)  # As `Primitive` would find, but rewrites compare these all the time.

    def _pickled_form(self, name: str) -> Any:
        return as_call("op.elementwise_function", self.name)

    def __call__(self, *operands: Any, name: str | None = None) -> Variable:  # type: ignore[override]
        if len(operands) != self.arity:
            raise TypeError(f"{self} takes {self.arity} arguments, not {len(operands)}.")
        flags = [cast(operands[0], "bool")] if self.kind == "select" else []
        rest = operands[len(flags) :]
        values = [x if type(x) in dtypes.WEAK else as_variable(x) for x in rest]
        dtype = common_dtype(values)
        if dtype == "bool" and self.name in _ON_BOOLEANS:
            return FUNCTIONS[_ON_BOOLEANS[self.name]](*values, name=name)
        dtype = self._working_dtype(dtype, values)
        result = Primitive.__call__(self, *flags, *(cast(x, dtype) for x in values))
        result.name = name
        return result

    def _working_dtype(self, dtype: str, values: Sequence[Any]) -> str:
        if dtype in dtypes.INEXACT:
            if self.kind == "bits":
                raise TypeError(f"{self} needs integers or booleans, but got {dtype}: {values}.")
            return dtype
        if self.kind in ("float", "test"):
            return dtypes.floating(dtype)
        if self.kind == "ratio":
            return config.floatX
        if dtype == "bool" and self.name in ("sub", "neg"):
            raise TypeError(f"Cannot {self} the booleans {values}: use ^ or ~, or cast them.")
        if self.kind == "compare" and dtype != "uint64" and int in map(type, values):
            return "int64"  # The number need not fit the tensor's dtype.
        is_logic = self.kind == "select" or self.name in ("and_", "or_", "xor", "invert")
        return "int8" if dtype == "bool" and not is_logic else dtype

    def dtypes(self, *operands: Variable) -> str:
        return "bool" if self.kind in ("compare", "test") else operands[-1].dtype

    def extents(self, shapes: StaticShapes, *operands: Variable) -> Shape:
        return shapes.broadcast(*operands)

    def known(self, *operands: Variable) -> int | None:
        if any(x.known is None for x in operands):
            return None
        with np.errstate(all="ignore"):
            return int(self.function(*(np.asarray(x.known, x.dtype) for x in operands)))

    def evaluate(self, *values: np.ndarray) -> Any:
        return self.function(*values)

    def vjp_node(self, node: Apply, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        return self.chain(node, cotangents[0], shielded=False)

    def chain(self, node: Apply, cotangent: Any, shielded: bool) -> Cotangents:
        """The chain rule. A zero in a `shielded` cotangent stays zero whatever it multiplies."""
        if self.partials is None:
            return [None] * self.arity
        times = FUNCTIONS["absorbing_mul" if shielded else "mul"]
        if self.name == "absorbing_mul":
            a, b = node.inputs
            return [times(cotangent, b), self(a, cotangent)]
        results: list[Variable | None] = []
        for partial in self.partials(node.out, *node.inputs):
            if partial is None:
                results.append(None)
            elif not isinstance(partial, Variable):
                results.append(cotangent if partial == 1 else cotangent * partial)
            elif isinstance(partial.type, NullType):
                results.append(partial)
            elif partial.dtype == "bool":
                results.append(FUNCTIONS["switch"](partial, cotangent, 0))
            else:
                results.append(times(cotangent, partial))
        return results


def row(
    name: str,
    arity: int,
    kind: Kind,
    function: Callable[..., Any],
    partials: Callable[..., Sequence[Any]] | None,
) -> Elemwise:
    """Add a function to the table."""
    FUNCTIONS[name] = Elemwise(name, arity, kind, function, partials)
    vars(FUNCTIONS[name])["__doc__"] = f"`{name}` of each element."
    return FUNCTIONS[name]


def _function_named(name: str) -> Elemwise:
    if name not in FUNCTIONS:
        raise too_new(f"the function {name!r}")
    return FUNCTIONS[name]


register("op.elementwise_function", _function_named)


def scipy_special(name: str) -> Callable[..., Any]:
    """A function of `scipy.special`, imported on first use."""

    def function(*values: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*values)

    return function


def common_dtype(values: Sequence[Any]) -> str:
    """NumPy 2's promotion, in which Python's numbers adapt to the tensors beside them."""
    strong = [x.dtype for x in values if isinstance(x, Variable)]
    dtype = dtypes.promote(*strong) if strong else "bool"
    weak = set(map(type, values))
    if weak & {float, complex} and dtype not in dtypes.INEXACT:
        dtype = dtypes.promote(dtype, config.floatX)
    if complex in weak:
        return dtypes.promote(dtype, "complex64")
    return "int64" if int in weak and dtype == "bool" else dtype


@dataclass(frozen=True, eq=False, repr=False)
class Cast(Primitive):
    """Conversion to another dtype. Floats saturate at an integer's limits, and NaN gives 0."""

    dtype: str

    def dtypes(self, x: Variable) -> str:
        return self.dtype

    def extents(self, shapes: StaticShapes, x: Variable) -> Shape:
        return shapes.of(x)

    def known(self, *inputs: Variable) -> int | None:
        (x,) = inputs
        if x.known is None or self.dtype in dtypes.INEXACT:
            return None
        return int(self.evaluate(np.asarray(x.known, x.dtype)))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            result = x.astype(self.dtype)
        if x.dtype.kind == "f" and self.dtype in dtypes.INTEGERS:
            limits = np.iinfo(self.dtype)
            result[x >= float(limits.max)] = limits.max
            result[x <= float(limits.min)] = limits.min
            result[np.isnan(x)] = 0
        return result

    def vjp(self, cotangent: Variable, out: Variable, x: Variable) -> Cotangents:
        return [cotangent]


def cast(x: Any, dtype: Any) -> Variable:
    """`x` converted to `dtype`."""
    dtype = dtypes.canonical(dtype)
    if type(x) in (int, float) or (type(x) is complex and dtype in dtypes.COMPLEX):
        try:
            return constant(np.asarray(x, dtype))
        except (OverflowError, ValueError):
            raise OverflowError(
                f"{x} does not fit in {dtype}: cast to a wider dtype first."
            ) from None
    x = as_variable(x)
    if x.dtype == dtype:
        return x
    if isinstance(x, Constant) and x.known is not None:
        return constant(Cast(dtype).evaluate(x.data))
    return Cast(dtype)(x)


if not TYPE_CHECKING:
    __getattr__ = moved_names(__name__)
