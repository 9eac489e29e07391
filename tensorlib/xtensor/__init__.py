"""Tensors with named dims, which broadcast, reduce and index by name as xarray's arrays do."""

from tensorlib.xtensor import basic as basic
from tensorlib.xtensor import indexing as indexing
from tensorlib.xtensor import linalg, math, random, signal
from tensorlib.xtensor import reduction as reduction
from tensorlib.xtensor import vectorization as vectorization
from tensorlib.xtensor.math import dot, where
from tensorlib.xtensor.shape import broadcast, concat, full_like, ones_like, zeros_like
from tensorlib.xtensor.type import as_xtensor, xtensor, xtensor_constant

__all__ = [
    "as_xtensor", "broadcast", "concat", "dot", "full_like", "linalg", "math", "ones_like",
    "random", "signal", "where", "xtensor", "xtensor_constant", "zeros_like",
]  # fmt: skip
