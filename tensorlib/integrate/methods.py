"""One step of an explicit and of an implicit Runge-Kutta method, as a graph.

Both are from Hairer, Nørsett and Wanner, "Solving Ordinary Differential Equations", volumes I and
II. A *state* is a list of tensors: the solution, and then any sensitivities, which have the
solution's axes followed by their own.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlib import tensor as pt
from tensorlib.graph.basic import Variable
from tensorlib.integrate.members import Axis, as_matrices, restored
from tensorlib.linalg import inv, solve
from tensorlib.ops.indexing import window
from tensorlib.ops.reduce import Reduce
from tensorlib.ops.scan import iterate
from tensorlib.ops.shape import expand, length

State = Sequence[Variable]


class System(NamedTuple):
    """The equations, and the accuracy that is asked of their solution."""

    slopes: Callable[[Variable, State], State]
    # The derivative of the solution's slope in the solution: a matrix for each member.
    jacobian: Callable[[Variable, Variable], Variable]
    member_axis: Axis
    rtol: Variable
    atol: Variable

    def norm(self, errors: State, before: State, after: State) -> Variable:
        """The largest of the errors, in units of the tolerance. Any NaN makes it NaN."""
        sizes = []
        for error, old, new in zip(errors, before, after, strict=True):
            extra = range(before[0].ndim - error.ndim, 0)
            rtol, atol = expand(self.rtol, extra), expand(self.atol, extra)
            ratio = abs(error) / (atol + rtol * pt.maximum(abs(old), abs(new)))
            axes = tuple(range(-ratio.ndim, 0))
            sizes.append(Reduce("maximum", axes, may_be_empty=True)(ratio) if axes else ratio)
        return pt.maximum(functools.reduce(pt.maximum, sizes), 0)


class Attempt(NamedTuple):
    """Where a step arrives. It is good if its `error`, in units of the tolerance, is at most 1."""

    state: State
    slopes: State
    error: Variable


class Method(NamedTuple):
    """`step(system, start, end, state, slopes)`, and the power of its length that the error is."""

    step: Callable[[System, Variable, Variable, State, State], Attempt]
    error_order: int


def _combine(weights: Iterable[Any], states: Sequence[State]) -> State:
    """The weighted sum of some states. A weight is a number or a scalar variable."""
    weights = [w if isinstance(w, Variable) else float(w) for w in weights]
    terms = [
        [w * x for x in state]
        for w, state in zip(weights, states, strict=True)
        if isinstance(w, Variable) or w
    ]
    return [functools.reduce(pt.add, parts) for parts in zip(*terms, strict=True)]


# The tableau of Dormand and Prince. Its last stage is the result, and starts the next step.
_NODES = (1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1)
_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)


def _dormand_prince(
    system: System, start: Variable, end: Variable, state: State, slopes: State
) -> Attempt:
    """An explicit step of order 5."""
    h, stages = end - start, [slopes]
    for node, weights in zip(_NODES, _STAGES, strict=True):
        new = _combine([1, h], [state, _combine(weights, stages)])
        stages.append(system.slopes(end if node == 1 else start + node * h, new))
    return Attempt(new, stages[-1], abs(h) * system.norm(_combine(_ERROR, stages), state, new))


_ROOT_6 = math.sqrt(6)
_RADAU_NODES = np.array([(4 - _ROOT_6) / 10, (4 + _ROOT_6) / 10, 1])
_RADAU_ERROR = ((-13 - 7 * _ROOT_6) / 3, (-13 + 7 * _ROOT_6) / 3, -1 / 3)
_POWERS = np.arange(1, 4)
# The derivatives at the nodes of the cubic that starts at zero and has given values there.
_DERIVATIVES = (_POWERS * _RADAU_NODES[:, None] ** (_POWERS - 1)) @ np.linalg.inv(
    _RADAU_NODES[:, None] ** _POWERS
)
_NEWTON_STEPS = 10
# In units of the tolerance.
_NEWTON_ERROR = 0.03


class _NewtonMatrix:
    """The inverse of the Jacobian of Radau's three stage equations.

    In the eigenvectors of `_DERIVATIVES` it falls into a real block and a complex one. The
    sensitivities obey linear equations with the solution's own Jacobian, so they share it.
    """

    def __init__(self, system: System, t: Variable, y: Variable, h: Variable) -> None:
        values, vectors = np.linalg.eig(_DERIVATIVES)
        _, real, upper = np.argsort(values.imag)
        self._from, self._to = vectors[:, [real, upper]], np.linalg.inv(vectors)[[real, upper]]
        self._ndim, self._axis = y.ndim, system.member_axis
        matrix = h * system.jacobian(t, y)
        matrix = pt.switch(abs(matrix) < np.inf, matrix, 0)  # As for a square root at zero.
        identity = pt.eye(n := length(matrix, -1), dtype="float64")
        self.real = inv(values[real].real * identity - matrix)
        a = values[upper].real * identity - matrix
        b = values[upper].imag * identity + pt.zeros_like(a)
        block = pt.concatenate([pt.concatenate([a, -b], -1), pt.concatenate([b, a], -1)], -2)
        parts = solve(block, pt.concatenate([identity, pt.zeros_like(identity)]))
        self._complex = window(parts, -2, 0, n), window(parts, -2, n, n)

    def times(self, block: Variable, state: State) -> State:
        """The product of one block with each column of the state."""
        axis = self._axis
        return [restored(block @ as_matrices(x, self._ndim, axis), x, axis) for x in state]

    def corrections(self, residuals: Sequence[State]) -> list[State]:
        """What Newton's method adds to each stage."""
        (p, q), (first, second) = self._complex, self._to
        u, v = _combine(second.real, residuals), _combine(second.imag, residuals)
        parts = [
            self.times(self.real, _combine(first.real, residuals)),
            _combine([1, -1], [self.times(p, u), self.times(q, v)]),
            _combine([1, 1], [self.times(q, u), self.times(p, v)]),
        ]
        return [_combine([r.real, 2 * c.real, -2 * c.imag], parts) for r, c in self._from]


