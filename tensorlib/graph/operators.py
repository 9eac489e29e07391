"""A variable's operators and methods. Each is a function of `tensorlib.tensor`, bound late."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorlib.graph.named import NamedTensor
from tensorlib.graph.types import RandomGeneratorType, TensorType

if TYPE_CHECKING:
    from tensorlib.graph.basic import Variable


@cache
def late(name: str, module: str = "tensor") -> Any:
    """Something of a higher layer, imported on first use.

    That is how a variable finds its operators and methods, and how the graph's own functions pass
    on complex, sparse and named values to the packages that know them.
    """
    return getattr(import_module(f"tensorlib.{module}"), name)


def stack(operands: Any) -> Variable:
    """A list of variables as one operand, as in `x + [a, b]`."""
    return late("stack")(operands)


def _method(name: str) -> Callable[..., Variable]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Variable:
        for unset in kwargs.keys() & {"out", "dtype"}:  # `np.sum(x)` and its kin pass these.
            if kwargs[unset] is None and name != "cast":
                del kwargs[unset]
        return late(name)(self, *args, **kwargs)

    method.__doc__ = f"The same as `tensor.{name}`."
    return method


def _operator(name: str) -> Callable[[Any, Any], Variable]:
    """A named tensor on the right does the work itself, and keeps its dims."""
    return lambda self, other: (
        NotImplemented if isinstance(other, NamedTensor) else late(name)(self, other)
    )


def _reflected(name: str) -> Callable[[Any, Any], Variable]:
    return lambda self, other: late(name)(other, self)


def _unpacked(arguments: tuple[Any, ...]) -> Any:
    """NumPy's methods take a shape either whole or as separate arguments."""
    return arguments[0] if len(arguments) == 1 else arguments


UFUNC_NAMES = {
    **{"subtract": "sub", "multiply": "mul", "divide": "true_div", "floor_divide": "int_div"},
    **{"remainder": "mod", "negative": "neg", "absolute": "abs", "less": "lt", "greater": "gt"},
    **{"less_equal": "le", "greater_equal": "ge", "rint": "round"},
}


NUMBERS = (int, float, np.ndarray, np.generic)


def warn_of_identity(x: Any, number: Any) -> None:
    """Our own code does this on purpose, with lengths that are integers or variables."""
    if not sys._getframe(2).f_globals.get("__name__", "").startswith("tensorlib."):
        warnings.warn(
            f"`==` and `!=` ask whether {x} is the very object {number!r}, which it never is. "
            "To compare their elements, use tensor.eq or tensor.neq.",
            stacklevel=3,
        )


