"""The memory layout by which `native.py` calls the compiled code of `transition.py`."""

import numpy as np

__all__ = ["CALL", "EDGE_ROWS"]

EDGE_ROWS = 5  # The vectors that describe each end of a trajectory.

_SIZES = "ndim rank count iteration max_depth halvings slots sweep_size"
_ADDRESSES = (
    "density user_data logp_address stop step scale directions variances inverse_widths "
    "positions gradients logps stats edges spare leaves sweep sweep_data sweep_vectors"
)
_RUNNING_VALUES = (
    "logp initial_energy edge_energy acceptance log_weight proposal_logp proposal_energy drawn_logp"
)
_COUNTERS = "n_steps split_steps split_transitions status"

# The one argument of the compiled sampler: its inputs, its buffers and its scalar variables.
CALL = np.dtype(
    [(name, "f8") for name in _RUNNING_VALUES.split()]
    + [(name, "i8") for name in f"{_SIZES} {_ADDRESSES} {_COUNTERS}".split()]
    + [("key", "u8"), ("random", "u8")]
)
