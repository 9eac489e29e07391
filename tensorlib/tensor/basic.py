"""Making and rearranging tensors, under PyTensor's path."""

from tensorlib.tensor.creation import *  # noqa: F403
from tensorlib.tensor.elementwise import *  # noqa: F403
from tensorlib.tensor.indexing import *  # noqa: F403
from tensorlib.tensor.introspection import *  # noqa: F403
from tensorlib.tensor.matrices import *  # noqa: F403
from tensorlib.tensor.rearrange import *  # noqa: F403
from tensorlib.tensor.shape import *  # noqa: F403
from tensorlib.tensor.sort import *  # noqa: F403
