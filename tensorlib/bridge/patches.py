"""`register` and `unregister`: every change that tensorlib makes to PyMC and Bambi.

Neither has a hook for an outside sampler, so `pymc.sample` is wrapped, and Bambi's list of methods
is extended. Each patch first checks what it relies on, and records how to undo itself.
"""

import contextlib
import functools
import importlib.abc
import importlib.util
import inspect
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pytensor

from tensorlib.bridge.linker import MODE_NAME, register_mode, unregister_mode
from tensorlib.errors import BackendUnavailableError

SAMPLER_NAME = "tensorlib"
# Bambi always names a sampler to PyMC. It passes this one on when its user has chosen none.
_UNCHOSEN = "default"
_TESTED = {"PyMC": "6.3 to 6.5", "Bambi": "0.21"}


@dataclass
class _Registration:
    is_active: bool = False
    is_default: bool = False
    pytensors_mode: Any = "FAST_RUN"  # Its default before ours took that place.
    undo: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)


_state = _Registration()


def register(default: bool = False) -> None:
    """Make tensorlib's sampler and compiler available to PyMC and the libraries built on it.

    That adds `nuts_sampler="tensorlib"` to `pymc.sample` and pymc-marketing's `fit`,
    `inference_method="tensorlib"` to Bambi's `fit`, and the mode "TENSORLIB" to PyTensor, which
    compiles in tensorlib's `config.mode`. It can be called more than once.

    Args:
        default: Whether to use those wherever no other is chosen, until `unregister`. A call of
            `pymc.sample` that tensorlib cannot carry out then goes to PyMC's own steps, with a
            warning that says why.

    Raises:
        BackendUnavailableError: The installed PyMC does not fit. Nothing is changed then.
    """
    if not _state.is_active:
        if importlib.util.find_spec("pymc"):
            _wrap_sample()
            _wrap_passes_over_draws()
        _after_import("bambi", _add_bambi_method)
        _state.is_active = True
    register_mode()
    if default and not _state.is_default:
        if pytensor.config.mode != MODE_NAME:
            _state.pytensors_mode = pytensor.config.mode
        _state.undo.callback(_restore_mode)
        _after_import("bambi", _change_bambi_default)
        _state.is_default = True
    if default:
        pytensor.config.mode = MODE_NAME


def unregister() -> None:
    """Undo `register`. Functions that are compiled already keep working."""
    _state.undo.close()
    _state.is_active = _state.is_default = False
    unregister_mode()


def _restore_mode() -> None:
    if pytensor.config.mode == MODE_NAME:
        pytensor.config.mode = _state.pytensors_mode


def _misfit(library: str, version: str, problem: str) -> str:
    return (
        f"tensorlib cannot add its sampler to {library} {version}: {problem}. "
        f"Install {library} {_TESTED[library]}, with which it is tested."
    )


def _wrap_sample() -> None:
    import pymc

    release = tuple(map(int, pymc.__version__.split(".")[:2]))
    if not (6, 3) <= release < (7, 0):
        raise BackendUnavailableError(
            _misfit("PyMC", pymc.__version__, "it needs 6.3 or a later 6.x")
        )

    from tensorlib.bridge import arguments, sample  # These import parts of PyMC.

    original = pymc.sample
    signature = inspect.signature(original)
    if missing := sorted(arguments.ARGUMENTS - signature.parameters.keys()):
        problem = f"its `sample` lacks the arguments {missing}"
        raise BackendUnavailableError(_misfit("PyMC", pymc.__version__, problem))
    if original is not pymc.sampling.mcmc.sample:
        warnings.warn(
            "Something has wrapped pymc.sample already, as MLflow's autolog does, and will not see "
            "the runs that tensorlib samples. Call tensorlib.bridge.register before it.",
            stacklevel=3,
        )

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        chosen = kwargs.get("nuts_sampler")
        if _state.is_active and chosen == SAMPLER_NAME:
            return sample.with_tensorlib(signature.bind(*args, **kwargs))
        if _state.is_default and chosen in (None, _UNCHOSEN):
            call = signature.bind(*args, **kwargs)
            return sample.with_tensorlib_or_pymc(call, original, _state.pytensors_mode)
        return original(*args, **kwargs)

    _rebind_sample(original, wrapper)
    _state.undo.callback(_rebind_sample, wrapper, original)


