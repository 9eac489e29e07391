"""The target of a model with parameters that NUTS cannot move, such as integers."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from tensorlib import dtypes
from tensorlib.coordinates.estimate import is_finite
from tensorlib.discrete.reduction import Reduction
from tensorlib.errors import NullTypeGradError
from tensorlib.graph.basic import constant
from tensorlib.graph.replace import transform
from tensorlib.model.joint import Joint, select
from tensorlib.ops.reverse import backpropagate
from tensorlib.ops.shape import concat
from tensorlib.rewrite.stabilize import Stabilizer
from tensorlib.sampling.sweep.compiled import Sweep
from tensorlib.sampling.target import Record, Target, Wanted

__all__ = ["ReducedTarget", "without_gradient"]

# Sweeps in search of possible integers to start from. Their jumps widen by this factor each time.
_REPAIRS, _WIDENING = 300, 1.03


def without_gradient(joint: Joint) -> list[str]:
    """The names of the float parameters in which the log-density has no gradient."""
    (logp,), names = Stabilizer()([joint.logp()]), []
    for name, parameter in joint.parameters.items():
        try:
            if parameter.size and parameter.free.dtype in dtypes.FLOATS:
                backpropagate([(logp, logp.ones_like())], [parameter.free])
        except NullTypeGradError:
            names.append(name)
    return names


class ReducedTarget(Target):
    """The parameters that `reduction` has left. Those that it removed are drawn for the record.

    A `sweep` moves any integers among them, and the `sliced` floats. `choose` gives the target of
    the model that NUTS sees.
    """

    def __init__(
        self,
        reduction: Reduction,
        sliced: Collection[str],
        choose: Callable[[Joint], Target],
    ) -> None:
        source, held = reduction.source, [*reduction.integers, *sliced]
        moved = source.parameters.keys() - {*held, *reduction.removed}
        has_floats = any(source.parameters[name].size for name in moved)
        self._placeholders = [] if has_floats else [reduction.add_placeholder()]

        # The reduced model tracks all else that a record needs, so that one draw serves it all.
        def track(name: str, x: Any) -> str:
            reduction.joint.tracked[key := reduction.unused_name(name)] = x
            return key

        self._lp = track("lp", source.logp().astype("float64"))
        self._point = track("point", concat([x.astype("float64").ravel() for x in source.free], 0))
        terms = source.terms
        self._likelihoods = {k: track("likelihood", terms[k].logp) for k in source.observations}

        self._reduced = reduction.for_nuts(held)
        self._inner = inner = choose(self._reduced)
        super().__init__(source, inner.density)
        self.sweep = Sweep(reduction, sliced, inner.density.mode) if held else None
        self.drawn = frozenset(reduction.removed)
        self.is_reparameterized = self.is_marginal = bool(self.drawn) or inner.is_marginal
        self.is_reparameterized |= inner.is_reparameterized
        forward = dict(self._reduced.source.forward)  # type: ignore[union-attr]
        forward |= dict.fromkeys(self._placeholders, constant(0.0))
        self.forward = transform(inner.forward, forward)

    def centre(self, initvals: Mapping[str, Any] | None, exact: bool) -> np.ndarray:
        """Where the first integers are impossible, as a population below its count, others."""
        position = first = self._inner.centre(initvals, exact)
        if exact or not (self.sweep and self.sweep.is_integer.any()):
            return position
        tuning = self.sweep.first_tuning(position)
        for seed in range(_REPAIRS):
            if is_finite(self.density, position):
                return position
            moved = self.sweep(position, seed, (1 + tuning) * _WIDENING**seed)
            position = np.where(self.sweep.is_integer, moved, first)
        return first

    def to_model(self, position: np.ndarray) -> np.ndarray:
        """One of the points that a position stands for, always the same."""
        return self._with_fixed_seed(position[None])[self._point][0]

    def from_model(self, point: np.ndarray) -> np.ndarray:
        point = np.append(point, np.zeros(len(self._placeholders)))
        return self._inner.from_model(self._reduced.point_from_source(point))

    def log_jacobian(self, positions: np.ndarray) -> np.ndarray:
        logp = np.array([self.density.value_and_grad(x)[0] for x in positions])
        return logp - self._with_fixed_seed(positions)[self._lp]

    def _with_fixed_seed(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        wanted = Wanted([self._lp, self._point], False, np.zeros(len(positions), "uint64"))
        return self._inner.record(positions, np.full(len(positions), np.nan), wanted).posterior

    def record(self, positions: np.ndarray, logp: np.ndarray, wanted: Wanted) -> Record:
        names = list(select(self.joint.recorded, wanted.names, "parameter or tracked value"))
        likelihoods = self._likelihoods if wanted.likelihood else {}
        # `lp` needs every draw. With it first, the draws do not depend on what else is kept.
        keys = [self._lp, *names, *likelihoods.values()]
        found = self._inner.record(positions, logp, Wanted(keys, False, wanted.seeds)).posterior
        return Record(
            {name: found[name] for name in names},
            found[self._lp],
            {name: found[key] for name, key in likelihoods.items()},
        )
