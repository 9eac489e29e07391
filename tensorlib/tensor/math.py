"""Mathematical functions, under PyTensor's path."""

from tensorlib.tensor.complex import *  # noqa: F403
from tensorlib.tensor.einsum import *  # noqa: F403
from tensorlib.tensor.elementwise import *  # noqa: F403
from tensorlib.tensor.products import *  # noqa: F403
from tensorlib.tensor.reductions import *  # noqa: F403
from tensorlib.tensor.sort import *  # noqa: F403
from tensorlib.tensor.special import *  # noqa: F403
