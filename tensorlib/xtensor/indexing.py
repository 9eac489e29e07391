"""xarray's indexing: indices with different dims cross, and those that share a dim go together."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tensorlib import tensor as pt
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import as_variable
from tensorlib.ops import shape as ops
from tensorlib.ops.scalar import maximum
from tensorlib.tensor.indexing import as_indices
from tensorlib.tensor.shape import as_length
from tensorlib.xtensor.alignment import (
    aligned,
    arranged,
    by_dim,
    check_dims,
    dim_lengths,
    in_stored_order,
)
from tensorlib.xtensor.type import Dims, XTensorVariable, as_xtensor, named

__all__ = ["diff", "head", "inc", "index", "isel", "set", "tail", "thin"]


class _Selection(NamedTuple):
    """`part` is a tensor indexed by position, after its dims were put in the order `source`."""

    part: XTensorVariable
    source: Dims
    # The order in which xarray gives the dims of `part`.
    order: Dims


def _as_index(x: XTensorVariable, dim: str, key: Any) -> Any:
    """A slice, or integers as a named tensor. A vector without a name keeps `dim`."""
    if isinstance(key, slice):
        return key
    if key is None or key is ...:
        raise TypeError(
            f"{key} cannot index the dim {dim!r} of {x}. To add a dim, use expand_dims."
        )
    if isinstance(key, tuple) and len(key) == 2 and _are_names(key[0]):
        key = as_xtensor(key[1], key[0])
    elif not hasattr(key, "dims"):
        values = as_indices(key) if isinstance(key, list) and not key else as_variable(key)
        if values.ndim > 1:
            raise IndexError(
                f"An index into {x} with {values.ndim} axes needs dims: use as_xtensor."
            )
        key = as_xtensor(values, [dim]) if values.ndim else key
    key = as_xtensor(key)
    if key.dtype != "bool":
        return named(as_indices(key.values), key.dims)
    if key.dims != (dim,):
        raise IndexError(f"A mask for the dim {dim!r} of {x} needs just that dim, not {key.dims}.")
    return _positions(x, dim, key.values)


def _are_names(given: Any) -> bool:
    return isinstance(given, list | tuple | str) and all(isinstance(name, str) for name in given)


def _positions(x: XTensorVariable, dim: str, key: Any) -> XTensorVariable:
    return named(ops.iota(dim_lengths([x], [dim])[0])[key], [dim])


def _select(x: XTensorVariable, indexers: Mapping[str, Any]) -> _Selection:
    stored = in_stored_order(x).dims
    keys = {dim: _as_index(x, dim, indexers.get(dim, slice(None))) for dim in stored}
    brought = {dim for key in keys.values() if not isinstance(key, slice) for dim in key.dims}
    for dim in brought.intersection(keys):
        if isinstance(keys[dim], slice):  # It goes together with the index that has its name.
            keys[dim] = _positions(x, dim, keys[dim])
    sliced = [dim for dim, key in keys.items() if isinstance(key, slice)]
    picked = [dim for dim in keys if dim not in sliced]
    order = dict.fromkeys(each for d in x.dims for each in ([d] if d in sliced else keys[d].dims))
    try:
        indices, dims = aligned([keys[dim] for dim in picked])
    except ShapeError as error:
        raise IndexError(f"The indices into {x} do not fit together. {error}") from None
    for dim, indexer in zip(picked, indices, strict=True):
        if len(indices) > 1 and indexer.ndim:  # By position, a length of 1 would stretch to fit.
            indexer = named(
                ops.broadcast(indexer.values, dim_lengths(indices, indexer.dims)), indexer.dims
            )
        keys[dim] = arranged(indexer, dims)
    # With the indexed axes first, NumPy puts the axes of the indices first too.
    source = (*picked, *sliced) if dims else stored
    values = arranged(x, source)[tuple(keys[dim] for dim in source)]
    return _Selection(named(values, (*dims, *sliced)), source, tuple(order))


def isel(
    x: Any, indexers: Any = None, drop: bool = False, missing_dims: str = "raise", **keywords: Any
) -> XTensorVariable:
    """`x` indexed in some dims, each by an integer, a slice, a vector, a mask or a named tensor.

    There are no coords to `drop`.
    """
    x, indexers = as_xtensor(x), dict(by_dim("isel", indexers, keywords))
    check_dims(x, indexers, missing_dims)
    part, _, order = _select(x, indexers)
    result = named(arranged(part, order), order)
    result._indexed_from = x, indexers
    return result


def index(x: Any, *idxs: Any) -> XTensorVariable:
    """`x[idxs]`: `isel` with an index for each dim in order, where `...` skips dims."""
    x, keys = as_xtensor(x), list(idxs)
    gaps = [at for at, key in enumerate(keys) if key is ...]
    if len(gaps) > 1 or len(keys) - len(gaps) > x.ndim:
        raise IndexError(f"{x} has the dims {x.dims}, which are too few for the index {idxs}.")
    for at in gaps:
        keys[at : at + 1] = [slice(None)] * (x.ndim + 1 - len(keys))
    return isel(x, dict(zip(x.dims, keys, strict=False)))


def getitem(x: XTensorVariable, key: Any) -> XTensorVariable:
    if isinstance(key, Mapping):
        return isel(x, key)
    return index(x, *key) if isinstance(key, tuple) else index(x, key)


def _update(selected: XTensorVariable, value: Any, add: bool) -> XTensorVariable:
    if selected._indexed_from is None:
        raise ValueError(f"{selected} must be the result of indexing, or of isel, to be updated.")
    x, indexers = selected._indexed_from
    part, source, order = _select(x, indexers)
    if not hasattr(value, "dims") and as_variable(value).ndim:
        value = as_xtensor(value, order)
    (_, value), dims = aligned([part, value])
    if dims != part.dims:
        raise ValueError(f"{value} has the dims {value.dims}, but the part of {x} only {order}.")
    new = ops.broadcast(arranged(value, dims), ops.dims(part.values))
    return named(part.values.inc(new) if add else part.values.set(new), source).transpose(*x.dims)


def set(x: XTensorVariable, value: Any) -> XTensorVariable:
    """For `x = whole[key]`, a copy of `whole` in which that part is `value`."""
    return _update(x, value, add=False)


def inc(x: XTensorVariable, value: Any) -> XTensorVariable:
    """For `x = whole[key]`, a copy of `whole` with `value` added as often as it is indexed."""
    return _update(x, value, add=True)


def _sliced(
    x: Any, counts: Any, keywords: Mapping[str, Any], window: Callable[[Any, Any], slice]
) -> XTensorVariable:
    """`x` with `window(count, length)` in some dims. One count is for all of them."""
    x, counts = as_xtensor(x), by_dim("Indexing", counts, keywords)
    counts = counts if isinstance(counts, Mapping) else dict.fromkeys(x.dims, counts)
    check_dims(x, counts)
    counts = {dim: as_length(count) for dim, count in counts.items()}
    if any(isinstance(count, int) and count < 0 for count in counts.values()):
        raise ValueError(f"The counts {counts} for {x} cannot be negative.")
    return isel(x, {dim: window(n, *dim_lengths([x], [dim])) for dim, n in counts.items()})


def head(x: Any, indexers: Any = None, **keywords: Any) -> XTensorVariable:
    """The first so many elements along some dims or along all, by default 5."""
    indexers = 5 if indexers is None and not keywords else indexers
    return _sliced(x, indexers, keywords, lambda count, _: slice(count))


def tail(x: Any, indexers: Any = None, **keywords: Any) -> XTensorVariable:
    """The last so many elements along some dims or along all, by default 5."""
    indexers = 5 if indexers is None and not keywords else indexers
    return _sliced(x, indexers, keywords, lambda count, n: slice(maximum(n - count, 0), None))


def thin(x: Any, indexers: Any = None, **keywords: Any) -> XTensorVariable:
    """Every n-th element along some dims, or along all."""
    if indexers is None and not keywords:
        raise TypeError(f"thin needs a step for {x}: one integer, or one for each of some dims.")
    return _sliced(x, indexers, keywords, lambda step, _: slice(None, None, step))


def diff(x: Any, dim: str, n: int = 1) -> XTensorVariable:
    """The differences of neighbours along `dim`, taken `n` times."""
    x = as_xtensor(x)
    check_dims(x, [dim])
    return named(pt.diff(x.values, n, x.dims.index(dim)), x.dims)
