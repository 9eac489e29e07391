"""Another name for `tensorlib.linalg`."""

from tensorlib.linalg import *  # noqa: F403
from tensorlib.linalg import __all__ as __all__
