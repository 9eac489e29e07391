"""What the optimised program keeps, drops and moves."""

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.graph.subgraph import Graph
from tensorlib.native.rules import lowering_rules
from tensorlib.ops import scalar
from tensorlib.rewrite.program import optimize
from tensorlib.rewrite.request import CompileRequest
from tensorlib.rewrite.rules import RuleSet, rule
from tensorlib.rewrite.stabilize import Stabilizer
from tests.support import assert_close


def names(nodes):
    return [str(node.op) for node in nodes]


def test_equal_nodes_are_merged():
    x = pt.dvector("x")
    assert (
        names(optimize(CompileRequest(Graph([x], [pt.exp(x) * pt.exp(x)]))).nodes).count("exp") == 1
    )


def test_lengths_that_must_agree_become_one_with_a_single_check():
    x, y = pt.dvectors("x", "y")
    program = optimize(CompileRequest(Graph([x, y], [x + y, y * x])))
    assert program.shapes[x] == program.shapes[y]
    assert names(program.nodes).count("require") == 1


def test_work_on_data_comes_first():
    x, data = pt.dvectors("x", "data")
    program = optimize(CompileRequest(Graph([x, data], [pt.exp(x) + pt.gammaln(data)]), n_data=1))
    prepared = names(program.nodes[: program.n_prepared])
    assert "gammaln" in prepared
    assert "exp" not in prepared


def test_a_loop_keeps_only_what_depends_on_its_carry():
    x, start = pt.dvector("x"), pt.dscalar("start")
    states = tl.scan(lambda v, state: pt.exp(v) + pt.sin(state), x, start, return_updates=False)
    ((body,),) = optimize(CompileRequest(Graph([x, start], [states]))).inner.values()
    assert sorted(names(body.nodes)) == ["add", "sin"]
    assert len(body.outputs) == 2  # The carry and its stack, without the history for a gradient.


def test_choices_on_one_flag_share_a_branch_that_owns_their_work():
    x, flag = pt.dvector("x"), pt.scalar("flag", dtype="bool")
    costly = pt.exp(x)
    program = optimize(
        CompileRequest(Graph([x, flag], [tl.ifelse(flag, y, x) for y in (costly, 2 * costly)]))
    )
    ((then, otherwise),) = program.inner.values()
    assert "exp" not in names(program.nodes + otherwise.nodes)
    assert names(then.nodes).count("exp") == 1


def test_a_rule_that_changes_a_type_is_refused():
    @rule(scalar.exp)
    def narrowing(out, x):
        return x.astype("float32")

    with pytest.raises(AssertionError, match="narrowing"):
        Stabilizer(RuleSet(narrowing))([pt.exp(pt.dvector())])


def test_a_length_that_turns_out_to_be_one_still_does_not_broadcast(mode):
    x, y = pt.dvectors("x", "y")
    function = tl.function([y], x + y, givens={x: np.ones(1)}, mode=mode)
    assert_close(function([2.0]), [3.0])
    with pytest.raises(ValueError, match="lengths 1 and 2"):
        function([2.0, 3.0])


def test_quotients_of_data_stay_exact_in_a_density(mode):
    x = pt.dscalar("x")
    weeks = pt.floor(pt.constant(np.array([49.0, 98.0])) / 49)
    assert tl.Density((x * weeks).sum(), [x], mode=mode).value_and_grad([1.0])[0] == 3


@pytest.mark.parametrize("window", ["full", "same", "valid"])
def test_a_convolution_and_its_gradient_pad_the_data_once(window):
    kernel, x = pt.tensor("kernel", shape=(8,)), pt.dvector("x")
    graph = Graph([kernel, x], [pt.tanh(tl.signal.convolve1d(x, kernel, window)).sum()])
    program = optimize(CompileRequest.for_sampler(graph, n_data=1), lowering_rules(inexact=True))
    assert names(program.nodes[: program.n_prepared]).count("slice_update") == 1
