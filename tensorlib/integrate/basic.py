"""`odeint`: from a user's function and arguments to an `Ode`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlib import tensor as pt
from tensorlib.errors import ParameterError, ShapeError
from tensorlib.graph.basic import Constant, Variable, as_variable
from tensorlib.graph.replace import stand_in, transform
from tensorlib.graph.subgraph import Graph, close_over
from tensorlib.graph.traversal import graph_inputs
from tensorlib.graph.types import TensorType
from tensorlib.integrate.ode import Ode
from tensorlib.ops.control import Check, verbatim
from tensorlib.ops.shape import Reshape, retype
from tensorlib.rewrite.stabilize import Stabilizer

MAX_STEPS = 100_000
_TIME_NAMES = ("t", "time")


def odeint(
    func: Callable[..., Any],
    y0: Any,
    times: Any,
    args: Sequence[Any] = (),
    t0: Any = 0.0,
    rtol: Any = 1e-6,
    atol: Any = 1e-8,
    stiff: bool = False,
    *,
    max_steps: int = MAX_STEPS,
) -> Variable:
    """Solve `dy/dt = func(t, y, *args)` from `y(t0) = y0`, and stack `y` for each of the `times`.

    The result is differentiable in `y0`, `times`, `t0`, `args` and any other variable that `func`
    uses. A solve that fails raises `ParameterError`, which is a density of zero to a sampler.

    Args:
        func: Builds the slope, in the shape of `y`, as a tensor or a list of its rows.
        y0: The initial state, of any shape. If it is float32 so is the result, though the solver
            works in float64.
        times: A vector that leads away from `t0`, forwards or backwards. Times may repeat.
        args: Further arguments of `func`.
        t0: The time of the initial state.
        rtol: Each step's error in each element is kept below `atol + rtol * abs(y)`, and so is
            the error in its derivatives. Either may have a value for each element of `y0`.
        atol: See `rtol`.
        stiff: Whether to take implicit steps (Radau IIA) and not explicit ones (Dormand-Prince).
        max_steps: The most steps to try between one time and the next.
    """
    if not callable(func):
        raise TypeError(f"odeint takes a function of (t, y, *args) first, not {func!r}.")
    _require_time_first(func)
    if not isinstance(args, list | tuple):
        raise TypeError(f"odeint: args is a tuple, so write args=({args},).")
    if not (isinstance(max_steps, int | np.integer) and max_steps > 0):
        raise ValueError(f"odeint: max_steps is a positive integer, not {max_steps!r}.")
    args = [as_variable(x) if isinstance(x, list | np.ndarray) else x for x in args]
    method = "implicit" if stiff else "explicit"
    return solve(lambda t, y: func(t, y, *args), y0, times, t0, rtol, atol, method, int(max_steps))


def solve(
    func: Callable[[Variable, Variable], Any],
    y0: Any,
    times: Any,
    t0: Any,
    rtol: Any,
    atol: Any,
    method: Any,
    max_steps: int = MAX_STEPS,
) -> Variable:
    """`odeint`, with any of the methods that an `Ode` has."""
    is_single = as_variable(y0).dtype == "float32"
    y0, times, t0 = map(_as_double, (y0, times, t0))
    if times.ndim != 1 or t0.ndim:
        raise ShapeError(
            f"odeint takes a vector of times and a scalar t0, but {times} has shape "
            f"{times.type.shape} and {t0} has shape {t0.type.shape}."
        )
    t, y = TensorType("float64", ())("t"), y0.type("y")
    y, slope = _in_one_shape(y, _slope(func(t, y)), y0)
    body, constants = close_over([t, y], [slope])
    op = Ode(Graph(body.inputs, Stabilizer()(body.outputs)), method, max_steps)
    tolerances = _tolerance("rtol", rtol, y), _tolerance("atol", atol, y)
    rows = op(t0, _in_order(t0, times), *tolerances, retype(y0, y.type.shape), *constants)
    return rows.astype("float32") if is_single else rows


def _require_time_first(func: Callable[..., Any]) -> None:
    """SciPy's `odeint` and PyMC put the state first, and one equation would run in either order."""
    try:
        names = list(inspect.signature(func).parameters)
    except (TypeError, ValueError):
        return
    if len(names) > 1 and names[1] in _TIME_NAMES and names[0] not in _TIME_NAMES:
        raise TypeError(
            f"odeint passes the time first and then the state, but the function takes "
            f"({', '.join(names)}). Swap {names[0]} and {names[1]} or, if {names[1]} is the state, "
            "rename it."
        )


