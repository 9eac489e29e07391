"""Sorting, repeating and broadcasting, under PyTensor's path."""

from tensorlib.tensor.creation import *  # noqa: F403
from tensorlib.tensor.indexing import *  # noqa: F403
from tensorlib.tensor.matrices import *  # noqa: F403
from tensorlib.tensor.rearrange import *  # noqa: F403
from tensorlib.tensor.reductions import *  # noqa: F403
from tensorlib.tensor.shape import *  # noqa: F403
from tensorlib.tensor.sort import *  # noqa: F403
