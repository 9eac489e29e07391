"""Window adaptation: a wrapper round NUTS that learns its metric and step size in warm-up."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tensorlib.sampling.kernel import Cursor, Kernel, Transitions
from tensorlib.sampling.nuts.kernel import Nuts
from tensorlib.sampling.nuts.repeated import repeated_steps, repeats_for
from tensorlib.sampling.nuts.restart import (
    Standing,
    looks_stuck,
    restart_if_far_below,
    restart_if_stuck,
)
from tensorlib.sampling.nuts.state import MAX_HALVINGS, NutsState, TreeLimits
from tensorlib.sampling.nuts.warmup import Learned, Warmup
from tensorlib.sampling.review import Review
from tensorlib.sampling.settings import Settings
from tensorlib.sampling.starts import find_start
from tensorlib.sampling.target import Target

__all__ = ["WindowAdaptation", "adaptive_nuts", "warmup_for"]

# For a unit of `Density.work`, between a new processor's 0.06 and an old, busy one's 0.3.
_NANOSECONDS_PER_ELEMENT = 0.2
# About the square root of the longest history, which makes the two kinds of copying cost alike.
_MOST_RECENT = 24


class AdaptationState(NamedTuple):
    """The state of NUTS, and the (positions, gradients) of the warm-up draws still in use.

    The latest of those wait in `recent`, so that adding a draw does not copy the whole `history`.
    A chain that `is_resting` has nothing more to learn until the last window, and takes few steps.
    After warm-up, a draw takes as many transitions as `repeats` says. `standing` is the chain's at
    the meeting, and `best` that of the chain with the most mass there.
    """

    inner: NutsState
    history: np.ndarray
    recent: np.ndarray
    repeats: int = 1
    is_resting: bool = False
    standing: Standing = Standing()
    best: Standing = Standing()

    @property
    def position(self) -> np.ndarray:
        return self.inner.position

    @property
    def logp(self) -> float:
        return self.inner.logp


def warmup_for(target: Target, settings: Settings, learned: Learned | None = None) -> Warmup:
    """The schedule that suits a target's size and cost."""
    cost = _NANOSECONDS_PER_ELEMENT * target.density.work
    return Warmup(settings, target.density.ndim, cost, learned, target.sweep)


def adaptive_nuts(
    target: Target, settings: Settings, learned: Learned | None = None
) -> WindowAdaptation:
    """The kernel of `sample`. It learns a metric, unless that has been `learned` already."""
    warmup = warmup_for(target, settings, learned)
    return WindowAdaptation(Nuts(target, settings, warmup.max_rank), warmup)


