"""Batching the terms of a log-density, and the outputs of a function."""

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from tensorlib.errors import ShapeError, UnsuitedDataError
from tensorlib.graph.basic import Constant, Variable
from tensorlib.graph.subgraph import Graph
from tensorlib.graph.traversal import graph_inputs
from tensorlib.ops.scalar import add
from tensorlib.rewrite.batching.families import Families, may_have_families
from tensorlib.rewrite.batching.packing import Packing
from tensorlib.rewrite.batching.vectorize import Vectorizer
from tensorlib.rewrite.program import as_one_point
from tensorlib.rewrite.request import CompileRequest
from tensorlib.rewrite.rules import RuleSet
from tensorlib.rewrite.sampling import flat_at_zero
from tensorlib.rewrite.stabilize import STABILIZE, Stabilizer


class BatchedDensity:
    """A density's request with its like terms batched, for the present `data` and any like them.

    Attributes:
        request: What to compile. `arguments` supplies its data.
    """

    def __init__(self, request: CompileRequest, data: Sequence[np.ndarray]) -> None:
        self.request, self._written = request, request
        self._packing = Packing(())
        if not may_have_families(_summands(request.graph.outputs[0]), set(request.varying)):
            return
        # Rules that match a formula would not see it through the gathers that batching adds.
        stabilize = Stabilizer(STABILIZE + RuleSet(flat_at_zero))
        point, pieces = as_one_point(request.varying)
        stabilize.copies.update(pieces)
        summands = stabilize(_summands(request.graph.outputs[0]))

        values = dict(zip(request.data, data, strict=True))
        vectorizer = Vectorizer(Families(summands, {point}), values, {point})
        if not any(x in vectorizer.homes for x in summands):
            return
        logp = _total(summands, vectorizer)
        inputs = [x for x in graph_inputs([logp]) if not isinstance(x, Constant) and x is not point]
        try:
            vectorizer.packing.evaluate([], values)
        except ShapeError:
            return  # The code as written reports the fault when it is called.
        self._packing, graph = vectorizer.packing, Graph([point, *inputs], [logp])
        self.request = dataclasses.replace(request, graph=graph, n_data=len(inputs))

    def arguments(self, data: list[np.ndarray]) -> list[np.ndarray]:
        """The data that `request` takes, or an `UnsuitedDataError` if these do not fit it."""
        if self.request is self._written:
            return data
        values = dict(zip(self._written.data, data, strict=True))
        try:
            return self._packing.evaluate(self.request.data, values)
        except ShapeError as error:
            raise UnsuitedDataError from error


def _summands(total: Variable) -> list[Variable]:
    """The scalars that are added up in `total`. A sum that is used twice counts as one."""
    found, pending, seen = [], [total], set()
    while pending:
        if (x := pending.pop()).op is add and x not in seen:
            seen.add(x)
            pending += reversed(x.args)
        else:
            found.append(x)
    return found


def _total(summands: Sequence[Variable], vectorizer: Vectorizer) -> Variable:
    """The sum of the summands, with one reduction for those that share a home."""
    groups: dict[object, list[Variable]] = {}
    for x in summands:
        home = vectorizer.homes.get(x)
        groups.setdefault(home.members[0] if home else object(), []).append(x)
    return functools.reduce(add, (vectorizer.total(tuple(group)) for group in groups.values()))


class BatchedOutputs:
    """A function's outputs, of which those that are alike are computed as one.

    `data` has the values of the shared variables. Any of the `pooled` generators may draw for the
    others, and `updates` are their next states.

    Attributes:
        outputs: What to compute. `unpack` gives the values that were asked for.
        updates: The next state of each generator that is still in use.
        packing: The new inputs.
    """

    def __init__(
        self,
        outputs: Sequence[Variable],
        updates: Mapping[Variable, Variable],
        data: Mapping[Variable, np.ndarray],
        varying: Collection[Variable],
        pooled: Collection[Variable],
    ) -> None:
        stabilize = Stabilizer()
        self._wanted = stabilize(outputs)
        vectorizer = Vectorizer(Families(self._wanted, varying, pooled), data, varying)
        self.packing, self._homes = vectorizer.packing, vectorizer.homes
        self._sources = [
            self._homes[x].batch.value if x in self._homes else vectorizer.rebuilt(x)
            for x in self._wanted
        ]
        self.outputs = list(dict.fromkeys(self._sources))
        states = map(vectorizer.rebuilt, stabilize(list(updates.values())))
        self.updates = {x: new for x, new in zip(updates, states, strict=True) if new is not x}

    @property
    def has_batches(self) -> bool:
        """Whether any output is batched."""
        return not self._homes.keys().isdisjoint(self._wanted)

    def unpack(
        self, results: Sequence[np.ndarray], given: Mapping[Variable, np.ndarray]
    ) -> list[np.ndarray]:
        """The values that were asked for, from those of `outputs`. All have one leading axis."""
        computed, parts = dict(zip(self.outputs, results, strict=True)), {}
        for x, source in zip(self._wanted, self._sources, strict=True):
            if x in parts:
                continue
            result, home = computed[source], self._homes.get(x)
            if home is None or home.batch.is_common:
                parts[x] = result
            elif home.batch.lengths is None:
                parts.update(zip(home.members, result.swapaxes(0, 1), strict=True))
            else:
                (lengths,) = self.packing.evaluate([home.batch.lengths], given)
                pieces = np.split(result, np.cumsum(lengths)[:-1], axis=1)
                parts.update(zip(home.members, pieces, strict=True))
        return [parts[x].copy() for x in self._wanted]
