"""The JAX kernel: BlackJAX's NUTS, with chains spread over the devices that JAX sees."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorlib.errors import BackendUnavailableError
from tensorlib.sampling.kernel import MAX_ENERGY_ERROR, STATS, State, Transitions
from tensorlib.sampling.stepsize import StepSize, dual_average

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

__all__ = ["JaxKernel"]

_SMALLEST_PADDED_RANK = 64


class JaxKernel:
    """XLA compiles again for each new shape, so this keeps shapes fixed as far as it can.

    Draws go to a buffer of one length, the metric is padded with directions that do nothing, and
    trees may always grow to the run's `max_depth`.
    """

    def __init__(self, density: Density, max_depth: int, max_rank: int) -> None:
        self._max_rank = max_rank
        self._rows = int(np.clip(2**18 // density.ndim, 1, 256))
        self._run = jax.jit(functools.partial(_run, density.jax_logp, max_depth, self._rows))

    def __call__(self, state: State, count: int, max_depth: int, stop: np.ndarray) -> Transitions:
        """Up to `count` transitions from `state`."""
        count, metric = min(count, self._rows), state.metric
        rank = max(_SMALLEST_PADDED_RANK, 1 << (metric.rank - 1).bit_length())
        padding = min(rank, self._max_rank) - metric.rank
        arguments = (
            np.array(divmod(state.key, 2**32), np.uint32),
            state.iteration,
            count,
            hmc.HMCState(state.position, np.float64(state.logp), state.gradient),
            np.array(state.step),
            metric.scale,
            np.pad(metric.directions, ((0, padding), (0, 0))),
            np.pad(metric.variances, (0, padding), constant_values=1.0),
        )
        devices = jax.local_devices()
        with jax.enable_x64(True):
            placed = jax.device_put(arguments, devices[state.chain % len(devices)])
            step, rows = jax.device_get(self._run(*placed))
        stats = np.zeros(count, STATS)
        for name in STATS.names or ():
            stats[name] = rows[name][:count]
        positions, gradients = rows["position"][:count], rows["gradient"][:count]
        return Transitions(positions, gradients, stats, StepSize(*step.tolist()))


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

    rows = {name: jnp.zeros(length, STATS[name]) for name in STATS.names or ()}
    rows |= {name: jnp.zeros((length, scale.size)) for name in ("position", "gradient")}
    return jax.lax.fori_loop(0, count, transition, (start, first_step, rows))[1:]
