"""Warnings after a run. These are quick screens; ArviZ has the full diagnostics."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tensorlib.model.model import as_joint
from tensorlib.sampling import faults, screens
from tensorlib.sampling.draws import Draws
from tensorlib.sampling.restart import decisive_gap

__all__ = ["SamplingWarning", "advice", "listed"]

_HIGH_RHAT = 1.05
_SEPARATE_MODES_RHAT = 1.5
_FEWEST_FOR_RHAT = 20
_FEWEST_FOR_FROZEN = 10  # A healthy chain may stay put for a few draws.
_SATURATED_SHARE = 0.01
_SLOW_JUMP = 1.0  # a correlation of one half between successive draws
# Divergences are said to concentrate in a tail only if it is this small and this far from chance.
_TAIL_SHARE, _TAIL_CHANCE = 0.25, 0.05
_EPISODE_DRAWS = 20
_MOST_LISTED = 5


class SamplingWarning(UserWarning):
    """A trace is incomplete, or there is reason to doubt its draws."""


def advice(draws: Draws, chains: list[int], length: int) -> Iterator[str]:
    """One message for each kind of trouble in the first `length` draws of `chains`."""
    review = _Review(draws, chains, length)
    yield from review.infinite_draws()
    yield from review.frozen_chains()
    yield from review.low_chains()
    yield from review.divergences()
    yield from review.saturated_trees()
    yield from review.high_rhat()


def listed(items: Iterable[str]) -> str:
    """The first few of `items`, for a message."""
    items = list(items)
    rest = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")


class _Review:
    """The draws of a finished run, with a method for each kind of trouble."""

    def __init__(self, draws: Draws, chains: list[int], length: int) -> None:
        self._chains, self._length, self._settings = chains, length, draws.job.settings
        self._density, self._joint = draws.job.density, as_joint(draws.job.density)
        self._ends = [draws.chains[index] for index in chains]
        self._transitions = sum(end.state.iteration - self._settings.tune for end in self._ends)
        self._stats = draws.arrays["sample_stats"]
        self._posterior: dict[str, Any] = draws.arrays["posterior"]
        self._parameters = {
            name: self._posterior[name]
            for name, parameter in self._joint.parameters.items()
            if name in self._posterior and parameter.size
        }

    def infinite_draws(self) -> Iterator[str]:
        counts = {
            name: count
            for name, array in self._posterior.items()
            if (count := screens.count_not_finite(array, self._chains, self._length))
        }
        if not counts:
            return
        total = len(self._chains) * self._length
        found = listed(f"{name!r} ({count} of {total})" for name, count in counts.items())
        if parameters := [repr(name) for name in counts if name in self._parameters]:
            remedy = (
                "The posterior is improper, or too wide for floating point: give "
                f"{listed(parameters)} a proper prior on a plausible scale."
            )
        else:
            remedy = "Look in the tracked formula for an overflow, or an argument out of range."
        yield f"Some draws are infinite or NaN in {found}. {remedy}"

    def frozen_chains(self) -> Iterator[str]:
        if self._length < _FEWEST_FOR_FROZEN:
            return
        watched = self._parameters or {"lp": self._stats["lp"]}
        frozen = {
            chain: [n for n, x in watched.items() if screens.is_constant(x, chain, self._length)]
            for chain in self._chains
        }
        if chains := [chain for chain, names in frozen.items() if names]:
            names = dict.fromkeys(repr(name) for names in frozen.values() for name in names)
            yield (
                f"{_subject(chains)} frozen: the draws of {listed(names)} have stopped changing, "
                "and do not describe the posterior. If a flat prior lets them run off to huge "
                "values, make it proper. Otherwise pass `initvals` near plausible values, or "
                "rescale the data and priors so that the parameters are of order 1."
            )

    def low_chains(self) -> Iterator[str]:
        lp = {c: float(np.median(self._stats["lp"][c, : self._length])) for c in self._chains}
        best = max(lp, key=lp.__getitem__)
        if not all(np.isfinite(x[best, self._length - 1]).all() for x in self._parameters.values()):
            return  # The highest chain has run off to infinity, and is no example to the others.
        if low := [c for c in lp if lp[c] < lp[best] - decisive_gap(self._joint.ndim)]:
            yield (
                f"{_subject(low)} stuck far below chain {best}, at a log-density of "
                f"{listed(f'{lp[chain]:.6g}' for chain in low)} against {lp[best]:.6g}, which "
                "distorts every summary of the trace. Raise tune, or pass `initvals` from "
                f"chain {best}."
            )

    def divergences(self) -> Iterator[str]:
        if not (count := sum(end.divergences for end in self._ends)):
            return
        tails = self._divergent_tails()
        bounded = faults.parameters_near_a_bound(self._density, [end.state for end in self._ends])
        sentences = [
            f"{count} of {self._transitions} transitions diverged, so the draws may be biased."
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
            f"(now {self._settings.target_accept}) towards 1."
        )
        if hierarchy := self._hierarchy_at_fault([*tails, *bounded]):
            parents = dict.fromkeys(name for names in hierarchy.values() for name in names)
            sentences.append(
                f"The prior of {listed(map(repr, hierarchy))} depends on "
                f"{listed(map(repr, parents))}: where that sets a scale, write the effect "
                "non-centred, as mean + scale * z with a standard normal z."
            )
        elif not bounded:
            sentences.append("If they remain, look for a prior that allows extreme values.")
        yield " ".join(sentences)

    def _hierarchy_at_fault(self, suspects: list[str]) -> dict[str, list[str]]:
        """The priors that depend on one of `suspects` or, if there is none, on any parameter."""
        return {
            child: at_fault
            for child, parents in faults.hierarchy(self._joint).items()
            if (at_fault := [name for name in parents if name in suspects or not suspects])
        }

    def _divergent_tails(self) -> dict[str, screens.Concentration]:
        """The parameters in whose tails the divergences gather, the clearest first."""
        marked = []
        for chain in self._chains:
            draws = np.flatnonzero(self._stats["diverging"][chain, : self._length])
            # A chain that sticks diverges many times in one place, which is one piece of evidence.
            firsts = draws[np.diff(draws // _EPISODE_DRAWS, prepend=-1) > 0]
            distinct = np.unique(
                self._stats["lp"][chain, : self._length][firsts], return_index=True
            )[1]
            marked += [(chain, draw) for draw in firsts[distinct].tolist()]
        tails = {
            name: screens.concentration(array, self._chains, self._length, marked)
            for name, array in (self._parameters.items() if marked else ())
        }
        return {
            name: tail
            for name, tail in sorted(tails.items(), key=lambda item: item[1].chance)
            if tail.share < _TAIL_SHARE and tail.chance * len(tails) < _TAIL_CHANCE
        }

    def saturated_trees(self) -> Iterator[str]:
        count, settings = sum(end.saturated_trees for end in self._ends), self._settings
        if count <= _SATURATED_SHARE * self._transitions:
            return
        jumps = {
            name: screens.relative_jump(array, self._chains, self._length)
            for name, array in (self._parameters.items() if self._length > 1 else ())
        }
        slow = [repr(n) for n in sorted(jumps, key=jumps.__getitem__) if jumps[n] < _SLOW_JUMP]
        yield (
            f"{count} of {self._transitions} transitions stopped at the maximum tree depth, so the "
            f"chains explore slowly{f', above all in {listed(slow)}' if slow else ''}. Raise "
            f"max_treedepth (now {settings.max_treedepth}) or tune, "
            + ('use metric="auto" for correlations, ' if settings.metric == "diagonal" else "")
            + "or give weakly identified parameters tighter priors."
        )

    def high_rhat(self) -> Iterator[str]:
        if self._length < _FEWEST_FOR_RHAT:
            return
        worst = {name: self._rhat(name, self._chains) for name in self._posterior}
        high = sorted((n for n in worst if worst[n] > _HIGH_RHAT), key=lambda n: -worst[n])
        if not high:
            return
        if worst[high[0]] > _SEPARATE_MODES_RHAT and all(
            self._rhat(high[0], [chain]) <= _HIGH_RHAT
            and not screens.is_constant(self._posterior[high[0]], chain, self._length)
            for chain in self._chains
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

    def _rhat(self, name: str, chains: list[int]) -> float:
        rhat = screens.split_rhat(self._posterior[name], chains, self._length)
        return float(np.fmax.reduce(rhat, axis=None, initial=1.0))


def _subject(chains: list[int]) -> str:
    if len(chains) == 1:
        return f"Chain {chains[0]} is"
    return f"Chains {', '.join(map(str, chains))} are"


def _describe_tail(name: str, tail: screens.Concentration) -> str:
    element = str(list(tail.element)) if tail.element else ""
    return (
        f"{name!r}{element} (half are {'below' if tail.is_below else 'above'} {tail.value:.3g}, "
        f"against {100 * tail.share:.2g}% of all draws)"
    )