def _as_double(x: Any) -> Variable:
    """Python's floats keep all their digits, whatever `floatX` is."""
    if type(x) is float or (isinstance(x, list | tuple) and set(map(type, x)) <= {int, float}):
        return pt.constant(x, dtype="float64")
    x = as_variable(x)
    if x.dtype.startswith("complex"):
        raise TypeError(f"odeint is for real numbers: stack the real and imaginary parts of {x}.")
    return (
        pt.constant(x, x.name, dtype="float64") if isinstance(x, Constant) else x.astype("float64")
    )


def _slope(returned: Any) -> Variable:
    if returned is None:
        raise TypeError("odeint: the function returns None, but must return the slope of y.")
    if isinstance(returned, np.ndarray) and returned.dtype == object:
        returned = returned.tolist()
    return _as_double(returned)


def _in_one_shape(y: Variable, slope: Variable, y0: Variable) -> tuple[Variable, Variable]:
    """The state and its slope, both with every length that either knows."""
    if {*y.type.shape, *slope.type.shape} <= {1, None} and not (y.ndim and slope.ndim):
        slope = Reshape()(slope, *[1] * y.ndim)  # A single equation, with or without its axis.
    if not y.type.admits(slope.type.shape):
        raise ShapeError(
            f"odeint: the function returns a slope of shape {slope.type.shape}, but it must have "
            f"the shape of the initial state {y0}, which is {y.type.shape}."
        )
    pairs = zip(y.type.shape, slope.type.shape, strict=True)
    known = TensorType("float64", [m if m is not None else n for m, n in pairs])("y")
    (slope,) = transform([slope], {y: stand_in(known, y)})
    return known, retype(slope, known.type.shape)


def _tolerance(name: str, value: Any, y: Variable) -> Variable:
    x = _as_double(value)
    lengths = zip(x.type.shape[::-1], y.type.shape[::-1], strict=False)
    if x.ndim > y.ndim or any(m not in (1, None) and n not in (m, None) for m, n in lengths):
        raise ShapeError(
            f"odeint: {name} has shape {x.type.shape}, but must be a number or fit the state's "
            f"shape, {y.type.shape}."
        )
    x = _checked(
        Check(ValueError, f"odeint: {name} cannot be {{}}: make it positive."), x, x >= 0, x
    )
    return x + np.finfo("float64").tiny if name == "atol" else x  # No error at zero is no error.


def _in_order(t0: Variable, times: Variable) -> Variable:
    """The times, checked to be finite and to lead away from `t0`."""
    before = pt.concatenate([t0[None], times])[:-1]
    gaps = times - before
    ok = (abs(gaps) < np.inf) & pt.switch((times > t0).any(), gaps >= 0, gaps <= 0)
    message = (
        f"odeint: the times {verbatim(times)} must be finite and lead away from t0 in one "
        "direction, but {} follows {}. Sort them, or move t0."
    )
    return _checked(Check(ParameterError, message), times, ok, times, before)


def _checked(check: Check, x: Variable, ok: Variable, *shown: Variable) -> Variable:
    """`x` behind the check, which is made at once if it rests on constants alone."""
    checked = check(x, ok, *shown)
    if not all(isinstance(root, Constant) for root in graph_inputs([checked])):
        return checked
    Graph([], [checked]).evaluate([])
    return x
