"""Warnings after a run. These are quick screens; ArviZ has the full diagnostics."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np

from tensorlib.sampling import screens
from tensorlib.sampling.kernel import Kernel
from tensorlib.sampling.review import Review, listed
from tensorlib.sampling.starts import decisive_gap

__all__ = ["SamplingWarning", "advice"]

_HIGH_RHAT = 1.05  # Among thousands of elements, the usual 1.01 is passed by chance.
# In a run this long, such an R-hat of a parameter means about 200 effective draws or fewer.
_SLOW_RHAT, _FEWEST_FOR_SLOW = 1.02, 1000
_SEPARATE_MODES_RHAT = 1.5  # The chains lie further apart than each is wide.
_FEWEST_FOR_RHAT = 20  # With fewer draws, R-hat is mostly noise.
_FEWEST_FOR_FROZEN = 10  # A healthy chain may stay put for a few draws.


class SamplingWarning(UserWarning):
    """A trace is incomplete, or there is reason to doubt its draws."""


def advice(kernel: Kernel, review: Review) -> Iterator[str]:
    """One message for each kind of trouble in a run of `kernel`."""
    yield from _infinite_draws(review)
    yield from _frozen_chains(review, kernel.target.drawn)
    yield from _low_chains(review)
    yield from kernel.advice(review)
    yield from _high_rhat(review)


def _infinite_draws(review: Review) -> Iterator[str]:
    counts = {
        name: count
        for name, array in review.posterior.items()
        if (count := screens.count_not_finite(array, review.chains, review.length))
    }
    if not counts:
        return
    total = len(review.chains) * review.length
    found = listed(f"{name!r} ({count} of {total})" for name, count in counts.items())
    if parameters := [repr(name) for name in counts if name in review.parameters]:
        remedy = (
            "The posterior is improper, or too wide for floating point: give "
            f"{listed(parameters)} a proper prior on a plausible scale."
        )
    else:
        remedy = "Look in the tracked formula for an overflow, or an argument out of range."
    yield f"Some draws are infinite or NaN in {found}. {remedy}"


def _frozen_chains(review: Review, drawn: Collection[str]) -> Iterator[str]:
    """Integers that are `drawn` exactly stay the same only where the posterior is sure of them."""
    if review.length < _FEWEST_FOR_FROZEN:
        return
    watched = review.parameters or {"lp": review.stats["lp"]}
    watched = {name: x for name, x in watched.items() if name not in drawn}
    integers = [name for name, x in watched.items() if x.dtype.kind != "f"]
    still = [n for n in integers if screens.never_moves(watched[n], review.chains, review.length)]
    if still:
        yield (
            f"No chain has moved {listed(map(repr, still))}. Either the posterior is sure of those "
            "integers, or they can change only together with other parameters. To tell which, "
            "sample again from other `initvals`."
        )
    watched = {name: x for name, x in watched.items() if name not in integers}
    frozen = {
        chain: [n for n, x in watched.items() if screens.is_constant(x, chain, review.length)]
        for chain in review.chains
    }
    if chains := [chain for chain, names in frozen.items() if names]:
        names = dict.fromkeys(repr(name) for names in frozen.values() for name in names)
        yield (
            f"{_subject(chains)} frozen: the draws of {listed(names)} have stopped changing, "
            "and do not describe the posterior. If a flat prior lets them run off to huge "
            "values, make it proper. Otherwise pass `initvals` near plausible values, or "
            "rescale the data and priors so that the parameters are of order 1."
        )


def _low_chains(review: Review) -> Iterator[str]:
    lp = {c: float(np.median(review.stats["lp"][c, : review.length])) for c in review.chains}
    best = max(lp, key=lp.__getitem__)
    if not all(np.isfinite(x[best, review.length - 1]).all() for x in review.parameters.values()):
        return  # The highest chain has run off to infinity, and is no example to the others.
    if low := [c for c in lp if lp[c] < lp[best] - decisive_gap(review.joint.ndim)]:
        yield (
            f"{_subject(low)} stuck far below chain {best}, at a log-density of "
            f"{listed(f'{lp[chain]:.6g}' for chain in low)} against {lp[best]:.6g}, which "
            "distorts every summary of the trace. Raise tune, or pass `initvals` from "
            f"chain {best}."
        )


def _high_rhat(review: Review) -> Iterator[str]:
    if review.length < _FEWEST_FOR_RHAT:
        return
    worst = {name: _rhat(review, name, review.chains) for name in review.posterior}
    high = sorted((n for n in worst if worst[n] > _HIGH_RHAT), key=lambda n: -worst[n])
    if not high:
        yield from _slow_mixing(review, worst)
        return
    if worst[high[0]] > _SEPARATE_MODES_RHAT and all(
        _rhat(review, high[0], [chain]) <= _HIGH_RHAT
        and not screens.is_constant(review.posterior[high[0]], chain, review.length)
        for chain in review.chains
    ):
        remedy = (
            "Each has settled, but in its own place, so more draws are unlikely to help. Look "
            "in a trace plot for several modes, and rule out those that a symmetry causes."
        )
    else:
        remedy = (
            "Raise tune and draws, and look in a trace plot for several modes or a parameter "
            "that the data do not identify."
        )
    found = listed(f"{name!r} ({worst[name]:.3g})" for name in high)
    yield (
        f"R-hat is above {_HIGH_RHAT} for {found}: the chains have not converged to one "
        f"distribution. {remedy}"
    )


def _slow_mixing(review: Review, rhats: dict[str, float]) -> Iterator[str]:
    """Chains that split their steps may cross a funnel slowly and never diverge."""
    slow = [name for name in review.joint.parameters if rhats.get(name, 1) > _SLOW_RHAT]
    if slow and review.length >= _FEWEST_FOR_SLOW:
        found = listed(
            f"{name!r} ({rhats[name]:.3g})" for name in sorted(slow, key=lambda n: -rhats[n])
        )
        yield (
            f"R-hat is above {_SLOW_RHAT} for {found}, so the chains mix slowly and hold few "
            "effective draws. Raise draws or target_accept, and check the ESS with arviz.summary."
        )


def _rhat(review: Review, name: str, chains: list[int]) -> float:
    rhat = screens.split_rhat(review.posterior[name], chains, review.length)
    return float(np.fmax.reduce(rhat, axis=None, initial=1.0))


def _subject(chains: list[int]) -> str:
    if len(chains) == 1:
        return f"Chain {chains[0]} is"
    return f"Chains {', '.join(map(str, chains))} are"
