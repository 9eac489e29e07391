"""Warnings that are particular to NUTS: divergences, and trees that reach the maximum depth."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorlib.sampling import screens
from tensorlib.sampling.nuts import faults
from tensorlib.sampling.review import Review, listed
from tensorlib.sampling.settings import Settings
from tensorlib.sampling.target import Target

__all__ = ["divergences", "saturated_trees"]

_SATURATED_SHARE = 0.01  # A rarer cut costs too little to be worth a warning.
_SLOW_JUMP = 1.0  # a correlation of one half between successive draws
# Divergences are said to concentrate in a tail only if it is this small and this far from chance.
_TAIL_SHARE, _TAIL_CHANCE = 0.25, 0.05
_FURTHER_CHANCE = 0.001  # Once one tail explains them, a second needs more evidence.
_EPISODE_DRAWS = 20  # Divergences this close together probably come from one visit to a region.


def divergences(review: Review, target: Target, settings: Settings) -> Iterator[str]:
    """A warning that says where transitions diverged and what may help, if any did."""
    if not (count := review.counts["diverging"]):
        return
    tails = _divergent_tails(review)
    bounded = faults.parameters_near_a_bound(target.density, review.states)
    sentences = [
        f"{count} of {review.transitions} transitions diverged, so the draws may be biased."
    ]
    if tails:
        places = listed(_describe_tail(name, tail) for name, tail in tails.items())
        sentences.append(f"They concentrate in {places}.")
    if bounded:
        sentences.append(
            f"The log-density is not finite a short way off in {listed(map(repr, bounded))}. "
            "If that is a bound, declare it in the prior or its transform, since no step size "
            "avoids it; if it is an overflow, tighten the prior."
        )
    elif not tails:
        sentences.append("No variable in the trace stands out among them.")
    sentences.append(
        f"{'Otherwise raise' if bounded else 'Raise'} target_accept "
        f"(now {settings.target_accept}) towards 1."
    )
    hierarchy = _hierarchy_at_fault(review, [*tails, *bounded])
    if hierarchy and not target.is_reparameterized:
        parents = dict.fromkeys(name for names in hierarchy.values() for name in names)
        sentences.append(
            f"The prior of {listed(map(repr, hierarchy))} depends on "
            f"{listed(map(repr, parents))}: where that sets a scale, write the effect "
            "non-centred, as mean + scale * z with a standard normal z."
        )
    elif not bounded:
        sentences.append("If they remain, look for a prior that allows extreme values.")
    yield " ".join(sentences)


def _hierarchy_at_fault(review: Review, suspects: list[str]) -> dict[str, list[str]]:
    """The priors that depend on one of `suspects` or, if there is none, on any parameter."""
    return {
        child: at_fault
        for child, parents in faults.hierarchy(review.joint).items()
        if (at_fault := [name for name in parents if name in suspects or not suspects])
    }


def _divergent_tails(review: Review) -> dict[str, screens.Concentration]:
    """The parameters in whose tails the divergences gather, the clearest first."""
    marked = []
    for chain in review.chains:
        draws = np.flatnonzero(review.stats["diverging"][chain, : review.length])
        # A chain that sticks diverges many times in one place, which is one piece of evidence.
        firsts = draws[np.diff(draws, prepend=-_EPISODE_DRAWS) >= _EPISODE_DRAWS]
        distinct = np.unique(review.stats["lp"][chain, : review.length][firsts], return_index=True)[
            1
        ]
        marked += [(chain, draw) for draw in firsts[distinct].tolist()]
    tails = {
        name: screens.concentration(array, review.chains, review.length, marked)
        for name, array in (review.parameters.items() if marked else ())
    }
    found: dict[str, screens.Concentration] = {}
    for name, tail in sorted(tails.items(), key=lambda item: item[1].chance):
        most = _FURTHER_CHANCE if found else _TAIL_CHANCE
        if tail.share < _TAIL_SHARE and tail.chance * len(tails) < most:
            found[name] = tail
    return found


def saturated_trees(review: Review, settings: Settings) -> Iterator[str]:
    """A warning if many trajectories were cut off at `max_treedepth`."""
    count = review.counts["reached_max_treedepth"]
    if count <= _SATURATED_SHARE * review.transitions:
        return
    jumps = {
        name: screens.relative_jump(array, review.chains, review.length)
        for name, array in (review.parameters.items() if review.length > 1 else ())
    }
    slow = [repr(n) for n in sorted(jumps, key=jumps.__getitem__) if jumps[n] < _SLOW_JUMP]
    yield (
        f"{count} of {review.transitions} transitions stopped at the maximum tree depth, so the "
        f"chains explore slowly{f', above all in {listed(slow)}' if slow else ''}. Raise "
        f"max_treedepth (now {settings.max_treedepth}) or tune, "
        + ('use metric="auto" for correlations, ' if settings.metric == "diagonal" else "")
        + "or give weakly identified parameters tighter priors."
    )


def _describe_tail(name: str, tail: screens.Concentration) -> str:
    element = str(list(tail.element)) if tail.element else ""
    return (
        f"{name!r}{element} (half are {'below' if tail.is_below else 'above'} {tail.value:.3g}, "
        f"against {100 * tail.share:.2g}% of all draws)"
    )
