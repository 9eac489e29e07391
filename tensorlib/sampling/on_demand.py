"""Values that a trace computes when they are asked for, because it could not hold them all.

Tracked values, pointwise likelihoods and predictions follow from the parameters' draws, the data
and a seed. A trace that would be too large keeps those instead, with the formula.
"""

from __future__ import annotations

import functools
import importlib.util
import math
import threading
import warnings
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from tensorlib import machine
from tensorlib.compile.mode import get_mode
from tensorlib.graph.basic import SharedVariable, Variable
from tensorlib.graph.replace import transform
from tensorlib.graph.traversal import ancestors
from tensorlib.model.joint import shared_inputs
from tensorlib.model.rows import ForEachRow
from tensorlib.settings import config

if TYPE_CHECKING:
    import xarray

__all__ = ["Formulas", "Sizes", "is_lazy", "read_in_blocks", "too_large"]

Key = TypeVar("Key", bound=Hashable)


class Sizes(NamedTuple):
    """How many bytes may be in memory at once, for each purpose.

    Attributes:
        trace: A trace up to this size is held whole.
        slab: What a larger one still holds of its derived values; the largest summary that is
            computed at once; and the piece that a statistic over draws works on. That has a few
            temporaries of its size, and each piece costs a pass over the draws.
        block: The draws that one thread computes at a time.
    """

    trace: int
    slab: int
    block: int

    @classmethod
    def now(cls) -> Sizes:
        """The sizes that follow from `config.trace_bytes`, or from a small machine's memory."""
        trace = min(config.trace_bytes, machine.memory_bytes() // 4)
        return cls(trace, trace // 4, trace // 64)


def is_lazy(x: Any) -> bool:
    """Whether `x` is an xarray variable or array whose data are computed on demand."""
    if not hasattr(x, "dims") or getattr(x, "chunks", None) is None:
        return False
    from tensorlib.sampling.lazy_array import LazyArray

    return isinstance(x.data, LazyArray)


def too_large(sizes: Mapping[Key, int], others: int = 0) -> list[Key]:
    """Which values to compute on demand, given the bytes of each and of the rest of the trace."""
    limits, held = Sizes.now(), sum(sizes.values())
    if held + others <= limits.trace:
        return []
    chosen = []
    for key in sorted(sizes, key=lambda key: -sizes[key]):
        if held > limits.slab:
            chosen.append(key)
            held -= sizes[key]
    if chosen and not importlib.util.find_spec("dask"):
        message = "Dask is not installed, so this large trace is held whole: pip install dask."
        warnings.warn(message, stacklevel=1)
        return []
    return chosen


def read_in_blocks(dataset: xarray.Dataset) -> xarray.Dataset:
    """Draws on disk, of which xarray would read a whole variable for a sum, as lazy arrays."""
    for name in too_large({name: x.nbytes for name, x in dataset.data_vars.items()}):
        x = dataset.variables[name]
        blocks = _in_blocks(functools.partial(_read, x), x.shape, x.dtype)
        dataset = dataset.assign({name: (x.dims, blocks, x.attrs)})
    return dataset


def _read(variable: xarray.Variable, *slices: slice) -> np.ndarray:
    return variable[slices].to_numpy()


def _in_blocks(block: Callable[..., np.ndarray], shape: tuple[int, ...], dtype: np.dtype) -> Any:
    """The lazy array for which `block(chains, draws)` gives some draws of one chain."""
    from tensorlib.sampling.lazy_array import from_blocks  # Dask is slow to import.

    draws = Sizes.now().block // (math.prod(shape[2:]) * dtype.itemsize)
    return from_blocks(block, shape, (1, max(1, draws)), dtype)


class Formulas:
    """Some `outputs` as functions of the named `inputs`, with a copy of the present data.

    `definitions` and `restarted` are those of `ForEachRow`. Every generator must be among the
    latter, so that a draw has the same value whenever it is computed, and in every output.

    Attributes:
        needs: The names of the inputs that are used.
    """

    def __init__(
        self,
        inputs: Mapping[str, Variable],
        definitions: Mapping[Variable, Variable],
        outputs: Mapping[Any, Variable],
        mode: Any,
        restarted: Sequence[Variable],
    ) -> None:
        graphs = [*outputs.values(), *definitions.values()]
        given = [*inputs.values(), *definitions, *restarted]
        own = {x: x.type(x.name) for x in given}
        for x in shared_inputs(graphs, given):
            own[x] = SharedVariable(x.type, x.get_value(), x.name)
        used = set(ancestors(graphs, set(given)))
        self.needs = [name for name, x in inputs.items() if x in used]
        self._inputs = [own[inputs[name]] for name in self.needs]
        self._definitions = {own[x]: transform([y], own)[0] for x, y in definitions.items()}
        self._outputs = {key: transform([x], own)[0] for key, x in outputs.items()}
        self._mode, self._restarted = get_mode(mode).name, [own[x] for x in restarted]

    def rows(self, keys: Sequence[Any]) -> ForEachRow:
        """Compile some of the outputs."""
        outputs = {key: self._outputs[key] for key in keys}
        return ForEachRow(self._inputs, self._definitions, outputs, self._mode, self._restarted)

    def arrays(
        self,
        examples: Mapping[Any, np.ndarray],
        lazy: Collection[Any],
        draws: Mapping[str, np.ndarray],
        seeds: np.ndarray,
    ) -> dict[Any, Any]:
        """The outputs that `examples` has one draw of. The `lazy` ones are not computed yet.

        `seeds` and the inputs' `draws` are indexed by chain and draw.
        """
        shapes = {key: seeds.shape + one.shape for key, one in examples.items()}
        if not seeds.size:
            return {key: np.empty(shapes[key], one.dtype) for key, one in examples.items()}
        pairs = zip(self.needs, self._inputs, strict=True)
        # The trace's own arrays are the user's to change.
        inputs = [np.array(draws[name], x.dtype) for name, x in pairs]
        small = [key for key in examples if key not in lazy]
        arrays = self.rows(small)(seeds.shape, *inputs, seeds=seeds) if small else {}
        for key, one in examples.items():
            if key not in arrays:
                blocks = _Blocks(self, key, one.shape, inputs, seeds)
                arrays[key] = _in_blocks(blocks, shapes[key], one.dtype)
        return {key: arrays[key] for key in examples}


class _Blocks:
    """Computes one output for slices of the chains and draws. It compiles when it is first used."""

    def __init__(
        self,
        formulas: Formulas,
        key: Any,
        shape: tuple[int, ...],
        inputs: Sequence[np.ndarray],
        seeds: np.ndarray,
    ) -> None:
        self._arguments = formulas, key, shape, inputs, seeds
        self._rows: ForEachRow | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Blocks, self._arguments

    def __call__(self, *slices: slice) -> np.ndarray:
        formulas, key, shape, inputs, seeds = self._arguments
        with self._lock:
            self._rows = self._rows or formulas.rows([key])
        leading = seeds[slices].shape
        block = self._rows(leading, *(x[slices] for x in inputs), seeds=seeds[slices])[key]
        if block.shape != leading + shape:
            raise ValueError(
                f"{key!r} has shape {block.shape[2:]} at some draws and {shape} at others, but a "
                "trace needs one shape for all."
            )
        return block
