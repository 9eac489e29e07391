"""Compressing a least-squares problem by QR factorisations, in NumPy.

The residual of a row is `offset + local @ a[group] + common @ b`. Within each group, orthogonal
transformations leave as many rows as there are local columns. What remains of the other columns
depends on no group, and becomes one small triangle. The sum of squares is unchanged.

A Gram matrix would square the condition number, and a large mean would cancel in it. Here the
offset is first made the residual of a good fit, and coefficients are measured from that fit.
"""

from typing import Generic, NamedTuple, TypeVar

import numpy as np

# What is left of a column that depends on those before it, as a share of its length.
_ROUNDING = 1e-14
# The centre ignores directions that keep less than this share of the columns' lengths, once other
# columns are projected out. Along them it would be huge, and the coefficients would be lost in it.
_WEAKEST = 1e-6
# Sums of products of entries up to this size are far from overflowing.
_LARGEST = 1e70

Field = TypeVar("Field")  # An array, or the variable or the type that stands for it.


class Compressed(NamedTuple, Generic[Field]):
    """A few rows with the same sum of squares, once the centres are taken from the coefficients.

    Attributes:
        rows: For each compressed row, an original row of its group.
        local, common, offset: Its entries.
        level: The centre of its first local coefficient.
        triangle: The rows that belong to no group: the common columns, and then the offset.
        centre: The centre of the common coefficients.
    """

    rows: Field
    local: Field
    common: Field
    offset: Field
    level: Field
    triangle: Field
    centre: Field


def compress(
    order: np.ndarray,
    starts: np.ndarray,
    weight: np.ndarray,
    offset: np.ndarray,
    local: np.ndarray,
    common: np.ndarray,
) -> list[np.ndarray]:
    """The fields of `Compressed`, for residuals that are multiplied by `weight`.

    Raises:
        OverflowError: If an entry is infinite or huge, and would spread NaN to the others.
    """
    sizes, width = np.diff(starts, append=order.size), local.shape[1]
    weight, offset = (np.broadcast_to(x, order.shape)[order] for x in (weight, offset))
    local, common = local[order], common[order]
    _require_moderate(weight, offset, local, common)

    def factors(last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _factorise(np.vstack([local.T, common.T, last]) * weight, width, starts, sizes)

    centre, level = np.zeros(common.shape[1]), np.zeros(starts.size)
    if centre.size:
        centre = _best_fit(factors(offset)[1], np.linalg.norm(common.T * weight, axis=1))
        offset = offset + common @ centre
    if width:
        first = local[:, 0] * weight**2
        products, squares = (np.add.reduceat(first * x, starts) for x in (offset, local[:, 0]))
        level = np.nan_to_num(-products / squares, posinf=0, neginf=0)
        offset = offset + local[:, 0] * np.repeat(level, sizes)

    blocks, triangle = factors(offset)
    # Every group keeps a row, so that its indices are still checked.
    groups, places = np.nonzero(blocks.any(axis=2) | (np.arange(width) == 0))
    entries = blocks[groups, places]
    parts = entries[:, :width], entries[:, width:-1], entries[:, -1]
    return list(Compressed(order[starts[groups]], *parts, level[groups], triangle, centre))


def compress_responses(design: np.ndarray, responses: np.ndarray) -> list[np.ndarray]:
    """A triangle and a centre for the residuals `responses + design @ b`, with several columns.

    The triangle's columns stand for those of the design and the responses, with `b - centre` as
    the coefficients. It raises as `compress` does.
    """
    _require_moderate(design, responses)
    left, right = np.hsplit(_triangle(np.hstack([design, responses])), [design.shape[1]])
    lengths = np.linalg.norm(design, axis=0)
    centre = np.column_stack([_best_fit(np.c_[left, column], lengths) for column in right.T])
    return [_triangle(np.hstack([design, responses + design @ centre])), centre]


def _require_moderate(*arrays: np.ndarray) -> None:
    if any((abs(x) > _LARGEST).any() for x in arrays):
        raise OverflowError("The data are too large to be squared.")


def _factorise(
    columns: np.ndarray, width: int, starts: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's first `width` rows of R, by modified Gram-Schmidt, and the R of the rest."""
    blocks = np.zeros((starts.size, width, len(columns)))
    lengths = np.sqrt(np.add.reduceat(columns[:width] ** 2, starts, axis=1))
    for at in range(width):
        norm = np.sqrt(np.add.reduceat(columns[at] ** 2, starts))
        is_dependent = (norm <= _ROUNDING * lengths[at]) & np.isfinite(norm)
        unit = columns[at] / np.repeat(np.where(is_dependent, np.inf, norm), sizes)
        projections = np.add.reduceat(columns[at:] * unit, starts, axis=1)
        blocks[:, at, at:] = projections.T
        columns[at:] -= np.repeat(projections, sizes, axis=1) * unit
    return blocks, _triangle(columns[width:].T)


def _triangle(matrix: np.ndarray) -> np.ndarray:
    """The R of a QR factorisation, made square with zeros if there are few rows."""
    triangle = np.zeros((matrix.shape[1],) * 2)
    triangle[: len(matrix)] = np.linalg.qr(matrix, "r") if len(matrix) else 0
    return triangle


def _best_fit(triangle: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """About the coefficients that minimise the squares. Any modest ones would be right too.

    The columns' `lengths` are those in the data. In the `triangle`, one that the groups' columns
    explain, such as an intercept or a covariate of the group, is nothing but rounding error.
    """
    if not (np.isfinite(triangle).all() and np.isfinite(lengths).all()):
        return np.zeros(lengths.size)
    lengths[lengths == 0] = 1
    left, strengths, right = np.linalg.svd(triangle[:, :-1] / lengths, full_matrices=False)
    kept = strengths > _WEAKEST
    return (-triangle[:, -1] @ left[:, kept] / strengths[kept]) @ right[kept] / lengths
