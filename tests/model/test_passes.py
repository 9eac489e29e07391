"""A model remembers its distributions, and a pass can change its coordinates."""

import numpy as np
from scipy import stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.model.joint import evaluate
from tensorlib.model.model import as_joint, model_of
from tensorlib.model.passes import Coordinates, change_coordinates
from tests.support import assert_close

Y = np.array([0.3, -1.0, 2.0])


def hierarchy():
    m = tl.Model()
    effect = m.param("effect", dist.Normal(1, m.param("tau", dist.HalfNormal(2))), shape=3)
    m.track("twice", 2 * effect)
    m.observe("y", dist.Normal(effect, tau=4), Y)
    m.potential("tilt", effect[0])
    return as_joint(m)


def standardised(joint, name):
    old = joint.parameters[name]
    mu, sigma = old.law.arguments.values()
    z = old.free.type(f"standard {name}")
    change = Coordinates(z, mu + sigma * z, (old.free - mu) / sigma)
    return change_coordinates(joint, {name: change}, pt.log(sigma) * pt.ones_like(z))


def test_each_variable_keeps_its_family_arguments_and_transform():
    tau, effect, y = hierarchy().variables.values()
    assert [v.law.family for v in (tau, effect, y)] == ["HalfNormal", "Normal", "Normal"]
    assert (tau.transform, effect.transform) == ("Log", None)
    assert effect.law.arguments["sigma"] is tau.value
    assert evaluate(y.law.arguments["sigma"], {}) == 0.5


def test_a_change_of_coordinates_keeps_the_posterior_and_the_names(mode):
    joint = hierarchy()
    density = model_of(standardised(joint, "effect")).compile(mode)
    tau, z = 0.7, np.array([0.2, -0.4, 1.1])
    point, effect = np.r_[np.log(tau), z], 1 + tau * z
    expected = stats.halfnorm(0, 2).logpdf(tau) + np.log(tau) + effect[0]
    expected += (stats.norm.logpdf(z) + stats.norm(effect, 0.5).logpdf(Y)).sum()
    assert_close(density.value_and_grad(point)[0], expected)
    assert_close(density.constrain(point)["twice"], 2 * effect)
    assert_close(density.initial_point({"tau": tau, "effect": effect}), point)
    assert joint.source is None
