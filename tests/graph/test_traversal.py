import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.graph import ancestors, explicit_graph_inputs, graph_inputs
from tensorlib.graph.basic import equal_computations
from tensorlib.graph.traversal import toposort


def test_toposort_gives_each_node_once_after_those_that_it_needs():
    x = pt.vector("x")
    top = pt.exp(x)
    left, right = pt.sin(top), pt.cos(top)
    bottom = left * right
    assert toposort([bottom, top, x]) == [y.owner for y in (top, left, right, bottom)]
    assert toposort([bottom], blockers=[top, left]) == [right.owner, bottom.owner]
    assert toposort([bottom], blockers=[bottom]) == []


def test_ancestors_include_blockers_but_not_what_is_behind_them():
    x, y = pt.vector("x"), pt.vector("y")
    inner = pt.exp(x)
    total = inner + y
    assert list(ancestors([total, inner])) == [total, inner, x, y]
    assert list(ancestors([total], blockers=[inner])) == [total, inner, y]


def test_explicit_inputs_leave_out_whatever_has_a_value():
    x, data, two = pt.scalar("x"), tl.shared(1.0), pt.constant(2.0)
    y = x * data + two
    assert list(graph_inputs([y])) == [x, data, two]
    assert list(explicit_graph_inputs(y)) == list(explicit_graph_inputs([y, x])) == [x]


def test_walks_follow_nodes_and_not_the_paths_between_them():
    def doubled(y):
        for _ in range(2000):
            y = y + y
        return y

    x = pt.scalar("x")
    y = doubled(x)
    assert (len(toposort([y])), len(list(ancestors([y])))) == (2000, 2001)
    assert equal_computations([y], [doubled(x)])
    assert len(repr(y)) < 100


def test_equal_computations():
    x, y, a = pt.vector("x"), pt.vector("y"), pt.matrix("a")
    assert equal_computations([x + 1, x * float("nan")], [x + 1, x * float("nan")])
    assert equal_computations([x + 1], [y + 1], [x], [y])
    different = [x + 1, y + 1, x + 2, x - 1, 1 - x, x, a.sum(0), a.sum(1), *tl.linalg.eigh(a)]
    for first in different:
        assert [other for other in different if equal_computations([first], [other])] == [first]
    assert not equal_computations([1], [1.0])
    assert equal_computations([1], [1.0], strict_dtype=False)
    with pytest.raises(ValueError):
        equal_computations([x], [x, x])
