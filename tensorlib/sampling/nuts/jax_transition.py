"""The No-U-Turn sampler of `transition.py`, as loops that JAX can trace.

It is the same algorithm with the same random numbers, so from one state the two make the same
transition, up to rounding. XLA compiles a kernel for each value that a loop carries, and a copy of
the density for each place that calls it. So there is one such place, a point is one vector, and
what can be done before or after the loops is left to NumPy.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tensorlib.sampling.nuts.state import MAX_ENERGY_ERROR, SPLIT_TOLERANCE
from tensorlib.sampling.nuts.stepsize import dual_average

__all__ = ["DIVERGED", "GREW", "Problem", "Tree", "random_numbers", "row_parts", "run"]

# A point holds these vectors, and then its log-density and energy.
POSITION, GRADIENT, MOMENTUM, VELOCITY, ACCELERATION = range(5)
LOGP, ENERGY = -2, -1
GREW, TURNED, DIVERGED, IRREVERSIBLE = range(4)
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)

ValueAndGrad = Callable[[Array], tuple[Array, Array]]


class Problem(NamedTuple):
    """The metric and the limits of a trajectory.

    Attributes:
        directions: The metric's, in blocks of equal size, so that one program serves every rank.
        changes: For each block, a row of `variances**power - 1` for the powers -1/2, 1/2 and 1.
        blocks: How many blocks are in use.
        tuning: That of any sweep.
    """

    scale: Any
    directions: Any
    changes: Any
    blocks: Any
    max_depth: Any
    halvings: Any
    tuning: Any


class Tree(NamedTuple):
    """The totals of a trajectory. `new_log_weight` is that of the half which is being built."""

    n_steps: Any = 0
    direction: Any = 1
    log_weight: Any = 0
    new_log_weight: Any = 0
    acceptance: Any = 0
    split_steps: Any = 0
    outcome: Any = GREW


def _part(point: Array, which: int) -> Array:
    ndim = (point.size - 2) // 5
    return lax.slice_in_dim(point, which * ndim, (which + 1) * ndim)


def _joined(*parts: Any) -> Array:
    """Vectors and scalars as one float vector."""
    return lax.concatenate([jnp.ravel(x).astype(float) for x in parts], 0)


def _hashed(z: Any) -> Any:
    """SplitMix64's output for the state `z`."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def _uniform(stream: Any, number: Any) -> Any:
    """The uniform random number at a position in a stream, which counts from 1."""
    bits = _hashed(stream + number.astype("uint64") * _INCREMENT)
    return ((bits >> np.uint64(12)).astype(float) + 0.5) * 2.0**-52


def random_numbers(key: int, iterations: range, ndim: int) -> tuple[np.ndarray, np.ndarray]:
    """The stream of each iteration of a chain, and the standard normals that it starts with."""
    streams = _hashed(np.array(iterations, np.uint64) + np.uint64(key) + _INCREMENT)
    uniforms = _uniform(streams[:, None], np.arange(1, _used_by_momentum(ndim) + 1))
    radii, angles = np.sqrt(-2.0 * np.log(uniforms[:, ::2])), 2.0 * np.pi * uniforms[:, 1::2]
    normals = np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=-1)
    return streams, normals.reshape(uniforms.shape)[:, :ndim]


def _used_by_momentum(ndim: int) -> int:
    """How many uniform numbers of a stream go into its normals, which come in pairs."""
    return ndim + ndim % 2


def _stretched(problem: Problem, vectors: Array, powers: int | slice) -> Array:
    """Scale the components along the metric's directions. `powers` picks rows of `changes`."""

    def apply_block(block: Array, vectors: Array) -> Array:
        directions, changes = _row(problem.directions, block), _row(problem.changes, block)
        return vectors + (vectors @ directions.T * changes[powers]) @ directions

    if not problem.directions.size:
        return vectors
    return lax.fori_loop(0, problem.blocks, apply_block, vectors)


def _row(x: Array, at: Array) -> Array:
    return lax.dynamic_index_in_dim(x, at, keepdims=False, allow_negative_indices=False)


def _with_row(x: Array, at: Any, row: Array) -> Array:
    return lax.dynamic_update_index_in_dim(x, row, at, 0, allow_negative_indices=False)


def _start(problem: Problem, normal: Array, position: Array, gradient: Array, logp: Array) -> Array:
    """The point at which a trajectory starts, with the momentum that `normal` stands for."""
    scale = problem.scale
    normal = jnp.where(scale > 0, normal, 0)
    p, v, a = _stretched(problem, jnp.stack([normal, normal, scale * gradient]), slice(None))
    p, energy = p / jnp.where(scale > 0, scale, 1), 0.5 * (normal * normal).sum() - logp
    return _joined(position, gradient, p, v * scale, a * scale, logp, energy)


