"""Named tensors: their types, their methods, and the functions that make them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Constant, SharedVariable, Variable, as_variable, constant
from tensorlib.graph.named import NamedTensor
from tensorlib.graph.operators import NUMBERS, UFUNC_NAMES, late, warn_of_identity
from tensorlib.graph.retype import Retype
from tensorlib.graph.types import StaticShape, TensorType, as_array
from tensorlib.pickling import Picklable

__all__ = [
    "XTensorConstant", "XTensorSharedVariable", "XTensorType", "XTensorVariable", "as_xtensor",
    "xtensor", "xtensor_constant", "xtensor_shared",
]  # fmt: skip

Dims = tuple[str, ...]


def as_dims(dims: Any, ndim: int | None = None, owner: Any = "the tensor") -> Dims:
    """One name or several as a tuple of distinct strings, `ndim` of them if that is given."""
    names = (dims,) if isinstance(dims, str) else tuple(dims)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"The dims of {owner} must be strings, unlike {names}.")
    if len(set(names)) < len(names):
        raise ValueError(f"The dims of {owner} must be unique, unlike {names}: rename one.")
    if ndim not in (None, len(names)):
        raise ShapeError(f"The dims {names} do not fit {owner}, which has {ndim} axes.")
    return names


@dataclass(init=False, repr=False, unsafe_hash=True)
class XTensorType(Picklable, group="graph"):
    """A dtype, a name for each axis, and a shape in which `None` is a length not yet known.

    Calling a type makes a new input.
    """

    dtype: str
    dims: Dims
    shape: StaticShape

    def __init__(self, dtype: Any, *, dims: Any, shape: Any = None, name: Any = None) -> None:
        plain = TensorType(dtype, [None] * len(as_dims(dims)) if shape is None else shape)
        self.dtype, self.shape = plain.dtype, plain.shape
        self.dims = as_dims(dims, plain.ndim, f"the shape {shape}")

    @property
    def ndim(self) -> int:
        """The number of dims."""
        return len(self.dims)

    @property
    def broadcastable(self) -> tuple[bool, ...]:
        """All false: a dim broadcasts only where it is absent, whatever its length."""
        return (False,) * self.ndim

    def clone(self, dtype: Any = None, dims: Any = None, shape: Any = None) -> XTensorType:
        """This type with another dtype, other dims or another shape."""
        dims, shape = self.dims if dims is None else dims, self.shape if shape is None else shape
        return XTensorType(dtype or self.dtype, dims=dims, shape=shape)

    def __call__(self, name: str | None = None) -> XTensorVariable:
        return named(TensorType(self.dtype, self.shape)(name), self.dims)

    def __repr__(self) -> str:
        return f"XTensorType({self.dtype}, shape={self.shape}, dims={self.dims})"


def _method(module: str, name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return late(name, f"xtensor.{module}")(self, *args, **kwargs)

    method.__doc__ = f"The same as `xtensor.{module}.{name}`."
    return method


def _methods(module: str, names: str) -> list[Callable[..., Any]]:
    return [_method(module, name) for name in names.split()]


def _operators(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """A binary operator, and its reflection."""
    return _method("math", name), lambda self, other: late(name, "xtensor.math")(other, self)


def _of_values(name: str, settable: bool = False) -> Any:
    def store(self: Any, value: Any) -> None:
        setattr(self.values, name, value)

    text = f"The `{name}` of `values`."
    return property(lambda self: getattr(self.values, name), store if settable else None, doc=text)


class XTensorVariable(NamedTensor):
    """A symbolic tensor whose axes have the names `dims`. `values` is the same without the names.

    Its methods are those of `xarray.DataArray`, but it has no coords, and NaN is never skipped.
    """

    # For the result of `x[key]`, what `set` and `inc` need to know: x and the key.
    _indexed_from: tuple[XTensorVariable, Any] | None = None

    _pickled_fields = {"_indexed_from": "indexed_from"}  # noqa: RUF012

    def __init__(self, values: Variable, dims: Dims) -> None:
        self.values, self.dims = values, dims
        values.axis_names = dims

    def _with_values(self, values: Variable, dims: Sequence[str]) -> XTensorVariable:
        return named(values, dims)

    @property
    def type(self) -> XTensorType:
        """The dtype, the dims and the lengths that are known beforehand."""
        return XTensorType(self.dtype, dims=self.dims, shape=self.values.type.shape)

    @property
    def shape(self) -> tuple[Variable, ...]:
        """The lengths, as symbolic scalars."""
        return tuple(self.values.shape)

    @property
    def sizes(self) -> dict[str, Variable]:
        """The symbolic length of each dim."""
        return dict(zip(self.dims, self.shape, strict=True))

    @property
    def broadcastable(self) -> tuple[bool, ...]:
        """The same as `type.broadcastable`."""
        return self.type.broadcastable

    @property
    def T(self) -> XTensorVariable:
        """This tensor with its dims in reverse order."""
        return self.transpose()

    @property
    def real(self) -> XTensorVariable:
        """The real part."""
        return late("real", "xtensor.math")(self)

    @property
    def imag(self) -> XTensorVariable:
        """The imaginary part."""
        return late("imag", "xtensor.math")(self)

    name = _of_values("name", settable=True)
    dtype, ndim, size, tag = map(_of_values, ("dtype", "ndim", "size", "tag"))
    eval, dprint, get_parents = map(_of_values, ("eval", "dprint", "get_parents"))
    owner, owner_op, owner_op_and_inputs = map(
        _of_values, ("owner", "owner_op", "owner_op_and_inputs")
    )

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("sub")
    __mul__, __rmul__ = _operators("mul")
    __truediv__, __rtruediv__ = _operators("true_div")
    __floordiv__, __rfloordiv__ = _operators("int_div")
    __mod__, __rmod__ = _operators("mod")
    __pow__, __rpow__ = _operators("pow")
    __matmul__, __rmatmul__ = _operators("dot")
    __and__, __rand__ = _operators("and_")
    __or__, __ror__ = _operators("or_")
    __xor__, __rxor__ = _operators("xor")
    __lt__, __le__, __gt__, __ge__ = _methods("math", "lt le gt ge")
    __neg__, __abs__, __invert__ = _methods("math", "neg abs invert")
    __ceil__, __floor__, __trunc__ = _methods("math", "ceil floor trunc")

    astype, clip, conj, dot = _methods("math", "cast clip conj dot")
    all, any, max, min, prod, sum = _methods("reduction", "all any max min prod sum")
    cumprod, cumsum, mean, std, var = _methods("reduction", "cumprod cumsum mean std var")
    squeeze, stack, transpose, unstack = _methods("shape", "squeeze stack transpose unstack")
    __getitem__, diff, isel, set, inc = _methods("indexing", "getitem diff isel set inc")
    head, tail, thin = _methods("indexing", "head tail thin")

    def expand_dims(
        self, dim: Any = None, create_index_for_new_dim: Any = None, axis: Any = None, **sizes: Any
    ) -> XTensorVariable:
        """The same as `xtensor.shape.expand_dims`. There are no coords to create."""
        return late("expand_dims", "xtensor.shape")(self, dim, axis, **sizes)

    def rename(self, new_name_or_name_dict: Any = None, **names: str) -> XTensorVariable:
        """This tensor with new names for some dims or, given a string, for itself."""
        given, rename = new_name_or_name_dict, late("rename", "xtensor.basic")
        result = rename(self, None if isinstance(given, str) else given, **names)
        result.name = given if isinstance(given, str) else None
        return result

    def copy(self, name: str | None = None) -> XTensorVariable:
        """A distinct variable with the same value."""
        return named(self.values.copy(name), self.dims)

    def clone(self) -> XTensorVariable:
        """A new input of the same type and name."""
        return named(self.values.clone(), self.dims)

    def sel(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not available: there are no coords to select by."""
        raise NotImplementedError(f"{self} has no coords to select by: use isel, with positions.")

    def where(self, cond: Any, other: Any = float("nan")) -> XTensorVariable:
        """These elements where `cond` holds, and `other` elsewhere."""
        other = float("nan") if other is None else other
        return late("where", "xtensor.math")(cond, self, other).transpose(*self.dims, ...)

    def broadcast_like(self, other: Any, exclude: Any = None) -> XTensorVariable:
        """This tensor, repeated along the dims of `other` that it lacks, but for `exclude`."""
        return late("broadcast", "xtensor.shape")(other, self, exclude=exclude)[1]

    def __repr__(self) -> str:
        return repr(self.values)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, NUMBERS):
            warn_of_identity(self, other)
            return False
        return self.values == other

    __hash__ = NamedTensor.__hash__

    # Makes `series * x` defer to `x.__rmul__`.
    __pandas_priority__ = 5000

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs or ufunc.__name__ in ("equal", "not_equal"):
            return Variable.__array_ufunc__(self, ufunc, method, *inputs, **kwargs)  # type: ignore[arg-type]
        return late(UFUNC_NAMES.get(ufunc.__name__, ufunc.__name__), "xtensor.math")(*inputs)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"{self} is symbolic: use tensorlib.xtensor's functions, or .eval() it.")

    def __iter__(self) -> Iterator[XTensorVariable]:
        return (named(row, self.dims[1:]) for row in self.values)

    __bool__, __setitem__ = Variable.__bool__, Variable.__setitem__


