"""Carrying out a call of `pymc.sample` with tensorlib's sampler."""

import contextlib
import copy
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pymc
import pytensor
from pymc.backends.arviz import find_constants
from pymc.stats import compute_log_prior

from tensorlib.bridge.arguments import (
    WITHOUT_EFFECT,
    UnsupportedArgumentError,
    changed,
    sampler_options,
)
from tensorlib.bridge.callback import PyMCCallback
from tensorlib.bridge.linker import MODE_NAME
from tensorlib.bridge.model import UnsupportedModelError, from_pymc
from tensorlib.errors import NullTypeGradError
from tensorlib.model.joint import Joint, select
from tensorlib.model.model import as_joint
from tensorlib.sampling import SamplingWarning, sample
from tensorlib.sampling.trace import build_dataset, trace_name

_DEFAULTS = {name: p.default for name, p in inspect.signature(sample).parameters.items()}


class UntranslatableModelError(UnsupportedModelError):
    """A model whose graphs tensorlib cannot compile, even for PyMC's own steps."""


def with_tensorlib_or_pymc(
    call: inspect.BoundArguments, pymc_sample: Callable[..., Any], pytensors_mode: Any
) -> Any:
    """Sample with tensorlib if it can, and otherwise say why not and leave the call to PyMC."""
    mode, whose = pytensor.config.mode, "tensorlib"
    try:
        return with_tensorlib(call)
    except UntranslatableModelError as error:
        reason, mode, whose = error.reason, pytensors_mode, "PyTensor"
    except (UnsupportedArgumentError, UnsupportedModelError) as error:
        reason = error.reason
    warnings.warn(
        f"{reason} So PyMC's own steps will sample this model, on functions that {whose} compiles.",
        stacklevel=3,
    )
    with pytensor.config.change_flags(mode=mode):
        return pymc_sample(*call.args, **call.kwargs | {"nuts_sampler": "pymc"})


def with_tensorlib(call: inspect.BoundArguments) -> Any:
    """The trace that this call of `pymc.sample` asks for, or an error before anything is drawn."""
    given, options = changed(call), sampler_options(call)
    model = pymc.modelcontext(given.get("model"))
    if not model.free_RVs:
        raise pymc.exceptions.SamplingError("The model has no free variables to sample.")
    try:
        translated = from_pymc(model)
    except NotImplementedError as error:
        raise UntranslatableModelError(str(error)) from error
    joint = as_joint(translated)
    contents = _Contents(model, joint, given)

    if "initvals" in given:
        options["initvals"] = _starts(joint, given["initvals"], options)
    if "callback" in given:
        iterations = sum(options.get(name, _DEFAULTS[name]) for name in ("tune", "draws"))
        options["callback"] = PyMCCallback(given["callback"], model, iterations)
    for name in sorted(given.keys() & WITHOUT_EFFECT):
        message = f"tensorlib's sampler ignores `{name}`: {WITHOUT_EFFECT[name]}."
        warnings.warn(message, stacklevel=3)

    wants_advice = given.get("compute_convergence_checks", True) and not given.get("quiet")
    try:
        with contextlib.nullcontext() if wants_advice else _without_advice():
            trace = sample(
                translated,
                var_names=contents.recorded,
                log_likelihood=bool(contents.likelihoods),
                **options,
            )
    except NullTypeGradError as error:
        raise UnsupportedModelError(str(error)) from error
    return contents.completed(trace)


def _starts(joint: Joint, initvals: Any, options: Mapping[str, Any]) -> Any:
    """Initial values for each chain, so that those from the prior differ between chains."""
    starts = [initvals] * options["chains"] if isinstance(initvals, Mapping) else initvals
    if not isinstance(starts, list | tuple):
        return initvals  # `sample` refuses it by name.
    assert joint.read_initvals
    rng = np.random.default_rng(copy.deepcopy(options["seed"]))
    return [
        joint.read_initvals(start, int(rng.integers(2**32)))
        if isinstance(start, Mapping)
        else start
        for start in starts
    ]


@contextlib.contextmanager
def _without_advice() -> Iterator[None]:
    """Hide the warnings about convergence, but not those that say that a trace is cut short."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"(?s)(?!.*The trace holds)", SamplingWarning)
        yield


class _Contents:
    """What the trace is to hold, according to `var_names` and `idata_kwargs`.

    Making one gives `joint` the labels that are asked for, and has it track the transformed values.

    Attributes:
        recorded: The names to record: those to keep, and those that are needed on the way.
        likelihoods: The observed variables whose pointwise log-likelihood is kept.
    """

    def __init__(self, model: Any, joint: Joint, given: Mapping[str, Any]) -> None:
        self._model, self._joint = model, joint
        wishes = given.get("idata_kwargs", {})
        self.likelihoods = _chosen(
            joint.observations, wishes.get("log_likelihood"), "observed variable"
        )
        self._priors = _chosen(joint.parameters, wishes.get("log_prior"), "free variable")
        joint.dims |= {name: tuple(dims) for name, dims in (wishes.get("dims") or {}).items()}
        joint.coords |= wishes.get("coords") or {}

        transformed = {
            str(p.free.name): p.free for p in joint.parameters.values() if p.free is not p.value
        }
        self._kept = list(
            select(joint.recorded | transformed, given.get("var_names", joint.recorded), "variable")
        )
        if wishes.get("include_transformed"):
            self._kept += transformed
        needed = [*joint.parameters, *transformed] if self._priors or "callback" in given else []
        self.recorded = list(dict.fromkeys([*self._kept, *needed]))
        joint.tracked |= {name: x for name, x in transformed.items() if name in self.recorded}

    def completed(self, trace: Any) -> Any:
        """The sampler's trace with what PyMC would add, and without what was only needed."""
        if self._priors:
            compute_log_prior(
                trace,
                var_names=self._priors,
                model=self._model,
                progressbar=False,
                backend=MODE_NAME,
            )
        for group, names in [
            ("posterior", self._kept),
            ("warmup_posterior", self._kept),
            ("log_likelihood", self.likelihoods),
        ]:
            if group in trace.children:
                trace[group] = trace[group].to_dataset()[
                    list(map(trace_name, dict.fromkeys(names)))
                ]
        # PyMC's predictive functions redraw whatever depends on data that they do not find here,
        # and it counts as constant any observations that the model also computes with.
        if constants := find_constants(self._model):
            joint = self._joint
            trace["constant_data"] = build_dataset(
                "constant_data", constants, joint.dims, joint.coords
            )
        return trace


def _chosen(variables: Mapping[str, Any], wish: Any, kind: str) -> list[str]:
    """The names that `wish` stands for: all for `True`, none for `False`, or those in a list."""
    return list(select(variables, None if wish is True else wish or [], kind))
