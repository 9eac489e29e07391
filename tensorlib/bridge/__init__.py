"""PyTensor's graphs and PyMC's models in tensorlib. This is the `bridge` extra."""

import importlib.util

if importlib.util.find_spec("pytensor") is None:
    raise ImportError(
        "tensorlib.bridge needs PyMC 6.3 or later, and so Python 3.12 or later: pip install pymc."
    )

# Importing these fills the table of rules.
from tensorlib.bridge import (  # noqa: F401
    foreign,
    inner,
    linalg,
    random,
    scalars,
    scan,
    solvers,
    sparse,
    tensors,
)
from tensorlib.bridge.model import from_pymc
from tensorlib.bridge.patches import register, unregister
from tensorlib.bridge.translate import from_pytensor

__all__ = ["from_pymc", "from_pytensor", "register", "unregister"]
