"""PyTensor's path to `tensorlib.random`."""

from tensorlib.random import *  # noqa: F403
from tensorlib.random import __all__ as __all__
from tensorlib.tensor.random import basic as basic
from tensorlib.tensor.random import op as op
from tensorlib.tensor.random import type as type
from tensorlib.tensor.random import utils as utils
