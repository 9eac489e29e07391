"""Pointing to one element of a value, for the messages that say where a fault lies."""

import numpy as np

Index = tuple[int, ...]


def first_true(flags: np.ndarray) -> Index:
    """The index of the first true element, in row-major order. There must be one."""
    return tuple(np.argwhere(flags)[0].tolist())


def index_in(operand: np.ndarray, at: Index) -> Index:
    """Where an operand that broadcasts is read, for the element `at` of a result."""
    own = at[len(at) - operand.ndim :]
    return tuple(min(i, n - 1) for i, n in zip(own, operand.shape, strict=True))
