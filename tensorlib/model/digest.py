"""A hash that tells a model with its data from any other, so that a store can check its owner."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np

from tensorlib.errors import ParameterError
from tensorlib.graph.basic import Constant, SharedVariable, Variable
from tensorlib.graph.subgraph import inner_graphs
from tensorlib.graph.traversal import ancestors
from tensorlib.model.joint import Joint, evaluate
from tensorlib.random import RandomVariable


def digest(joint: Joint) -> str:
    """A hash of names, labels, the numbers in the graphs and each term's values at a few points."""
    start = joint.point()
    graphs = {name: term.logp for name, term in joint.terms.items()} | joint.tracked
    roots = [*graphs.values(), joint.logp()]
    facts = [
        [(name, p.value.type.shape) for name, p in joint.parameters.items()],
        sorted(joint.dims.items()),
        sorted((dim, list(map(str, labels))) for dim, labels in joint.coords.items()),
        sorted(set(_digests_of_numbers(roots))),
    ]
    integers = {x: value for x, value in joint.split(start).items() if value.dtype.kind != "f"}
    for phase in (1, 2, 3):
        point = start + 0.1 * phase * np.sin(phase * np.arange(1, joint.ndim + 1))
        known = joint.split(point) | integers
        facts.append([(name, _summary(x, known)) for name, x in graphs.items()])
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _digests_of_numbers(outputs: Sequence[Variable]) -> Iterator[str]:
    """Integer scalars and the sizes of draws are left out, as they are lengths and positions."""
    sizes = {x.args[1] for x in ancestors(outputs) if isinstance(x.op, RandomVariable)}
    for x in ancestors(outputs):
        for graph in inner_graphs(x.op).values() if x.index == 0 else ():
            yield from _digests_of_numbers(graph.outputs)
        if isinstance(x, SharedVariable) and x.default_update is None:
            yield f"{x.name} {x.snapshot().shape} {hashlib.sha256(x.snapshot().data).hexdigest()}"
        elif isinstance(x, Constant) and x.known is None and x not in sizes:
            yield hashlib.sha256(x.data.data).hexdigest()


def _summary(x: Variable, known: dict[Variable, np.ndarray]) -> str:
    """Few enough digits that machines agree on them."""
    try:
        values = evaluate(x, known).ravel()
    except ParameterError:
        return "invalid"
    finite = np.isfinite(values)
    weights = 2 + np.sin(np.flatnonzero(finite))
    return f"{finite.sum()} {1 + np.abs(values[finite] + 0.5) @ weights:.6g}"
