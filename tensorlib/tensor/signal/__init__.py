"""`tensorlib.signal`, under PyTensor's path."""

from tensorlib.signal import *  # noqa: F403
from tensorlib.signal import __all__  # noqa: F401
