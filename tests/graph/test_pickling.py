import copy
import pickle

import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.graph.basic import equal_computations

duplicates = pytest.mark.parametrize(
    "duplicate", [lambda x: pickle.loads(pickle.dumps(x)), copy.deepcopy], ids=["pickle", "copy"]
)


@duplicates
def test_a_deep_graph_survives_twice(duplicate):
    y = x = pt.vector("x")
    for _ in range(600):
        y = pt.sin(y) + x
    for _ in range(2):
        new_y, new_x = duplicate([y, x])
        assert new_x is not x and equal_computations([y], [new_y], [x], [new_x])


@duplicates
def test_sharing_names_values_and_updates_survive(duplicate):
    count = tl.shared(1.0, "count")
    count.default_update = count + 1
    twice = pt.mul(count, 2, name="twice")
    twice.tag.note = "mine"
    assert twice.eval(mode="FAST_COMPILE") == 2
    new = duplicate(twice + twice)
    first, second = new.args
    assert first is second and (first.name, first.tag.note) == ("twice", "mine")
    assert first.owner.origin == twice.owner.origin
    assert [new.eval(mode="FAST_COMPILE") for _ in range(2)] == [8, 12]
    assert count.get_value() == 2


@duplicates
def test_a_loop_and_an_indexed_variable_survive(duplicate):
    x = pt.vector("x")
    sums = tl.scan(pt.add, sequences=[x], outputs_info=[x[0]], return_updates=False)
    element = duplicate(sums[1])
    assert element.set(0).eval({"x": [1, 2, 3]}, mode="FAST_COMPILE").tolist() == [2, 0, 7]
