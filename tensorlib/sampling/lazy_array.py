"""`LazyArray`: draws that are too many to hold, as a Dask array that gives its summaries in NumPy.

A plain Dask array would leave even a mean uncomputed, so that a plot would go through all the draws
again for each line. It would also bring the whole array into memory for a statistic that needs all
the draws of an element at once, such as a median. `over_slabs` computes those in bounded memory.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import uuid
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import dask.array
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tensorlib import machine
from tensorlib.sampling.on_demand import Sizes

__all__ = ["LazyArray", "from_blocks", "over_slabs"]

_MOST_THREADS = 8  # Each holds a few blocks, and this many use up the bandwidth of memory.
_ORDER_STATISTICS = {
    *(np.median, np.quantile, np.percentile),
    *(np.nanmedian, np.nanquantile, np.nanpercentile),
}


class LazyArray(dask.array.Array):
    """An array whose blocks are computed whenever they are needed."""

    def __array__(self, dtype: Any = None, copy: Any = None, **kwargs: Any) -> np.ndarray:
        return np.asarray(_computed(self), dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if not all(issubclass(kind, dask.array.Array | np.ndarray) for kind in types):
            return NotImplemented
        if function in _ORDER_STATISTICS:
            return _order_statistic(function, args, kwargs)
        result = function(*_plain(args), **{key: _plain(x) for key, x in kwargs.items()})
        # ArviZ asks of each line in a plot if it is all NaN, which one block nearly always settles.
        if function in (np.all, np.any) and not result.ndim:
            verdict = function(_computed(_plain(self).blocks[(0,) * self.ndim]))
            if verdict == (function is np.any):
                return np.asarray(verdict)
        return _settled(result, self, Sizes.now().slab)

    def __getitem__(self, index: Any) -> Any:
        """A selection stays lazy, so that one pass can serve many of them that are joined."""
        return _settled(_plain(self)[_plain(index)], self, most_bytes=self.itemsize)

    def __reduce__(self) -> tuple[Any, ...]:
        return _lazy, (_plain(self),)


def _forward(name: str) -> Callable[..., Any]:
    def method(self: LazyArray, *args: Any, **kwargs: Any) -> Any:
        # Combining slabs with blocks of draws multiplies the pieces, which no user can help.
        with warnings.catch_warnings(action="ignore", category=dask.array.PerformanceWarning):
            result = getattr(_plain(self), name)(*_plain(args), **kwargs)
        return _settled(result, self, Sizes.now().slab)

    return functools.wraps(getattr(dask.array.Array, name))(method)


_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
_OTHER_OPERATORS = ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert")
for _name in (
    *(f"__{side}{name}__" for name in _BINARY for side in ("", "r")),
    *(f"__{name}__" for name in (*_OTHER_OPERATORS, "array_ufunc")),
    *("astype", "clip", "copy", "ravel", "reshape", "round", "squeeze", "swapaxes", "transpose"),
    *("all", "any", "argmax", "argmin", "cumsum", "max", "mean", "min", "std", "sum", "var"),
):
    setattr(LazyArray, _name, _forward(_name))


def _as(kind: type, x: Any) -> Any:
    return kind(x.dask, x.name, x.chunks, meta=np.empty((0,) * x.ndim, x.dtype))


def _plain(x: Any) -> Any:
    """`x` with plain Dask arrays, since Dask's own functions expect no result to be computed."""
    if type(x) in (list, tuple):
        return type(x)(map(_plain, x))
    return _as(dask.array.Array, x) if isinstance(x, LazyArray) else x


def _lazy(x: Any) -> LazyArray:
    from tensorlib.sampling.lazy_statistics import install

    install()
    return _as(LazyArray, x)


def _settled(result: Any, source: LazyArray, most_bytes: int) -> Any:
    """`result` in NumPy if it is a small part or summary of `source`, and otherwise lazy."""
    if type(result) in (list, tuple):
        return type(result)(_settled(each, source, most_bytes) for each in result)
    if not isinstance(result, dask.array.Array):
        return result
    # Only a boolean index leaves a length unknown, which xarray could not label.
    if math.isnan(result.size) or (result.size < source.size and result.nbytes <= most_bytes):
        return _computed(result)
    return _lazy(result)


def _computed(x: Any, scheduler: str = "threads") -> Any:
    """`x` in NumPy. Dask's `compute` would hold all the blocks, and then a copy of them."""
    if not isinstance(x, dask.array.Array):
        return x
    threads = min(machine.processors(), _MOST_THREADS)
    options: dict[str, Any] = {"scheduler": scheduler, "num_workers": threads}
    if math.isnan(x.size) or not x.ndim:
        return np.asarray(_plain(x).compute(**options))
    result = np.empty(x.shape, x.dtype)
    dask.array.store(_plain(x), result, lock=False, **options)
    return result


def from_blocks(
    block: Callable[..., np.ndarray], shape: Sequence[int], steps: Sequence[int], dtype: Any
) -> LazyArray:
    """The array whose part `[slices]` is `block(*slices)`, in `steps` along its first axes."""
    cuts, rest = _cuts(shape, steps), shape[len(steps) :]
    name = f"on-demand-{uuid.uuid4().hex}"
    places = itertools.product(*(range(len(slices)) for slices in cuts))
    tasks = {
        (name, *place, *[0] * len(rest)): (functools.partial(block, *slices),)
        for place, slices in zip(places, itertools.product(*cuts), strict=True)
    }
    chunks = [*(tuple(s.stop - s.start for s in slices) for slices in cuts), *((n,) for n in rest)]
    return _lazy(dask.array.Array(tasks, name, chunks, meta=np.empty((0,) * len(shape), dtype)))