class XTensorConstant(XTensorVariable):
    """A named tensor with a fixed value, `data`."""

    data, value = map(_of_values, ("data", "value"))


class XTensorSharedVariable(XTensorVariable):
    """A named tensor whose value lives between calls. `set_value` aligns a `DataArray` by name."""

    get_value, set_value = map(_of_values, ("get_value", "set_value"))
    default_update = _of_values("default_update", settable=True)


def distinct(x: Variable) -> Variable:
    """A new variable with the value of `x`, which can be differentiated in or replaced alone."""
    return Retype(x.type.shape)(x)


def named(values: Variable, dims: Any) -> XTensorVariable:
    """`values` under these dims. A variable has one set of dims at most, so another gets a copy."""
    dims = as_dims(dims, values.ndim, values)
    values = values if values.axis_names in (None, dims) else distinct(values)
    if isinstance(values, SharedVariable):
        return XTensorSharedVariable(values, dims)
    return (XTensorConstant if isinstance(values, Constant) else XTensorVariable)(values, dims)


def xtensor(
    name: str | None = None, *, dims: Any, shape: Any = None, dtype: Any = "floatX"
) -> XTensorVariable:
    """An input with these dims. A function takes an array for it, or a `DataArray` in any order."""
    return XTensorType(dtype, dims=dims, shape=shape)(name)


