"""The pass that whitens a model's latent Gaussians.

Given the hyperparameters `t`, the latent parameters `x` have about the precision `P(t) = L D L'`
and the mean `inv(P(t)) b(t)`. The sampler moves `u`, where

    x = inv(P) b + inv(L') u / sqrt(D),    and the log-density gains -sum(log D) / 2.

Without data this is non-centring, and with much data it is centring, element by element. It is a
change of variables whatever `P` and `b` are, so a poor approximation costs speed and nothing else.

In `intercept[geo] + exp(b[geo]) * spend`, the two blocks form a bent ridge, which no joint Gaussian
follows. They are whitened in turn: the intercept given all the rest, and then `b` in what is left.
"""

import numpy as np

from tensorlib import tensor as pt
from tensorlib.compile.sharedvalue import shared
from tensorlib.coordinates.affine import Forms, TooLargeError
from tensorlib.coordinates.ordering import Factorisation
from tensorlib.coordinates.precision import Precision
from tensorlib.coordinates.quadratic import Quadratic
from tensorlib.coordinates.recompute import recomputing
from tensorlib.coordinates.sparsity import Entries, choose_sparsity, entries_of
from tensorlib.coordinates.structure import Structure, beside_curves, left_after, narrow
from tensorlib.graph.basic import Variable
from tensorlib.model.joint import Joint, evaluate_all
from tensorlib.model.passes import Coordinates, change_coordinates, in_one_step
from tensorlib.ops.indexing import Gather, Scatter, window
from tensorlib.ops.shape import concat, length
from tensorlib.ops.sparse import Schedule, eliminate
from tensorlib.rewrite.program import unflatten

# What a gradient spends on each element of an affine value, beside one update of an elimination.
_UPDATES_PER_ELEMENT = 0.15
# With more rows, a posterior is narrow enough that its ridges are straight, and a metric suffices.
_MOST_BENT_ROWS = 2000


class Whitening:
    """The change of coordinates for one model. `joint` is that model in the new coordinates.

    Attributes:
        latent: The names of the parameters that are whitened.
        apart: Those of them whose couplings with the others are left out, to save time.
        is_latent: For each element of the flat vector, whether it belongs to one of them.
        is_fixed: Whether the change is the same around any point, as where the model is Gaussian.
        is_complete: Whether `u` is surely standard normal, and independent of `t`.
    """

    def __init__(
        self,
        source: Joint,
        structure: Structure,
        quadratic: Quadratic,
        precision: Precision,
    ) -> None:
        self.source, self.latent, self.apart = source, list(structure.latent), precision.apart
        self.is_fixed = not (quadratic.is_curved or precision.drops_couplings)
        self.is_complete = self.is_fixed and quadratic.is_complete
        self._quadratic, self._precision = quadratic, precision
        old = [parameter.free for parameter in structure.latent.values()]
        new = [x.type(f"whitened {name}") for name, x in zip(self.latent, old, strict=True)]
        axes = [structure.summed.get(name) for name in self.latent]
        # The steps of a walk have a dense precision, and its levels a banded one.
        self._levels = _flat(
            [x if axis is None else x.cumsum(axis) for x, axis in zip(old, axes, strict=True)]
        )

        vector, size = precision.vector, precision.factorisation.size
        if quadratic.slopes:
            pairs = zip(quadratic.slopes, axes, strict=True)
            slopes = [x if axis is None else _slopes_in_levels(x, axis) for x, axis in pairs]
            vector = vector[size : 2 * size].inc(_flat(slopes))
        factor = _Factor(vector, precision.factorisation)
        levels = unflatten(factor.colour(_flat(new)), old)
        backward = [
            x if axis is None else _steps(x, axis) for x, axis in zip(levels, axes, strict=True)
        ]
        forward = unflatten(factor.whiten(self._levels), old)
        changes = map(Coordinates, new, backward, forward)
        changed = change_coordinates(
            source, dict(zip(self.latent, changes, strict=True)), factor.log_jacobian
        )
        self.joint = recomputing(changed, quadratic.curves)
        self.log_jacobian = self.joint.source.log_jacobian  # type: ignore[union-attr]
        self.is_latent = np.concatenate(
            [np.full(p.size, name in self.latent) for name, p in source.parameters.items()]
        )

    def expand_around(self, point: np.ndarray) -> None:
        """Approximate the model around a `point` of its own. Compiled code follows at once."""
        known = self.source.split(point)
        with np.errstate(all="ignore"):
            (levels,) = evaluate_all([self._levels], known)
            terms = self._quadratic.forms.term_values(known, levels)
            self._precision.update(self._quadratic.around(known), terms)

    def summed_out(self) -> Joint:
        """The model of the hyperparameters alone, if `is_complete`. It has `u` fixed at zero."""
        changes = {}
        for name in self.latent:
            zeros = pt.zeros(self.joint.parameters[name].free.type.shape, "float64")
            empty = pt.tensor(f"summed-out {name}", dtype="float64", shape=(0,))
            changes[name] = Coordinates(empty, backward=zeros, forward=pt.zeros(0, "float64"))
        return change_coordinates(self.joint, changes, pt.zeros((), "float64"))


