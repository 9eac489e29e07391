"""Opens the pickles of 0.1.0 and 0.2.0, which have module paths and plain instance dictionaries.

To move or rename a class that they may name, add its old path to `MOVED`, and leave
`__getattr__ = moved_names(__name__)` in its old module. To change its attributes, add a function to
`_UPGRADES`. Two old names are methods, and so must stay: `RandomStream._adopt` and
`ZeroSumNormal._has_net_sum`.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from tensorlib.pickling.names import find, register

State = dict[str, Any]

# The stable name of what each old path stood for.
MOVED = {
    "tensorlib.distributions.timeseries._Series": "distribution.Series",
    "tensorlib.graph.basic._Ancestors": "graph.list",
    "tensorlib.model.model._draw_observation": "model.ObservationDraw",
    "tensorlib.model.model._draw_parameter": "model.PriorDraw",
    "tensorlib.ops.elemwise._named": "op.elementwise_function",
    "tensorlib.rewrite.program.Job": "function.CompileRequest",
}

register("graph.list", list)


def restore(target: Any, names: Sequence[str], state: Any) -> None:
    """Fill `target` from a state of Python's default form. `names` are those of its classes.

    Instances of users' subclasses still have this form, so an upgrade leaves a current state alone.
    """
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    for slot, value in slots.items():
        setattr(target, slot, value)
    if attributes:
        attributes = dict(attributes)
        for name in names:
            if name in _UPGRADES:
                _UPGRADES[name](attributes)
        vars(target).update(attributes)


def _compile_request(state: State) -> None:
    if state.pop("density", False):
        state.update(gradient=True, flat=True, inexact=True, c_entry=True)


def _compiled(state: State) -> None:
    if "_job" in state:
        state["_request"] = state.pop("_job")


def _function(state: State) -> None:
    _compiled(state)
    if state["_form"] is find("graph.Variable"):
        state["_form"] = "variable"
    elif state["_form"] is list:
        state["_form"] = "list"


def _generator(state: State) -> None:
    if adopt := state.pop("sibling", None):
        state["stream"] = adopt.__self__


def _joint(state: State) -> None:
    """A model kept terms, and no laws."""
    for name, term in state.pop("terms", {}).items():
        if (variable := state["variables"].get(name)) is None:
            state.setdefault("potentials", {})[name] = term.logp
            continue
        known = {"law": find("model.Law")("Unknown", {}, term.logp)}
        if isinstance(variable, find("model.Parameter")):
            known["jacobian"] = term.jacobian
        state["variables"][name] = dataclasses.replace(variable, **known)


def _model(state: State) -> None:
    """A model kept its priors only to print them."""
    priors = state.pop("_priors", {})
    state.setdefault("_descriptions", {name: str(prior) for name, prior in priors.items()})


def _random_variable(state: State) -> None:
    """Its way to draw was a partial of a function, whose old name is a class's."""
    draw = state.get("draw")
    if isinstance(draw, functools.partial) and isinstance(draw.func, type):
        state["draw"] = draw()


def _zero_sum_normal(state: State) -> None:
    state.pop("support", None)


_UPGRADES: dict[str, Callable[[State], None]] = {
    "distribution.ZeroSumNormal": _zero_sum_normal,
    "function.CompileRequest": _compile_request,
    "function.Function": _function,
    "graph.SharedGenerator": _generator,
    "model.Density": _compiled,
    "model.Joint": _joint,
    "model.Model": _model,
    "model.Observation": _random_variable,
    "model.Parameter": _random_variable,
}
