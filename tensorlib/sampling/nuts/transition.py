"""The No-U-Turn sampler, as Numba code that calls a density through its C signature.

Trajectories are sampled multinomially, favouring the newer half (Betancourt, 2017, appendix A),
and built leaf by leaf without recursion. Nothing here allocates, raises or touches Python, so the
machine code runs without Numba's runtime: `native_code.py` caches it and loads it on its own.

A step whose energy error is too large is taken again in 2, 4, ... parts, as in WALNUTS (Bou-Rabee,
Carpenter, Kleppe and Liu, arXiv:2506.18746). If a step back from its end would not be split in the
same way, it is irreversible, and the half of the trajectory that holds it is dropped, as after a
U-turn. Every step that is kept is then reversible and preserves volume, so the sampler stays exact.
"""

import math
from typing import Any

import numba
import numba.extending
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tensorlib.sampling.nuts.call import CALL, EDGE_ROWS
from tensorlib.sampling.nuts.state import INFO, MAX_ENERGY_ERROR, SPLIT_TOLERANCE
from tensorlib.sampling.nuts.stepsize import dual_average

__all__ = ["compile_to_llvm"]

_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
    "_nrt": False,
}
_UNWRAPPED: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_jit: Any = numba.njit(**_OPTIONS, **_UNWRAPPED)
# Numba optimises a function again with each of its callers, so the large ones, which are called
# once, are written into theirs. That saves a third of the time to compile.
_inline: Any = numba.njit(inline="always", **_OPTIONS, **_UNWRAPPED)
_intrinsic: Any = numba.extending.intrinsic  # Callers leave out the first argument.
_dual_average = _jit(dual_average)

# The rows of a trajectory's edge. Velocity and acceleration are the momentum and the gradient
# times the inverse metric; carrying both along takes one product with it a step instead of two.
# A diagonal metric needs neither.
POSITION, MOMENTUM, GRADIENT, VELOCITY, ACCELERATION = range(EDGE_ROWS)
GREW, TURNED, DIVERGED, ABANDONED, IRREVERSIBLE = range(5)


def _view_of(dtype: Any) -> Any:
    """Makes `view(address, shape)`: like `numba.carray`, which needs Numba's runtime."""
    element = numba.from_dtype(np.dtype(dtype))

    @_intrinsic
    def view(typing_context: Any, address: Any, shape: Any) -> Any:
        array_type = types.Array(element, len(shape), "C")

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            array = context.make_array(array_type)(context, builder)
            extents = cgutils.unpack_tuple(builder, arguments[1])
            strides = [context.get_constant(types.intp, np.dtype(dtype).itemsize)]
            for extent in extents[:0:-1]:
                strides.insert(0, builder.mul(strides[0], extent))
            data = builder.inttoptr(arguments[0], array.data.type)
            context.populate_array(
                array, data=data, shape=extents, strides=strides, itemsize=strides[-1], meminfo=None
            )
            return array._getvalue()

        return array_type(types.int64, types.UniTuple(types.intp, len(shape))), generate

    return view


_floats, _calls, _stats = _view_of(np.float64), _view_of(CALL), _view_of(INFO)


