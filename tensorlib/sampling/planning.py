"""Choosing the coordinates in which a model is sampled, and `plan`, which says what was chosen."""

import warnings
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorlib import dtypes
from tensorlib.coordinates.structure import Structure, find_structure
from tensorlib.errors import CHECK_ERRORS, NullTypeGradError
from tensorlib.model import Density
from tensorlib.model.density import collapse_notes, density_of
from tensorlib.model.joint import Joint, evaluate, generators
from tensorlib.model.model import as_joint
from tensorlib.sampling.diagnostics import SamplingWarning, listed
from tensorlib.sampling.target import Target

if TYPE_CHECKING:
    from tensorlib.coordinates.whitening import Whitening

__all__ = ["choose_target", "plan"]

_NO_STRUCTURE = "No Gaussian parameter is a series, or has another as its scale."


@dataclass(frozen=True, repr=False)
class Plan:
    """What `sample` does to a model. Print it.

    Attributes:
        coordinates: For each parameter: "as written", "whitened", "summed out" or "drawn
            afterwards".
        reason: Why, in a sentence or two, and what is done with the rows of the data.
        steps: What moves each parameter that is sampled, but not by NUTS.
    """

    coordinates: dict[str, str]
    reason: str
    steps: dict[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        rows = [("Parameter", "Coordinates", "Moved by")]
        for name, how in self.coordinates.items():
            step = self.steps.get(name, "NUTS")
            is_sampled = how in ("as written", "whitened")
            rows.append((name, how, step if is_sampled else "an exact draw, given the others"))
        first, second = (max(len(row[at]) for row in rows) for at in (0, 1))
        return "\n".join([*(f"{a:<{first}}  {b:<{second}}  {c}" for a, b, c in rows), self.reason])


def plan(model: Any = None, mode: Any = "NUMBA", *, reparameterize: bool = True) -> Plan:
    """What `sample` would whiten, sum out and merge, and which step would move each parameter.

    It compiles the model, so a `sample` that follows finds the code in the cache.
    """
    target, chosen = _choose(model, mode, reparameterize)
    return replace(chosen, reason="\n".join([chosen.reason, *collapse_notes(target.density)]))


def choose_target(model: Any, mode: Any, reparameterize: bool) -> Target:
    """Compile `model` for sampling. Only `reparameterize` allows coordinates other than its own."""
    target, chosen = _choose(model, mode, reparameterize)
    if sliced := [name for name, step in chosen.steps.items() if step == "slice sampling"]:
        warnings.warn(
            f"The log-density has no gradient in {listed(map(repr, sliced))}, so slice sampling "
            "moves those, which is slower than NUTS. Give each op of your own a `pullback`.",
            SamplingWarning,
            stacklevel=5,  # The caller of `sample`.
        )
    return target


class _AsWrittenError(Exception):
    """The model keeps its own coordinates, for the reason given."""


def _choose(model: Any, mode: Any, reparameterize: bool) -> tuple[Target, Plan]:
    joint = as_joint(model).so_far()
    refusal = None if reparameterize else "reparameterize is False."
    if isinstance(model, Density):
        return _for_nuts(joint, model.mode, refusal, model)
    try:
        if all(x.dtype in dtypes.FLOATS for x in joint.free):
            return _for_nuts(joint, mode, refusal)
        return _reduced(joint, mode, refusal, [])
    except NullTypeGradError:
        from tensorlib.sampling.reduced import without_gradient

        if not (sliced := without_gradient(joint)):
            raise
    return _reduced(joint, mode, refusal, sliced)


def _reduced(
    joint: Joint, mode: Any, refusal: str | None, sliced: list[str]
) -> tuple[Target, Plan]:
    """The target of a model with integers, or with `sliced` floats that have no gradient."""
    from tensorlib.discrete.reduction import Reduction
    from tensorlib.sampling.reduced import ReducedTarget

    reduction, plans = Reduction(joint), []
    if not refusal:
        reduction.remove_what_pays()
    if not refusal and (reduction.integers or sliced):
        refusal = "Nothing is whitened in a model that needs other steps beside NUTS."

    def choose(reduced: Joint) -> Target:
        target, chosen = _for_nuts(reduced, mode, refusal)
        plans.append(chosen)
        return target

    target = ReducedTarget(reduction, sliced, choose)
    names = {name: plans[0].coordinates[name] for name in joint.parameters} | reduction.removed
    return target, Plan(names, plans[0].reason, target.sweep.steps if target.sweep else {})


def _for_nuts(
    joint: Joint, mode: Any, refusal: str | None, compiled: Density | None = None
) -> tuple[Target, Plan]:
    """The target of a smooth model. It keeps its coordinates if there is a `refusal` to give."""
    try:
        if not refusal:
            return _in_new_coordinates(joint, mode)
    except _AsWrittenError as error:
        refusal = str(error)
    written = Plan(dict.fromkeys(joint.parameters, "as written"), refusal)
    return Target(joint, compiled or density_of(joint, mode)), written


def _in_new_coordinates(joint: Joint, mode: Any) -> tuple[Target, Plan]:
    if generators([joint.logp()]) or not (structure := find_structure(joint)):
        raise _AsWrittenError(_NO_STRUCTURE)
    # These import SciPy's sparse matrices, which other models need not wait for.
    from tensorlib.coordinates.estimate import is_finite, is_standard_normal, settle
    from tensorlib.sampling.whitened import SummedOutTarget, WhitenedTarget

    point = _finite_start(joint)
    whitening = _whitening(joint, structure, point)
    if (
        whitening.is_complete
        and not whitening.is_latent.all()
        and is_standard_normal(whitening, point)
    ):
        how, target = "summed out", SummedOutTarget(whitening, mode)
        reason = "Given the other parameters, those that are summed out are exactly Gaussian."
    else:
        how, target = "whitened", WhitenedTarget(whitening, mode)  # type: ignore[assignment]
        settle(whitening, target.density, point)
        reason = "Given the other parameters, those that are whitened are about Gaussian."
        if apart := whitening.apart:
            reason += f" To save time, {listed(map(repr, apart))} are whitened apart from the rest."
    if not is_finite(target.density, target.centre(None, exact=False)):
        raise _AsWrittenError("The Gaussian approximation's centre has no finite log-density.")
    names = {name: how if name in whitening.latent else "as written" for name in joint.parameters}
    return target, Plan(names, reason)


def _finite_start(joint: Joint) -> np.ndarray:
    """The initial point. A fault there is for the model's own density to report, in its words."""
    try:
        if np.isfinite(evaluate(joint.logp(), joint.split(point := joint.point()))):
            return point
    except CHECK_ERRORS:
        pass
    raise _AsWrittenError("The log-density is not finite at the initial point.")


def _whitening(joint: Joint, structure: Structure, point: np.ndarray) -> "Whitening":
    from tensorlib.coordinates.whitening import whiten, whiten_linear_part

    try:
        whitening = (whiten if structure.hierarchical else whiten_linear_part)(
            joint, structure, point
        )
    except NullTypeGradError as error:  # Compiling the model will say so too.
        raise _AsWrittenError(str(error)) from None
    except Exception as error:  # The model itself may be sound, and then it can still be sampled.
        reason = f"Its Gaussian parameters could not be analysed: {error!r}."
        message = f"The model is sampled in its own coordinates, perhaps slowly. {reason}"
        warnings.warn(message, SamplingWarning, stacklevel=1)
        raise _AsWrittenError(reason) from None
    if whitening is None and not structure.hierarchical:
        raise _AsWrittenError(_NO_STRUCTURE)
    if whitening is None:
        names = listed(map(repr, structure.latent))
        raise _AsWrittenError(f"Whitening {names} would cost more than it saves.")
    return whitening
