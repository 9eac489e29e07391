"""Random draws as part of a graph: from a `RandomStream`, or with generators passed by hand."""

from tensorlib.random import basic
from tensorlib.random.basic import *  # noqa: F403
from tensorlib.random.generators import rng, shared_rng
from tensorlib.random.op import RandomVariable, default_rng
from tensorlib.random.stream import RandomStream
from tensorlib.random.stream import generator_method as generator_method

__all__ = ["RandomStream", "RandomVariable", "default_rng", "rng", "shared_rng"]
__all__ += basic.__all__
