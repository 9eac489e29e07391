import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.errors import ShapeError
from tensorlib.graph import clone_replace, graph_replace, vectorize_graph
from tensorlib.graph.basic import equal_computations
from tests.support import assert_close


def test_graph_replace_rebuilds_only_what_depends_on_a_replacement():
    x, y, z = pt.vector("x"), pt.vector("y"), pt.vector("z")
    kept = pt.exp(y)
    total = pt.add(x, kept, name="total")
    new = graph_replace(total, {x: z})
    assert (new.args, new.name, new.owner.origin) == ([z, kept], "total", total.owner.origin)
    assert total.args == [x, kept]


def test_replacements_are_simultaneous_and_taken_as_they_stand():
    x, y = pt.vector("x"), pt.vector("y")
    assert equal_computations(graph_replace([x - y, x], [(x, y), (y, x)]), [y - x, y])
    assert equal_computations([graph_replace(pt.exp(x), {x: x + 1})], [pt.exp(x + 1)])


def test_one_of_two_equal_expressions_can_be_replaced():
    x, y = pt.vector("x"), pt.vector("y")
    first, second = pt.exp(x), pt.exp(x)
    assert graph_replace(first * second, {first: y}).args == [y, second]


def test_a_replacement_of_length_one_does_not_start_to_broadcast():
    x, y = pt.vector("x"), pt.vector("y")
    with pytest.raises(ShapeError):
        graph_replace(x + y, {x: np.ones(1)}).eval({y: np.ones(3)}, mode="FAST_COMPILE")


def test_bad_replacements_are_refused():
    x, i = pt.tensor("x", shape=(2,)), pt.lscalar("i")
    for replace in {x: pt.matrix()}, {x: np.ones(3)}, {i: 0.5}, {"x": x}:
        with pytest.raises(TypeError, match="replace"):
            graph_replace(x[i], replace)
    with pytest.raises(ValueError, match="strict=False"):
        graph_replace(x, {i: 1})
    assert graph_replace(x, {i: 1}, strict=False) is x


def test_clone_replace_copies_every_node_and_no_input():
    x, y, z = pt.vector("x"), pt.vector("y"), pt.vector("z")
    inner = pt.exp(y, name="inner")
    copy = clone_replace(x + inner, {x: z})
    assert equal_computations([copy], [z + inner])
    assert copy.args[1] is not inner and copy.args[1].name == "inner"


def test_vectorize_graph_matches_a_loop(mode):
    x, a, i = pt.dvector("x"), pt.dmatrix("a"), pt.lscalar("i")
    outside = tl.wrap_py(pt.dvector, pt.dvector)(np.flip)
    outputs = [a @ x, x.sum() * a, x[i] + x, pt.sort(x), outside(x), x[i].set(0)]
    xs, positions = pt.dtensor3("xs"), pt.lvector("positions")
    *batched, unbatched = vectorize_graph([*outputs, a], {x: xs, i: positions})
    assert unbatched is a
    rng = np.random.default_rng(0)
    rows, matrix, at = rng.random((2, 3, 4)), rng.random((5, 4)), np.array([3, 0, -2])
    results = tl.function([xs, a, positions], batched, mode)(rows, matrix, at)
    for j, k in np.ndindex(2, 3):
        row = rows[j, k]
        zeroed = np.where(row == row[at[k]], 0, row)
        wanted = matrix @ row, row.sum() * matrix, row[at[k]] + row, np.sort(row), row[::-1], zeroed
        for result, expected in zip(results, wanted, strict=True):
            assert_close(result[j, k], expected)


def test_vectorize_graph_refuses_another_core_shape():
    x = pt.tensor("x", shape=(2,))
    for wrong in pt.scalar(), pt.tensor(shape=(2, 3)):
        with pytest.raises(ShapeError, match="Cannot replace x"):
            vectorize_graph(pt.exp(x), {x: wrong})
