"""One compiled call that computes a model's values for many draws."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tensorlib.compile.function import function
from tensorlib.compile.mode import get_mode
from tensorlib.errors import CHECK_ERRORS, ShapeError
from tensorlib.graph.basic import Constant, SharedVariable, Variable
from tensorlib.graph.replace import stand_in, transform
from tensorlib.graph.traversal import ancestors, graph_inputs
from tensorlib.graph.types import RandomGeneratorType, TensorType
from tensorlib.ops.scan import loop
from tensorlib.rewrite.batching.families import may_have_families
from tensorlib.rewrite.batching.terms import BatchedOutputs
from tensorlib.scan.basic import default_updates

# JAX compiles again for each number of rows, so it always gets this many: enough to hide the cost
# of a call, and few enough that a single row is still quick.
_CHUNK = 64


class ForEachRow:
    """Computes `outputs` for each row of arrays that stack values of `inputs`.

    `definitions` gives other variables in terms of the inputs and of those defined before them.
    It is a loop, so only one row's temporaries exist at a time, and anything can be drawn in it.
    The compiler still vectorises small steps across rows, and like outputs are batched.

    Each row has its own state for each of the `restarted` generators, made from the row's seed.
    Other generators run on from row to row, and from call to call. Of those that `definitions`
    draw with, one may draw for several.
    """

    def __init__(
        self,
        inputs: Sequence[Variable],
        definitions: Mapping[Variable, Variable],
        outputs: Mapping[Any, Variable],
        mode: Any,
        restarted: Sequence[Variable] = (),
    ) -> None:
        self._keys, self._restarted, self._mode = list(outputs), len(restarted), mode
        inputs = [*inputs, *restarted]
        graphs = [*outputs.values(), *definitions.values()]
        renewed = default_updates(graphs, {x: x for x in restarted}, {*inputs, *definitions})
        pooled = renewed.keys() & ancestors(definitions.values(), {*inputs, *definitions})

        self._inputs = [TensorType(x.dtype, x.type.shape)(x.name) for x in inputs]
        replaced = dict(zip(inputs, self._inputs, strict=True))
        for x, definition in definitions.items():
            replaced[x] = stand_in(transform([definition], replaced)[0].astype(x.dtype), x)
        self._outputs = transform(list(outputs.values()), replaced)
        self._updates = dict(zip(renewed, transform(list(renewed.values()), replaced), strict=True))
        self._shared = [x for x in graph_inputs(self._outputs) if isinstance(x, SharedVariable)]

        varying, self._batched = set(self._inputs), None
        if may_have_families(self._outputs, varying, pooled):
            batched = BatchedOutputs(self._outputs, self._updates, self._data(), varying, pooled)
            if batched.has_batches:
                self._batched = batched, self._batched_loop(batched)
        if self._batched is None:
            _ = self._loop

    def _data(self) -> dict[Variable, np.ndarray]:
        return {x: x.snapshot() for x in self._shared}

    @cached_property
    def _loop(self) -> "_Loop":
        """The loop as written. Beside a batched one, it is compiled only if that fails."""
        return _Loop(self._inputs, [], self._outputs, self._updates, self._mode)

    def _batched_loop(self, batched: BatchedOutputs) -> "_Loop":
        roots = graph_inputs([*batched.outputs, *batched.updates.values()])
        given = [x for x in roots if not isinstance(x, Constant | SharedVariable)]
        rows = [x for x in given if x in batched.packing.varying]
        fixed = [x for x in given if x not in batched.packing.varying]
        return _Loop(rows, fixed, batched.outputs, batched.updates, self._mode)

    def __call__(
        self, leading: tuple[int, ...], *arrays: np.ndarray, seeds: Any = None
    ) -> dict[Any, np.ndarray]:
        """The results for `arrays`, which like them and `seeds` lead with the shape `leading`."""
        count = int(np.prod(leading))
        stacks = [x.reshape(count, *x.shape[len(leading) :]) for x in arrays]
        for which in range(self._restarted):
            generators = (np.random.default_rng([seed, which]) for seed in np.ravel(seeds))
            states = [RandomGeneratorType().filter(generator) for generator in generators]
            stacks.append(np.array(states, "uint64").reshape(count, 6))
        results = zip(self._keys, self._columns(count, stacks), strict=True)
        return {key: x.reshape(leading + x.shape[1:]) for key, x in results}

    def _columns(self, count: int, stacks: list[np.ndarray]) -> list[np.ndarray]:
        if self._batched is None:
            return self._loop(count, stacks)
        batched, loop = self._batched
        given = self._data() | dict(zip(self._inputs, stacks, strict=True))
        try:
            return batched.unpack(loop(count, batched.packing.evaluate(loop.inputs, given)), given)
        except CHECK_ERRORS as error:
            failure = error
        # As written, the loop names the variable at fault, and serves data of unlike shapes.
        columns = self._loop(count, stacks)
        if not isinstance(failure, ShapeError):
            raise failure  # Its draws are others, and came out valid by chance.
        return columns


class _Loop:
    """A compiled loop over stacks of `rows`, in which `fixed` stay the same."""

    def __init__(
        self,
        rows: Sequence[Variable],
        fixed: Sequence[Variable],
        outputs: Sequence[Variable],
        updates: Mapping[Variable, Variable],
        mode: Any,
    ) -> None:
        def step(states: list[Variable], slices: list[Variable]) -> tuple[list[Variable], ...]:
            replaced = dict(zip([*updates, *rows], states + slices, strict=True))
            return transform(list(updates.values()), replaced), transform(outputs, replaced)

        count = TensorType("int64", ())("draws")
        stacks = [TensorType(x.dtype, (None, *x.type.shape))(x.name) for x in rows]
        finals, results = loop(step, count, list(updates), stacks)
        self.inputs, self._n_rows = [*rows, *fixed], len(rows)
        self._function = function(
            [count, *stacks, *fixed],
            results,
            mode,
            dict(zip(updates, finals, strict=True)),
            on_unused_input="ignore",
        )
        self._compiles_each_length = get_mode(mode).name == "JAX"

    def __call__(self, count: int, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The stacks of the outputs, given an array for each of `inputs`."""
        if not (self._compiles_each_length and count):
            return self._function(count, *arrays)
        stacks, fixed = arrays[: self._n_rows], arrays[self._n_rows :]
        chunks = [
            self._function(_CHUNK, *(x[np.arange(at, at + _CHUNK) % count] for x in stacks), *fixed)
            for at in range(0, count, _CHUNK)
        ]
        return [np.concatenate(parts)[:count] for parts in zip(*chunks, strict=True)]
