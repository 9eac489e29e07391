"""Choosing the coordinates in which a model is sampled, and `plan`, which says what was chosen."""

import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorlib import dtypes
from tensorlib.coordinates.structure import Structure, find_structure
from tensorlib.errors import NullTypeGradError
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
        coordinates: For each parameter: "as written", "whitened" or "summed out".
        reason: Why, in a sentence or two, and what is done with the rows of the data.
    """

    coordinates: dict[str, str]
    reason: str

    def __repr__(self) -> str:
        width = max(map(len, ["Parameter", *self.coordinates]))
        rows = [("Parameter", "Coordinates", "Moved by")]
        rows += [
            (name, how, "an exact draw, given the others" if how == "summed out" else "NUTS")
            for name, how in self.coordinates.items()
        ]
        return "\n".join([*(f"{a:<{width}}  {b:<11}  {c}" for a, b, c in rows), self.reason])


def plan(model: Any = None, mode: Any = "NUMBA", *, reparameterize: bool = True) -> Plan:
    """What `sample` would whiten, sum out and merge, and which step would move each parameter.

    It compiles the model, so a `sample` that follows finds the code in the cache.
    """
    target, chosen = _choose(model, mode, reparameterize)
    return replace(chosen, reason="\n".join([chosen.reason, *collapse_notes(target.density)]))


def choose_target(model: Any, mode: Any, reparameterize: bool) -> Target:
    """Compile `model` for sampling. Only `reparameterize` allows coordinates other than its own."""
    return _choose(model, mode, reparameterize)[0]


class _AsWrittenError(Exception):
    """The model keeps its own coordinates, for the reason given."""


def _choose(model: Any, mode: Any, reparameterize: bool) -> tuple[Target, Plan]:
    joint = as_joint(model).so_far()
    mode = model.mode if isinstance(model, Density) else mode
    try:
        if not reparameterize:
            raise _AsWrittenError("reparameterize is False.")
        return _in_new_coordinates(joint, mode)
    except _AsWrittenError as refusal:
        written = Plan(dict.fromkeys(joint.parameters, "as written"), str(refusal))
    return Target(joint, model if isinstance(model, Density) else density_of(joint, mode)), written


def _in_new_coordinates(joint: Joint, mode: Any) -> tuple[Target, Plan]:
    is_smooth = all(x.dtype in dtypes.FLOATS for x in joint.free) and not generators([joint.logp()])
    if not (structure := is_smooth and find_structure(joint)):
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
    except (AssertionError, IndexError, ValueError):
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
