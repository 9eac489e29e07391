import re
import warnings
from typing import NamedTuple

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.sampling import SamplingWarning
from tensorlib.sampling.driver import sample_with
from tensorlib.sampling.kernel import PythonKernel
from tensorlib.sampling.settings import Settings


@pytest.fixture
def warnings_of(quick):
    def run(model, **options):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            quick(model, **options)
        assert all(w.category is SamplingWarning and w.filename == __file__ for w in caught)
        return "\n".join(str(each.message) for each in caught)

    return run


def test_infinite_draws_name_the_parameter(warnings_of):
    m = tl.Model()
    m.param("improper", dist.HalfFlat())
    assert re.search("infinite or NaN in 'improper'.*proper prior", warnings_of(m))


def test_nan_in_a_tracked_value_blames_its_formula(warnings_of):
    m = tl.Model()
    m.track("root", pt.sqrt(m.param("x", dist.Normal(0, 1), shape=2)))
    assert re.search(r"NaN in 'root' \(4\d\d of 600\).*tracked formula", warnings_of(m))


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_chain_that_stays_frozen_is_named(warnings_of, on_disk, tmp_path):
    m = tl.Model()
    x = m.param("x", dist.Normal(0, 1))
    m.potential("pit", pt.switch((x > 10) & pt.neq(x, 50), -np.inf, 0.0))
    store = tmp_path if on_disk else None
    found = warnings_of(m, tune=0, initvals=[None, {"x": 50.0}], store=store)
    assert "Chain 1 is frozen: the draws of 'x'" in found
    assert "Chain 1 is stuck far below chain 0" in found
    assert "Each has settled" not in found


def test_divergences_in_a_funnel_name_its_scale(warnings_of):
    m = tl.Model()
    m.param("bystander", dist.Normal(0, 1), shape=3)
    theta = m.param("theta", dist.Normal(0, m.param("tau", dist.HalfNormal(5))), shape=8)
    m.observe("y", dist.Normal(theta, 12), [28, 8, -3, 7, -1, 1, 18, 12])
    (found,) = re.findall(
        ".*diverged.*", warnings_of(m, draws=2000, chains=4, reparameterize=False)
    )
    assert "concentrate in 'tau' (half are below" in found
    assert re.search("prior of 'theta' depends on 'tau'.*non-centred", found)
    assert "bystander" not in found


def test_divergences_without_a_hierarchy_get_other_advice(warnings_of):
    m = tl.Model()
    m.param("bystander", dist.Normal(0, 1))
    x = m.param("x", dist.Normal(0, 1), shape=3)
    m.potential("wall", pt.switch(x[1] < 1.5, 0.0, -np.inf))
    found = warnings_of(m)
    assert "not finite a short way off in 'x'. If that is a bound" in found
    assert "centred" not in found


def test_saturated_trees_name_the_slow_variables(warnings_of):
    m = tl.Model()
    m.param("quick", dist.Normal(0, 0.3))
    m.param("slow", dist.Normal(0, 100))
    assert "above all in 'slow'." in warnings_of(m, tune=0, max_treedepth=3)


def test_settled_chains_that_disagree_are_not_told_to_run_longer(warnings_of):
    m = tl.Model()
    m.potential("wells", -10 * (m.param("x", dist.Flat()) ** 2 - 4) ** 2)
    found = warnings_of(m, initvals=[{"x": -2.0}, {"x": 2.0}])
    assert "several modes" in found
    assert "Raise tune" not in found


def test_slow_mixing_is_reported_where_nothing_diverges():
    class Drifting(PythonKernel):
        """Independent normal draws, with each chain's mean a little apart from the other's."""

        info = np.dtype([])

        def init(self, position):
            return Drift(position, 0.0, np.sign(position) / 5)

        def step(self, rng, state):
            return state._replace(position=rng.normal(state.offset)), ()

    class Drift(NamedTuple):
        position: np.ndarray
        logp: float
        offset: np.ndarray

    m = tl.Model()
    m.param("x", dist.Normal())
    starts = [{"x": -1.0}, {"x": 1.0}]
    with pytest.warns(
        SamplingWarning, match=r"above 1\.02 for 'x' \(1\.0[234]\), so the chains mix"
    ):
        sample_with(Drifting, m, Settings(4000, tune=0, chains=2), seed=1, initvals=starts)
