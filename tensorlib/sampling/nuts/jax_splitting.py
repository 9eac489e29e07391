"""Step splitting for BlackJAX's trajectories. `transition.py` describes the method."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from blackjax.mcmc import integrators

from tensorlib.sampling.nuts.state import MAX_ENERGY_ERROR, SPLIT_TOLERANCE

__all__ = ["Edge", "splitting_integrator"]


class Edge(NamedTuple):
    """BlackJAX's `IntegratorState`, with totals over the steps from the trajectory's start.

    An irreversible step has a log-density of -inf, so that BlackJAX ends the trajectory there.
    """

    position: Any
    momentum: Any
    logdensity: Any
    logdensity_grad: Any
    acceptance: Any
    has_split: Any
    is_irreversible: Any


def splitting_integrator(
    logp: Any, kinetic_energy: Any, start: Edge, halvings: Any
) -> Callable[[Edge, Any], Edge]:
    """The leapfrog step of a trajectory from `start`, halved up to `halvings` times if it fails."""
    leapfrog = integrators.velocity_verlet(logp, kinetic_energy)

    def energy(point: Any) -> Any:
        return kinetic_energy(point.momentum) - point.logdensity

    def substeps(point: Any, step: Any, level: Any) -> tuple[Any, Any]:
        """The point after 2**level parts of `step`, and whether the energy stayed in tolerance."""

        def advance(carry: Any) -> Any:
            done, point, lowest, highest = carry
            point = leapfrog(point, step / 2**level)
            now = energy(point)
            return done + 1, point, jnp.minimum(lowest, now), jnp.maximum(highest, now)

        _, point, lowest, highest = jax.lax.while_loop(
            lambda carry: (carry[0] < 2**level) & (carry[3] - carry[2] <= SPLIT_TOLERANCE),
            advance,
            (0, point, energy(point), energy(point)),
        )
        return point, highest - lowest <= SPLIT_TOLERANCE

    def split(before: Any, whole: Any, step: Any) -> tuple[Any, Any, Any]:
        """The end of a failed step, whether it was split, and whether it is irreversible.

        One loop searches forwards and then checks backwards, so XLA compiles one more gradient.
        """

        def attempt(carry: Any) -> Any:
            is_forward, level, chosen, end, _ = carry
            origin = _select(is_forward, before, end)
            reached, passes = substeps(origin, jnp.where(is_forward, step, -step), level)
            is_found = is_forward & passes
            turns_back = is_found | (is_forward & (level == halvings))
            return (
                is_forward & ~turns_back,
                jnp.where(turns_back, 0, level + 1),
                jnp.where(is_found, level, chosen),
                _select(is_found, reached, end),
                ~is_forward & passes,
            )

        _, _, chosen, end, is_irreversible = jax.lax.while_loop(
            lambda carry: (carry[1] < carry[2]) & ~carry[4],
            attempt,
            (jnp.array(True), jnp.ones_like(halvings), halvings + 1, whole, jnp.array(False)),
        )
        is_split = chosen <= halvings
        is_tame = energy(end) - initial_energy < MAX_ENERGY_ERROR
        return end, is_split, is_irreversible & (is_split | is_tame)

    def one_step(edge: Edge, step: Any) -> Edge:
        before = integrators.IntegratorState(*edge[:4])
        whole = leapfrog(before, step)
        has_failed = (halvings > 0) & ~(jnp.abs(energy(whole) - energy(before)) <= SPLIT_TOLERANCE)
        end, is_split, is_irreversible = jax.lax.cond(
            has_failed,
            lambda: split(before, whole, step),
            lambda: (whole, jnp.array(False), jnp.array(False)),
        )
        acceptance = jnp.nan_to_num(jnp.exp(-jnp.maximum(energy(end) - initial_energy, 0.0)))
        return Edge(
            end.position,
            end.momentum,
            jnp.where(is_irreversible, -jnp.inf, end.logdensity),
            end.logdensity_grad,
            edge.acceptance + jnp.where(is_split | is_irreversible, 0.0, acceptance),
            edge.has_split | is_split,
            is_irreversible,
        )

    initial_energy = energy(start)
    return one_step


def _select(condition: Any, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