@_intrinsic
def _call_density(typing_context: Any, address: Any, n: Any, x: Any, g: Any, p: Any, u: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(64)
        function = builder.inttoptr(arguments[0], ir.FunctionType(word, [word] * 5).as_pointer())
        return builder.call(function, arguments[1:])

    return types.int64(address, n, x, g, p, u), generate


@_intrinsic
def _is_set(typing_context: Any, address: Any) -> Any:
    """Reads a byte that another thread writes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flag = builder.inttoptr(arguments[0], ir.IntType(8).as_pointer())
        return builder.trunc(builder.load_atomic(flag, "monotonic", 1), ir.IntType(1))

    return types.boolean(address), generate


@_jit
def _next_bits(call: Any) -> Any:
    """The next 64 random bits, by SplitMix64 (Steele, Lea and Flood, 2014)."""
    call.random += np.uint64(0x9E3779B97F4A7C15)
    z = call.random
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@_jit
def _uniform(call: Any) -> Any:
    """A uniform random number, strictly between 0 and 1."""
    return ((_next_bits(call) >> np.uint64(12)) + 0.5) * 2.0**-52


@_jit
def _copy(source: Any, target: Any) -> None:
    for i in range(source.size):
        target[i] = source[i]


@_jit
def _dot(a: Any, b: Any) -> Any:
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i]
    return total


@_jit
def _log_add(a: float, b: float) -> float:
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))


@_jit
def _stretch(call: Any, factors: Any, vector: Any) -> None:
    """Multiply the component of `vector` along each of the metric's directions by its factor."""
    directions = _floats(call.directions, (call.rank, call.ndim))
    for k in range(call.rank):
        direction = directions[k]
        change = (factors[k] - 1.0) * _dot(direction, vector)
        for i in range(vector.size):
            vector[i] += change * direction[i]


@_jit
def _apply_inverse_metric(call: Any, vector: Any, out: Any) -> None:
    scale = _floats(call.scale, (call.ndim,))
    for i in range(out.size):
        out[i] = scale[i] * vector[i]
    _stretch(call, _floats(call.variances, (call.rank,)), out)
    for i in range(out.size):
        out[i] *= scale[i]


@_inline
def _draw_momentum(call: Any, momentum: Any) -> None:
    for i in range(0, momentum.size, 2):  # Box and Muller's method gives two normals at a time.
        radius, turn = math.sqrt(-2.0 * math.log(_uniform(call))), _uniform(call)
        cosine = math.cos(2.0 * math.pi * turn)
        sine = math.copysign(math.sqrt(1.0 - cosine * cosine), 0.5 - turn)
        momentum[min(i + 1, momentum.size - 1)] = radius * sine
        momentum[i] = radius * cosine
    _stretch(call, _floats(call.inverse_widths, (call.rank,)), momentum)
    scale = _floats(call.scale, (call.ndim,))
    for i in range(momentum.size):
        momentum[i] = momentum[i] / scale[i] if scale[i] > 0 else 0.0


@_jit
def _add_multiple(vector: Any, factor: float, other: Any) -> None:
    for i in range(vector.size):
        vector[i] += factor * other[i]


@_jit
def _leapfrog(call: Any, edge: Any, step: float) -> Any:
    """Move `edge` one step and return its energy, which is NaN at a bad point."""
    x, p, g, v, a = edge[0], edge[1], edge[2], edge[3], edge[4]
    half, scale = 0.5 * step, _floats(call.scale, (call.ndim,))
    if call.rank == 0:  # In a large model, these passes cost as much as a gradient. So make few.
        for i in range(x.size):
            p[i] += half * g[i]
            x[i] += step * scale[i] * scale[i] * p[i]
    else:
        _add_multiple(p, half, g)
        _add_multiple(v, half, a)
        _add_multiple(x, step, v)
    call.status = _call_density(
        call.density, call.ndim, x.ctypes.data, g.ctypes.data, call.logp_address, call.user_data
    )
    if call.status != 0:
        return math.nan
    if call.rank == 0:
        kinetic = 0.0
        for i in range(x.size):
            p[i] += half * g[i]
            kinetic += (scale[i] * p[i]) ** 2
        return 0.5 * kinetic - call.logp
    _apply_inverse_metric(call, g, a)
    _add_multiple(p, half, g)
    _add_multiple(v, half, a)
    return 0.5 * _dot(p, v) - call.logp


@_jit
def _copy_edge(source: Any, target: Any) -> None:
    for row in range(EDGE_ROWS):
        _copy(source[row], target[row])


@_jit
def _substeps(call: Any, edge: Any, energy: float, step: float, halvings: int) -> float:
    """Move `edge` by `step` in 2**halvings leapfrog steps, from the given energy to the result.

    The result is NaN, and the work ends, once the energies on the way span more than the tolerance.
    """
    parts = 1 << halvings
    lowest = highest = energy
    for _ in range(parts):
        energy = _leapfrog(call, edge, step / parts)
        if not highest - SPLIT_TOLERANCE <= energy <= lowest + SPLIT_TOLERANCE:
            return math.nan
        lowest, highest = min(lowest, energy), max(highest, energy)
    return energy


@_jit
def _split_step(call: Any, edge: Any, before: Any, start_energy: float, step: float) -> Any:
    """Take again, in smaller parts, a step from `before` whose energy error was too large.

    Returns the new energy at `edge`, and whether a step back from there would be split alike.
    """
    spare = _floats(call.spare, (EDGE_ROWS, call.ndim))
    _copy(before[POSITION], spare[POSITION])
    _copy(before[MOMENTUM], spare[MOMENTUM])
    _apply_inverse_metric(call, spare[MOMENTUM], spare[VELOCITY])
    for i in range(call.ndim):
        spare[GRADIENT, i] = spare[ACCELERATION, i] = 0.0
    _leapfrog(call, spare, 0.0)  # This computes the gradient and the acceleration again.

    halvings, energy = 0, math.nan
    while math.isnan(energy) and halvings < call.halvings and call.status >= 0:
        halvings += 1
        _copy_edge(spare, edge)
        energy = _substeps(call, edge, start_energy, step, halvings)
    if call.status < 0:
        return math.nan, True
    if math.isnan(energy):  # No split helps, as at a jump in the density, so the whole step stands.
        _copy_edge(spare, edge)
        energy, halvings = _leapfrog(call, edge, step), call.halvings + 1
        if not energy - call.initial_energy < MAX_ENERGY_ERROR:
            return energy, True  # a divergence
    else:
        call.split_steps += 1

    logp = call.logp
    for fewer in range(halvings):
        _copy_edge(edge, spare)
        if not math.isnan(_substeps(call, spare, energy, -step, fewer)) or call.status < 0:
            return energy, False
    call.logp = logp
    return energy, True


@_jit
def _turned(first: Any, last: Any, step: float) -> Any:
    """The U-turn test: whether the ends of a part of the trajectory have stopped moving apart."""
    at_first = at_last = 0.0
    for i in range(first.shape[1]):
        gap = last[POSITION, i] - first[POSITION, i]
        at_first += gap * first[MOMENTUM, i]
        at_last += gap * last[MOMENTUM, i]
    return step * at_first <= 0.0 or step * at_last <= 0.0


@_jit
def _halves_turned(first: Any, left: Any, right: Any, last: Any, step: float, size: int) -> Any:
    """The U-turn test for joining `first..left` and `right..last`, of `size` leaves each.

    The two tests across the seam catch a turn that a nearly periodic orbit hides from the ends.
    """
    if _turned(first, last, step):
        return True
    return size > 1 and (_turned(first, right, step) or _turned(left, last, step))


@_jit
def _slot(leaf: int) -> int:
    """The row of `leaves` in which a leaf is kept for the U-turn tests that need it.

    A leaf whose number ends in k zeros begins a subtree of 2**k, and one that ends in k ones closes
    such a subtree. Either is finished with before the next leaf that ends alike.
    """
    if leaf == 0:
        return 0
    parity, run = leaf & 1, 1
    while (leaf >> run) & 1 == parity:
        run += 1
    return 2 * run + parity


@_inline
def _grow(call: Any, edge: Any, leaves: Any, proposal: Any, step: float, size: int) -> int:
    """Extend the trajectory at `edge` by `size` leaves, and choose `proposal` among them."""
    call.log_weight = -math.inf
    last = leaves[1]  # The seam, which is the point before the first leaf.
    for leaf in range(size):
        start_energy, earlier_splits = call.edge_energy, call.split_steps
        energy, is_reversible = _leapfrog(call, edge, step), True
        has_failed = call.halvings > 0 and not abs(energy - start_energy) <= SPLIT_TOLERANCE
        if has_failed and call.status >= 0:
            energy, is_reversible = _split_step(call, edge, last, start_energy, step)
        if call.status < 0 or _is_set(call.stop):
            return ABANDONED
        call.n_steps += 1
        call.edge_energy = energy
        if not is_reversible:
            return IRREVERSIBLE
        error = energy - call.initial_energy
        if not -math.inf < error < MAX_ENERGY_ERROR:
            return DIVERGED
        # A split step counts as rejected. Otherwise warm-up would lengthen steps until all are.
        if call.split_steps == earlier_splits:
            call.acceptance += math.exp(-max(error, 0.0))
        call.log_weight = _log_add(call.log_weight, -error)
        if math.log(_uniform(call)) < -error - call.log_weight:
            _copy(edge[POSITION], proposal[0])
            _copy(edge[GRADIENT], proposal[1])
            call.proposal_logp, call.proposal_energy = call.logp, energy

        last = leaves[_slot(leaf)]
        _copy(edge[POSITION], last[POSITION])
        _copy(edge[MOMENTUM], last[MOMENTUM])
        half = np.int64(1)
        while leaf & half:
            first = leaves[_slot(leaf + 1 - 2 * half)]
            left, right = leaves[_slot(leaf - half)], leaves[_slot(leaf + 1 - half)]
            if _halves_turned(first, left, right, last, step, half):
                return TURNED
            half *= 2
    return GREW


@_inline
def _transition(call: Any, position: Any, gradient: Any, stats: Any) -> bool:
    """Replace `position`, `gradient` and `drawn_logp` by the next draw's; False if abandoned."""
    edges = _floats(call.edges, (2, EDGE_ROWS, call.ndim))
    leaves = _floats(call.leaves, (call.slots, 2, call.ndim))
    seam, proposal = leaves[1], leaves[call.slots - 1]  # slots that no leaf uses

    start = edges[0]
    _copy(position, start[POSITION])
    _copy(gradient, start[GRADIENT])
    _draw_momentum(call, start[MOMENTUM])
    _apply_inverse_metric(call, start[MOMENTUM], start[VELOCITY])
    _apply_inverse_metric(call, start[GRADIENT], start[ACCELERATION])
    _copy_edge(start, edges[1])
    call.initial_energy = 0.5 * _dot(start[MOMENTUM], start[VELOCITY]) - call.drawn_logp
    stats.energy = call.initial_energy

    call.n_steps, call.split_steps, call.acceptance = 0, 0, 0.0
    forward_energy = backward_energy = call.initial_energy
    depth, log_weight, outcome = 0, 0.0, GREW
    while outcome == GREW and depth < call.max_depth:
        if _uniform(call) < 0.5:
            side, step = 1, stats.step_size
        else:
            side, step = 0, -stats.step_size
        edge, size = edges[side], 1 << depth
        _copy(edge[POSITION], seam[POSITION])
        _copy(edge[MOMENTUM], seam[MOMENTUM])
        call.edge_energy = forward_energy if side == 1 else backward_energy
        outcome = _grow(call, edge, leaves, proposal, step, size)
        if side == 1:
            forward_energy = call.edge_energy
        else:
            backward_energy = call.edge_energy
        depth += 1
        if outcome != GREW:
            break
        if math.log(_uniform(call)) < call.log_weight - log_weight:
            _copy(proposal[0], position)
            _copy(proposal[1], gradient)
            call.drawn_logp, stats.energy = call.proposal_logp, call.proposal_energy
        log_weight = _log_add(log_weight, call.log_weight)
        if _halves_turned(edges[1 - side], seam, leaves[0], edge, step, size):
            outcome = TURNED

    stats.n_steps, stats.tree_depth = call.n_steps, depth
    stats.acceptance_rate = call.acceptance / call.n_steps
    stats.diverging, stats.reached_max_treedepth = outcome == DIVERGED, outcome == GREW
    return outcome != ABANDONED


@_inline
def _sweep(call: Any, position: Any, gradient: Any) -> bool:
    """Move the elements that trajectories hold fixed. If that fails, all stay as they are."""
    vectors = _floats(call.sweep_vectors, (3, call.sweep_size))
    given, moved, slope = vectors[0], vectors[1], vectors[2]
    _copy(position, given)
    given[call.ndim] = call.random >> np.uint64(12)
    x, g, logp = moved.ctypes.data, slope.ctypes.data, call.logp_address
    call.status = _call_density(
        call.sweep, call.sweep_size, given.ctypes.data, x, logp, call.sweep_data
    )
    if call.status == 0:
        call.status = _call_density(call.density, call.ndim, x, g, logp, call.user_data)
    if call.status != 0:
        return False
    for i in range(call.ndim):
        position[i], gradient[i] = moved[i], slope[i]
    call.drawn_logp = call.logp
    return True


def _run(address: int) -> int:
    """Make `call.count` transitions, each into the next output row; return how many were made."""
    call = _calls(address, (1,))[0]
    positions = _floats(call.positions, (call.count + 1, call.ndim))
    gradients = _floats(call.gradients, (call.count + 1, call.ndim))
    logps, stats = _floats(call.logps, (call.count + 1,)), _stats(call.stats, (call.count + 1,))
    step = _floats(call.step, (7,))
    for done in range(call.count):
        position, gradient, row = positions[done + 1], gradients[done + 1], stats[done + 1]
        _copy(positions[done], position)
        _copy(gradients[done], gradient)
        call.drawn_logp, row.step_size = logps[done], math.exp(step[0])
        # Each transition has its own stream, which starts at a hash of the key and the iteration.
        call.random = call.key + np.uint64(call.iteration + done)
        call.random = _next_bits(call)
        is_swept = call.sweep == 0 or _sweep(call, position, gradient)
        if call.status < 0 or not _transition(call, position, gradient, row):
            return done
        row.diverging |= not is_swept  # Dropping a whole sweep biases the draws too.
        logps[done + 1] = call.drawn_logp
        if call.split_steps > 0:
            call.split_transitions += 1
        state = step[0], step[1], step[2], step[3], step[4], step[5], step[6]
        for field, value in enumerate(_dual_average(state, row.acceptance_rate)):
            step[field] = value
    return call.count


def compile_to_llvm() -> tuple[str, str]:
    """The sampler's LLVM IR, and the name in it of `int64 run(CALL *call)`."""
    compiled = numba.cfunc(types.int64(types.int64), **_OPTIONS)(_run)
    return compiled.inspect_llvm(), compiled.native_name
