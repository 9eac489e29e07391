"""The NumPy-like language in which graphs are written.

Each module's `__all__` says what it adds. `basic`, `math`, `extra_ops` and the like only give the
same names PyTensor's paths.
"""

import sys
from importlib import import_module
from typing import Any

from numpy import e, euler_gamma, inf, nan, newaxis, pi

from tensorlib.tensor.complex import *  # noqa: F403
from tensorlib.tensor.creation import *  # noqa: F403
from tensorlib.tensor.einsum import *  # noqa: F403
from tensorlib.tensor.elementwise import *  # noqa: F403
from tensorlib.tensor.functional import *  # noqa: F403
from tensorlib.tensor.indexing import *  # noqa: F403
from tensorlib.tensor.interpolate import *  # noqa: F403
from tensorlib.tensor.introspection import *  # noqa: F403
from tensorlib.tensor.matrices import *  # noqa: F403
from tensorlib.tensor.pad import *  # noqa: F403
from tensorlib.tensor.products import *  # noqa: F403
from tensorlib.tensor.rearrange import *  # noqa: F403
from tensorlib.tensor.reductions import *  # noqa: F403
from tensorlib.tensor.shape import *  # noqa: F403
from tensorlib.tensor.sort import *  # noqa: F403
from tensorlib.tensor.special import *  # noqa: F403
from tensorlib.tensor.type import *  # noqa: F403
from tensorlib.tensor.type_other import NoneConst as NoneConst
from tensorlib.tensor.variable import *  # noqa: F403

_PARTS = (
    "complex", "creation", "einsum", "elementwise", "functional", "indexing", "interpolate",
    "introspection", "matrices", "pad", "products", "rearrange", "reductions", "shape", "sort",
    "special", "type", "variable",
)  # fmt: skip
# These are loaded on first use, since most of them are built on this package.
_LATE_MODULES = (
    "basic", "exceptions", "extra_ops", "fft", "fourier", "linalg", "math", "nlinalg", "optimize",
    "random", "sharedvar", "signal", "slinalg", "subtensor",
)  # fmt: skip
_DERIVATIVES = ("grad", "hessian", "jacobian")

__all__ = ["e", "euler_gamma", "inf", "nan", "newaxis", "pi"]
__all__ += sorted({name for part in _PARTS for name in sys.modules[f"{__name__}.{part}"].__all__})


def __getattr__(name: str) -> Any:
    if name in _LATE_MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _DERIVATIVES:
        return getattr(import_module("tensorlib.gradient"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_LATE_MODULES, *_DERIVATIVES, "special"]
