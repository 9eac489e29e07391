"""Walking, cloning and rewriting graphs, as a library built on tensorlib does."""

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import random
from tensorlib.errors import ShapeError
from tensorlib.graph import Type, clone, rewrite_graph, traversal
from tensorlib.graph.basic import clone_get_equiv, equal_computations
from tests.support import assert_close

x, y, z = pt.dscalars("xyz")
a = pt.exp(x, name="a")
b = pt.mul(a, y, name="b")
c = pt.sin(z, name="c")
out = pt.add(b, c, name="out")


def test_what_lies_between():
    assert set(traversal.vars_between([a, z], [out])) == {a, y, b, z, c, out}
    assert set(traversal.orphans_between([a, z], [out])) == {y}
    assert set(traversal.applys_between([a, c], [out])) == {b.owner, out.owner}
    assert set(traversal.ancestors([b], iter([a]))) == {b, a, y}
    draw = random.normal()
    assert draw.owner.outputs[0] in set(traversal.vars_between([], [draw]))


def test_dependence():
    assert traversal.variable_depends_on(out, x) and traversal.variable_depends_on(a, [a])
    assert not traversal.variable_depends_on(b, [c, z])
    assert traversal.apply_depends_on(out.owner, a.owner)
    assert not traversal.apply_depends_on(b.owner, [c.owner])
    assert (
        traversal.get_var_by_name([out], "b")
        == traversal.get_var_by_name([out], b.auto_name)
        == (b,)
    )


@pytest.mark.parametrize(
    ("included", "expected"),
    [([], {out}), ([a], {a, y, c}), ([b, x], {b, x, y, c}), ([pt.dscalar()], {out})],
)
def test_truncated_inputs(included, expected):
    assert set(traversal.truncated_graph_inputs([out], included)) == expected


def test_orders():
    children = {1: [2, 3], 2: [4], 3: [4]}.get
    assert list(traversal.walk([1], children)) == [1, 2, 3, 4]
    assert list(traversal.walk([1], children, bfs=False)) == [1, 3, 4, 2]
    assert traversal.general_toposort([1], children) in ([4, 2, 3, 1], [4, 3, 2, 1])
    with pytest.raises(ValueError, match="cycles"):
        traversal.general_toposort([1], {1: [2], 2: [1]}.get)
    for first, second in (b, c), (c, b):
        order = traversal.io_toposort([a], [out], {second.owner: [first.owner]})
        assert order == [first.owner, second.owner, out.owner]


def test_clone():
    (new_a,), (new,) = clone([a], [out], copy_orphans=False)
    assert new_a.owner is None and new.name == "out"
    assert set(traversal.graph_inputs([new])) == {new_a, y, z}
    assert equal_computations([new], [out], [new_a], [a])
    weight = tl.shared(2.0)
    copies = clone_get_equiv([x], [weight * b])
    assert copies[weight] is weight and copies[y] is not y and copies[b.owner] is copies[b].owner


def test_variables_and_types():
    assert (x.owner_op, x.owner_op_and_inputs, x.get_parents()) == (None, (None,), [])
    assert b.owner_op_and_inputs == (b.owner.op, a, y) and b.get_parents() == [b.owner]
    assert (b.owner.nin, b.owner.nout, b.owner.clone().inputs) == (2, 1, [a, y])
    assert x.auto_name == x.auto_name != y.auto_name
    assert b.tag.trace[0][0][0] == __file__
    assert pt.ones((2, 3)).get_underlying_scalar_constant() == 1
    loose = pt.tensor(shape=(None, 3))
    tight = loose.type(shape=(2, 3))
    assert isinstance(tight.type, Type) and tight.type.in_same_class(loose.type)
    assert loose.type.is_super(tight.type) and not tight.type.is_super(loose.type)
    assert tight.type.filter_variable(loose).type == tight.type
    with pytest.raises(ShapeError, match=r"\(2, 4\)"):
        loose.type(shape=(2, 4))


def test_rewrite_graph_stabilises_and_merges_but_keeps_inputs_and_draws(mode):
    v, draw = pt.dvector("v"), random.normal(x + 0, name="draw")
    stable, merged = rewrite_graph([pt.log(1 + pt.exp(v)) * 1, pt.sin(draw) + pt.sin(draw)])
    assert equal_computations([stable], [pt.softplus(v)])
    assert [str(node.op) for node in traversal.toposort([merged], [draw])].count("sin") == 1
    assert draw in set(traversal.ancestors([merged]))
    found = tl.function([v], [stable, tl.grad(stable.sum(), v)], mode)([0.0, 800.0])
    assert_close(found, [[np.log(2), 800], [0.5, 1]])
