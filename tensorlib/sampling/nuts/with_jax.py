"""NUTS transitions by BlackJAX, with chains spread over the devices that JAX sees."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorlib.errors import BackendUnavailableError
from tensorlib.sampling.kernel import Cursor, Transitions
from tensorlib.sampling.nuts.state import INFO, MAX_ENERGY_ERROR, NutsState
from tensorlib.sampling.nuts.stepsize import StepSize, dual_average

try:
    import jax
    import jax.numpy as jnp
    from blackjax.mcmc import hmc, metrics, nuts
except ImportError as error:
    raise BackendUnavailableError(
        "sample: JAX mode needs BlackJAX; install it with `pip install blackjax`."
    ) from error

if TYPE_CHECKING:
    from tensorlib.model.density import Density

__all__ = ["JaxTransitions"]

# Ranks are rounded up to a power of two from this one on, so most runs compile only once.
_SMALLEST_PADDED_RANK = 64
# A call cannot be interrupted, so it makes few draws, and fewer where they are large.
_MOST_ROWS, _BUFFER_ELEMENTS = 256, 2**18


class JaxTransitions:
    """NUTS on a density that has a `jax_logp`.

    XLA compiles again for each new shape, so shapes stay fixed: draws go to a buffer of one length,
    the metric is padded with directions that do nothing, and trees may always reach `max_depth`.
    """

    def __init__(self, density: Density, max_depth: int, max_rank: int) -> None:
        self._max_rank = max_rank
        self._rows = int(np.clip(_BUFFER_ELEMENTS // density.ndim, 1, _MOST_ROWS))
        self._run = jax.jit(functools.partial(_run, density.jax_logp, max_depth, self._rows))

    def __call__(
        self, state: NutsState, cursor: Cursor, count: int, max_depth: int, stop: np.ndarray
    ) -> Transitions:
        """Up to `count` transitions from `state`."""
        count, metric = min(count, self._rows), state.metric
        rank = max(_SMALLEST_PADDED_RANK, 1 << (metric.rank - 1).bit_length())
        padding = min(rank, self._max_rank) - metric.rank
        arguments = (
            np.array(divmod(cursor.key, 2**32), np.uint32),
            cursor.iteration,
            count,
            hmc.HMCState(state.position, np.float64(state.logp), state.gradient),
            np.array(state.step),
            metric.scale,
            np.pad(metric.directions, ((0, padding), (0, 0))),
            np.pad(metric.variances, (0, padding), constant_values=1.0),
        )
        devices = jax.local_devices()
        with jax.enable_x64(True):
            placed = jax.device_put(arguments, devices[cursor.chain % len(devices)])
            step, rows = jax.device_get(self._run(*placed))
        stats = np.zeros(count, INFO)
        for name in INFO.names or ():
            stats[name] = rows[name][:count]
        positions, logps, gradients = (rows[x][:count] for x in ("position", "lp", "gradient"))
        end = NutsState(
            positions[-1].copy(),
            float(logps[-1]),
            gradients[-1].copy(),
            StepSize(*step.tolist()),
            metric,
        )
        return Transitions(end, positions, logps, stats, gradients)


def _run(logp: Any, max_depth: int, length: int, *arguments: Any) -> Any:
    key_data, first, count, start, first_step, scale, directions, variances = arguments
    key = jax.random.wrap_key_data(key_data, impl="threefry2x32")
    kernel = nuts.build_kernel(divergence_threshold=int(MAX_ENERGY_ERROR))
    metric: Any = scale**2
    if variances.size:
        metric = metrics.gaussian_euclidean_low_rank(scale, directions.T, variances)

    def transition(done: Any, carry: Any) -> Any:
        point, step, rows = carry
        size = jnp.exp(step[0])
        draw_key = jax.random.fold_in(key, first + done)
        point, info = kernel(draw_key, point, logp, size, metric, max_depth)
        row = {
            "position": point.position,
            "gradient": point.logdensity_grad,
            "lp": point.logdensity,
            "energy": info.energy,
            "step_size": size,
            "acceptance_rate": info.acceptance_rate,
            "n_steps": info.num_integration_steps,
            "tree_depth": info.num_trajectory_expansions,
            "diverging": info.is_divergent,
            "reached_max_treedepth": ~(info.is_divergent | info.is_turning),
        }
        rows = {name: rows[name].at[done].set(value) for name, value in row.items()}
        return point, jnp.stack(dual_average(step, info.acceptance_rate)), rows

    rows = {name: jnp.zeros(length, INFO[name]) for name in INFO.names or ()}
    rows["lp"] = jnp.zeros(length)
    rows |= {name: jnp.zeros((length, scale.size)) for name in ("position", "gradient")}
    return jax.lax.fori_loop(0, count, transition, (start, first_step, rows))[1:]