def _rebind_sample(old: Callable[..., Any], new: Callable[..., Any]) -> None:
    """PyMC has the function in three modules, and `from pymc import sample` puts it in others."""
    for module in list(sys.modules.values()):
        # A plain `getattr` would make a module that loads lazily do so.
        if inspect.getattr_static(module, "sample", None) is old:
            module.sample = new  # type: ignore[attr-defined]


def _wrap_passes_over_draws() -> None:
    """Keep PyMC's functions on a trace from holding what is too large. Small ones are as before."""
    from tensorlib.bridge.on_demand import applied_on_demand, points_on_demand

    wrappers: list[tuple[str, str, Callable[..., Any]]] = [
        ("pymc.sampling.deterministic", "apply_function_over_dataset", applied_on_demand),
        ("pymc.stats.log_density", "apply_function_over_dataset", applied_on_demand),
        ("pymc.sampling.forward", "dataset_to_point_list", points_on_demand),
    ]
    for path, name, ours in wrappers:
        module = sys.modules.get(path)
        if original := getattr(module, name, None):  # A PyMC that lacks it holds everything.
            setattr(module, name, functools.partial(ours, original))
            _state.undo.callback(setattr, module, name, original)


def _bambi_methods(bambi: Any) -> set[str] | None:
    """The set of names that Bambi's `fit` accepts, if Bambi is laid out as expected."""
    methods = getattr(sys.modules.get("bambi.backend.pymc"), "_SUPPORTED_METHODS", None)
    argument = inspect.signature(bambi.Model.fit).parameters.get("inference_method")
    fits = (
        argument and argument.kind is argument.POSITIONAL_OR_KEYWORD and argument.default == "pymc"
    )
    return methods if fits and isinstance(methods, set) else None


def _add_bambi_method(bambi: Any) -> None:
    if (methods := _bambi_methods(bambi)) is None:
        # Not an error, since this may run inside `import bambi`, and PyMC itself is unaffected.
        problem = "its `fit` chooses a sampler in an unknown way, and will keep using its own"
        warnings.warn(_misfit("Bambi", bambi.__version__, problem), stacklevel=4)
        return
    methods.add(SAMPLER_NAME)
    _state.undo.callback(methods.discard, SAMPLER_NAME)


def _change_bambi_default(bambi: Any) -> None:
    if (methods := _bambi_methods(bambi)) is None:
        return
    methods.add(_UNCHOSEN)
    _state.undo.callback(methods.discard, _UNCHOSEN)
    fit = inspect.unwrap(bambi.Model.fit)
    _state.undo.callback(setattr, fit, "__defaults__", fit.__defaults__)
    fit.__defaults__ = tuple(
        _UNCHOSEN if name == "inference_method" else argument.default
        for name, argument in inspect.signature(fit).parameters.items()
        if argument.kind is argument.POSITIONAL_OR_KEYWORD
        and argument.default is not argument.empty
    )


def _after_import(name: str, patch: Callable[[Any], None]) -> None:
    """Patch a package now if it is loaded, and otherwise when it is. Most users never load it."""
    if (module := sys.modules.get(name)) is not None:
        patch(module)
    else:
        sys.meta_path.insert(0, finder := _PatchingFinder(name, patch))
        _state.undo.callback(sys.meta_path.remove, finder)


class _PatchingFinder(importlib.abc.MetaPathFinder):
    """Lets the finders after it find a package, and patches that once it has been executed."""

    def __init__(self, name: str, patch: Callable[[Any], None]) -> None:
        self._name, self._patch = name, patch

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (finder.find_spec(name, path) for finder in later)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                self._patch(module)

            spec.loader.exec_module = execute_and_patch
        return spec
