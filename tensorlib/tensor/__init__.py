"""The NumPy-like language in which graphs are written."""
# ruff: noqa

from math import inf, nan, pi

from tensorlib.graph.basic import constant
from tensorlib.ops.elemwise import cast
from tensorlib.ops.scalar import *
from tensorlib.ops.special import *
from tensorlib.tensor.basic import *
from tensorlib.tensor.indexing import inc_subtensor, nonzero, set_subtensor
from tensorlib.tensor.products import dot, matmul
from tensorlib.tensor.reductions import all, any, logsumexp, max, mean, min, prod, sum
from tensorlib.tensor.shape import *
from tensorlib.tensor.type import *
from tensorlib.tensor.variable import *
from tensorlib.tensor import signal