def _dims_of(x: Any, dims: Any, ndim: int) -> Dims:
    """The dims that `x` has, which must be `dims` if those are given, or else `dims`."""
    own = getattr(x, "dims", None)
    shown = x if isinstance(x, Variable | NamedTensor) else f"the {type(x).__name__}"
    if own is not None and dims is not None and as_dims(dims) != tuple(own):
        raise ValueError(f"The dims of {shown} are {own}, not {dims}: use transpose or rename.")
    if own is None and dims is None and ndim:
        raise TypeError(
            f"The {ndim} axes of {shown} have no names: give them with as_xtensor(x, dims=...)."
        )
    return as_dims((dims or ()) if own is None else own, ndim, shown)


def xtensor_constant(x: Any, name: str | None = None, dims: Any = None) -> XTensorVariable:
    """A constant that holds a `DataArray`, a number, or an array with these `dims`."""
    values = constant(x, name)
    return named(values, _dims_of(x, dims, values.ndim))


def xtensor_shared(
    x: Any,
    *,
    name: str | None = None,
    shape: Any = None,
    dims: Any = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
) -> XTensorVariable:
    """A shared variable that holds a `DataArray`, a number, or an array with these `dims`."""
    array = constant(x).data if type(x) in (float, list, tuple) else as_array(x)
    kind = TensorType(array.dtype, [None] * array.ndim if shape is None else shape)
    own_name = getattr(x, "name", None)
    name = name or (own_name if isinstance(own_name, str) else None)
    variable = SharedVariable(kind, array, name, strict, allow_downcast, borrow)
    return named(variable, _dims_of(x, dims, array.ndim))


def as_xtensor(x: Any, dims: Any = None, *, name: str | None = None) -> XTensorVariable:
    """`x` as a named tensor. It needs `dims`, unless it is a scalar or has its own."""
    if isinstance(x, XTensorVariable):
        _dims_of(x, dims, x.ndim)
        return x
    values = as_variable(x)
    if values is not x and isinstance(values, Constant):
        values.name = name
        return named(values, _dims_of(x, dims, values.ndim))
    result = named(distinct(values), _dims_of(x, dims, values.ndim))
    result.name = name
    return result
