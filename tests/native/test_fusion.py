"""Typical models keep their loop fusion: passes over the rows, and buffers as long as the data."""

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.native import schedule
from tensorlib.native.loops import LoopWriter
from tensorlib.native.schedule import Loop
from tensorlib.signal import geometric_adstock

ROWS = 1000
rng = np.random.default_rng(0)
X, Y = rng.normal(size=(ROWS, 5)), rng.normal(size=ROWS)
GROUP, SPEND = np.sort(rng.integers(0, 20, ROWS)), rng.gamma(1.0, size=(ROWS, 4))


def linear(m):
    mean = m.param("a", dist.Normal()) + pt.dot(X, m.param("b", dist.Normal(), shape=5))
    m.observe("y", dist.StudentT(4, mean, m.param("sigma", dist.HalfNormal())), Y)


def logistic(m):
    logit = pt.dot(X, m.param("b", dist.Normal(), shape=5))
    m.observe("y", dist.Bernoulli(logit_p=logit), Y > 0)


def hierarchical(m):
    effects = m.param("tau", dist.HalfNormal()) * m.param("z", dist.Normal(), shape=20)
    m.observe("y", dist.Poisson(pt.exp(effects[m.data("group", GROUP)])), GROUP % 3)


def mixture(m):
    weights, means = m.param("w", dist.Dirichlet(np.ones(3))), m.param("mu", dist.Normal(), shape=3)
    m.observe("y", dist.NormalMixture(weights, means, 1.0), Y)


def media_mix(m):
    carried = geometric_adstock(SPEND, m.param("keep", dist.Beta(1, 3), shape=4), l_max=8)
    mean = (m.param("beta", dist.HalfNormal(), shape=4) * pt.tanh(carried)).sum(axis=1)
    m.observe("y", dist.Normal(mean, m.param("sigma", dist.HalfNormal())), Y)


def long_memory(m):
    carried = geometric_adstock(SPEND, m.param("keep", dist.Beta(1, 3), shape=4), l_max=52)
    m.observe("y", dist.Normal(pt.tanh(carried).sum(axis=1), 1.0), Y)


def wide(m):
    basis = rng.normal(size=(ROWS, 200))
    rate = pt.exp(pt.dot(basis, m.param("b", dist.Normal(), shape=200)))
    m.observe("y", dist.Poisson(rate), GROUP % 3)


def geo_media_mix(m):
    """Weeks and geos are both long, and the arrays have them in the order that adstock does not."""
    spend, sales = rng.gamma(1.0, size=(ROWS, 40, 4)), rng.normal(size=(ROWS, 40))
    carried = geometric_adstock(spend, m.param("keep", dist.Beta(1, 3), shape=4), l_max=8)
    mean = (m.param("beta", dist.HalfNormal(), shape=(40, 4)) * pt.tanh(carried)).sum(axis=-1)
    m.observe("y", dist.Normal(mean, m.param("sigma", dist.HalfNormal(), shape=40)), sales)


def centred(m):
    """Each row needs a mean over all of them, which no single pass can supply."""
    effect = pt.exp(m.param("b", dist.Normal()) * X[:, 0])
    m.observe("y", dist.Normal(effect - effect.mean(), 1.0), Y)


def is_long(extent):
    return not isinstance(extent, int) or extent >= ROWS


def passes_and_buffers(declare):
    """The loops over the rows in one gradient, and the temporaries that have a value for each.

    Work that depends on data alone runs once, and is not counted.
    """
    passes, buffers = set(), []
    write, make_room = LoopWriter.write, LoopWriter.make_room

    def counting_write(writer, item, bounds=None):
        if isinstance(item, Loop) and is_long(item.axis.extent) and not item.members[0].is_prepared:
            passes.add(item)
        write(writer, item, bounds)

    def counting_make_room(writer, buffer, lasting, home):
        array = make_room(writer, buffer, lasting, home)
        if array and not buffer.is_prepared and any(is_long(n.constant) for n in array.shape):
            buffers.append(buffer)
        return array

    declare(model := tl.Model())
    density = model.compile("NUMBA")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LoopWriter, "write", counting_write)
        patch.setattr(LoopWriter, "make_room", counting_make_room)
        assert density.source  # This generates the code again, even after a cache hit.
    return len(passes), len(buffers)


@pytest.mark.parametrize(
    "declare",
    [linear, logistic, hierarchical, mixture, media_mix, long_memory, wide, geo_media_mix],
)
def test_a_gradient_takes_one_pass_over_the_rows_and_stores_none(declare):
    assert passes_and_buffers(declare) == (1, 0)


def test_a_mean_over_the_rows_takes_a_pass_in_each_direction():
    passes, buffers = passes_and_buffers(centred)
    assert passes == 3
    assert 1 <= buffers <= 2


def test_lost_fusion_is_noticed(monkeypatch, tmp_path):
    monkeypatch.setenv("TENSORLIB_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(schedule, "_can_share", lambda writer, reader, depth: False)
    passes, buffers = passes_and_buffers(linear)
    assert passes > 1
    assert buffers > 0