class _InTurn(Whitening):
    """One whitening, and then a `second` of the model that it gives."""

    def __init__(self, first: Whitening, second: Whitening) -> None:
        self._first, self._second = first, second
        self.source, self.joint = first.source, in_one_step(second.joint)
        self.latent, self.apart = first.latent + second.latent, first.apart + second.apart
        self.is_latent, self.log_jacobian = first.is_latent | second.is_latent, second.log_jacobian
        self.is_fixed = self.is_complete = False

    def expand_around(self, point: np.ndarray) -> None:
        self._first.expand_around(point)
        self._second.expand_around(self._first.joint.point_from_source(point))


def whiten(joint: Joint, structure: Structure, point: np.ndarray) -> Whitening | None:
    """The whitening of the latent parameters, expanded around `point`, if it is worth its cost."""
    if (linear := beside_curves(joint, structure)) and (first := _whiten(joint, linear, point)):
        rest = left_after(first.joint, first.latent)
        if rest and (second := _whiten(first.joint, rest, first.joint.point_from_source(point))):
            return _InTurn(first, second)
    return _whiten(joint, structure, point)


def _whiten(joint: Joint, structure: Structure, point: np.ndarray) -> Whitening | None:
    opaque: set[Variable] = set()
    while True:
        excluded: set[str] = set()
        try:
            with np.errstate(all="ignore"):
                quadratic = Quadratic(structure, joint.split(point))
        except TooLargeError as error:
            if error.args[0] in opaque:
                return None
            opaque.add(error.args[0])
        else:
            if quadratic.has_wide_prior:
                return None
            pattern = entries_of(quadratic.pattern(), quadratic.forms)
            if not (excluded := structure.hierarchical & _unheld(pattern, quadratic.forms)):
                break
        if not (narrower := narrow(joint, structure, opaque, excluded)):
            return None
        structure = narrower
    return _if_affordable(joint, structure, quadratic, pattern, point)


def whiten_linear_part(joint: Joint, structure: Structure, point: np.ndarray) -> Whitening | None:
    """The exact whitening of a partly linear regression, if the rest has a curve for each row."""
    rows = sum(x.size for x in joint.observed_data().values())
    if not joint.ndim < rows <= _MOST_BENT_ROWS:
        return None
    try:
        with np.errstate(all="ignore"):
            quadratic = Quadratic(structure, joint.split(point))
    except TooLargeError:
        return None
    if not (quadratic.is_complete and quadratic.slopes):
        return None
    pattern = entries_of(quadratic.pattern(), quadratic.forms)
    whitening = _if_affordable(joint, structure, quadratic, pattern, point)
    return whitening if whitening and whitening.is_complete else None


def _if_affordable(
    joint: Joint, structure: Structure, quadratic: Quadratic, pattern: Entries, point: np.ndarray
) -> Whitening | None:
    chosen = choose_sparsity(pattern, quadratic.forms, _UPDATES_PER_ELEMENT * quadratic.size)
    if chosen is None:
        return None
    whitening = Whitening(joint, structure, quadratic, Precision(quadratic.forms, pattern, *chosen))
    whitening.expand_around(point)
    return whitening


def _unheld(pattern: Entries, forms: Forms) -> set[str]:
    """The parameters with an element to which no prior gives a precision.

    If such a parameter has a scale, its approximate mean runs off as that tends to zero.
    """
    is_held = np.zeros(forms.size, bool)
    is_held[pattern.i[pattern.in_prior & (pattern.i == pattern.j)]] = True
    return {name for name, at in forms.positions.items() if not is_held[at].all()}


class _Factor:
    """The factor of a precision, and the maps that it gives between `x` and `u`."""

    def __init__(self, vector: Variable, factorisation: Factorisation) -> None:
        self._factorisation, size = factorisation, factorisation.size
        if factorisation.rows.size:
            vector = _run(vector, factorisation.forward())
        self._pivots, self._solved = window(vector, 0, 0, size), window(vector, 0, size, size)
        self._below = window(vector, 0, 2 * size, length(vector, 0) - 2 * size)
        # A potential can make the precision indefinite. The map stays one to one.
        self._roots = pt.sqrt(abs(self._pivots))
        self.log_jacobian = -0.5 * pt.log(abs(self._pivots))

    def colour(self, u: Variable) -> Variable:
        side, size = self._solved + self._roots * u, self._factorisation.size
        if self._factorisation.rows.size:
            below = Gather()(self._below, shared(self._factorisation.by_rows))
            vector = _run(concat([self._pivots, side, below], 0), self._factorisation.backward())
            side = window(vector, 0, size, size)
        return side / self._pivots

    def whiten(self, x: Variable) -> Variable:
        rows, columns = shared(self._factorisation.rows), shared(self._factorisation.columns)
        side = Scatter(True)(self._pivots * x, self._below * Gather()(x, rows), columns)
        return (side - self._solved) / self._roots


def _run(vector: Variable, schedule: Schedule) -> Variable:
    runs, targets = shared(schedule.runs, shape=(None, 5)), shared(schedule.targets)
    return eliminate(vector, runs, targets, shared(schedule.reach()))


def _flat(parts: list[Variable]) -> Variable:
    return concat([x.ravel() for x in parts], 0)


def _steps(levels: Variable, axis: int) -> Variable:
    return concat([window(levels, axis, 0, 1), pt.diff(levels, axis=axis)], axis)


def _slopes_in_levels(slopes: Variable, axis: int) -> Variable:
    """The slopes in a walk's levels, from those in its steps."""
    return pt.flip(_steps(pt.flip(slopes, axis), axis), axis)
