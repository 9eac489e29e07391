"""The arguments of `pymc.sample` as those of `tensorlib.sample`."""

import inspect
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from pymc.pytensorf import resolve_backend_compile_kwargs
from pytensor.compile.mode import get_mode

from tensorlib.sampling import sample
from tensorlib.sampling.spelling import PYMC_INITS
from tensorlib.settings import config

# Those that PyMC's `sample` must have. Any other that it gains is refused when it is given.
ARGUMENTS = {
    *("model", "draws", "tune", "chains", "cores", "random_seed", "nuts_sampler", "var_names"),
    *("init", "n_init", "initvals", "discard_tuned_samples", "idata_kwargs", "callback"),
    *("progressbar", "quiet", "compute_convergence_checks", "backend", "compile_kwargs"),
}
# These do not bear on the posterior, so a warning refuses them and the run goes on.
WITHOUT_EFFECT = {
    "blas_cores": "each chain has one BLAS thread",
    "jitter_max_retries": "it makes up to 100 tries",
    "keep_warning_stat": "its traces have no such statistic",
    "mp_ctx": "chains run as threads",
    "progressbar_theme": "its progress display has no themes",
}
_REMEDIES = {
    "return_inferencedata": "it returns only a DataTree",
    "step": "it has its own NUTS, whose options go in `nuts={...}`",
    "trace": "it writes draws to disk with `nuts={'store': folder}`",
}
_IDATA_KEYS = {
    "coords",
    "dims",
    "include_transformed",
    "log_likelihood",
    "log_prior",
    "save_warmup",
}
# Our mode for each of PyTensor's linkers, by the name of its class.
_MODES = {"NumbaLinker": "NUMBA", "JAXLinker": "JAX", "VMLinker": "C", "CLinker": "C"}
# Our arguments that one of PyMC's own sets, so that `nuts={...}` may not.
_SET_BY_PYMCS = {*ARGUMENTS, "seed", "keep_warmup", "log_likelihood"}


class UnsupportedArgumentError(ValueError):
    """An argument of `pymc.sample` that tensorlib cannot honour. `reason` lacks the remedy."""

    def __init__(self, argument: str, why: str = "") -> None:
        self.reason = f"tensorlib's sampler does not support {argument}{why and ': '}{why}."
        super().__init__(f"{self.reason} Leave that out, or pass nuts_sampler='pymc'.")


def changed(call: inspect.BoundArguments) -> dict[str, Any]:
    """The named arguments that differ from their defaults."""

    def is_default(name: str, value: Any) -> bool:
        default = call.signature.parameters[name].default
        return type(value) is type(default) and value == default

    given = call.arguments.items()
    return {name: x for name, x in given if name != "kwargs" and not is_default(name, x)}


def sampler_options(call: inspect.BoundArguments) -> dict[str, Any]:
    """Arguments for `tensorlib.sample`, other than those that depend on the model."""
    given = changed(call)
    for name in sorted(given.keys() - {*ARGUMENTS, *WITHOUT_EFFECT, "nuts_sampler_kwargs"}):
        raise UnsupportedArgumentError(f"`{name}`", _REMEDIES.get(name, ""))
    if unknown := sorted(given.get("idata_kwargs", {}).keys() - _IDATA_KEYS):
        raise UnsupportedArgumentError(
            f"{unknown} in `idata_kwargs`", f"it takes {sorted(_IDATA_KEYS)}"
        )
    if given.get("draws") == 0:
        raise UnsupportedArgumentError("draws=0")
    if (init := str(given.get("init", "auto")).lower()) not in PYMC_INITS:
        raise UnsupportedArgumentError(f"init={init!r}", f"it takes {list(PYMC_INITS)}")

    keeps_warmup = not given.get("discard_tuned_samples", True)
    options = {
        "chains": _default_chains(given.get("cores")),
        "seed": _checked_seed(given.get("random_seed")),
        "progressbar": bool(given.get("progressbar", True)) and not given.get("quiet"),
        "keep_warmup": given.get("idata_kwargs", {}).get("save_warmup", keeps_warmup),
        "mode": _mode(given.get("backend"), given.get("compile_kwargs")),
    }
    options |= {name: given[name] for name in ("draws", "tune", "chains", "cores") if name in given}
    nuts = _nuts_options(given.get("nuts_sampler_kwargs"), call.arguments.get("kwargs", {}))
    return options | PYMC_INITS[init] | nuts


def _default_chains(cores: Any) -> int:
    """As many as PyMC would run, so that a script's trace keeps its shape."""
    if not isinstance(cores, int | np.integer):
        cores = min(4, (os.cpu_count() or 1) // 2)
    return max(2, int(cores))


def _checked_seed(seed: Any) -> Any:
    try:
        np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ValueError(
            "random_seed must be a non-negative integer, a sequence of them, a Generator or None, "
            f"not {seed!r}."
        ) from None
    return seed


def _mode(backend: Any, compile_kwargs: Mapping[str, Any] | None) -> Any:
    others = resolve_backend_compile_kwargs(backend, compile_kwargs)
    theirs = others.pop("mode", None)
    if others:
        raise UnsupportedArgumentError(f"{sorted(others)} in `compile_kwargs`", "it takes 'mode'")
    linker = "TensorlibLinker" if theirs is None else type(get_mode(theirs).linker).__name__
    if linker == "TensorlibLinker":
        return config.mode
    if linker not in _MODES:
        argument = f"backend={backend!r}" if backend else "that mode in `compile_kwargs`"
        raise UnsupportedArgumentError(argument, "it takes 'numba', 'c' and 'jax'")
    return _MODES[linker]


def _nuts_options(legacy: Mapping[str, Any] | None, others: Mapping[str, Any]) -> dict[str, Any]:
    """PyMC takes its sampler's options in `nuts`, in `nuts_sampler_kwargs`, or as keywords."""
    keywords = {name: value for name, value in others.items() if name != "nuts"}
    known = sorted(inspect.signature(sample).parameters.keys() - _SET_BY_PYMCS)
    options = {}
    for source in (legacy or {}, others.get("nuts") or {}, keywords):
        for spelling, value in source.items():
            name = "max_treedepth" if spelling == "maxdepth" else spelling  # That is nutpie's.
            if name not in known:
                raise UnsupportedArgumentError(f"`{name}`", f"its options are {', '.join(known)}")
            if name in options:
                raise ValueError(f"`{name}` is given twice. Give it only in `nuts={{...}}`.")
            options[name] = value
    return options
