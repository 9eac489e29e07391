"""PyMC's passes over the draws of a trace, for values that are too large to hold.

pymc-marketing samples the free variables alone, and then has `pymc.compute_deterministics` add the
rest. That and `pymc.compute_log_likelihood` end in `apply_function_over_dataset`, and
`pymc.sample_posterior_predictive` begins by reading the whole posterior in `dataset_to_point_list`.
`register` puts the functions here in place of those two.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray

from tensorlib.bridge.gradients import with_stable_gradients
from tensorlib.bridge.origins import LocatingTranslator
from tensorlib.bridge.roots import type_of
from tensorlib.bridge.translate import conform, warn_of_callbacks
from tensorlib.sampling.on_demand import Formulas, Sizes, is_lazy, too_large
from tensorlib.settings import config

__all__ = ["applied_on_demand", "points_on_demand"]


def applied_on_demand(original: Callable[..., Any], fn: Any, dataset: Any, **options: Any) -> Any:
    """`apply_function_over_dataset`, with lazy results where those of our own traces are large."""
    axes = tuple(options.get("sample_dims", ("chain", "draw")))
    is_ours = dataset.attrs.get("inference_library") == "tensorlib"
    is_random = any(each.update is not None for each in fn.f.maker.inputs)
    if not is_ours or is_random or len(axes) != 2:
        return original(fn, dataset, **options)
    leading = tuple(dataset.sizes[axis] for axis in axes)
    one_draw = dataset.isel(dict.fromkeys(axes, slice(1)))
    first = original(fn, one_draw, **options | {"progressbar": False})
    if not (lazy := too_large({name: x.nbytes * math.prod(leading) for name, x in first.items()})):
        return original(fn, dataset, **options)

    formulas = _formulas(fn.f.maker, options["output_var_names"])
    draws = {name: dataset[name].transpose(*axes, ...).to_numpy() for name in formulas.needs}
    examples = {name: x.to_numpy()[0, 0, ...] for name, x in first.items()}
    arrays = formulas.arrays(examples, lazy, draws, seeds=np.zeros(leading, np.uint64))
    variables = {name: (x.dims, arrays[name]) for name, x in first.items()}
    labels = first.drop_dims(axes).assign_coords({axis: dataset[axis] for axis in axes}).coords
    return xarray.Dataset(variables, labels, first.attrs)


def _formulas(maker: Any, names: Sequence[str]) -> Formulas:
    """The outputs of one of PyTensor's functions, as they were before it rewrote them."""
    inputs = {each.variable: each.name for each in maker.inputs if not each.implicit}
    ours = {x: type_of(x)(name) for x, name in inputs.items()}
    theirs = [each.variable for each in maker.outputs]
    outputs = list(map(conform, LocatingTranslator(ours)(with_stable_gradients(theirs)), theirs))
    warn_of_callbacks(outputs)
    by_name = {name: ours[x] for x, name in inputs.items()}
    return Formulas(by_name, {}, dict(zip(names, outputs, strict=True)), config.mode, [])


def points_on_demand(original: Callable[..., Any], ds: Any, sample_dims: Sequence[str]) -> Any:
    """`dataset_to_point_list`, in whose points a lazy variable is computed only if it is used."""
    lazy = {name: x.transpose(*sample_dims, ...) for name, x in ds.items() if is_lazy(x)}
    if not lazy:
        return original(ds, sample_dims)
    leading = [ds.sizes[axis] for axis in sample_dims]
    placeholders = dict.fromkeys(lazy, (tuple(sample_dims), np.zeros(leading)))
    points, labels = original(ds.assign(placeholders), sample_dims)
    for name, x in lazy.items():
        reader = _BlockReader(x.data, len(sample_dims))
        for point, index in zip(points, np.ndindex(*leading), strict=True):
            point[name] = _OneDraw(reader, index)
    return points, labels


class _BlockReader:
    """Reads single draws of a lazy array. It keeps the last block, since they are read in order."""

    def __init__(self, array: Any, sample_axes: int) -> None:
        self._array, self._block = array, np.empty(0)
        self._place: tuple[Any, ...] = ()
        draw_bytes = array.itemsize * math.prod(array.shape[sample_axes:])
        self._rows = max(1, Sizes.now().block // max(1, draw_bytes))

    def __call__(self, index: tuple[int, ...]) -> np.ndarray:
        start = index[-1] // self._rows * self._rows
        if (place := (*index[:-1], slice(start, start + self._rows))) != self._place:
            self._place, self._block = place, np.asarray(self._array[place])
        return self._block[index[-1] - start, ...]


class _OneDraw:
    """A value in one of PyMC's points, which it passes through `numpy.asarray` before any use."""

    def __init__(self, reader: _BlockReader, index: tuple[int, ...]) -> None:
        self._reader, self._index = reader, index

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self._reader(self._index), dtype)
