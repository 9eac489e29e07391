"""Recognising a stored chain that another version or machine ran, and carrying it over.

A model's digest depends on the numbers in its formulas, which any version may rewrite, and the
sampler's coordinates may differ too. What the formulas compute at a point of the model stays the
same, so a checkpoint has that point, and the values there are computed again and compared.
"""

from typing import Any, NamedTuple

import numpy as np
import xarray

from tensorlib.sampling.chain import ChainState, chain_at
from tensorlib.sampling.checkpoint import Arrays, flatten, unflatten
from tensorlib.sampling.kernel import Cursor, Kernel
from tensorlib.sampling.recording import example_draw, seed_offsets
from tensorlib.sampling.target import Target
from tensorlib.sampling.trace import trace_name

__all__ = ["SavedChain", "chain_to_arrays", "has_same_density", "has_same_last_draw", "resumed"]

# Half of the digits of each type: rounding in a long sum may take that many.
_TOLERANCE, _SINGLE_TOLERANCE = 1e-8, 1e-4


class SavedChain(NamedTuple):
    """A checkpoint: where the chain stands in the model's coordinates, and all its arrays."""

    cursor: Cursor
    point: np.ndarray
    logp: float
    arrays: Arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "SavedChain":
        """Read what `chain_to_arrays` wrote."""
        cursor = Cursor(*(int(arrays[f"cursor.{name}"]) for name in Cursor._fields))
        return cls(cursor, arrays["model.point"], float(arrays["model.logp"]), arrays)


def chain_to_arrays(target: Target, chain: ChainState) -> Arrays:
    """The contents of a chain's checkpoint."""
    state = chain.state
    model = {"point": target.to_model(state.position), "logp": _model_logp(target, state)}
    return flatten(chain) | flatten(model, "model")


def resumed(kernel: Kernel, saved: SavedChain) -> tuple[ChainState, bool]:
    """The saved chain in the target's coordinates, and whether it keeps its tuning."""
    target, position = kernel.target, kernel.target.from_model(saved.point)
    fresh = chain_at(kernel, position, saved.cursor.chain, saved.cursor.key)
    chain = unflatten(saved.arrays, fresh)
    if chain.state.position.shape != position.shape:
        return chain._replace(state=fresh.state), False
    is_in_place = _agree(target, target.to_model(chain.state.position), saved.point)
    # Two maps may agree at a point and still stretch it differently, which changes `logp`.
    if not (is_in_place and _agree(target, _model_logp(target, chain.state), saved.logp)):
        chain = chain._replace(state=kernel.moved(chain.state, position))
    return chain, True


def has_same_density(kernel: Kernel, saved: SavedChain, chain: ChainState) -> bool:
    """Whether what was saved of the density at a `resumed` chain's position is still true.

    That is the model's log-density, and whatever else the kernel's state keeps, such as a gradient.
    """
    target, again = kernel.target, kernel.moved(chain.state, chain.state.position)
    pairs = zip(flatten(again).values(), flatten(chain.state).values(), strict=True)
    is_same_state = all(ours is theirs or _agree(target, ours, theirs) for ours, theirs in pairs)
    return is_same_state and _agree(target, _model_logp(target, again), saved.logp)


def has_same_last_draw(kernel: Kernel, chain: ChainState, posterior: xarray.Dataset) -> bool:
    """Whether the values where a chain stands are those in `posterior`, if it has kept them."""
    index, key, iteration = chain.cursor
    count = kernel.settings.kept(iteration)
    if count == kernel.settings.kept(iteration - 1):
        return True
    seeds = key + seed_offsets(kernel.settings, count, is_warmup=False)[-1], 0
    first, second = (example_draw(kernel, chain.state.position, s)["posterior"] for s in seeds)
    # A value that differs between the draw's own seed and another is random, and proves nothing.
    return all(
        _agree(kernel.target, first[name][0], posterior[trace_name(name)][index, count - 1])
        for name in first
        if np.array_equal(first[name], second[name], equal_nan=True)
    )


def _model_logp(target: Target, state: Any) -> float:
    return float(state.logp - target.log_jacobian(state.position[None])[0])


def _agree(target: Target, ours: Any, theirs: Any) -> bool:
    """Equality up to rounding, on the scale of the largest element: the rest may be differences."""
    is_single = any(x.dtype == "float32" for x in target.joint.free)
    tolerance = _SINGLE_TOLERANCE if is_single else _TOLERANCE
    theirs = np.asarray(theirs, np.float64)
    largest = np.abs(theirs).max(where=np.isfinite(theirs), initial=1)
    return np.allclose(ours, theirs, 0, tolerance * largest, equal_nan=True)
