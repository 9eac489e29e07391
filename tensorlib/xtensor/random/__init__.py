"""Random draws whose parameters broadcast by name."""

from tensorlib.xtensor.random import basic
from tensorlib.xtensor.random.basic import *  # noqa: F403
from tensorlib.xtensor.random.variable import generator_method as generator_method
from tensorlib.xtensor.random.variable import rng, shared_rng

__all__ = ["rng", "shared_rng"]
__all__ += basic.__all__
