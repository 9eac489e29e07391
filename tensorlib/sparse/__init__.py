"""Sparse matrices in SciPy's CSR and CSC formats, differentiable in their stored values.

Operators and the functions of `tensorlib.tensor` take them too.
"""

from tensorlib.sparse import basic, linalg, math, type, variable
from tensorlib.sparse.basic import *  # noqa: F403
from tensorlib.sparse.linalg import *  # noqa: F403
from tensorlib.sparse.math import *  # noqa: F403
from tensorlib.sparse.type import *  # noqa: F403
from tensorlib.sparse.variable import *  # noqa: F403

__all__ = sorted(name for part in (basic, linalg, math, type, variable) for name in part.__all__)
