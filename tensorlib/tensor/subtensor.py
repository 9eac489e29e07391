"""Indexing, under PyTensor's path."""

from tensorlib.tensor.indexing import *  # noqa: F403
from tensorlib.tensor.introspection import *  # noqa: F403
from tensorlib.tensor.rearrange import *  # noqa: F403
