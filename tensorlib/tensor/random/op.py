"""PyTensor's path to `RandomVariable`."""

from tensorlib.random.op import RandomVariable, default_rng

__all__ = ["RandomVariable", "default_rng"]
