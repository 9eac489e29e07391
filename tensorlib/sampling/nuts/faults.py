"""Features of a model that cause divergences: hierarchies, and bounds that no prior declares."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorlib.graph.traversal import ancestors
from tensorlib.model.density import Density
from tensorlib.model.joint import Joint
from tensorlib.model.model import as_joint
from tensorlib.sampling.nuts.state import NutsState

__all__ = ["hierarchy", "parameters_near_a_bound"]

_REACH = 5.0  # standard deviations, a little farther than trajectories go
_PROBES = 8  # Each tries both signs of a random move, from the chains' ends in turn.


def hierarchy(joint: Joint) -> dict[str, list[str]]:
    """For each parameter whose prior depends on other parameters, their names."""
    parameters, parents = joint.parameters, {}
    for child in (name for name in parameters if name in joint.terms):
        reached = set(ancestors([joint.terms[child].logp])) - {parameters[child].free}
        parents[child] = [name for name, other in parameters.items() if other.free in reached]
    return {child: names for child, names in parents.items() if names}


def parameters_near_a_bound(density: Density, states: Sequence[NutsState]) -> list[str]:
    """The parameters that, moved a little from some of `states`, leave the density undefined."""
    rng, names, end = np.random.default_rng(0), [], 0
    for name, parameter in as_joint(density).parameters.items():
        part, end = slice(end, end + parameter.size), end + parameter.size
        for probe in range(_PROBES):
            state, step = states[probe % len(states)], np.zeros(density.ndim)
            step[part] = _REACH * state.metric.scale[part] * rng.choice([-1, 1], parameter.size)
            if not all(_is_defined(density, state.position + each) for each in (step, -step)):
                names.append(name)
                break
    return names


def _is_defined(density: Density, position: np.ndarray) -> bool:
    try:
        with np.errstate(all="ignore"):
            return bool(np.isfinite(density.value_and_grad(position)[0]))
    except Exception:  # A user's op may raise anything here, and must not cost a finished run.
        return False
