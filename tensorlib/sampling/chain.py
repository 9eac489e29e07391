"""One chain: where it starts, and the unit of work that takes it a little further."""

from __future__ import annotations

import functools
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensorlib.sampling.kernel import STATS, Kernel, State, Transitions
from tensorlib.sampling.metric import initial_metric
from tensorlib.sampling.native import NativeKernel
from tensorlib.sampling.restart import restart_if_stuck
from tensorlib.sampling.settings import Settings
from tensorlib.sampling.starts import Start, find_start, initial_point
from tensorlib.sampling.trace import build_dataset
from tensorlib.sampling.warmup import Warmup

if TYPE_CHECKING:
    import xarray

    from tensorlib.model.density import Density

__all__ = ["Chain", "Groups", "Job", "Segment"]

Groups = dict[str, dict[str, Any]]

_SEGMENT_BYTES = 2**25
# On the low side, which errs towards the diagonal metric.
_NANOSECONDS_PER_ELEMENT = 0.2


@dataclass(frozen=True)
class Chain:
    """A chain between segments. It can be pickled, and goes on as if it had never paused."""

    state: State
    history: np.ndarray  # (positions, gradients) of recent warm-up draws
    divergences: int = 0
    saturated_trees: int = 0
    seconds_per_draw: float = np.inf


class Segment(NamedTuple):
    """A chain after some more work, and the draws that this added to the trace, by group.

    `warmup` has the warm-up draws that it made, if the job records those.
    """

    chain: Chain
    groups: Groups
    warmup: Groups | None = None
    gradients_per_draw: float | None = None


