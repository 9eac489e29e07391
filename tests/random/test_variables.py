"""What a probabilistic language builds on: a draw's node, and distributions of its own."""

import copy
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import random
from tensorlib.errors import NullTypeGradError, ShapeError
from tensorlib.graph import graph_replace, vectorize_graph
from tensorlib.graph.subgraph import Graph, fingerprint
from tensorlib.tensor.random import basic
from tensorlib.tensor.random.op import RandomVariable
from tensorlib.tensor.random.utils import (
    broadcast_params,
    normalize_size_param,
    supp_shape_from_ref_param_shape,
)
from tensorlib.tensor.type_other import NoneConst
from tests.support import assert_close


class Jitter(RandomVariable):
    name, signature, dtype = "jitter", "(n),()->(n)", "float64"

    @classmethod
    def rng_fn(cls, rng, centre, scale, size):
        centre, scale = broadcast_params([centre, scale], [1, 0])
        shape = centre.shape if size is None else (*size, centre.shape[-1])
        return centre + scale[..., None] * rng.standard_normal(shape)


class Walk(RandomVariable):
    """Its length is the value of a parameter."""

    name, signature = "walk", "()->(t)"

    def _supp_shape_from_params(self, dist_params, param_shapes=None):
        return (dist_params[0].squeeze(),)

    def rng_fn(self, rng, steps, size):
        return rng.standard_normal((*(size or ()), steps.item())).cumsum(-1)


class Spawning(RandomVariable):
    name, signature = "spawning", "->()"

    def rng_fn(self, rng, size):
        return rng.spawn(1)[0].random(size)


class Levy(basic.ScipyRandomVariable):
    name, signature = "levy", "()->()"

    @classmethod
    def rng_fn_scipy(cls, rng, scale, size):
        return stats.levy.rvs(0, scale, size=size, random_state=rng)


class Shifted(basic.NormalRV):
    def rng_fn(self, rng, loc, scale, size):
        return 100 + random.normal.rng_fn(rng, loc, scale, size)


jitter = Jitter()


def test_a_python_distribution_gives_numpys_draws_and_advances_its_generator(mode):
    centre, n, rng = pt.dmatrix("centre"), pt.lscalar("n"), random.shared_rng(seed=5)
    after, a = jitter(centre, 2.0, rng=rng, return_next_rng=True)
    after, b = jitter(centre[0], [1.0, 3.0], size=(n, 2), rng=after, return_next_rng=True)
    after, c = Walk()(n, size=2, rng=after, return_next_rng=True)
    after, d = Levy()([[2.0]], rng=after, return_next_rng=True)
    after, e = Shifted()(1.0, 2.0, size=2, rng=after, return_next_rng=True)
    f = RandomVariable("poisson", signature="()->()", dtype="int32")(4.0, size=3, rng=after)
    draw = tl.function([centre, n], [a, b, c, d, e, f], mode, {rng: f.owner.outputs[0]})
    numpy, x = np.random.default_rng(5), np.arange(6.0).reshape(2, 3)
    for call in range(3):
        found = (draw if call < 2 else pickle.loads(pickle.dumps(draw)))(x, 4)
        expected = [
            x + 2 * numpy.standard_normal((2, 3)),
            x[0] + [[1], [3]] * numpy.standard_normal((4, 2, 3)),
            numpy.standard_normal((2, 4)).cumsum(-1),
            [[stats.levy.rvs(0, 2, random_state=numpy)]],
            100 + numpy.normal(1, 2, 2),
            numpy.poisson(4, 3),
        ]
        for ours, theirs in zip(found, expected, strict=True):
            assert_close(ours, theirs)
    assert found[-1].dtype == "int32"


def test_python_draws_are_new_in_each_call_step_and_batch_member(mode):
    stream, centre, centres = random.RandomStream(1), pt.dvector("centre"), pt.dmatrix("centres")
    steps = tl.scan(
        lambda: stream.gen(jitter, centres[0], 1, size=(centres.shape[0], 1)), n_steps=3
    )[0]
    batch = vectorize_graph(stream.gen(jitter, centre, 1, size=2), {centre: centres})
    outputs = [steps, batch, stream.gen(Spawning(), size=2), stream.normal(size=2)]
    draw, zeros = tl.function([centres], outputs, mode), np.zeros((4, 5))
    first, second = draw(zeros), draw(zeros)
    assert [x.shape for x in first] == [(3, 4, 1, 5), (4, 2, 5), (2,), (2,)]
    values = np.concatenate([x.ravel() for x in first + second])
    assert len(set(values)) == len(values)
    stream.seed(1)
    for again, before in zip(draw(zeros), first, strict=True):
        assert_close(again, before)


def test_a_model_can_track_a_python_draw():
    m = tl.Model()
    centre = m.param("centre", tl.distributions.Normal(), shape=2)
    m.track("noise", random.RandomStream(1).gen(jitter, centre, 3.0) - centre)
    first, again = (
        tl.sample_prior_predictive(m, 300, seed=1, mode="FAST_COMPILE")["prior"]["noise"].values
        for _ in range(2)
    )
    assert_close(first, again)
    assert stats.kstest(first.ravel(), stats.norm(0, 3).cdf).pvalue > 1e-3


def test_a_draw_of_the_wrong_shape_is_refused(mode):
    class Forgetful(RandomVariable):
        name, signature = "forgetful", "()->()"

        def rng_fn(self, rng, loc, size):
            return loc + rng.normal()

    with pytest.raises(ShapeError, match=r"forgetful gave the shape \(1,\) for size=\(3,\)"):
        Forgetful()(0.0, size=3).eval(mode=mode)


