"""PyTensor's path to the distributions of `tensorlib.random`, and to their classes."""

from tensorlib.random.basic import *  # noqa: F403
from tensorlib.random.basic import __all__ as __all__
from tensorlib.random.classes import *  # noqa: F403
from tensorlib.random.op import RandomVariable as RandomVariable
