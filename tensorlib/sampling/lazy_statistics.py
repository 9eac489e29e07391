"""Letting ArviZ's statistics take a `LazyArray`, which they do a slab at a time.

They are all built on `xarray.apply_ufunc`, which refuses a Dask array unless its caller allows one,
and ArviZ does not. Neither has a hook for this, so two functions are wrapped when the first lazy
array is made. For any other array they do just what they did.
"""

import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray

from tensorlib.sampling.lazy_array import over_slabs
from tensorlib.sampling.on_demand import is_lazy
from tensorlib.sampling.saving import IS_TREE

__all__ = ["install"]


@functools.cache
def install() -> None:
    """Wrap those functions. An xarray that lacks its one refuses, and advises `.load()`."""
    try:
        module: Any = importlib.import_module("xarray.computation.apply_ufunc")
        module.apply_variable_ufunc = _applied_to_slabs(module.apply_variable_ufunc)
    except (ImportError, AttributeError):
        return
    if not IS_TREE:
        arviz: Any = importlib.import_module("arviz")
        smoothed = _smoothed_in_slabs(arviz.psislw)
        for owner in (arviz, arviz.stats, arviz.stats.stats):
            owner.psislw = smoothed


def _takes_pieces(function: Any, options: Mapping[str, Any]) -> bool:
    """Whether `function` is known to treat each element apart. Others are refused as for Dask.

    One that works along an axis which it was not given as a core dim would be silently wrong.
    """
    if options.get("dask") != "forbidden":
        return options.get("dask") == "parallelized"
    while isinstance(function, functools.partial):
        function = function.func
    is_arviz = str(getattr(function, "__module__", "")).startswith("arviz")
    return is_arviz or isinstance(function, np.ufunc) or bool(options.get("vectorize"))


def _applied_to_slabs(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def apply(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if not (any(map(is_lazy, args)) and _takes_pieces(function, options)):
            return original(function, *args, **options)
        signature = options["signature"]
        if options.get("vectorize"):
            axes = signature.to_gufunc_string(options.get("exclude_dims", frozenset()))
            axes = axes if signature.all_core_dims else None
            function = np.vectorize(function, options.get("output_dtypes"), signature=axes)
        cores = [len(dims) for dims in signature.input_core_dims]
        options |= {"dask": "allowed", "vectorize": False}
        return original(lambda *arrays: over_slabs(function, arrays, cores), *args, **options)

    return apply


def _smoothed_in_slabs(original: Callable[..., Any]) -> Callable[..., Any]:
    """Pareto smoothing in ArviZ 0.x begins by copying the whole array."""

    @functools.wraps(original)
    def psislw(log_weights: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_lazy(log_weights):
            return original(log_weights, *args, **kwargs)
        weights, shapes = xarray.apply_ufunc(
            lambda slab: original(slab, *args, **kwargs),
            log_weights,
            input_core_dims=[["__sample__"]],
            output_core_dims=[["__sample__"], []],
            dask="parallelized",
        )
        return weights.rename("log_weights"), shapes.rename("pareto_shape")

    return psislw
