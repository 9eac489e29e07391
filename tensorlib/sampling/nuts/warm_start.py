"""`warm_start`: beginning from an earlier trace of a model, perhaps on other data.

The earlier draws are taken into the sampler's present coordinates, and the present density gives
their gradients. That is all that a metric is estimated from, so any trace will do, saved or not.
The same gradients show whether the posterior has moved, and then warm-up runs as usual.
"""

from __future__ import annotations

import dataclasses
import functools
import warnings
from typing import Any

import numpy as np

from tensorlib.model.joint import naming
from tensorlib.model.rows import ForEachRow
from tensorlib.sampling.diagnostics import SamplingWarning
from tensorlib.sampling.fitted import fitted_draws, posterior_of
from tensorlib.sampling.kernel import Setup
from tensorlib.sampling.nuts.adaptation import adaptive_nuts, warmup_for
from tensorlib.sampling.nuts.metric import Metric
from tensorlib.sampling.settings import Settings
from tensorlib.sampling.target import Target
from tensorlib.sampling.trace import trace_name

__all__ = ["warm_setup"]

_TUNE = 100  # Enough to find the step size, and for chains to forget where they started.
# A usual warm-up's last estimate has about 500 draws. With under 40 there is little to learn from.
_MOST_DRAWS, _FEWEST_DRAWS = 600, 40
# The mean square of a gradient in the metric's units is 1 at draws from a normal posterior, and a
# little more from others. Outside these bounds the draws are too close together, or too far off.
_STEEPNESS = (0.5, 5.0)


def warm_setup(trace: Any, target: Target, settings: Settings) -> Setup:
    """A short warm-up from the draws in `trace`, or the usual one if they do not fit the model."""
    with naming("warm_start"):
        usual, posterior = Setup(adaptive_nuts, settings), posterior_of(trace)
    if absent := [x for x in target.joint.parameters if trace_name(x) not in posterior.data_vars]:
        raise ValueError(
            f"sample: the warm_start trace has no draws of {absent}. Pass a trace of this model "
            "whose var_names include every parameter."
        )
    chains, length = posterior.sizes["chain"], posterior.sizes["draw"]
    if chains * length < _FEWEST_DRAWS:
        return _declined(usual, f"It has only {chains * length} draws.")
    spaced = np.linspace(0, length - 1, min(length, -(-_MOST_DRAWS // chains))).astype(int)
    try:
        draws = fitted_draws(target.joint, target.joint.parameters, posterior.isel(draw=spaced))
    except ValueError as error:
        return _declined(usual, str(error))

    by_chain = _positions(target, draws)
    positions = by_chain.reshape(-1, by_chain.shape[-1])
    logps, gradients = map(
        np.array, zip(*map(target.density.value_and_grad, positions), strict=True)
    )
    if not (np.isfinite(logps).all() and np.isfinite(gradients).all()):
        return _declined(usual, "The log-density is not finite at some of its draws.")
    first_guess = Metric.diagonal(np.ones(positions.shape[1]))
    # The search for directions widens from one estimate to the next, as it does in warm-up.
    warmup = warmup_for(target, settings)
    rough = warmup.estimate(positions, gradients, first_guess)
    learned = warmup.estimate(positions, gradients, rough.metric)
    if not _STEEPNESS[0] < learned.metric.mean_square(gradients) < _STEEPNESS[1]:
        return usual
    # Each chain goes on from one of the earlier ones, so chains in different modes stay apart.
    starts = [
        by_chain[at % chains, -1 - at // chains % spaced.size] for at in range(settings.chains)
    ]
    short = dataclasses.replace(settings, tune=min(settings.tune, _TUNE))
    return Setup(functools.partial(adaptive_nuts, learned=learned), short, starts)


def _declined(usual: Setup, reason: str) -> Setup:
    message = f"The warm_start trace is not used, and warm-up runs as usual. {reason}"
    warnings.warn(message, SamplingWarning, stacklevel=6)  # The caller of `sample`.
    return usual


def _positions(target: Target, draws: dict[str, np.ndarray]) -> np.ndarray:
    """The positions that stand for the parameters' values, by chain and draw."""
    parameters = target.joint.parameters.values()
    inverses = {p.free: p.inverse for p in parameters if p.free is not p.value}
    outputs = dict(enumerate(target.forward))
    rows = ForEachRow([p.value for p in parameters], inverses, outputs, target.density.mode)
    leading = next(iter(draws.values())).shape[:2]
    parts = rows(leading, *draws.values()).values()
    return np.concatenate([part.reshape(*leading, -1) for part in parts], -1, dtype="float64")
