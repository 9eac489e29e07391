"""Which of a run's values are left for its trace to compute on demand."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tensorlib.graph.basic import Variable
from tensorlib.graph.traversal import ancestors
from tensorlib.model.joint import generators
from tensorlib.sampling.kernel import Kernel
from tensorlib.sampling.on_demand import Formulas, too_large
from tensorlib.sampling.recording import Contents, Groups, example_draw

__all__ = ["Deferral", "defer"]


class Deferral:
    """The values that a run leaves out, and how they follow from its parameters.

    Attributes:
        held: One draw of what the run keeps instead, which includes the parameters that are needed.
    """

    def __init__(self, example: Groups, held: Groups, formulas: Formulas, lazy: list[str]) -> None:
        self.held = held
        self._example, self._formulas, self._lazy = example, formulas, lazy

    def completed(self, groups: Groups, seeds: np.ndarray, is_warmup: bool) -> Groups:
        """The groups of the trace, from the draws that are `held` and the seeds of those."""
        wanted = {g: x for g, x in self._example.items() if not is_warmup or g != "log_likelihood"}
        examples = {
            name: one[0, ...]
            for group, arrays in wanted.items()
            for name, one in arrays.items()
            if name not in self.held.get(group, ())
        }
        found = self._formulas.arrays(examples, self._lazy, groups["posterior"], seeds)
        return {
            group: {name: (found | groups.get(group, {}))[name] for name in arrays}
            for group, arrays in wanted.items()
        }


def defer(
    kernel: Kernel, position: np.ndarray, example: Groups, draws: int, warmup_draws: int
) -> Deferral | None:
    """What to leave out of a trace with so many draws like `example`; `None` if it can be held."""
    joint, posterior = kernel.target.joint, example["posterior"]
    likelihoods = example.get("log_likelihood", {})
    sizes = {name: one.nbytes * (draws + warmup_draws) for name, one in posterior.items()}
    sizes |= {name: one.nbytes * draws for name, one in likelihoods.items()}
    if not too_large(sizes):  # The usual case, which needs no look at the graphs.
        return None

    values = {name: parameter.value for name, parameter in joint.parameters.items()}
    graphs = {name: joint.tracked[name] for name in posterior if name in joint.tracked}
    graphs |= {name: joint.terms[name].logp for name in likelihoods}
    derived = _following_from(graphs, set(values.values()), set(joint.free))
    others = sum(size for name, size in sizes.items() if name not in derived)
    names = set(lazy := too_large({name: sizes[name] for name in derived}, others))
    # A run records all the likelihoods or none, and random values must share their generators.
    # The small ones among these are computed when the run ends.
    for together in (set(likelihoods), {name for name, x in graphs.items() if generators([x])}):
        if names & together:
            names = names | together if together <= derived.keys() else names - together
    if not names:
        return None

    outputs = {name: x for name, x in derived.items() if name in names}
    restarted = generators(outputs.values())
    formulas = Formulas(values, {}, outputs, kernel.target.density.mode, restarted)
    unlisted = [name for name in formulas.needs if name not in posterior]
    added = example_draw(kernel, position, contents=Contents(unlisted, False)) if unlisted else {}
    held = example | {"posterior": {k: x for k, x in posterior.items() if k not in names}}
    held["posterior"] |= added.get("posterior", {})
    if names & likelihoods.keys():
        del held["log_likelihood"]
    added_bytes = sum(held["posterior"][name].nbytes for name in unlisted)
    if added_bytes * (draws + warmup_draws) >= sum(sizes[name] for name in names):
        return None  # The parameters that `var_names` leaves out are larger still.
    return Deferral(example, held, formulas, lazy)


def _following_from(
    graphs: Mapping[str, Variable], values: set[Variable], free: set[Variable]
) -> dict[str, Variable]:
    """Those of `graphs` that need only the parameters' `values`, not their `free` coordinates."""
    hidden = free - values
    return {name: x for name, x in graphs.items() if hidden.isdisjoint(ancestors([x], values))}
