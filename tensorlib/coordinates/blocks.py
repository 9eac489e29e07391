"""A sparse Hessian from differences of its gradient, where it has small blocks and a thin border.

One difference shows all the elements that one is coupled with, which is its block. After that, one
difference serves an element of every block at once (Curtis, Powell and Reid's method).
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

Gradient = Callable[[np.ndarray], np.ndarray]  # Of a move away from some point.

# Each estimate takes a gradient for each element of the largest block, and of the border.
_LARGEST_BLOCK, _WIDEST_BORDER = 100, 100
_MOST_BLOCKS = 1000
# Near-collinear elements leave a thousandth of the curvature, so it needs six digits.
_STEP = 1e-6


class NoBlocksError(Exception):
    """The Hessian is too dense, or has too many blocks, to be found at a fair cost."""


class BlockHessian:
    """The pattern of the Hessian of a function of `size` elements, and its numbers at any point."""

    def __init__(self, gradient: Gradient, size: int) -> None:
        here, reaches = gradient(np.zeros(size)), list[np.ndarray]()
        appearances, is_wide = np.zeros(size, "int64"), np.zeros(size, bool)
        while (unseen := np.flatnonzero((appearances == 0) & ~is_wide)).size:
            is_moved = np.arange(size) == unseen[0]
            reach = np.flatnonzero((gradient(_STEP * is_moved) != here) | is_moved)
            if reach.size > _LARGEST_BLOCK + _WIDEST_BORDER:
                is_wide |= is_moved
            else:
                reaches.append(reach)
                appearances[reach] += 1
            if len(reaches) > _MOST_BLOCKS or is_wide.sum() > _WIDEST_BORDER:
                raise NoBlocksError
        in_border = is_wide | (appearances > 1)
        self._size, self._border = size, np.flatnonzero(in_border)
        self._blocks = [block for reach in reaches if (block := reach[~in_border[reach]]).size]
        self._longest = max((block.size for block in self._blocks), default=0)
        if self._border.size > _WIDEST_BORDER or self._longest > _LARGEST_BLOCK:
            raise NoBlocksError

    def pattern(self) -> sparse.csr_array:
        """A matrix with a positive number wherever the Hessian may have one."""
        blocks = [np.ones((block.size,) * 2) for block in self._blocks]
        return self._assembled(blocks, np.ones((self._border.size, self._size)))

    def curvature(self, gradient: Gradient) -> sparse.csr_array:
        """Minus the Hessian, made positive semidefinite within each block."""
        here = gradient(np.zeros(self._size))

        def fall(elements: list[int]) -> np.ndarray:
            move = np.zeros(self._size)
            move[elements] = _STEP
            return np.nan_to_num((here - gradient(move)) / _STEP, posinf=0, neginf=0)

        turns = ([b[at] for b in self._blocks if at < b.size] for at in range(self._longest))
        falls = np.array([fall(elements) for elements in turns])
        blocks = [_semidefinite(falls[: block.size, block]) for block in self._blocks]
        border = np.reshape([fall([at]) for at in self._border.tolist()], (-1, self._size))
        return self._assembled(blocks, border)

    def _assembled(self, blocks: list[np.ndarray], border: np.ndarray) -> sparse.csr_array:
        """The symmetric matrix with these blocks, and these rows for the border's elements."""
        inner = np.concatenate([np.zeros(0, "int64"), *self._blocks])
        order = np.argsort(np.r_[inner, self._border])
        beside, corner = border[:, inner], border[:, self._border]
        whole = sparse.block_array(
            [
                [sparse.block_diag([np.zeros((0, 0)), *blocks]), sparse.coo_array(beside.T)],
                [sparse.coo_array(beside), sparse.coo_array((corner + corner.T) / 2)],
            ],
            format="csr",
        )
        return whole[order][:, order]


def _semidefinite(matrix: np.ndarray) -> np.ndarray:
    """`matrix` with its eigenvalues' signs dropped, whatever the elements' units are.

    A zero in place of a negative one would send a Newton step far off.
    """
    scale = np.sqrt(abs(matrix.diagonal()))
    scales = np.outer(*[np.where(scale > 0, scale, 1)] * 2)
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2 / scales)
    return (vectors * abs(values)) @ vectors.T * scales
