"""Reading the draws of a model's parameters from a trace, matched to its groups by label."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from tensorlib.model.joint import Joint
from tensorlib.model.labels import axis_order, describe_labels, label_keys
from tensorlib.sampling.diagnostics import SamplingWarning
from tensorlib.sampling.trace import axis_names, trace_name

__all__ = ["fitted_draws", "posterior_of"]


def posterior_of(trace: Any) -> Any:
    """The posterior group of a trace, or a dataset that is one."""
    try:
        # `arviz.extract` stacks chains and draws along an axis called "sample".
        if {"sample", "draw"}.intersection(getattr(trace, "dims", ())) == {"sample"}:
            trace = trace.drop_vars(["sample", "chain", "draw"], errors="ignore")
            trace = trace.rename(sample="draw").expand_dims("chain")
        posterior = trace if "draw" in getattr(trace, "dims", ()) else trace["posterior"]
    except (IndexError, KeyError, TypeError):
        posterior = None
    if not {"chain", "draw"} <= set(getattr(posterior, "dims", ())):
        raise ValueError(
            "Expected a trace whose posterior has chain and draw axes, as `sample` returns, "
            f"not this {type(trace).__name__}."
        )
    return posterior


def fitted_draws(joint: Joint, names: Iterable[str], posterior: Any) -> dict[str, np.ndarray]:
    """The draws of some parameters, with their axes and groups in the model's order."""
    draws = {}
    for name in names:  # A comprehension would change the `stacklevel` of a warning in Python 3.11.
        draws[name] = _draws_of(joint, name, posterior)
    return draws


def _draws_of(joint: Joint, name: str, posterior: Any) -> np.ndarray:
    if trace_name(name) not in posterior.data_vars:
        raise ValueError(
            f"The trace has no draws of the parameter {name!r}. Sample this model, and if you "
            "pass var_names, include that parameter. To predict with values that are drawn from "
            f"its distribution, as for a new group, pass new=[{name!r}]."
        )
    kind = joint.variables[name].value.type
    dims = axis_names(name, joint.dims.get(name, ()), kind.ndim)
    draws = posterior[trace_name(name)].transpose("chain", "draw", ...)
    if draws.ndim == 2 + kind.ndim:
        axes = axis_order(draws.dims[2:], [trace_name(dim) for dim in dims])
        draws = draws.transpose("chain", "draw", *axes)
    if not kind.admits(draws.shape[2:]):
        raise ValueError(
            f"The parameter {name!r} has shape {kind.shape}, but its draws in the trace have shape "
            f"{draws.shape[2:]}: the trace is from another model, or a selection from one."
        )
    for dim, axis in zip(dims, draws.dims[2:], strict=True):
        theirs = draws[axis].to_index()
        draws = draws.isel({axis: _positions(name, dim, joint.coords.get(dim), theirs)})
    return np.asarray(draws.values, kind.dtype)


def _positions(name: str, dim: str, labels: Any, in_trace: Any) -> list[int] | slice:
    """Where each of the model's `labels` along `dim` is among those `in_trace`."""
    numbered = list(range(len(in_trace)))  # What a trace has along an axis without labels.
    ours, theirs = numbered if labels is None else label_keys(labels), label_keys(in_trace)
    if ours == theirs:
        return slice(None)
    position = {key: at for at, key in enumerate(theirs)}
    if len(position) == len(theirs) and position.keys() == set(ours):
        return [position[key] for key in ours]
    if labels is None:
        return slice(None)
    if theirs == numbered and position.keys().isdisjoint(ours):
        warnings.warn(
            f"The trace has no labels along {dim!r}, so the draws of {name!r} are taken to be in "
            f"the order {describe_labels(labels)}. Label them with `assign_coords` to be sure.",
            SamplingWarning,
            stacklevel=6,
        )
        return slice(None)
    if unknown := [label for label, key in zip(labels, ours, strict=True) if key not in position]:
        raise ValueError(
            f"The trace has no draws of {name!r} for {describe_labels(unknown)} along {dim!r}; it "
            f"has {describe_labels(in_trace)}. If the groups were only renamed, relabel the trace "
            "with `assign_coords`. For groups that were not fitted, declare a parameter of their "
            "own and name it in `new`."
        )
    raise ValueError(
        f"The draws of {name!r} cannot be matched to the model, because labels along {dim!r} "
        f"repeat: the model has {describe_labels(labels)} and the trace "
        f"{describe_labels(in_trace)}. Keep the order of the fit, or give each label once."
    )