class Job:
    """What all the chains of a run share."""

    def __init__(self, density: Density, settings: Settings, record_warmup: bool = False) -> None:
        self.density, self.settings, self._records_warmup = density, settings, record_warmup
        self._warmup = Warmup(settings, density.ndim, _NANOSECONDS_PER_ELEMENT * density.work)

    def start(
        self, index: int, key: int, initvals: Mapping[str, Any] | None, jitter: bool = True
    ) -> Chain:
        """A chain at a point where the density and its gradient are finite."""
        centre = initial_point(self.density, initvals)
        start = find_start(self.density, centre, key, prefer_centre=bool(initvals), jitter=jitter)
        if start is None:
            raise ValueError(
                f"sample: chain {index} found no start with a finite log-density and gradient "
                f"{'near' if jitter else 'at'} the initial point. There:\n"
                f"{self.density.explain(centre)}\n"
                "Correct the model or its data, or pass `initvals`."
            )
        return self._chain_at(start, index, key)

    def _chain_at(self, start: Start, index: int, key: int) -> Chain:
        step, metric = self._warmup.first_step(), initial_metric(start.gradient)
        state = State(index, key, 0, start.position, start.gradient, start.logp, step, metric)
        return Chain(state, np.empty((2, 0, start.position.size)))

    def kernel(self) -> Kernel:
        """The sampler for the density's mode."""
        if self.density.mode != "JAX":
            return NativeKernel(self.density)
        from tensorlib.sampling.jax_kernel import JaxKernel

        return JaxKernel(self.density, self.settings.max_treedepth, self._warmup.max_rank)

    def record(self, positions: np.ndarray, stats: np.ndarray, seeds: Any) -> Groups:
        """What the trace keeps of some draws. `seeds` decide tracked values that are random."""
        groups = self._values_and_stats(positions, stats, seeds)
        if self.settings.log_likelihood:
            groups["log_likelihood"] = self.density.log_likelihood(positions)
        return groups

    def _values_and_stats(self, positions: np.ndarray, stats: np.ndarray, seeds: Any) -> Groups:
        return {
            "posterior": self.density.constrain(positions, self.settings.var_names, seeds=seeds),
            "sample_stats": {name: stats[name] for name in STATS.names or ()},
        }

    def label(self, groups: Groups, chains: list[int]) -> dict[str, xarray.Dataset]:
        """Recorded draws of `chains`, and the model's data, as the groups of a trace."""
        density, settings = self.density, self.settings
        data = {"observed_data": density.observed_data, "constant_data": density.constant_data}
        copies = {group: {k: np.array(v) for k, v in data[group].items()} for group in data}
        coords = {**density.coords, "chain": chains}
        attrs = {"tuning_steps": settings.tune, "thin": settings.thin}
        return {
            group: build_dataset(group, arrays, density.dims, coords, attrs)
            for group, arrays in (groups | copies).items()
            if arrays
        }

    def advance(
        self, kernel: Kernel, chain: Chain, seconds: float, draw_bytes: int, stop: np.ndarray
    ) -> Segment:
        """Work for about `seconds`, or until the chain ends, `stop[0]` is set or buffers fill."""
        settings, now = self.settings, time.perf_counter()
        deadline = now + seconds
        room = max(1, _SEGMENT_BYTES // (draw_bytes + 16 * self.density.ndim))
        positions, stats, warming, steps = [], [], [], []
        while room and now < deadline and chain.state.iteration < settings.iterations:
            first = chain.state.iteration
            # A poor guess at the pace costs little if it is made for a part of the time at once.
            count = 1 + int(min(deadline - now, seconds / 4) / chain.seconds_per_draw)
            count = min(count, room, self._warmup.next_stop(first) - first)
            origin = chain
            if first in self._warmup.restart_checks:
                rival = functools.partial(self._warm_up_rival, kernel, chain.state, stop)
                origin = restart_if_stuck(self.density, chain, rival)
                if stop[0]:  # The comparison may be unfinished; a resumed run repeats it.
                    break
            made = kernel(origin.state, count, self._warmup.max_depth(first), stop)
            if done := len(made.stats):
                pace = max(time.perf_counter() - now, 1e-6) / done
                chain = replace(self._absorb(origin, made), seconds_per_draw=pace)
                steps.append(made.stats["n_steps"])
            if first >= settings.tune:
                kept = slice((settings.tune - first - 1) % settings.thin, None, settings.thin)
                positions.append(made.positions[kept])
                stats.append(made.stats[kept])
            elif done and self._records_warmup:
                warming.append(made)
            if stop[0]:
                break
            room, now = room - done, time.perf_counter()
        warmup = self._record_warmup(chain.state, warming) if warming else None
        gradients_per_draw = float(np.concatenate(steps).mean()) if steps else None
        if not any(map(len, stats)):
            return Segment(chain, {}, warmup, gradients_per_draw)
        end = settings.kept(chain.state.iteration)
        seeds = np.arange(end - sum(map(len, stats)), end, dtype=np.uint64) + chain.state.key
        groups = self.record(np.concatenate(positions), np.concatenate(stats), seeds)
        return Segment(chain, groups, warmup, gradients_per_draw)

    def _warm_up_rival(
        self, kernel: Kernel, stuck: State, stop: np.ndarray, key: int
    ) -> Chain | None:
        """A fresh chain after a short warm-up, or None if it cannot start or is stopped."""
        try:
            centre = initial_point(self.density, None)
        except ValueError:  # The model has no valid start but the user's `initvals`.
            return None
        if (start := find_start(self.density, centre, key, prefer_centre=False)) is None:
            return None
        rival, length = self._chain_at(start, stuck.chain, key), self._warmup.rival_length
        while (first := rival.state.iteration) < length and not stop[0]:
            count = self._warmup.next_stop(first) - first
            made = kernel(rival.state, count, self._warmup.max_depth(first), stop)
            if len(made.stats):
                rival = self._absorb(rival, made)
        return None if stop[0] else rival

    def _record_warmup(self, state: State, parts: list[Transitions]) -> Groups:
        """The latest warm-up draws of the chain that is now at `state`."""
        positions = np.concatenate([part.positions for part in parts])
        stats = np.concatenate([part.stats for part in parts])
        # Counted from the end of the run, so that these seeds are not those of the kept draws.
        end = self.settings.iterations + min(state.iteration, self.settings.tune)
        seeds = np.arange(end - len(stats), end, dtype=np.uint64) + state.key
        return self._values_and_stats(positions, stats, seeds)

    def _absorb(self, chain: Chain, made: Transitions) -> Chain:
        first = chain.state.iteration
        state = replace(
            chain.state,
            iteration=first + len(made.stats),
            position=made.positions[-1].copy(),
            gradient=made.gradients[-1].copy(),
            logp=float(made.stats["lp"][-1]),
            step=made.step,
        )
        if first >= self.settings.tune:
            return replace(
                chain,
                state=state,
                divergences=chain.divergences + int(made.stats["diverging"].sum()),
                saturated_trees=chain.saturated_trees
                + int(made.stats["reached_max_treedepth"].sum()),
            )
        history = np.concatenate([chain.history, (made.positions, made.gradients)], axis=1)
        history = self._warmup.window(history, state.iteration)
        if state.iteration == self._warmup.next_stop(first):
            state = self._warmup.adapt(state, history)
        return replace(chain, state=state, history=history)
