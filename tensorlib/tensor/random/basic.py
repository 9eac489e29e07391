"""PyTensor's path to the distributions of `tensorlib.random`."""

from tensorlib.random.basic import *  # noqa: F403
from tensorlib.random.basic import __all__ as __all__
