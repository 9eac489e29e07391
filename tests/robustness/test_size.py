"""Large graphs: work is linear in their size, and nothing recurses along them."""

import inspect
import pickle
import sys

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import cache
from tensorlib.ifelse import ifelse
from tensorlib.native import schedule
from tensorlib.rewrite import branches
from tests.support import assert_close

# Each gives inputs, a cost of about `n` nodes, and its slope in the first input where all are 1.


def deep(n):
    y = x = pt.scalar("x")
    for _ in range(n // 2):
        y = abs(y) + x
    return [x], y, n // 2 + 1


def many_inputs(n):
    xs = [pt.vector() for _ in range(n // 2)]
    return xs, sum(x * x for x in reversed(xs)).sum(), 2


def many_shared(n):
    x = pt.scalar("x")
    return [x], sum(tl.shared(1.0) * x for _ in range(n // 2)), n // 2


def stacked(n):
    xs = [pt.scalar() for _ in range(n // 2)]
    return xs, (pt.stack(xs) ** 2).sum(), 2


def many_branches(n):
    y = x = pt.scalar("x")
    for _ in range(n // 4):
        y = ifelse(y > 0, y + x, -y)
    return [x], y, n // 4 + 1


def vector_chain(n):
    y = x = pt.vector("x")
    for _ in range(n // 2):
        y = abs(y) + x
    return [x], y.sum(), n // 2 + 1


GRAPHS = [deep, vector_chain, many_inputs, many_shared, stacked, many_branches]


def stages(build, n, mode):
    """Pauses after building, differentiating, pickling and compiling."""
    xs, cost, slope = build(n)
    yield
    gradients = tl.grad(cost, xs)
    yield
    xs, gradients = pickle.loads(pickle.dumps((xs, gradients)))
    yield
    f = tl.function(xs, gradients, mode, on_unused_input="ignore")
    assert_close(f(*(np.ones((2,) * x.ndim) for x in xs))[0].mean(), slope)
    yield


def lines_run(build, n, mode):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    totals, before = [0], sys.gettrace()
    sys.settrace(trace)
    try:
        for _ in stages(build, n, mode):
            totals.append(count)
    finally:
        sys.settrace(before)
    return np.diff(totals)


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "NUMBA"])
@pytest.mark.parametrize("build", GRAPHS)
def test_work_is_linear(build, mode, monkeypatch):
    monkeypatch.setattr(cache, "directory", lambda: None)
    monkeypatch.setattr(schedule, "_MAX_MEMBERS", 8)  # Every size is past the step that this makes.
    list(stages(build, 8, mode))  # Imports are done.
    small, medium, large = (lines_run(build, n, mode) for n in (40, 80, 160))
    # Fixed costs cancel. Twice the step adds twice the work if it is linear, and four times if not.
    assert ((large - medium) / (medium - small)).max() < 2.4


def test_a_graph_may_be_deeper_than_the_recursion_limit(mode):
    assert len(list(stages(deep, sys.getrecursionlimit() + 100, mode))) == 4


def test_branches_nested_past_the_limit_are_refused():
    y = x = pt.scalar("x")
    for level in range(60):
        y = ifelse(x > level, y, x * level)
    assert tl.function([x], y, "FAST_COMPILE")(2.5) == 2.5 * 59
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 100)
    try:
        with pytest.raises(RecursionError, match="nested too deeply"):
            tl.function([x], y, "FAST_COMPILE")
    finally:
        sys.setrecursionlimit(limit)


def test_the_refusal_comes_before_any_branch_is_built(monkeypatch, mode):
    monkeypatch.setattr(branches, "_branch", pytest.fail)
    y = x = pt.scalar("x")
    for level in range(sys.getrecursionlimit()):
        y = ifelse(x > level, y, x * level)
    with pytest.raises(RecursionError, match="nested too deeply"):
        tl.function([x], y, mode)


def test_branches_that_follow_one_another_are_not_nested():
    y = x = pt.scalar("x")
    for level in range(count := sys.getrecursionlimit() // 2):
        y = ifelse(x > level, y + 1, y - 1)
    assert tl.function([x], y, "FAST_COMPILE")(2.5) == 2.5 + 3 - (count - 3)


@pytest.mark.long
@pytest.mark.parametrize("mode", ["FAST_COMPILE", "NUMBA"])
@pytest.mark.parametrize(("build", "n"), [(deep, 10_000), (many_inputs, 4000), (deep, 100_000)])
def test_the_stated_sizes(build, n, mode):
    assert len(list(stages(build, n, mode))) == 4
