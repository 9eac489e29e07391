"""PyTensor's path to `RandomStream`, and helpers for subclasses of `RandomVariable`."""

from tensorlib.random.op import normalize_size_param
from tensorlib.random.parameters import broadcast_params, supp_shape_from_ref_param_shape
from tensorlib.random.stream import RandomStream

__all__ = [
    "RandomStream", "broadcast_params", "normalize_size_param", "supp_shape_from_ref_param_shape",
]  # fmt: skip
