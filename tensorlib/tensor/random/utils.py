"""PyTensor's path to `RandomStream`."""

from tensorlib.random.stream import RandomStream

__all__ = ["RandomStream"]