class WindowAdaptation(Kernel):
    """Runs `inner`, and tunes it at the stops of the schedule `warmup`."""

    def __init__(self, inner: Nuts, warmup: Warmup) -> None:
        super().__init__(inner.target, inner.settings)
        self.info, self.shown_counts = inner.info, inner.shown_counts
        self._inner, self._warmup = inner, warmup
        self.meeting = min(warmup.restart_checks, default=0)

    @property
    def name(self) -> str:
        """That of the inner kernel."""
        return self._inner.name

    def init(self, position: np.ndarray) -> AdaptationState:
        """The state at the start of warm-up."""
        inner = self._inner.init(position)
        log_step = inner.step.log_step
        if learned := self._warmup.learned:
            inner = inner._replace(metric=learned.metric, tuning=learned.tuning)
            log_step = -0.25 * math.log(position.size)  # About the best on a normal posterior.
        step = self._warmup.step_search(log_step, iteration=0)
        no_draws = np.empty((2, 0, position.size))
        return AdaptationState(inner._replace(step=step), no_draws, no_draws)

    def moved(self, state: AdaptationState, position: np.ndarray) -> AdaptationState:
        """`state` at another position, with all that it has learned."""
        return state._replace(inner=self._inner.moved(state.inner, position))

    def steps(
        self, state: AdaptationState, cursor: Cursor, count: int, stop: np.ndarray
    ) -> Transitions:
        """Make up to `count` transitions, but none past the schedule's next stop."""
        if state.repeats > 1 and cursor.iteration >= self.settings.tune:
            made = repeated_steps(self._inner, state.repeats, state.inner, cursor, count, stop)
            return made._replace(state=state._replace(inner=made.state))
        origin = state
        if cursor.iteration in self._warmup.restart_checks:
            origin = self._restarted(state, cursor, stop)
            if stop[0]:  # The comparison may be unfinished; a resumed run repeats it.
                return self.no_transitions(state)
        advance = self._resting_steps if origin.is_resting else self._adapting_steps
        made = advance(origin, cursor, count, stop)
        return made if len(made.info) else self.no_transitions(state)

    def meet(self, state: AdaptationState, everyone: Sequence[AdaptationState]) -> AdaptationState:
        """`state`, knowing the best standing of any chain."""
        known = [each.standing for each in everyone if not math.isnan(each.standing.mass)]
        return state._replace(best=max(known, key=lambda each: each.mass, default=Standing()))

    def _restarted(
        self, state: AdaptationState, cursor: Cursor, stop: np.ndarray
    ) -> AdaptationState:
        """`state`, or a rival's if it is stuck or in a minor mode."""
        rival, found = functools.partial(self._warm_up_rival, cursor.chain, stop), state
        if cursor.iteration == self.meeting:
            found = restart_if_far_below(state, state.best, cursor, rival)
        if not found.is_resting:
            found = restart_if_stuck(found, cursor, self._looks_stuck, rival)
        return found._replace(standing=state.standing)

    def _adapting_steps(
        self, state: AdaptationState, cursor: Cursor, count: int, stop: np.ndarray
    ) -> Transitions:
        warmup, first = self._warmup, cursor.iteration
        count = min(count, warmup.next_stop(first) - first)
        made = self._inner.steps(state.inner, cursor, count, stop, warmup.limits(first))
        state, end = state._replace(inner=made.state), first + len(made.info)
        if first < self.settings.tune:
            state = self._remember(state, made, first)
            if end == warmup.next_stop(first):
                state = self._adapted(state, end)
        return made._replace(state=state)

    def _adapted(self, state: AdaptationState, iteration: int) -> AdaptationState:
        inner = self._warmup.adapt(state.inner, state.history, iteration)
        if iteration >= self.settings.tune:
            return state._replace(inner=inner)
        if iteration == self.meeting:
            state = state._replace(standing=Standing.of(inner))
        state = state._replace(repeats=repeats_for(self.target, state.history[0]))
        if not self._warmup.has_learned_all(state.inner, inner, state.history, iteration):
            return state._replace(inner=inner)
        fixed = inner._replace(step=inner.step._replace(gain=0.0))
        return state._replace(inner=fixed, history=state.recent, is_resting=True)

    def _resting_steps(
        self, state: AdaptationState, cursor: Cursor, count: int, stop: np.ndarray
    ) -> Transitions:
        """Transitions of one fixed step, up to the window that tunes that alone."""
        end = self._warmup.last_window
        limits = TreeLimits(1, MAX_HALVINGS)
        made = self._inner.steps(
            state.inner, cursor, min(count, end - cursor.iteration), stop, limits
        )
        inner, is_resting = made.state, cursor.iteration + len(made.info) < end
        if not is_resting:
            search = self._warmup.step_search(inner.step.log_step, end)
            inner = inner._replace(step=search, splits=0)
        return made._replace(state=state._replace(inner=inner, is_resting=is_resting))

    def _remember(self, state: AdaptationState, made: Transitions, first: int) -> AdaptationState:
        """`state` with those draws of `made` that the next stop will find in `history`."""
        (rows, spacing), stop = self._warmup.history(first), self._warmup.next_stop(first)
        if not rows:
            no_draws = np.empty((2, 0, state.position.size))
            return state._replace(history=no_draws, recent=no_draws)
        assert made.gradients is not None
        kept = slice((stop - first - 1) % spacing, None, spacing)
        recent = np.concatenate(
            [state.recent, (made.positions[kept], made.gradients[kept])], axis=1
        )
        if recent.shape[1] < _MOST_RECENT and first + len(made.info) < stop:
            return state._replace(recent=recent)
        surplus = max(0, state.history.shape[1] + recent.shape[1] - rows)
        history = np.concatenate([state.history[:, surplus:], recent[:, -rows:]], axis=1)
        return state._replace(history=history, recent=recent[:, :0].copy())

    def _looks_stuck(self, state: AdaptationState) -> bool:
        return looks_stuck(self.target.density, state.history, state.logp)

    def _warm_up_rival(self, chain: int, stop: np.ndarray, key: int) -> AdaptationState | None:
        """A fresh chain after a short warm-up, or None if it cannot start or is stopped."""
        try:
            centre = self.target.centre(None, exact=False)
        except ValueError:  # The model has no valid start but the user's `initvals`.
            return None
        density, is_fixed = self.target.density, self.target.is_integer
        if not (start := find_start(density, centre, key, prefer_centre=False, is_fixed=is_fixed)):
            return None
        state, cursor = self.init(start.position), Cursor(chain, key, 0)
        while (left := self._warmup.rival_length - cursor.iteration) > 0 and not stop[0]:
            made = self._adapting_steps(state, cursor, left, stop)
            state, cursor = made.state, cursor.after(len(made.info))
        return None if stop[0] else state

    def readings(self, state: AdaptationState, info: np.ndarray) -> dict[str, float]:
        """Those of the inner kernel."""
        return self._inner.readings(state.inner, info)

    def advice(self, review: Review) -> Iterable[str]:
        """That of the inner kernel."""
        states = [state.inner for state in review.states]
        return self._inner.advice(dataclasses.replace(review, states=states))