def test_only_built_in_draws_are_cached():
    def key(op, *parameters, **options):
        rng = random.rng()
        return fingerprint(Graph([rng], [op(*parameters, rng=rng, **options)]))[0]

    assert key(random.normal, 0, 1) == key(random.normal, 0, 1) != key(random.laplace, 0, 1)
    assert key(random.integers, 5) != key(random.integers, 5, endpoint=True)
    assert key(random.choice, [1, 2]) is not None
    assert key(Shifted(), 0, 1) is key(RandomVariable("random", signature="->()")) is None


def test_a_node_has_pytensors_layout():
    mu, sigma, rng = pt.dvector("mu"), pt.dscalar("sigma"), random.rng()
    node = random.normal(mu, sigma, size=(2, 3), rng=rng).owner
    op, size = node.op, node.inputs[1]
    assert isinstance(op, RandomVariable) and type(op) is type(random.normal) is basic.NormalRV
    assert (op.name, op.signature, op.dtype) == ("normal", "(),()->()", "float64")
    assert (op.ndim_supp, op.ndims_params, op.batch_ndim(node)) == (0, [0, 0], 2)
    assert node.inputs == [op.rng_param(node), op.size_param(node), *op.dist_params(node)]
    assert node.inputs == [rng, size, mu, sigma] and size.data.tolist() == [2, 3]
    assert op.update(node) == {rng: node.outputs[0]}
    assert op.make_node(rng, (4, 3), mu, sigma).default_output().type.shape == (4, 3)
    assert graph_replace(node.outputs[1], {size: np.array([2, 3])}).owner.op == op

    batched = vectorize_graph(random.normal(mu, sigma), {sigma: pt.dvector()})
    assert batched.owner.op == op and batched.ndim == 2
    assert pickle.loads(pickle.dumps(batched)).owner.inputs[1] is NoneConst


def test_parameters_are_pytensors_however_they_were_given():
    for draw in random.gamma(3.0, 4.0), random.gamma(3.0, scale=0.25):
        assert isinstance(draw.owner.op, basic.GammaRV)
        assert [x.eval(mode="FAST_COMPILE") for x in draw.owner.inputs[2:]] == [3, 0.25]
    op = random.multivariate_normal([0, 0], np.ones((2, 2)), method="svd").owner.op
    assert (op.signature, op.ndim_supp, op.ndims_params) == ("(n),(n,n)->(n)", 1, [1, 2])
    x = op([0, 0], np.ones((2, 2)), size=3).eval(mode="FAST_COMPILE")  # It keeps its method.
    assert_close(x[:, 0], x[:, 1])
    assert random.choice(np.ones((3, 2)), size=4).owner.op.signature == "(n,a1)->(a1)"


def test_sizes_and_support_shapes():
    assert normalize_size_param(None) is normalize_size_param(NoneConst) is NoneConst
    sizes = [
        normalize_size_param(x) for x in (3, (), np.array([2, 1], "int8"), [pt.constant(2) + 1])
    ]
    assert [x.eval(mode="FAST_COMPILE").tolist() for x in sizes] == [[3], [], [2, 1], [3]]
    assert {x.dtype for x in sizes} == {"int64"}
    parameters = [pt.zeros((3, 1, 2)), pt.zeros(4)]
    assert [x.type.shape for x in broadcast_params(parameters, [1, 0])] == [(3, 4, 2), (3, 4)]
    (n,) = supp_shape_from_ref_param_shape(ndim_supp=1, dist_params=parameters, ref_param_idx=0)
    assert n.eval(mode="FAST_COMPILE") == 2


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: RandomVariable("x"), ValueError, "needs a signature"),
        (lambda: RandomVariable("x", signature="()"), ValueError, "looks like"),
        (lambda: RandomVariable("x", 1, [0])(1.0), NotImplementedError, "_supp_shape_from_params"),
        (lambda: jitter([1.0], 1.0, 3), TypeError, "got 3 parameters"),
        (lambda: jitter(1.0, 1.0), ShapeError, "parameter 0 must have at least 1"),
        (lambda: jitter([1.0], [1.0, 2.0], size=3), ShapeError, "do not fit the size"),
        (lambda: tl.grad(jitter([1.0], x := pt.dscalar()).sum(), x), NullTypeGradError, "jitter"),
        (lambda: pt.dvector() + NoneConst, TypeError, "None cannot"),
    ],
)
def test_bad_arguments(build, error, words):
    with pytest.raises(error, match=words):
        build()


def test_default_rng_and_other_bit_generators(mode):
    kinds = [np.random.MT19937, np.random.Philox, np.random.SFC64, np.random.PCG64DXSM]
    seed, rng = pt.lscalar("seed"), random.rng("rng")
    outputs = [x.normal(size=3)[1] for x in (rng, random.default_rng(seed), random.default_rng(7))]
    draw = tl.function([rng, seed], outputs, mode)
    for kind in kinds:
        theirs = np.random.Generator(kind(3))
        found, seeded, fixed = draw(theirs, 7)
        same = np.random.default_rng(kind(3).random_raw(4))
        assert_close(found, draw(copy.deepcopy(same), 7)[0])
        assert theirs.random() == np.random.Generator(kind(3)).random()
    assert_close([seeded, fixed], [draw(np.random.default_rng(7), 0)[0]] * 2)


def test_a_stream_with_its_own_distributions_and_generators():
    def philox(seed):
        return np.random.Generator(np.random.Philox(seed))

    stream = random.RandomStream(4, SimpleNamespace(__all__=["jitter"], jitter=jitter), philox)
    (seed,) = np.random.SeedSequence(4).spawn(1)
    expected = np.random.default_rng(np.random.Philox(seed).random_raw(4)).standard_normal(2)
    assert_close(stream.jitter([0, 0], 1).eval(mode="FAST_COMPILE"), expected)
    assert not hasattr(stream, "normal")
