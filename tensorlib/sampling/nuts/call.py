"""The memory layout by which `native.py` calls the compiled code of `transition.py`."""

import numpy as np

__all__ = ["CALL", "EDGE_ROWS"]

EDGE_ROWS = 5  # The vectors that describe each end of a trajectory.

_SIZES = "ndim rank count iteration max_depth slots"
_ADDRESSES = (
    "density user_data logp_address stop step scale directions variances inverse_widths "
    "positions gradients logps stats edges leaves"
)
_RUNNING_VALUES = (
    "logp initial_energy acceptance log_weight proposal_logp proposal_energy drawn_logp"
)

# The one argument of the compiled sampler: its inputs, its buffers and its scalar variables.
CALL = np.dtype(
    [(name, "f8") for name in _RUNNING_VALUES.split()]
    + [(name, "i8") for name in f"{_SIZES} {_ADDRESSES} n_steps status".split()]
    + [("key", "u8"), ("random", "u8")]
)
