"""Calls written as for PyMC: its argument names and order are translated, or get advice."""

from __future__ import annotations

import difflib
import functools
import inspect
import numbers
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, TypeVar, cast

__all__ = ["accepts_pymc_spelling"]

Decorated = TypeVar("Decorated", bound=Callable[..., Any])

# What PyMC takes first, where our functions take the model. Every kind of trace is a `Mapping`.
_LEADING_TYPES: dict[str, type] = {"draws": numbers.Real, "start": Mapping, "trace": Mapping}

_SYNONYMS = {
    "random_seed": "seed",
    "samples": "draws",
    "start": "initvals",
    "maxeval": "max_iterations",
    "save_warmup": "keep_warmup",
    "max_tree_depth": "max_treedepth",
    "maxdepth": "max_treedepth",
}

# Dicts whose entries are arguments of their own here.
_BUNDLES = ("nuts", "nuts_sampler_kwargs", "idata_kwargs")

# The values of PyMC's `init` that have an equivalent, and the arguments of `sample` that give it.
PYMC_INITS: dict[Any, dict[str, Any]] = {
    "auto": {},
    "adapt_diag": {"metric": "diagonal", "jitter": False},
    "adapt_full": {"metric": "dense", "jitter": False},
    "jitter+adapt_diag": {"metric": "diagonal"},
    "jitter+adapt_diag_grad": {"metric": "diagonal"},
    "jitter+adapt_full": {"metric": "dense"},
}

# Our arguments for some values of PyMC's. An empty dict marks a value that asks for what we do.
_EQUIVALENTS: dict[str, dict[Any, dict[str, Any]]] = {
    "backend": {None: {}, **{name: {"mode": name.upper()} for name in ("numba", "c", "jax")}},
    "compile_kwargs": {None: {}},
    "compute_convergence_checks": {True: {}},
    "discard_tuned_samples": {True: {}, False: {"keep_warmup": True}},
    "extend_inferencedata": {False: {}},
    "include_transformed": {False: {}},
    "init": PYMC_INITS,
    "method": {"L-BFGS-B": {}},
    "nuts_sampler": {None: {}, "tensorlib": {}},
    "predictions": {False: {}},
    "progressbar": {False: {}, True: {}},  # for functions that have no progress to show
    "quiet": {False: {}, True: {"progressbar": False}},
    "return_inferencedata": {True: {}},
    "return_raw": {False: {}},
    "step": {None: {}},
}

_ADVICE = {
    "backend": 'Choose the back end with mode="NUMBA", "C" or "JAX".',
    "blas_cores": "Each chain has one BLAS thread, and `cores=` sets how many run at once.",
    "compile_kwargs": 'Choose the back end with mode="NUMBA", "C" or "JAX".',
    "compute_convergence_checks": "To silence them, filter `tensorlib.sampling.SamplingWarning`.",
    "coords": "Give labels to the model, as `Model(coords=...)`.",
    "dims": "Give `dims=` where each variable is declared.",
    "extend_inferencedata": "The result is a new trace; copy its groups into yours.",
    "include_transformed": "`Density.unconstrain` gives the transformed values.",
    "init": "Choose the start with `initvals=` and `jitter=`, and the mass matrix with `metric=`.",
    "method": "For another optimiser, give `Density.value_and_grad` to `scipy.optimize.minimize`.",
    "mp_ctx": "Chains run as threads; for processes, pass `executor=`.",
    "nuts_sampler": 'This is tensorlib\'s own NUTS; mode="JAX" runs it in JAX.',
    "predictions": "Predictions are in the group `posterior_predictive`.",
    "return_inferencedata": "The result is always a trace for ArviZ; leave it out.",
    "step": "The sampler is always NUTS: pass `target_accept=` and `max_treedepth=` directly.",
    "trace": "To write draws to disk, pass a folder as `store=`.",
}


def accepts_pymc_spelling(*order: str) -> Callable[[Decorated], Decorated]:
    """A decorator for a function whose first argument is the model. Its signature is unchanged.

    `order` names the positional arguments of PyMC's function, and begins with "draws", "start" or
    "trace". The wrapper is one more frame for the `stacklevel` of a warning.
    """

    def decorate(function: Decorated) -> Decorated:
        caller, ours = function.__name__, list(inspect.signature(function).parameters)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            given = list(kwargs.items())
            if args and isinstance(args[0], _LEADING_TYPES[order[0]]):
                if len(args) > len(order):
                    raise TypeError(
                        f"{caller}: give the model first, as in {caller}({', '.join(ours[:3])}), "
                        f"or name the arguments after `{order[-1]}`."
                    )
                args, given = (), [*zip(order, args, strict=False), *given]
            return function(*args, **_keywords(caller, ours, given))

        return cast(Decorated, call)

    return decorate


def _keywords(caller: str, ours: list[str], given: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Our keyword arguments for those given, each of which may be set only once."""
    keywords: dict[str, Any] = {}
    spellings: dict[str, str] = {}
    for spelling, given_value in given:
        for name, value in _translate(caller, ours, spelling, given_value):
            if name in keywords:
                raise TypeError(
                    f"{caller}: `{spellings[name]}` and `{spelling}` both set `{name}`; give one."
                )
            keywords[name], spellings[name] = value, spelling
    return keywords


def _translate(
    caller: str, ours: Collection[str], name: str, value: Any
) -> Iterator[tuple[str, Any]]:
    if name in ours:
        yield name, value
    elif _SYNONYMS.get(name) in ours:
        yield _SYNONYMS[name], value
    elif name in _BUNDLES and isinstance(value, Mapping | None):
        for entry in (value or {}).items():
            yield from _translate(caller, ours, *entry)
    elif isinstance(value, str | bool | None) and value in _EQUIVALENTS.get(name, {}):
        for entry in _EQUIVALENTS[name][value].items():
            yield from _translate(caller, ours, *entry)
    elif name in _ADVICE:
        raise TypeError(f"{caller} does not take {name}={value!r:.60}. {_ADVICE[name]}")
    else:
        close = difflib.get_close_matches(name, ours, 1)
        hint = f"Did you mean `{close[0]}`?" if close else f"It takes {', '.join(ours)}."
        raise TypeError(f"{caller} has no argument `{name}`. {hint}")