def _leapfrog(density: ValueAndGrad, problem: Problem, point: Array, step: Array) -> Array:
    """The point one step on. Its energy is NaN if the density is not finite there."""
    x, g, p, v, a = (_part(point, which) for which in range(5))
    p, v = p + 0.5 * step * g, v + 0.5 * step * a
    x = x + step * v
    logp, g = density(x)
    a = problem.scale * _stretched(problem, problem.scale * g, 2)
    p, v = p + 0.5 * step * g, v + 0.5 * step * a
    energy = 0.5 * (p * v).sum() - logp
    return _joined(x, g, p, v, a, logp, jnp.where(jnp.isfinite(energy), energy, np.nan))


class _Search(NamedTuple):
    """The search for a split of one step. An attempt takes the step in `2**level` parts.

    `chosen` is the first level that passed forwards. Attempts then go backwards from the step's
    end, at each lower level, and one that passes makes the step irreversible.
    """

    is_forward: Any = 1
    level: Any = 0
    parts_done: Any = 0
    lowest_energy: Any = 0
    highest_energy: Any = 0
    chosen: Any = 0
    is_irreversible: Any = 0
    is_finished: Any = 0


def _step(
    density: ValueAndGrad, problem: Problem, before: Array, step: Array, initial_energy: Array
) -> tuple[Any, ...]:
    """The end of one step, whether it was split, and whether it is irreversible."""
    halvings = problem.halvings

    def advance(carry: Any) -> Any:
        point, end, state = carry
        search = _Search(*state)
        is_forward, level, is_first = search.is_forward > 0, search.level, search.parts_done == 0
        origin = jnp.where(is_first, jnp.where(is_forward, before, end), point)
        parts = 1 << level.astype(int)
        point = _leapfrog(density, problem, origin, jnp.where(is_forward, step, -step) / parts)

        energy, earlier = point[ENERGY], origin[ENERGY]
        lowest = jnp.minimum(jnp.where(is_first, earlier, search.lowest_energy), energy)
        highest = jnp.maximum(jnp.where(is_first, earlier, search.highest_energy), energy)
        fails = ~(highest - lowest <= SPLIT_TOLERANCE)
        passes = ~fails & (search.parts_done + 1 == parts)
        # Where no split passes, as at a jump in the density, the whole step stands.
        gives_up = is_forward & fails & (level == halvings)
        end = jnp.where(is_forward & (passes | (level == 0)), point, end)
        chosen = jnp.where(is_forward, level + gives_up, search.chosen)
        turns_back = is_forward & (passes | gives_up)
        level = jnp.where(turns_back, 0, level + fails)
        is_forward &= ~turns_back
        is_irreversible = passes & (search.is_forward == 0)
        diverges = gives_up & ~(end[ENERGY] - initial_energy < MAX_ENERGY_ERROR)
        is_finished = (halvings == 0) | is_irreversible | diverges | ~is_forward & (level == chosen)
        done = jnp.where(passes | fails, 0, search.parts_done + 1)
        search = _Search(
            is_forward, level, done, lowest, highest, chosen, is_irreversible, is_finished
        )
        return point, end, _joined(*search)

    start = before, before, np.array(_Search(), float)
    _, end, state = lax.while_loop(lambda x: _Search(*x[2]).is_finished == 0, advance, start)
    search = _Search(*state)
    return end, (search.chosen > 0) & (search.chosen <= halvings), search.is_irreversible > 0


def _slot(leaf: Any) -> Array:
    """The row in which a leaf is kept, by the run of equal bits that its number ends in."""
    parity = leaf & 1
    bits = leaf ^ -parity
    return jnp.where(leaf == 0, 0, 2 * lax.population_count(~bits & (bits - 1)) + parity)


def _phase(point: Array) -> Array:
    """The position and the momentum, as rows."""
    return jnp.stack([_part(point, POSITION), _part(point, MOMENTUM)])


def _turning_half(leaves: Array, leaf: Array, direction: Array) -> Array:
    """Half the size of the smallest tree that ends at `leaf` and makes a U-turn; 0 if none does."""

    def test(half: Any) -> Any:
        first, left, right = leaf + 1 - 2 * half, leaf - half, leaf + 1 - half
        slots = _slot(jnp.stack([first, first, left, leaf, right, leaf]))
        starts, ends = jnp.split(leaves.at[slots].get(mode="promise_in_bounds"), 2)
        gaps = direction * (ends[:, 0] - starts[:, 0])
        turned = ((gaps * jnp.stack([starts[:, 1], ends[:, 1]])).sum(-1) <= 0).any()
        return jnp.where(turned, -half, 2 * half)

    return jnp.maximum(-lax.while_loop(lambda half: (half > 0) & (leaf & half > 0), test, 1), 0)


