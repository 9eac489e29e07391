"""Sparse Gaussian elimination and its adjoint, as one loop over the updates of a schedule."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from tensorlib.link.jax.registry import LoweringSite, lowers
from tensorlib.ops.sparse import Eliminate, EliminateAdjoint


def _updates(runs: Array, targets: Array) -> Array:
    """A row `(target, a, b, pivot)` for each update."""
    runs, numbers = jnp.asarray(runs), jnp.arange(len(targets))
    pivot, a, b, start, _ = runs[jnp.searchsorted(runs[:, 4], numbers, "right")].T
    return jnp.column_stack([targets, a, b + numbers - start, pivot])


@lowers(Eliminate)
def _eliminate(op: Eliminate, site: LoweringSite, v: Array, *schedule: Array) -> Array:
    def update(v: Array, step: Array) -> tuple[Array, Any]:
        target, a, b, pivot = step
        return v.at[target].set(v[target] - v[a] * v[b] / v[pivot]), None

    return lax.scan(update, jnp.asarray(v), _updates(*schedule))[0] if len(schedule[1]) else v


@lowers(EliminateAdjoint)
def _eliminate_adjoint(
    op: EliminateAdjoint, site: LoweringSite, g: Array, v: Array, *schedule: Array
) -> Array:
    if not len(schedule[1]):
        return g
    steps = _updates(*schedule)
    a, b, pivot = jnp.asarray(v)[steps[:, 1:].T]
    slopes = jnp.column_stack([-b / pivot, -a / pivot, a * b / pivot**2])

    def update(g: Array, row: tuple[Array, Array]) -> tuple[Array, Any]:
        step, slope = row
        return g.at[step[1:]].add(g[step[0]] * slope), None

    return lax.scan(update, jnp.asarray(g), (steps, slopes), reverse=True)[0]
