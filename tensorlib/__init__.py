"""A symbolic tensor compiler and sampler for probabilistic models."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tensorlib import conditional, graph, raise_op, tensor
from tensorlib.ifelse import ifelse
from tensorlib.scan import foldl, foldr, map, reduce, scan
from tensorlib.settings import config
from tensorlib.version import __version__

if TYPE_CHECKING:
    from tensorlib import (
        distributions,
        gradient,
        integrate,
        linalg,
        printing,
        random,
        signal,
        sparse,
        xtensor,
    )
    from tensorlib.compile.builders import OpFromGraph
    from tensorlib.compile.function import function
    from tensorlib.compile.io import In, Out
    from tensorlib.compile.jax_ops import wrap_jax
    from tensorlib.compile.mode import Mode, get_mode
    from tensorlib.compile.ops import as_op, wrap_py
    from tensorlib.compile.sharedvalue import shared
    from tensorlib.gradient import Lop, Rop, grad, pullback, pushforward
    from tensorlib.model import Density, Model
    from tensorlib.printing import dprint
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
    "integrate",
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
    "sparse",
    "tensor",
    "wrap_jax",
    "wrap_py",
    "xtensor",
]

# These modules, and the names that each gives, load on first use, so that importing stays quick.
# The bridge needs PyMC, and so is left out of `__all__`.
_LATE = {
    **dict.fromkeys(("bridge", "distributions", "linalg", "random", "signal"), ""),
    **dict.fromkeys(("integrate", "sparse", "xtensor"), ""),
    "compile": "In Mode OpFromGraph Out as_op function get_mode shared wrap_jax wrap_py",
    "gradient": "Lop Rop grad pullback pushforward",
    "model": "Density Model",
    "printing": "dprint",
    "sampling": "compute_log_likelihood find_map sample sample_posterior_predictive "
    "sample_prior_predictive",
}


def __getattr__(name: str) -> Any:
    if name in _LATE:
        return importlib.import_module(f"tensorlib.{name}")
    for module, names in _LATE.items():
        if name in names.split():
            return globals().setdefault(name, getattr(__getattr__(module), name))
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