def _radau(system: System, start: Variable, end: Variable, state: State, slopes: State) -> Attempt:
    """An implicit step of order 5, by Radau IIA. Its error is infinite if Newton's method fails."""
    h, count = end - start, len(state)
    matrix = _NewtonMatrix(system, start, state[0], h)
    times = [*(start + node * h for node in _RADAU_NODES[:-1]), end]

    def by_stage(flat: Sequence[Variable]) -> list[State]:
        return [flat[at : at + count] for at in range(0, 3 * count, count)]

    def newton_step(_: Variable, last: Variable, earlier: Variable, *flat: Variable) -> Any:
        changes = by_stage(flat)
        residuals = [
            _combine([h, *-row], [system.slopes(t, _combine([1, 1], [state, change])), *changes])
            for t, change, row in zip(times, changes, _DERIVATIVES, strict=True)
        ]
        corrections = matrix.corrections(residuals)
        changes = [_combine([1, 1], pair) for pair in zip(changes, corrections, strict=True)]
        new = _combine([1, 1], [state, changes[-1]])
        size = functools.reduce(pt.maximum, (system.norm(x, state, new) for x in corrections))
        has_converged = size <= _NEWTON_ERROR * (1 - size / last)
        # Sensitivities lag one iteration behind the solution, so growth is judged over two.
        stop = has_converged | ~(size < earlier)
        return [has_converged, size, last, *(x for change in changes for x in change)], stop

    infinity, zeros = np.float64(np.inf), [pt.zeros_like(x) for x in state]
    starts = [False, infinity, infinity, *zeros * 3]
    has_converged, _, _, *flat = iterate(newton_step, starts, _NEWTON_STEPS)
    changes = by_stage(flat)
    new = _combine([1, 1], [state, changes[-1]])
    errors = matrix.times(matrix.real, _combine([h, *_RADAU_ERROR], [slopes, *changes]))
    error = pt.switch(has_converged, system.norm(errors, state, new), np.inf)
    return Attempt(new, system.slopes(end, new), error)


EXPLICIT, IMPLICIT = Method(_dormand_prince, 5), Method(_radau, 4)
