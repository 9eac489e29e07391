"""Linear algebra on sparse matrices."""

from typing import Any

from tensorlib.graph.basic import Variable, as_variable
from tensorlib.sparse.basic import joined
from tensorlib.sparse.entries import is_sparse
from tensorlib.sparse.math import stored_in_full

__all__ = ["block_diag"]


def block_diag(*matrices: Any, format: str = "csc") -> Variable:
    """The sparse matrix with these, sparse or dense, along its diagonal."""
    blocks = [x if is_sparse(x) else stored_in_full(x) for x in map(as_variable, matrices)]
    return joined(blocks, [0, 1], format, None)
