"""`Sweep`: one update of every parameter that NUTS holds fixed, compiled as one function."""

import contextlib
import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from tensorlib import tensor as pt
from tensorlib.compile.function import explain
from tensorlib.compile.mode import get_mode
from tensorlib.discrete.reduction import Reduction
from tensorlib.errors import ParameterError
from tensorlib.graph.basic import Variable, constant
from tensorlib.graph.replace import stand_in, transform
from tensorlib.graph.subgraph import Graph
from tensorlib.link.base import CCallable, Failure
from tensorlib.model.joint import shared_inputs
from tensorlib.ops.shape import concat
from tensorlib.rewrite.request import CompileRequest
from tensorlib.sampling.sweep import integers, slices
from tensorlib.sampling.sweep.noise import Noise

__all__ = ["Sweep"]

_FIXED_TOTALS = ("Multinomial", "DirichletMultinomial", "OrderedMultinomial")
_ONE_MODE = ("Binomial", "DiscreteUniform", "Geometric", "NegativeBinomial", "Poisson")


class Sweep:
    """Updates the integers that `reduction` has left, and then the `sliced` floats.

    The compiled function has a density's signature. Its argument holds a position, a seed and the
    *tuning*: a width for each integer, and then the directions of the slices. In place of a
    gradient it gives the same vector with the new position. It keeps the data of the present.

    Attributes:
        steps: The name of the step that moves each of those parameters.
        is_integer, is_held: For each element of a position, whether it is one of those integers,
            and whether it belongs to any of those parameters.
    """

    def __init__(self, reduction: Reduction, sliced: Collection[str], mode: Any) -> None:
        kept = {k: p for k, p in reduction.joint.parameters.items() if k not in reduction.removed}
        self.is_integer, self._is_sliced = (
            np.concatenate([np.full(p.size, name in names) for name, p in kept.items()])
            for names in (reduction.integers, sliced)
        )
        self.is_held, self.steps = self.is_integer | self._is_sliced, dict[str, str]()
        size = int(self.is_integer.sum()) + slices.axes(self._is_sliced.sum()).size
        seed, tuning = pt.dscalar("seed"), pt.tensor("tuning", dtype="float64", shape=(size,))
        latest = self._updates(reduction, sliced, tuning, Noise(seed))

        inputs = [*(p.free for p in kept.values()), seed, tuning]
        outputs = [concat([latest.get(x, x).astype("float64").ravel() for x in inputs], 0)]
        data = shared_inputs(outputs, inputs)
        proxies = {x: x.type(x.name) for x in [*inputs, *data]}
        graph = Graph(list(proxies.values()), [constant(0.0), *transform(outputs, proxies)])
        self._request = CompileRequest(graph, len(data), flat=True, c_entry=True)
        self._data, self._mode = [x.snapshot() for x in data], get_mode(mode).name
        self._executable = get_mode(mode).link(self._request)

    def _updates(
        self, reduction: Reduction, sliced: Collection[str], tuning: Variable, noise: Noise
    ) -> dict[Variable, Variable]:
        """Each held parameter after the sweep. An update sees the results of those before it."""
        latest: dict[Variable, Variable] = {}
        end = 0
        for name, parameter in reduction.integers.items():
            widths, end = tuning[end : end + parameter.size], end + parameter.size
            if parameter.size:
                self.steps[name], new = _integer_update(reduction, name, widths, noise)
                latest[parameter.free] = stand_in(transform([new], dict(latest))[0], parameter.free)
        if moving := [p.free for name, p in reduction.joint.parameters.items() if name in sliced]:
            terms = [x for parts in reduction.terms_that_read(moving).values() for x in parts]
            moved = transform(slices.slices(terms, moving, tuning[end:], noise), dict(latest))
            latest.update(zip(moving, moved, strict=True))
            self.steps |= dict.fromkeys(sliced, "slice sampling")
        return latest

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_executable"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._executable = get_mode(self._mode).link(self._request)

    def first_tuning(self, position: np.ndarray) -> np.ndarray:
        """A guess from a start alone: counts spread as a Poisson's do, and floats by one unit."""
        widths = np.sqrt(abs(position[self.is_integer]))
        return np.concatenate([widths, slices.axes(self._is_sliced.sum())])

    def tuning(self, positions: np.ndarray) -> np.ndarray:
        """The widths and directions that suit some draws."""
        directions = slices.directions(positions[:, self._is_sliced])
        return np.concatenate([positions[:, self.is_integer].std(axis=0), directions])

    def __call__(self, position: np.ndarray, seed: float, tuning: np.ndarray) -> np.ndarray:
        """The position after one sweep, called from Python. Faults are told in the user's terms."""
        vector = np.concatenate([position, [seed], tuning])
        try:
            return self._executable([vector, *self._data])[1][: position.size]
        except Failure as failure:
            if issubclass(failure.error, ParameterError):
                return position
            inputs = self._request.varying
            ends = np.cumsum([math.prod(x.type.shape) for x in inputs])  # type: ignore[arg-type]
            pairs = zip(inputs, np.split(vector, ends), strict=False)
            values = [part.reshape(x.type.shape).astype(x.dtype) for x, part in pairs]  # type: ignore[arg-type]
            explain(failure, self._request.graph, [*values, *self._data])

    def c_callable(self) -> contextlib.AbstractContextManager[CCallable]:
        """The compiled function, for one thread."""
        return self._executable.c_callable(self._data)

    def for_jax(self) -> tuple[Callable[..., Any], list[Any]]:
        """In JAX mode, a traceable `f(vector, *arrays)`, and those arrays."""
        return self._executable.density(self._data)  # type: ignore[attr-defined]


def _integer_update(
    reduction: Reduction, name: str, widths: Variable, noise: Noise
) -> tuple[str, Variable]:
    """The name of the step that suits an integer parameter, and its value after that step."""
    parameter = reduction.source.parameters[name]
    factors, law = reduction.factors_of(parameter.free), parameter.law
    if law and law.family in _FIXED_TOTALS:
        return "Metropolis", integers.exchanges(factors, widths, noise)
    values = reduction.range_of(name)
    if values is not None and integers.suits_gibbs(factors, values):
        return "Gibbs", integers.gibbs(factors, values, noise)
    bounds = reduction.bounds_of(name) or (constant(-np.inf), constant(np.inf))
    # A sum that has absorbed the parameter's own term has made it a mixture.
    own = reduction.joint.parameters[name].law
    leaps = factors.is_total and not (own and own.family in _ONE_MODE)
    return "Metropolis", integers.metropolis(factors, bounds, widths, noise, leaps)
