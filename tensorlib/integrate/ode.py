"""`Ode`: the solution of an initial value problem as one op, differentiated by sensitivities."""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from tensorlib import tensor as pt
from tensorlib.conditional import ifelse
from tensorlib.errors import ParameterError
from tensorlib.graph.basic import Apply, Variable, as_variable, on_behalf_of
from tensorlib.graph.op import Cotangents
from tensorlib.graph.replace import stand_in, transform, vectorize_graph
from tensorlib.graph.subgraph import Graph
from tensorlib.graph.types import TensorType
from tensorlib.integrate.members import (
    Axis,
    as_matrices,
    in_own_columns,
    member_axes,
    member_size,
    restored,
)
from tensorlib.integrate.methods import EXPLICIT, IMPLICIT, State, System
from tensorlib.integrate.stepping import Trajectory, trajectory
from tensorlib.ops.composite import Composite
from tensorlib.ops.control import Check
from tensorlib.ops.indexing import window
from tensorlib.ops.reduce import reduce
from tensorlib.ops.reverse import backpropagate, zero_cotangent, zero_if_unused
from tensorlib.ops.shape import broadcast, expand, lengths, move

# The explicit steps between two times, beyond which "either" takes the equations to be stiff.
_STEPS_BEFORE_SWITCHING = 1000


class Operands(NamedTuple):
    """The inputs of an `Ode`, or something about each. All but the constants are float64."""

    t0: Any
    times: Any
    rtol: Any
    atol: Any
    state: Sequence[Any]
    constants: Sequence[Any]


