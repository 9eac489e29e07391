"""Routines for sparse Gaussian elimination and its adjoint. `eliminate` has checked the indices."""

from tensorlib.native.ir import DOUBLE
from tensorlib.native.memory import Array
from tensorlib.native.region import RoutineSite, routine
from tensorlib.ops.sparse import Eliminate, EliminateAdjoint


@routine(Eliminate)
def _eliminate(site: RoutineSite, given: Array, runs: Array, targets: Array) -> Array:
    b, out = site.b, site.new("float64", given.shape)
    b.copy(v := out.pointer, given.pointer, given.shape[0])
    with b.loop(runs.shape[0]) as run:
        pivot, left, first, start, stop = (runs.pointer[5 * run + at] for at in range(5))
        # In a substitution the pivot is known early, and its reciprocal need not be waited for.
        ratio, sources = v[left] * (b.const(-1.0, DOUBLE) / v[pivot]), v + (first - start)
        with b.loop(stop, start) as update:
            target = targets.pointer[update].to("int64")
            v[target] = b.fma(ratio, sources[update], v[target])
    return out


@routine(EliminateAdjoint)
def _eliminate_adjoint(
    site: RoutineSite, given: Array, entries: Array, runs: Array, targets: Array
) -> Array:
    b, out, v = site.b, site.new("float64", given.shape), entries.pointer
    b.copy(g := out.pointer, given.pointer, given.shape[0])
    with b.loop(runs.shape[0]) as done:
        run = runs.shape[0] - 1 - done
        pivot, left, first, start, stop = (runs.pointer[5 * run + at] for at in range(5))
        inverse = b.const(-1.0, DOUBLE) / v[pivot]
        ratio, total = v[left] * inverse, b.local("float64", initial=0.0)
        with b.loop(stop, start) as update:
            slope, source = g[targets.pointer[update].to("int64")], update + (first - start)
            total.set(b.fma(slope, v[source], total.value))
            g[source] = b.fma(slope, ratio, g[source])
        share = total.value * inverse
        g[left] = g[left] + share
        g[pivot] = b.fma(share, ratio, g[pivot])
    return out
