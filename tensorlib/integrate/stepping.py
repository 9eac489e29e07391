"""Step size control: the loops that take a method from each of the times to the next."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlib import tensor as pt
from tensorlib.graph.basic import Variable
from tensorlib.integrate.methods import Method, State, System
from tensorlib.ops.reduce import Reduce
from tensorlib.ops.scan import iterate, loop
from tensorlib.ops.shape import length

_SAFETY, _LEAST_FACTOR, _GREATEST_FACTOR = 0.9, 0.2, 10.0
_EPSILON = float(np.finfo("float64").eps)


class Trajectory(NamedTuple):
    """The state's rows for all the times, which mean nothing unless the solve `has_finished`."""

    has_finished: Variable
    # Whether it failed because the steps had shrunk to nothing, and not for their number.
    has_stalled: Variable
    last_time: Variable
    rows: Sequence[Any]

    @classmethod
    def of(cls, flat: Sequence[Any]) -> "Trajectory":
        """From the first three fields, followed by the rows."""
        return cls(flat[0], flat[1], flat[2], flat[3:])


def trajectory(
    system: System, method: Method, t0: Variable, state: State, times: Variable, max_steps: int
) -> Trajectory:
    """Solve the system. A step ends at each of the times, so nothing is interpolated."""
    count, slopes = len(state), system.slopes(t0, state)
    span = Reduce("maximum", (-1,), may_be_empty=True)(abs(times - t0))

    def is_negligible(h: Variable, t: Variable) -> Variable:
        return ~(h > 4 * _EPSILON * abs(t) + _EPSILON**3 * span)

    def advance(carries: list[Variable], slices: list[Variable]) -> Any:
        (is_on_course, t, h, *values), (target,) = carries, slices

        def try_step(t: Variable, h: Variable, *values: Variable) -> Any:
            is_last = 1.01 * h >= abs(target - t)
            end = pt.switch(is_last, target, pt.switch(target > t, t + h, t - h))
            attempt = method.step(system, t, end, values[:count], values[count:])
            is_good, factor = attempt.error <= 1, _step_factor(attempt.error, method.error_order)
            has_arrived, proposal = is_good & is_last, abs(end - t) * factor
            # A step that was cut short says little about the length that would do.
            h = pt.switch(has_arrived, pt.maximum(h, proposal), proposal)
            pairs = zip([end, *attempt.state, *attempt.slopes], [t, *values], strict=True)
            t, *kept = (pt.switch(is_good, new, old) for new, old in pairs)
            return [t, h, *kept], has_arrived | is_negligible(h, t)

        limit = pt.switch(is_on_course & pt.neq(t, target), max_steps, 0)
        t, h, *values = iterate(try_step, [t, h, *values], limit)
        return [is_on_course & pt.eq(t, target), t, h, *values], values[:count]

    h = pt.maximum(_first_step(system, state[0], slopes[0], span), 100 * _EPSILON * abs(t0))
    starts = [pt.constant(True), t0, h, *state, *slopes]
    finals, rows = loop(advance, length(times, 0), starts, [times], histories=False)
    has_finished, t, h = finals[:3]
    return Trajectory(has_finished, ~has_finished & is_negligible(h, t), t, rows)


def _step_factor(error: Variable, order: int) -> Variable:
    """By how much to lengthen the next step. An error that is NaN shortens it the most."""
    ideal = _SAFETY * pt.exp(pt.log(error) * (-1 / order))
    return pt.switch(ideal > _LEAST_FACTOR, pt.minimum(ideal, _GREATEST_FACTOR), _LEAST_FACTOR)


def _first_step(system: System, y: Variable, slope: Variable, span: Variable) -> Variable:
    """A length over which the solution changes by a hundredth. Error control soon corrects it."""
    size, speed = (system.norm([x], [y], [y]) for x in (y, slope))
    return pt.minimum(pt.maximum(0.01 * (size + 1) / speed, 1e-6 * span), 0.01 * span)
