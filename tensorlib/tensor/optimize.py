"""Roots and minima of graphs, with gradients by the implicit function theorem."""

from tensorlib.optimize import *  # noqa: F403
from tensorlib.optimize import __all__ as __all__