@dataclass(frozen=True, eq=False, repr=False)
class Ode(Composite):
    """`Ode(...)(t0, times, rtol, atol, *state, *constants)` gives the state's rows for the times.

    `slopes` maps `(t, *state, *constants)` to the state's derivatives in `t`. The gradient solves
    another `Ode` whose state also holds the sensitivities, so that the error control covers them,
    and derivatives of any order follow. A batch is solved in a loop, each with its own steps.
    Unless it `raises`, a solve that fails gives NaN, and no gradient where that is not used.
    """

    slopes: Graph
    method: Literal["explicit", "implicit", "either"]
    max_steps: int
    raises: bool = True

    has_gradient_rule = True

    def __str__(self) -> str:
        return "odeint"

    def split(self, inputs: Sequence[Any]) -> Operands:
        t0, times, rtol, atol, *rest = inputs
        count = len(self.slopes.outputs)
        return Operands(t0, times, rtol, atol, rest[:count], rest[count:])

    def make_node(self, *inputs: Any) -> Apply:
        variables = [as_variable(x) for x in inputs]
        given = self.split(variables)
        shapes = [(*given.times.type.shape, *y.type.shape) for y in given.state]
        return Apply(self, variables, [TensorType("float64", shape)() for shape in shapes])

    def batch_node(self, node: Apply, inputs: Sequence[Variable], rank: int) -> None:
        return None

    def expand(self, *inputs: Variable) -> list[Variable]:
        return self._checked(self._solve(*inputs))

    def _solve(self, *inputs: Variable) -> list[Variable]:
        """The fields of the `Trajectory`, with its rows spread out."""
        t0, times, rtol, atol, state, constants = self.split(inputs)
        axis = member_axes(self.slopes)[0]

        def slopes(t: Variable, state: State) -> State:
            return self.slopes(t, *state, *constants)

        def jacobian(t: Variable, y: Variable) -> Variable:
            return _jacobian(self.slopes, axis)(t, y, *state[1:], *constants)[0]

        def solve(method: Any, max_steps: int) -> list[Variable]:
            system = System(slopes, jacobian, axis, rtol, atol)
            found = trajectory(system, method, t0, state, times, max_steps)
            return [*found[:-1], *found.rows]

        if self.method != "either":
            return solve(EXPLICIT if self.method == "explicit" else IMPLICIT, self.max_steps)
        explicit = solve(EXPLICIT, _STEPS_BEFORE_SWITCHING)
        return ifelse(explicit[0], explicit, solve(IMPLICIT, self.max_steps))

    def _checked(self, results: Sequence[Variable]) -> list[Variable]:
        """The rows, if the solve has succeeded. A sampler takes the error for a bad point."""
        found = Trajectory.of(results)
        if not self.raises:
            return [pt.switch(found.has_finished, x, np.nan) for x in found.rows]
        subject = "the solution" if len(found.rows) == 1 else "the solution or its gradient"
        stalled = Check(
            ParameterError,
            f"odeint cannot get past t = {{}}: {subject} blows up there, or its slope is not "
            "finite. Check the equations and their arguments.",
        )
        hint = " If the equations are stiff, pass stiff=True." if self.method == "explicit" else ""
        endless = Check(
            ParameterError,
            f"odeint has only reached t = {{}} after {self.max_steps} steps towards the next time. "
            f"Raise max_steps, rtol or atol.{hint}",
        )
        t, has_ended = found.last_time, found.has_finished | found.has_stalled
        return [endless(stalled(x, ~found.has_stalled, t), has_ended, t) for x in found.rows]

    def evaluate_node(self, node: Apply, values: Sequence[Any]) -> list[np.ndarray]:
        """Solve by compiled code. Op by op, finding why a solve is endless would take minutes."""
        results = _compiled(self, tuple(x.type for x in node.inputs))(*values)
        if (found := Trajectory.of(results)).has_finished:
            return list(found.rows)
        with on_behalf_of(node):
            return Graph([], self._checked([*map(pt.constant, results)])).evaluate([])

    def vjp_node(self, node: Apply, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        given, want = self.split(node.inputs), self.split(wanted)
        operands = [*given.state, *given.constants]
        # Moving the start is moving the initial state against its slope.
        flags = [*(flag or want.t0 for flag in want.state), *want.constants]
        found = self._through_sensitivities(node, cotangents, flags)
        t0: Any = None
        times: Any = None
        if want.t0:
            pairs = zip(found, self.slopes(given.t0, *operands), strict=False)
            t0 = -sum((g * slope).sum() for g, slope in pairs)
        if want.times:
            t, *state = (x.type() for x in self.slopes.inputs[: 1 + len(given.state)])
            rows = dict(zip([t, *state], [given.times, *node.outputs], strict=True))
            slopes = vectorize_graph(self.slopes(t, *state, *given.constants), rows)
            terms = [g * x for g, x in zip(cotangents, slopes, strict=True) if g is not None]
            times = sum(reduce("add", x, range(1 - x.ndim, 0)) for x in terms)
        results = [t0, times, None, None, *found]
        return results if self.raises else zero_if_unused(results, cotangents)

    def _through_sensitivities(
        self, node: Apply, cotangents: Cotangents, flags: Sequence[bool]
    ) -> Cotangents:
        """The cotangents of the flagged ones among the initial state and the constants.

        The sensitivities have a last axis with a column for each of a member's inputs.
        """
        given, count = self.split(node.inputs), len(node.outputs)
        operands = [*given.state, *given.constants]
        moved = [at for at in range(count, len(operands)) if flags[at]]
        chosen = [at for at, flag in enumerate(flags) if flag]
        results: list[Variable | None] = [None] * len(operands)
        if not chosen:
            return results
        axes = member_axes(self.slopes)
        sizes = [member_size(operands[at], axes[at]) for at in chosen]
        *offsets, width = itertools.accumulate(sizes, initial=0)
        units = {at: _unit(operands[at]) for at in chosen}
        seeds = {
            at: in_own_columns(units[at], axes[at], offset, width)
            for at, offset in zip(chosen, offsets, strict=True)
        }
        starts = [
            seeds[at] if at in seeds else pt.zeros([*lengths(y), width], "float64")
            for at, y in enumerate(given.state)
        ]
        larger = dataclasses.replace(self, slopes=self._with_sensitivities(node, moved, starts))
        inputs = [*node.inputs[:4], *given.state, *starts, *given.constants]
        rows = larger.make_node(*inputs, *(seeds[at] for at in moved)).outputs[count:]
        totals = _contract(cotangents, rows, None if axes[0] is None else 1 + axes[0])
        for at, offset, size in zip(chosen, offsets, sizes, strict=True):
            own = window(totals, -1, offset, size)
            if own.ndim > 1 and axes[at] is None:  # All the members share this input.
                own = own.sum(0)
            results[at] = restored(own, units[at], axes[at]) / units[at]
        return results

    def _with_sensitivities(self, node: Apply, moved: Sequence[int], starts: State) -> Graph:
        """The `slopes` of the state and its sensitivities, given those of the `moved` operands."""
        t, *operands = self.slopes.inputs
        count, width = len(starts), starts[0].type.shape[-1]
        varied = [*operands[:count], *(operands[at] for at in moved)]
        directions = [x.type() for x in varied]
        changes, without_slope = _pushforward(self.slopes.outputs, varied, directions)
        for at in moved:
            if operands[at] in without_slope:
                message = (
                    f"odeint: the equations depend on {node.inputs[4 + at]} only through jumps, "
                    "which its gradient ignores. Smooth them, or start a new solve at the jump."
                )
                warnings.warn_explicit(message, UserWarning, *node.origin)
        columns = [TensorType(x.dtype, (*x.type.shape, width))() for x in varied]
        slopes = _for_each_column(changes, dict(zip(directions, columns, strict=True)))
        inputs = [t, *operands[:count], *columns[:count], *operands[count:], *columns[count:]]
        return Graph(inputs, [*self.slopes.outputs, *slopes])


@functools.lru_cache(maxsize=16)
def _compiled(op: Ode, types: tuple[TensorType, ...]) -> Any:
    from tensorlib.compile.function import function  # Building a graph needs no compiler.

    inputs = [kind() for kind in types]
    return function(inputs, op._solve(*inputs), on_unused_input="ignore")


def _pushforward(
    outputs: State, inputs: State, directions: State
) -> tuple[list[Variable], set[Variable]]:
    """The Jacobian times `directions`, and the inputs in which it is zero throughout.

    A direction of zero gives zero even where the slope is infinite, as a square root's is at zero.
    """
    probes = [x.type() for x in outputs]
    pulled = backpropagate(list(zip(outputs, probes, strict=True)), inputs)
    seeds = [(g, v) for g, v in zip(pulled, directions, strict=True) if g is not None]
    pushed = backpropagate(seeds, probes, shielded=True)
    changes = [zero_cotangent(u) if g is None else g for u, g in zip(probes, pushed, strict=True)]
    # Only the lengths of the probes are still read, and those are the state's.
    changes = transform(changes, dict(zip(probes, inputs, strict=False)))
    return changes, {x for x, g in zip(inputs, pulled, strict=True) if g is None}


def _unit(x: Variable) -> Variable:
    """A power of two of each element's size, or 1 for a small one.

    Sensitivities are per this unit. Those to a rate of a million would otherwise fall below `atol`,
    and go unchecked. It is made from an integer so that it has no derivative of its own.
    """
    return pt.exp2(pt.clip(pt.log2(abs(x)).astype("int64"), 0, 100).astype(x.dtype))


def _for_each_column(outputs: State, columns: dict[Variable, Variable]) -> list[Variable]:
    """The outputs, with a last axis for the columns that are put in place of some variables.

    Each output has the shape of the variable at its position.
    """
    batches = {x: move(stack, x.ndim, 1, 0) for x, stack in columns.items()}
    triples = zip(
        vectorize_graph(list(outputs), batches), batches.values(), columns.values(), strict=False
    )
    return [
        stand_in(move(broadcast(result, lengths(batch)), 0, 1, batch.ndim - 1), stack)
        for result, batch, stack in triples
    ]


def _jacobian(slopes: Graph, axis: Axis) -> Graph:
    """From the inputs of `slopes` to each member's matrix of the first slope's derivatives."""
    y, probe = slopes.inputs[1], slopes.outputs[0].type()
    (pulled,) = backpropagate([(slopes.outputs[0], probe)], [y], shielded=True)
    identity = in_own_columns(pt.ones_like(y), axis, 0, member_size(y, axis))
    (rows,) = _for_each_column([zero_cotangent(y) if pulled is None else pulled], {probe: identity})
    return Graph(slopes.inputs, [as_matrices(rows, y.ndim, axis).mT])


def _contract(cotangents: Cotangents, sensitivities: State, kept: Axis) -> Variable:
    """The sum of their products, over all axes but that of the columns and the one `kept`."""
    terms = [
        reduce("add", expand(g, [-1]) * x, [a - x.ndim for a in range(g.ndim) if a != kept])
        for g, x in zip(cotangents, sensitivities, strict=True)
        if g is not None
    ]
    return functools.reduce(pt.add, terms)
