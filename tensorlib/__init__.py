"""A symbolic tensor compiler and sampler for probabilistic models."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tensorlib import conditional, gradient, graph, printing, raise_op, tensor
from tensorlib.compile import In, Mode, Out, function, get_mode, shared
from tensorlib.compile.builders import OpFromGraph
from tensorlib.compile.ops import as_op, wrap_py
from tensorlib.gradient import Lop, Rop, grad, pullback, pushforward
from tensorlib.ifelse import ifelse
from tensorlib.printing import dprint
from tensorlib.scan import foldl, foldr, map, reduce, scan
from tensorlib.settings import config
from tensorlib.version import __version__

if TYPE_CHECKING:
    from tensorlib import distributions, linalg, random, signal
    from tensorlib.model import Density, Model
    from tensorlib.sampling import (
        compute_log_likelihood,
        find_map,
        sample,
        sample_posterior_predictive,
        sample_prior_predictive,
    )

__all__ = [
    "Density",
    "In",
    "Lop",
    "Mode",
    "Model",
    "OpFromGraph",
    "Out",
    "Rop",
    "__version__",
    "as_op",
    "compute_log_likelihood",
    "conditional",
    "config",
    "distributions",
    "dprint",
    "find_map",
    "foldl",
    "foldr",
    "function",
    "get_mode",
    "grad",
    "gradient",
    "graph",
    "ifelse",
    "linalg",
    "map",
    "printing",
    "pullback",
    "pushforward",
    "raise_op",
    "random",
    "reduce",
    "sample",
    "sample_posterior_predictive",
    "sample_prior_predictive",
    "scan",
    "shared",
    "signal",
    "tensor",
    "wrap_py",
]

# These load on first use, so that the compiler alone imports quickly. The bridge needs PyMC, and so
# is left out of `__all__`.
_LATE_MODULES = ("bridge", "distributions", "linalg", "model", "random", "sampling", "signal")
_LATE_NAMES = {
    **dict.fromkeys(("Density", "Model"), "model"),
    **dict.fromkeys(("compute_log_likelihood", "find_map", "sample"), "sampling"),
    **dict.fromkeys(("sample_posterior_predictive", "sample_prior_predictive"), "sampling"),
}


def __getattr__(name: str) -> Any:
    if name in _LATE_MODULES:
        return importlib.import_module(f"tensorlib.{name}")
    if name in _LATE_NAMES:
        return getattr(__getattr__(_LATE_NAMES[name]), name)
    raise AttributeError(f"module 'tensorlib' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


class _CallableModule(ModuleType):
    """A module that shares its name with its main function, and serves as both."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return getattr(self, self.__name__.rpartition(".")[2])(*args, **kwargs)


for _name in ("scan", "ifelse"):
    globals()[_name] = sys.modules[f"tensorlib.{_name}"]
    globals()[_name].__class__ = _CallableModule
