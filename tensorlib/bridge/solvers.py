"""Rules for the ops that call SciPy's solvers: PyMC's differential equations, roots and minima."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor

from tensorlib import optimize
from tensorlib import tensor as pt
from tensorlib.bridge.translate import Site, Translator, conform, rule
from tensorlib.gradient import pushforward
from tensorlib.graph.basic import Variable
from tensorlib.graph.replace import transform, vectorize_graph
from tensorlib.integrate.basic import solve

# SciPy's `odeint` has these tolerances, and like "either" it finds out whether equations are stiff.
_ODE_TOLERANCE = 1.49012e-8
# These need no gradient, so they may be given objectives that have none; or they are no search for
# a root, but for least squares. PyTensor runs them.
_LEFT_TO_SCIPY = {"nelder-mead", "powell", "cobyla", "cobyqa", "lm"}
# SciPy's other methods ignore bounds.
_TAKE_BOUNDS = {"l-bfgs-b", "tnc", "slsqp", "trust-constr"}


@rule("DifferentialEquation")
def _differential_equation(site: Site, y0: Variable, theta: Variable) -> list[Variable]:
    """The states, and their sensitivities to `y0` and `theta`, of which PyMC's gradient is made."""
    op = site.op
    start = pt.tensor("y0", dtype="float64", shape=(op.n_states,))
    rates = pt.tensor("theta", dtype="float64", shape=(op.n_theta,))

    def slope(t: Variable, y: Variable) -> Variable:
        ours = y, t, rates
        theirs = [pytensor.tensor.tensor(dtype="float64", shape=x.type.shape) for x in ours]
        result = op.func(*theirs)
        result = pytensor.tensor.stack(result) if isinstance(result, list | tuple) else result
        return Translator(zip(theirs, ours, strict=True)).one(result)

    times = np.array(op.times, "float64")
    states = solve(slope, start, times, op.t0, _ODE_TOLERANCE, _ODE_TOLERANCE, "either")
    direction = pt.tensor(dtype="float64", shape=(op.n_p,))
    parts = [direction[: op.n_states], direction[op.n_states :]]
    change = pushforward(states, [start, rates], parts)
    changes = vectorize_graph(change, {direction: pt.eye(op.n_p, dtype="float64")})
    given = {start: y0, rates: theta}
    given = {old: pt.specify_shape(x.astype("float64"), old.type.shape) for old, x in given.items()}
    return transform([states, pt.moveaxis(changes, 0, -1)], given)


def _solved(site: Site, inputs: Sequence[Any], solver: Callable[..., Any], **options: Any) -> Any:
    """The outputs of one of PyTensor's optimisers, by our function of the same name."""
    op, (start, *rest) = site.op, inputs
    keywords, method = op.optimizer_kwargs, str(op.method).lower()
    ignores_bounds = solver is optimize.minimize and method not in _TAKE_BOUNDS
    is_left = not isinstance(op.method, str) or method in _LEFT_TO_SCIPY
    if is_left or ("bounds" in keywords and ignores_bounds):
        return NotImplemented
    x, inner = start.type(start.name), op.fgraph.inputs
    given = [(old, conform(new, old)) for old, new in zip(inner, [x, *rest], strict=False)]
    value = Translator(given).one(op.fgraph.outputs[0])
    options.update(zip(getattr(op, "bound_kwargs", ()), inputs[len(inner) :], strict=True))
    try:
        results = solver(value, x, op.method, optimizer_kwargs=keywords, **options)
    except NotImplementedError:  # Constraints, say.
        return NotImplemented
    return transform(list(results), {x: start})


@rule("MinimizeOp")
def _minimize(site: Site, *inputs: Any) -> Any:
    if not site.op.jac:
        return NotImplemented
    return _solved(site, inputs, optimize.minimize, use_vectorized_jac=site.op.use_vectorized_jac)


@rule("RootOp")
def _root(site: Site, *inputs: Any) -> Any:
    if not site.op.jac:
        return NotImplemented
    return _solved(site, inputs, optimize.root, use_vectorized_jac=site.op.use_vectorized_jac)


@rule("MinimizeScalarOp")
def _minimize_scalar(site: Site, *inputs: Any) -> Any:
    return _solved(site, inputs, optimize.minimize_scalar)


@rule("RootScalarOp")
def _root_scalar(site: Site, *inputs: Any) -> Any:
    return _solved(site, inputs, optimize.root_scalar)
