"""A symbolic tensor compiler and sampler for probabilistic models."""

from tensorlib import tensor
from tensorlib.compile import In, Mode, Out, function, get_mode, shared
from tensorlib.gradient import grad
from tensorlib.settings import config
from tensorlib.version import __version__

__all__ = [
    "In",
    "Mode",
    "Out",
    "__version__",
    "config",
    "function",
    "get_mode",
    "grad",
    "shared",
    "tensor",
]
