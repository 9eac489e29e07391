"""One compiled call that computes a model's values for many draws."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorlib.compile.function import function
from tensorlib.compile.mode import get_mode
from tensorlib.graph.basic import Variable
from tensorlib.graph.replace import stand_in, transform
from tensorlib.graph.types import RandomGeneratorType, TensorType
from tensorlib.ops.scan import loop
from tensorlib.scan.basic import default_updates

# JAX compiles again for each number of rows, so it always gets this many: enough to hide the cost
# of a call, and few enough that a single row is still quick.
_CHUNK = 64


class ForEachRow:
    """Computes `outputs` for each row of arrays that stack values of `inputs`.

    `definitions` gives other variables in terms of the inputs and of those defined before them.
    It is a loop, so only one row's temporaries exist at a time, and anything can be drawn in it.
    The compiler still vectorises small steps across rows.

    Each row has its own state for each of the `restarted` generators, made from the row's seed.
    Other generators run on from row to row, and from call to call.
    """

    def __init__(
        self,
        inputs: Sequence[Variable],
        definitions: Mapping[Variable, Variable],
        outputs: Mapping[Any, Variable],
        mode: Any,
        restarted: Sequence[Variable] = (),
    ) -> None:
        self._keys, self._restarted = list(outputs), len(restarted)
        inputs = [*inputs, *restarted]
        graphs = [*outputs.values(), *definitions.values()]
        renewed = default_updates(graphs, {x: x for x in restarted}, {*inputs, *definitions})

        def step(states: list[Variable], rows: list[Variable]) -> tuple[list[Variable], ...]:
            replaced = dict(zip([*renewed, *inputs], states + rows, strict=True))
            for x, definition in definitions.items():
                replaced[x] = stand_in(transform([definition], replaced)[0].astype(x.dtype), x)
            return tuple(transform(list(part.values()), replaced) for part in (renewed, outputs))

        count = TensorType("int64", ())("draws")
        stacks = [TensorType(x.dtype, (None, *x.type.shape))(x.name) for x in inputs]
        finals, results = loop(step, count, list(renewed), stacks)
        updates = dict(zip(renewed, finals, strict=True))
        self._function = function(
            [count, *stacks], results, mode, updates, on_unused_input="ignore"
        )
        self._compiles_each_length = get_mode(mode).name == "JAX"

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
        if self._compiles_each_length and count:
            chunks = [
                self._function(_CHUNK, *(x[np.arange(at, at + _CHUNK) % count] for x in stacks))
                for at in range(0, count, _CHUNK)
            ]
            columns = [np.concatenate(parts)[:count] for parts in zip(*chunks, strict=True)]
        else:
            columns = self._function(count, *stacks)
        results = zip(self._keys, columns, strict=True)
        return {key: x.reshape(leading + x.shape[1:]) for key, x in results}