def _cuts(shape: Sequence[int], steps: Sequence[int]) -> list[list[slice]]:
    return [
        [slice(start, min(start + step, length)) for start in range(0, max(length, 1), step)]
        for length, step in zip(shape, steps, strict=False)
    ]


def over_slabs(function: Callable[..., Any], arrays: Sequence[Any], cores: Sequence[int]) -> Any:
    """`function(*arrays)`, a slab at a time, for a function like NumPy's generalised ufuncs.

    It works on the last `cores[i]` axes of `arrays[i]`. Their other axes broadcast, and come first
    in its results. Each slab has some of those elements with all of their draws, and so costs one
    pass over the draws. A result that is too large to hold is lazy itself.
    """
    slabs, most = _Slabs(function, arrays, cores), Sizes.now().slab
    results: list[Any] = []
    for slices in itertools.product(*_cuts(slabs.shape, slabs.steps)):
        found = slabs.at(slices, "threads")
        parts = found if isinstance(found, tuple) else (found,)
        for position, part in enumerate(map(np.asarray, parts)):
            if part.shape[: len(slices)] != tuple(s.stop - s.start for s in slices):
                raise ValueError(
                    f"{function} does not treat each element of an on-demand variable alike, so it "
                    "cannot be applied piece by piece. Select a part first, or call `.load()`."
                )
            if position == len(results):
                shape = (*slabs.shape, *part.shape[len(slices) :])
                if slices and math.prod(shape) * part.itemsize > most:
                    block = functools.partial(slabs.result, position)
                    results.append(from_blocks(block, shape, slabs.steps, part.dtype))
                else:
                    results.append(np.empty(shape, part.dtype))
            if isinstance(results[position], np.ndarray):
                results[position] = _with_part(results[position], slices, part)
        is_tuple = isinstance(found, tuple)
        del found, parts, part  # Otherwise they would be held while the next slab is computed.
        if not any(isinstance(result, np.ndarray) for result in results):
            break
    return tuple(results) if is_tuple else results[0]


def _with_part(whole: np.ndarray, slices: tuple[slice, ...], part: np.ndarray) -> np.ndarray:
    """Put a slab's result in place. Its dtype, but not its last lengths, may be another's."""
    if part.shape[len(slices) :] != whole.shape[len(slices) :]:
        raise ValueError(
            "This statistic has another length for each piece of an on-demand variable. "
            "Select a part first, or call `.load()`."
        )
    whole = whole.astype(np.result_type(whole, part), copy=False)
    whole[slices] = part
    return whole


class _Slabs:
    """A function's arguments, cut along the `shape` that they share into slabs of `steps`."""

    def __init__(
        self, function: Callable[..., Any], arrays: Sequence[Any], cores: Sequence[int]
    ) -> None:
        self._function, self._arrays = function, [_plain(x) for x in arrays]
        self._outer = [np.shape(x)[: np.ndim(x) - n] for x, n in zip(arrays, cores, strict=True)]
        self.shape = np.broadcast_shapes(*self._outer)
        element_bytes = max(
            x.itemsize * math.prod(x.shape[len(outer) :])
            for x, outer in zip(arrays, self._outer, strict=True)
            if isinstance(x, LazyArray)
        )
        room = Sizes.now().slab // max(1, element_bytes)
        self.steps: list[int] = []
        for length in reversed(self.shape):
            self.steps.insert(0, max(1, min(length, room)))
            room //= max(1, length)

    def at(self, slices: Sequence[slice], scheduler: str) -> Any:
        """The function's results for one slab."""
        pieces = []
        for x, outer in zip(self._arrays, self._outer, strict=True):
            own = zip(outer, slices[len(slices) - len(outer) :], strict=True)
            index = tuple(slice(None) if length == 1 else cut for length, cut in own)
            pieces.append(_computed(x[index] if index else x, scheduler))
        return self._function(*pieces)

    def result(self, position: int, *slices: slice) -> np.ndarray:
        """One of those results, as a task. Dask's threads are busy with other such tasks."""
        found = self.at(slices, "synchronous")
        return np.asarray(found[position] if isinstance(found, tuple) else found)


def _order_statistic(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """A median or quantiles, for which Dask would gather the whole array."""
    options = dict(inspect.signature(function).bind(*args, **kwargs).arguments)
    x, axis, keepdims = options.pop("a"), options.pop("axis", None), options.pop("keepdims", False)
    options = {key: _computed(value) for key, value in options.items()}
    has_arrays = options.get("out") is not None or options.get("weights") is not None
    if has_arrays or type(x) is not LazyArray:
        return function(_computed(x), axis=axis, keepdims=keepdims, **options)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    last, levels = range(-len(axes), 0), range(np.ndim(options.get("q", 0)))
    trailing = range(-len(levels), 0)
    statistic = functools.partial(_with_levels_last, function, tuple(last), options)
    result = over_slabs(statistic, [_lazy(np.moveaxis(_plain(x), axes, last))], [len(axes)])
    result = np.moveaxis(result, trailing, levels)
    return np.expand_dims(result, [len(levels) + a for a in axes]) if keepdims else result


def _with_levels_last(function: Any, axes: Any, options: Any, x: np.ndarray) -> np.ndarray:
    count = np.ndim(options.get("q", 0))
    return np.moveaxis(function(x, axis=axes, **options), range(count), range(-count, 0))