def _transition(
    density: ValueAndGrad, problem: Problem, stream: Array, start: Array, step: Array, slots: int
) -> tuple[Array, Array]:
    """The point that is drawn from a trajectory through `start`, and that trajectory's totals.

    Leaves are numbered from the far end, which is 0, so a new half starts at a power of two.
    """
    ndim = problem.scale.size

    def add_leaf(carry: Any) -> Any:
        near, far, proposal, drawn, leaves, state = carry
        tree = Tree(*state)
        leaf = tree.n_steps.astype(int) + 1
        is_first, is_last = leaf & (leaf - 1) == 0, leaf & (leaf + 1) == 0
        # The momentum takes two numbers an element, a leaf one, and each half two more.
        first = _used_by_momentum(ndim) + leaf + 2 * (63 - lax.clz(leaf))
        for_direction, for_leaf, for_half = jnp.log(_uniform(stream, first + np.arange(3)))

        direction = jnp.where(for_direction < np.log(0.5), 1, -1)
        direction = jnp.where(is_first, direction, tree.direction)
        swaps = direction != tree.direction
        near, far = jnp.where(swaps, far, near), jnp.where(swaps, near, far)
        end, is_split, is_irreversible = _step(
            density, problem, near, direction * step, start[ENERGY]
        )
        for number, point in (np.int64(0), far), (leaf - 1, near), (leaf, end):
            leaves = _with_row(leaves, _slot(number), _phase(point))
        half = _turning_half(leaves, leaf, direction)

        error = end[ENERGY] - start[ENERGY]
        is_sound = ~is_irreversible & (error < MAX_ENERGY_ERROR)
        failure = jnp.where(is_irreversible, IRREVERSIBLE, DIVERGED)
        outcome = jnp.where(is_sound, jnp.where(half > 0, TURNED, GREW), failure)
        weight = jnp.logaddexp(jnp.where(is_first, -np.inf, tree.new_log_weight), -error)
        proposal = jnp.where(for_leaf < -error - weight, end, proposal)
        # A turn of the whole trajectory ends it, but only one within the new half discards that.
        joins = is_last & is_sound & ((half == 0) | (2 * half > leaf))
        drawn = jnp.where(joins & (for_half < weight - tree.log_weight), proposal, drawn)
        tree = Tree(
            leaf,
            direction,
            jnp.where(joins, jnp.logaddexp(tree.log_weight, weight), tree.log_weight),
            weight,
            tree.acceptance + jnp.where(is_sound & ~is_split, jnp.exp(-jnp.maximum(error, 0)), 0),
            tree.split_steps + is_split,
            outcome,
        )
        return end, far, proposal, drawn, leaves, _joined(*tree)

    def grows(carry: Any) -> Array:
        tree = Tree(*carry[-1])
        return (tree.outcome == GREW) & ((tree.n_steps.astype(int) + 1) >> problem.max_depth == 0)

    carry: Any = start, start, start, start, jnp.zeros((slots, 2, ndim)), np.array(Tree(), float)
    *_, drawn, _, tree = lax.while_loop(grows, add_leaf, carry)
    return drawn, tree


def row_parts(ndim: int) -> np.ndarray:
    """Where a draw's row splits: position, gradient, log-density and energy, `Tree`, `StepSize`."""
    return np.cumsum([ndim, ndim, 2, len(Tree._fields)])


def _swept(
    density: ValueAndGrad, sweep: ValueAndGrad, tuning: Array, stream: Array, old: tuple[Array, ...]
) -> tuple[Array, ...]:
    """The position, gradient and log-density after a sweep, and whether it could be made."""
    status, vector = sweep(_joined(old[0], stream >> np.uint64(12), tuning))
    logp, gradient = density(position := vector[: old[0].size])
    is_made = jnp.isfinite(status + logp + gradient.sum())
    pairs = zip((position, gradient, logp), old, strict=True)
    return *(jnp.where(is_made, *pair) for pair in pairs), is_made


def run(
    density: ValueAndGrad,
    sweep: ValueAndGrad | None,
    deepest: int,
    problem: Problem,
    count: Array,
    streams: Array,
    normals: Array,
    first: Array,
) -> Array:
    """Make `count` transitions, none of which is more than `deepest` doublings long.

    The result has a row for each of `streams`, and `first` is the row before those.
    """
    ndim = problem.scale.size

    def draw(done: Array, carry: Any) -> Any:
        row, table = carry
        position, gradient, (logp, _), _, step = jnp.split(row, row_parts(ndim))
        stream, size = _row(streams, done), jnp.exp(step[0])
        if sweep:
            old = position, gradient, logp
            position, gradient, logp, is_swept = _swept(density, sweep, problem.tuning, stream, old)
        start = _start(problem, _row(normals, done), position, gradient, logp)
        drawn, tree = _transition(density, problem, stream, start, size, 2 * deepest + 2)
        if sweep:
            tree = tree.at[-1].set(jnp.where(is_swept, Tree(*tree).outcome, DIVERGED))
        step = _joined(*dual_average(step, Tree(*tree).acceptance / Tree(*tree).n_steps))
        row = _joined(drawn[: 2 * ndim], drawn[LOGP:], tree, step)
        return row, _with_row(table, done, row)

    return lax.fori_loop(0, count, draw, (first, jnp.zeros((len(streams), first.size))))[1]
