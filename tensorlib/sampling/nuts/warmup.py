"""The warm-up schedule: when the metric is estimated, from which draws, and at what rank.

Nothing here reads a clock, so a seed gives the same choices on a busy machine as on an idle one.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tensorlib.sampling.nuts.metric import (
    DRAWS_FOR_EACH,
    Metric,
    diagonal_metric,
    lag_correlations,
    low_rank_metric,
    truncate,
    widen_slowest,
    with_dense_block,
)
from tensorlib.sampling.nuts.state import MAX_HALVINGS, NutsState, TreeLimits
from tensorlib.sampling.nuts.stepsize import StepSize
from tensorlib.sampling.settings import Settings

if TYPE_CHECKING:
    from tensorlib.sampling.sweep.compiled import Sweep

__all__ = ["Learned", "Warmup"]

# With gradients, a few draws already give each scale, and a better metric makes the next window
# cheaper. So windows start shorter and grow more slowly than Stan's.
_FIRST_WINDOW, _WINDOW_GROWTH = 10, 1.5
_FORGOTTEN_SHARE = 0.4  # of the draws so far, which an estimate ignores as burn-in
_STEP_ONLY_SHARE = 0.15  # of warm-up, at its end, when the metric is final
# Until then, long trajectories under a poor metric teach less than they cost.
_EARLY_ITERATIONS, _EARLY_DEPTH = 50, 6
# Hoffman and Gelman's gain finds the scale of the step quickly, but its swings waste gradients
# on tiny steps and bias the average downwards, so a gentler one takes over.
_ROUGH_GAIN, _FINE_GAIN, _ROUGH_ITERATIONS = 20.0, 8.0, 100
# The bounds on how many directions are searched: the fewest cost next to nothing, and beyond the
# most, the search takes longer than a window's draws.
_AUTO_RANKS = (24, 256)
# A dense block may miss what slows a chain most, as on a map. So it is tried only where the fewest
# directions add less than this share to a step.
_BLOCK_SHARE = 0.03
# A chain is checked for being stuck once a healthy one has had time to arrive, and while enough of
# warm-up is left to adapt after a restart.
_RESTART_SHARES, _EARLIEST_RESTART = (0.2, 0.6), 30
_LONGEST_RIVAL = 150  # Enough to reach the bulk, and a small part of the usual warm-up.
# The draws that an estimate uses have at most this many elements, which bounds a checkpoint. Larger
# models keep evenly spaced draws, but never fewer than give each scale to within a few percent.
_HISTORY_ELEMENTS, _FEWEST_ROWS = 2**21, 100
# Where the curvature varies, the step that suits the bulk is unstable elsewhere. Once the first
# share of transitions split a step, which the search's own swings do not cause, the target
# acceptance rate rises until about the second share do.
_RAISING_SHARE, _SPLIT_SHARE = 0.08, 0.03
# A target below the default is the user's choice of long steps, and stays. Above the highest,
# shorter steps cost more gradients and gave no more effective draws.
_RAISED_TARGETS = (0.8, 0.95)
_FEWEST_FOR_SHARE = 50  # In a shorter window, the share of splits is mostly noise.
# A chain may rest only after its estimates have had a few hundred draws, and only if a leapfrog
# step takes so many nanoseconds that the rest of the windows would take a tenth of a second.
_EARLIEST_REST, _CHEAPEST_REST = 250, 5000
# Chance moves the worst of thousands of scales by about this factor from one estimate to the next.
_STEADY_FACTOR = 1.5
_MIXING_CORRELATION = 0.85  # It leaves each coordinate about twenty effective draws so far.


class Learned(NamedTuple):
    """The metric of NUTS, and the tuning of any sweep."""

    metric: Metric
    tuning: np.ndarray


class Warmup:
    """The schedule for one run. `gradient_cost` is a rough guess in nanoseconds.

    If the metric has been `learned` already, only the step size is tuned.

    Attributes:
        last_window: The iteration from which only the step size is tuned.
        restart_checks: The iterations at which a stuck chain may be restarted.
        rival_length: The iterations that a fresh chain runs before it is compared with a stuck one.
    """

    def __init__(
        self,
        settings: Settings,
        ndim: int,
        gradient_cost: float,
        learned: Learned | None = None,
        sweep: Sweep | None = None,
    ) -> None:
        self._settings, self.learned, self._sweep = settings, learned, sweep
        # Nanoseconds for a leapfrog step under a diagonal metric, and for each further direction.
        self._step_cost = 150 + 3 * ndim + gradient_cost
        self._direction_cost = 4 + 0.3 * ndim
        self._most_rows = int(np.clip(_HISTORY_ELEMENTS // ndim, _FEWEST_ROWS, max(2000, 4 * ndim)))
        # The search itself costs about as much as using all the directions that it considers.
        affordable = int(np.clip(self._step_cost / self._direction_cost, *_AUTO_RANKS))
        ranks = {"diagonal": 0, "auto": affordable, "low_rank": _AUTO_RANKS[1], "dense": ndim}
        self.max_rank = min(ranks[settings.metric], ndim)

        self._stops = [settings.tune, settings.iterations]
        stop = settings.tune * (1 - _STEP_ONLY_SHARE)
        while stop >= _FIRST_WINDOW and learned is None:
            self._stops.insert(0, int(stop))
            stop /= _WINDOW_GROWTH

        self.last_window = self._last_stop(settings.tune - 1)

        earliest, latest = (share * settings.tune for share in _RESTART_SHARES)
        earliest = max(earliest, _EARLIEST_RESTART)
        self.restart_checks = [stop for stop in self._stops if earliest <= stop <= latest]
        short = [stop for stop in self._stops if stop <= min(_LONGEST_RIVAL, latest)]
        self.rival_length = max(short, default=0)

    def next_stop(self, iteration: int) -> int:
        """The next iteration at which `adapt` is due, or the end of the chain."""
        return next(stop for stop in self._stops if stop > iteration)

    def limits(self, iteration: int) -> TreeLimits:
        """How much work a trajectory is worth from here to the next stop.

        Steps are split only once the step size has settled: until then, many are far too long.
        """
        stop, depth = self.next_stop(iteration), self._settings.max_treedepth
        if stop <= _EARLY_ITERATIONS and stop < self._settings.tune:
            depth = min(depth, _EARLY_DEPTH)
        is_settled = self._last_stop(iteration) >= min(_ROUGH_ITERATIONS, self._settings.tune)
        return TreeLimits(depth, MAX_HALVINGS if is_settled else 0)

    def _last_stop(self, iteration: int) -> int:
        return max((stop for stop in self._stops if stop <= iteration), default=0)

    def history(self, iteration: int) -> tuple[int, int]:
        """How many draws the estimate at the next stop uses, and how far apart they are."""
        if (stop := self.next_stop(iteration)) >= self._settings.tune:
            return 0, 1
        span = stop - int(_FORGOTTEN_SHARE * stop)
        spacing = math.ceil(span / self._most_rows)
        return span // spacing, spacing

    def adapt(self, state: NutsState, history: np.ndarray, iteration: int) -> NutsState:
        """`state` at a stop, with a new metric and step. `history` is (positions, gradients)."""
        step = self.step_search(state.step.log_average, iteration)
        if iteration >= self._settings.tune:
            return state._replace(step=step._replace(target=state.step.target), splits=0)
        step = step._replace(target=self._next_target(state, iteration))
        metric, tuning = self.estimate(history[0], history[1], state.metric)
        return state._replace(step=step, metric=metric, tuning=tuning, splits=0)

    def has_learned_all(
        self, before: NutsState, after: NutsState, history: np.ndarray, iteration: int
    ) -> bool:
        """Whether `adapt` changed so little, in a chain that mixes, that more windows add nothing.

        A metric with directions always gains from more draws, as do a raised target and a sweep.
        """
        if iteration < _EARLIEST_REST or self._step_cost < _CHEAPEST_REST:
            return False
        if self._sweep or self.next_stop(iteration) >= self._settings.tune:
            return False
        is_plain = before.metric.rank == after.metric.rank == 0
        is_plain &= after.step.target == self._settings.target_accept
        change = abs(np.log(after.metric.scale / before.metric.scale)).max()
        is_steady = is_plain and change < math.log(_STEADY_FACTOR)
        return is_steady and lag_correlations(history[0]).max() < _MIXING_CORRELATION

    def _next_target(self, state: NutsState, iteration: int) -> float:
        """The acceptance rate to seek, given how many transitions of the last window split."""
        least, length = self._settings.target_accept, iteration - self._last_stop(iteration - 1)
        if not _RAISED_TARGETS[0] <= least < _RAISED_TARGETS[1] or length < _FEWEST_FOR_SHARE:
            return least
        share = max(state.splits, 1) / length
        if state.step.target == least and share < _RAISING_SHARE:
            return least
        # The share of splits grows about as the square of the rejection rate.
        rejection = (1 - state.step.target) * math.sqrt(_SPLIT_SHARE / share)
        return float(np.clip(1 - rejection, least, _RAISED_TARGETS[1]))

    def estimate(self, positions: np.ndarray, gradients: np.ndarray, previous: Metric) -> Learned:
        """The metric and the tuning that some draws and their gradients call for."""
        if not (sweep := self._sweep):
            return Learned(self._widened(positions, gradients, previous), np.empty(0))
        moves = ~sweep.is_held
        metric = self._widened(positions[:, moves], gradients[:, moves], previous.on(moves))
        return Learned(metric.padded(moves), sweep.tuning(positions))

    def _widened(self, positions: np.ndarray, gradients: np.ndarray, previous: Metric) -> Metric:
        return widen_slowest(self._fitted(positions, gradients, previous), positions, gradients)

    def _fitted(self, positions: np.ndarray, gradients: np.ndarray, previous: Metric) -> Metric:
        metric = diagonal_metric(positions, gradients, previous)
        if self._settings.metric != "auto":
            return low_rank_metric(positions, gradients, metric, self.max_rank)
        # The search is cheap while few directions pay, and widens when many do.
        rank = min(_AUTO_RANKS[0] + 3 * previous.rank // 2, self.max_rank)
        metric = low_rank_metric(positions, gradients, metric, rank)
        (count, ndim), costs = positions.shape, (self._step_cost, self._direction_cost)
        metric = truncate(metric, count / ndim, *costs)
        is_cheap = _AUTO_RANKS[0] * self._direction_cost < _BLOCK_SHARE * self._step_cost
        if count > 2 * ndim or not is_cheap:
            return metric
        if fuller := with_dense_block(positions, gradients, metric):
            fuller = truncate(fuller.first(self.max_rank), DRAWS_FOR_EACH, *costs)
            return fuller if fuller.rank > metric.rank else metric
        return metric

    def step_search(self, log_step: float, iteration: int) -> StepSize:
        """A fresh search for the step size, from `log_step`, with the gain due at `iteration`."""
        if iteration >= self._settings.tune:
            gain = 0.0
        else:
            is_rough = iteration < _ROUGH_ITERATIONS and self.learned is None
            gain = _ROUGH_GAIN if is_rough else _FINE_GAIN
        return StepSize.starting_at(log_step, gain, self._settings.target_accept)
