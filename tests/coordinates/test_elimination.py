"""Sparse elimination agrees with a dense solve, for any pattern."""

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.coordinates.ordering import factorise
from tensorlib.ops.sparse import Schedule, eliminate
from tests.support import assert_close, central_differences

SIZE = 9


def after(v, schedule):
    return eliminate(v, *map(pt.constant, (*schedule, schedule.reach())))


@pytest.mark.parametrize("density", [0, 0.25, 1])
def test_a_solve_a_determinant_and_their_gradient(density, mode):
    rng = np.random.default_rng(0)
    i, j = np.nonzero(np.tril(rng.random((SIZE, SIZE)) < density, -1))
    plan = factorise(SIZE, i, j, np.inf)
    start = np.zeros(plan.length)
    start[: 2 * SIZE], start[plan.place(i, j)] = (
        rng.uniform(9, 12, 2 * SIZE),
        rng.normal(size=i.size),
    )

    def dense(entries):
        matrix = np.diag(entries[:SIZE])
        matrix[plan.rows, plan.columns] = matrix[plan.columns, plan.rows] = entries[2 * SIZE :]
        solved = np.linalg.solve(matrix, entries[SIZE : 2 * SIZE])
        return np.sin(solved).sum() + np.linalg.slogdet(matrix)[1]

    v = pt.dvector("v")
    factored = after(v, plan.forward())
    reordered = pt.concatenate([factored[: 2 * SIZE], factored[2 * SIZE :][plan.by_rows]])
    solved = after(reordered, plan.backward())[SIZE : 2 * SIZE]
    cost = pt.sin(solved / factored[:SIZE]).sum() + pt.log(factored[:SIZE]).sum()
    value, slopes = tl.function([v], [cost, tl.grad(cost, v)], mode)(start)
    assert_close(value, dense(start))
    assert_close(slopes, central_differences(dense, [start], 0), 1e-5, 1e-8)


def test_an_arrow_is_ordered_without_fill_and_a_costly_matrix_is_given_up():
    hub, others = np.zeros(99, "int64"), np.arange(1, 100)
    assert factorise(100, others, hub, np.inf).rows.size == 99
    assert factorise(100, *np.tril_indices(100, -1), 10_000) is None


@pytest.mark.parametrize(
    ("run", "target"),
    [
        ([3, 0, 1, 0, 1], 2),
        ([0, -1, 1, 0, 1], 2),
        ([0, 1, 3, 0, 1], 2),
        ([0, 1, 1, 0, 2], 2),
        ([0, 1, 1, 0, 1], 3),
    ],
)
def test_a_schedule_cannot_reach_outside_its_arrays(run, target, mode):
    v, schedule = pt.dvector(), Schedule(np.array([run]), np.array([target], "int32"))
    with pytest.raises(IndexError, match="outside its arrays"):
        tl.function([v], after(v, schedule), mode)(np.ones(3))
