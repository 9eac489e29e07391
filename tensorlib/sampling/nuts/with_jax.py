"""NUTS transitions by BlackJAX, with chains spread over the devices that JAX sees."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorlib.errors import BackendUnavailableError
from tensorlib.sampling.kernel import Cursor, Transitions
from tensorlib.sampling.nuts.state import INFO, MAX_ENERGY_ERROR, NutsState, TreeLimits
from tensorlib.sampling.nuts.stepsize import StepSize, dual_average

try:
    import jax
    import jax.numpy as jnp
    from blackjax.mcmc import hmc, metrics, nuts

    from tensorlib.sampling.nuts.jax_splitting import Edge, splitting_integrator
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
        self, state: NutsState, cursor: Cursor, count: int, limits: TreeLimits, stop: np.ndarray
    ) -> Transitions:
        """Up to `count` transitions from `state`."""
        count, metric = min(count, self._rows), state.metric
        rank = max(_SMALLEST_PADDED_RANK, 1 << (metric.rank - 1).bit_length())
        padding = min(rank, self._max_rank) - metric.rank
        arguments = (
            np.array(divmod(cursor.key, 2**32), np.uint32),
            cursor.iteration,
            count,
            np.int64(limits.halvings),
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
            state.splits + int(rows["has_split"][:count].sum()),
        )
        return Transitions(end, positions, logps, stats, gradients)


def _run(logp: Any, max_depth: int, length: int, *arguments: Any) -> Any:
    key_data, first, count, halvings, start, first_step, scale, directions, variances = arguments
    key = jax.random.wrap_key_data(key_data, impl="threefry2x32")
    inverse_mass: Any = scale**2
    if variances.size:
        inverse_mass = metrics.gaussian_euclidean_low_rank(scale, directions.T, variances)
    metric = metrics.default_metric(inverse_mass)

    def transition(done: Any, carry: Any) -> Any:
        point, step, rows = carry
        draw_key = jax.random.fold_in(key, first + done)
        point, row = _draw(logp, metric, max_depth, halvings, draw_key, point, jnp.exp(step[0]))
        rows = {name: rows[name].at[done].set(value) for name, value in row.items()}
        return point, jnp.stack(dual_average(step, row["acceptance_rate"])), rows

    rows = {name: jnp.zeros(length, INFO[name]) for name in INFO.names or ()}
    rows |= {"lp": jnp.zeros(length), "has_split": jnp.zeros(length, bool)}
    rows |= {name: jnp.zeros((length, scale.size)) for name in ("position", "gradient")}
    return jax.lax.fori_loop(0, count, transition, (start, first_step, rows))[1:]


def _draw(
    logp: Any, metric: Any, max_depth: int, halvings: Any, key: Any, point: Any, size: Any
) -> tuple[Any, dict[str, Any]]:
    """One transition from `point`, and its row of results."""
    momentum_key, tree_key = jax.random.split(key)
    momentum, no = metric.sample_momentum(momentum_key, point.position), jnp.array(False)
    start = Edge(
        point.position, momentum, point.logdensity, point.logdensity_grad, jnp.zeros(()), no, no
    )
    propose = nuts.iterative_nuts_proposal(
        splitting_integrator(logp, metric.kinetic_energy, start, halvings),
        metric.kinetic_energy,
        metric.check_turning,
        max_depth,
        MAX_ENERGY_ERROR,
    )
    end, info = propose(tree_key, start, size)
    left, right = info.trajectory_leftmost_state, info.trajectory_rightmost_state
    row = {
        "position": end.position,
        "gradient": end.logdensity_grad,
        "lp": end.logdensity,
        "has_split": left.has_split | right.has_split,
        "energy": info.energy,
        "step_size": size,
        "acceptance_rate": (left.acceptance + right.acceptance) / info.num_integration_steps,
        "n_steps": info.num_integration_steps,
        "tree_depth": info.num_trajectory_expansions,
        "diverging": info.is_divergent & ~(left.is_irreversible | right.is_irreversible),
        "reached_max_treedepth": ~(info.is_divergent | info.is_turning),
    }
    return hmc.HMCState(end.position, end.logdensity, end.logdensity_grad), row