class Operators:
    """The NumPy-like surface of `Variable`. `==` keeps its meaning of identity: use `eq`."""

    type: TensorType

    # Makes `series * x` defer to `x.__rmul__`.
    __pandas_priority__ = 5000

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("sub"), _reflected("sub")
    __mul__, __rmul__ = _operator("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _operator("true_div"), _reflected("true_div")
    __floordiv__, __rfloordiv__ = _operator("int_div"), _reflected("int_div")
    __mod__, __rmod__ = _operator("mod"), _reflected("mod")
    __divmod__, __rdivmod__ = _operator("divmod"), _reflected("divmod")
    __pow__, __rpow__ = _operator("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _operator("matmul"), _reflected("matmul")
    __and__, __rand__ = _operator("and_"), _reflected("and_")
    __or__, __ror__ = _operator("or_"), _reflected("or_")
    __xor__, __rxor__ = _operator("xor"), _reflected("xor")
    __lshift__, __rlshift__ = _operator("left_shift"), _reflected("left_shift")
    __rshift__, __rrshift__ = _operator("right_shift"), _reflected("right_shift")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __neg__, __abs__, __invert__ = _method("neg"), _method("abs"), _method("invert")
    __ceil__, __floor__, __trunc__ = _method("ceil"), _method("floor"), _method("trunc")

    all, any, argmax, argmin = _method("all"), _method("any"), _method("argmax"), _method("argmin")
    arccos, arccosh, arcsin = _method("arccos"), _method("arccosh"), _method("arcsin")
    arcsinh, arctan, arctanh = _method("arcsinh"), _method("arctan"), _method("arctanh")
    argsort, astype, ceil = _method("argsort"), _method("cast"), _method("ceil")
    choose, clip, cos, cosh = _method("choose"), _method("clip"), _method("cos"), _method("cosh")
    cumprod, cumsum, deg2rad = _method("cumprod"), _method("cumsum"), _method("deg2rad")
    diagonal, dot, exp, exp2 = _method("diagonal"), _method("dot"), _method("exp"), _method("exp2")
    expm1, fill, flatten = _method("expm1"), _method("fill"), _method("flatten")
    floor, log, log10, log1p = _method("floor"), _method("log"), _method("log10"), _method("log1p")
    log2, max, mean, min = _method("log2"), _method("max"), _method("mean"), _method("min")
    nonzero_values, ones_like = _method("nonzero_values"), _method("ones_like")
    prod, ptp, rad2deg, ravel = (
        _method("prod"),
        _method("ptp"),
        _method("rad2deg"),
        _method("ravel"),
    )
    repeat, round, searchsorted = _method("repeat"), _method("round"), _method("searchsorted")
    sin, sinh, sort, sqrt = _method("sin"), _method("sinh"), _method("sort"), _method("sqrt")
    squeeze, std, sum = _method("squeeze"), _method("std"), _method("sum")
    swapaxes, take, tan, tanh = (
        _method("swapaxes"),
        _method("take"),
        _method("tan"),
        _method("tanh"),
    )
    trace, trunc, var = _method("trace"), _method("trunc"), _method("var")
    zeros_like, set, inc = _method("zeros_like"), _method("set_subtensor"), _method("inc_subtensor")
    nonzero: Callable[..., Any] = _method("nonzero")
    conj = conjugate = _method("conj")
    real, imag = property(_method("real")), property(_method("imag"))

    @property
    def shape(self) -> Variable:
        """The lengths, as a symbolic vector. `type.shape` has those known beforehand."""
        return late("shape")(self)

    @property
    def size(self) -> Variable:
        """The number of elements, as a symbolic scalar."""
        return late("size")(self)

    @property
    def T(self) -> Variable:
        """This tensor with its axes reversed."""
        return late("transpose")(self)

    @property
    def mT(self) -> Variable:
        """This tensor with its last two axes swapped."""
        return late("swapaxes")(self, -1, -2)

    def reshape(self, *shape: Any, ndim: int | None = None) -> Variable:
        """The same as `tensor.reshape`."""
        return late("reshape")(self, _unpacked(shape), ndim)

    def transpose(self, *axes: Any) -> Variable:
        """The same as `tensor.transpose`."""
        return late("transpose")(self, _unpacked(axes) if axes else None)

    def dimshuffle(self, *pattern: Any) -> Variable:
        """Reorder axes; "x" adds one of length 1, and an axis of length 1 may be left out."""
        whole = len(pattern) == 1 and not isinstance(pattern[0], int | str)
        return late("dimshuffle", "tensor.shape")(self, pattern[0] if whole else pattern)

    def compress(self, condition: Any, axis: int | None = None) -> Variable:
        """The same as `tensor.compress`."""
        return late("compress")(condition, self, axis)

    def norm(self, L: Any, axis: Any = None, keepdims: bool = False) -> Variable:
        """The vector norm of order `L` over `axis`, or over all elements."""
        return (late("abs")(self) ** L).sum(axis=axis, keepdims=keepdims) ** (1 / L)

    def copy(self, name: str | None = None) -> Variable:
        """A distinct variable with the same value."""
        duplicate = late("identity")(self)
        duplicate.name = name
        return duplicate

    def eval(self, inputs_to_values: dict[Any, Any] | None = None, **kwargs: Any) -> Any:
        """Compile this variable and run it on values given by input, or by an input's name."""
        return late("evaluate", "compile.function")(self, inputs_to_values or {}, kwargs)

    def get_underlying_scalar_constant(self) -> Any:
        """The same as `tensor.get_underlying_scalar_constant_value`."""
        return late("get_underlying_scalar_constant_value")(self)

    def dprint(self, **kwargs: Any) -> Any:
        """The same as `tensorlib.dprint`."""
        return late("dprint", "printing")(self, **kwargs)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, NUMBERS):
            warn_of_identity(self, other)
        return self is other or (isinstance(other, NamedTensor) and self is other.values)

    def __ne__(self, other: object) -> bool:
        if isinstance(other, NUMBERS):
            warn_of_identity(self, other)
        return self is not (other.values if isinstance(other, NamedTensor) else other)

    __hash__ = object.__hash__

    def __pos__(self) -> Any:
        return self

    def __getitem__(self, key: Any) -> Variable:
        return late("index", "tensor.indexing")(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError(f"{self} cannot be changed in place; `x[key].set(value)` makes a copy.")

    def __iter__(self) -> Iterator[Variable]:
        if not self.type.ndim or self.type.shape[0] is None:
            raise TypeError(
                f"Cannot iterate over {self}, whose shape is {self.type.shape}: "
                "declare its length with specify_shape, or use scan."
            )
        return (self[position] for position in range(self.type.shape[0]))

    def __bool__(self) -> bool:
        raise TypeError(
            f"{self} is symbolic and has no truth value: use switch or ifelse for `if`, & | ~ for "
            "`and`, `or` and `not`, and maximum or minimum for `max` and `min`."
        )

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(
            f"{self} is symbolic: use tensorlib.tensor's functions, or .eval() it. To index an "
            "array with it, or for `table @ x`, wrap that in tensor.as_tensor first."
        )

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs:
            return NotImplemented
        if ufunc.__name__ in ("equal", "not_equal"):
            warn_of_identity(self, inputs[1] if inputs[0] is self else inputs[0])
            return ufunc.__name__ == "not_equal"  # `array == x` must agree with `x == array`.
        if any(isinstance(x, NamedTensor) for x in inputs):
            return NotImplemented
        return late(UFUNC_NAMES.get(ufunc.__name__, ufunc.__name__))(*inputs)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if isinstance(vars(self).get("type"), RandomGeneratorType) and name[0] != "_":
                return late("generator_method", self.type.draws_from)(self, name)
            raise AttributeError(f"A variable has no attribute {name!r}.")
