"""From names to positions: the steps that every function of named tensors shares."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable
from tensorlib.ops.shape import DimShuffle, Length, Retype, length, retype, shuffle
from tensorlib.tensor.arguments import check_option
from tensorlib.xtensor.type import Dims, XTensorVariable, as_dims, as_xtensor, named


def arranged(x: XTensorVariable, dims: Sequence[str]) -> Variable:
    """The values of `x`, ready to broadcast by position against a tensor with these dims."""
    order = [x.dims.index(dim) if dim in x.dims else None for dim in dims]
    while order and order[0] is None:
        del order[0]
    return shuffle(x.values, order)


def in_stored_order(x: XTensorVariable) -> XTensorVariable:
    """`x` with its dims as they were before any transposes.

    Loops fuse only if they take their axes in one order. So work is done in this order, and the
    order that xarray gives a result is merely a view of it, which the next step undoes.
    """
    dims, values = x.dims, x.values
    while isinstance(values.op, DimShuffle | Retype) and values.args[0].ndim == x.ndim:
        if isinstance(values.op, DimShuffle):
            if None in (sources := values.op.sources(x.ndim)):
                break
            dims = tuple(dim for _, dim in sorted(zip(sources, dims, strict=True)))
        values = values.args[0]
    return x.transpose(*dims)


def keeping_dims(x: Any, function: Callable[[XTensorVariable], XTensorVariable]) -> Any:
    """`function` of `x` in its stored order. The dims that remain get the order of `x`."""
    x = as_xtensor(x)
    return function(in_stored_order(x)).transpose(*x.dims, missing_dims="ignore")


def aligned(
    operands: Sequence[Any], exclude: Collection[str] = ()
) -> tuple[list[XTensorVariable], Dims]:
    """The operands as named tensors that must agree in their lengths, and their dims in order.

    The dims in `exclude` are neither compared nor listed.
    """
    xs = [*map(as_xtensor, operands)]
    static: dict[str, tuple[int, XTensorVariable]] = {}
    for x in xs:
        for dim, n in zip(x.dims, x.values.type.shape, strict=True):
            if n is not None and dim not in exclude and static.setdefault(dim, (n, x))[0] != n:
                raise ShapeError(
                    f"The dim {dim!r} has length {static[dim][0]} in {static[dim][1]}, but {n} in "
                    f"{x}. Only a dim that is absent broadcasts: squeeze or rename it."
                )
    # By position, a declared length of 1 would stretch to fit. Here the others must be 1 too.
    if units := {dim for dim, (n, _) in static.items() if n == 1}:
        xs = [_with_unit_dims(x, units) for x in xs]
    return xs, tuple(dict.fromkeys(dim for x in xs for dim in x.dims if dim not in exclude))


def _with_unit_dims(x: XTensorVariable, units: Collection[str]) -> XTensorVariable:
    pairs = zip(x.dims, x.values.type.shape, strict=True)
    return named(retype(x.values, tuple(1 if dim in units else n for dim, n in pairs)), x.dims)


def dim_lengths(xs: Sequence[XTensorVariable], dims: Sequence[str]) -> list[Length]:
    """The length of each dim in some of `xs`: an integer, if any of them declares it."""
    found = ([length(x.values, x.dims.index(dim)) for x in xs if dim in x.dims] for dim in dims)
    return [min(sizes, key=lambda size: isinstance(size, Variable)) for sizes in found]


def check_dims(x: XTensorVariable, dims: Collection[Any], missing_dims: str = "raise") -> None:
    """Raise, warn or "ignore" if `x` lacks any of `dims`."""
    check_option("A named tensor", "missing_dims", missing_dims, ["raise", "warn", "ignore"])
    if (missing := [dim for dim in dims if dim not in x.dims]) and missing_dims != "ignore":
        message = f"The dims {missing} do not exist in {x}: expected some of {x.dims}."
        if missing_dims == "raise":
            raise ValueError(message)
        warnings.warn(message, stacklevel=4)


def chosen_dims(x: XTensorVariable, dim: Any) -> Dims:
    """One dim of `x`, several of them or, for `None` and `...`, all."""
    dims = x.dims if dim is None or dim is ... else as_dims(dim, owner=x)
    check_dims(x, dims)
    return dims


def by_dim(function: str, mapping: Mapping[str, Any] | None, keywords: Mapping[str, Any]) -> Any:
    """An argument for each of some dims, given either as a dictionary or as keywords."""
    if mapping is not None and keywords:
        raise ValueError(f"{function} takes a dictionary or keywords, but got both.")
    return keywords if mapping is None else mapping


def split_core_dims(operands: Sequence[Any], cores: Sequence[Dims]) -> tuple[list[Any], Dims]:
    """`aligned` operands, of which each has its own `cores` and no other's, and the other dims."""
    xs, dims = aligned(operands)
    every = {dim for core in cores for dim in core}
    for x, core in zip(xs, cores, strict=True):
        check_dims(x, core)
        if stray := every.intersection(x.dims).difference(core):
            raise ValueError(
                f"{x} has the core dims {sorted(stray)} of another operand, but its own are "
                f"{core}: rename them."
            )
    return xs, tuple(dim for dim in dims if dim not in every)


def along_core_dims(
    function: Callable[..., Variable], operands: Sequence[Any], cores: Sequence[Dims], result: Dims
) -> XTensorVariable:
    """A function of the operands' last axes, applied to their `cores`. Other dims broadcast."""
    xs, batch = split_core_dims(operands, cores)
    values = (arranged(x, (*batch, *core)) for x, core in zip(xs, cores, strict=True))
    return named(function(*values), (*batch, *result))
