import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.errors import MissingInputError, ShapeError
from tensorlib.model import as_model
from tests.support import assert_close

NORMAL = dist.Normal(0, 1)


def test_shapes_come_from_shape_dims_data_or_the_prior():
    m = tl.Model(coords={"a": range(2)})
    x = m.data("x", np.zeros((5, 3)), dims=("row", "column"))
    declared = [
        (m.param("p", NORMAL), ()),
        (m.param("q", NORMAL, shape=np.int64(4)), (4,)),
        (m.param("r", NORMAL, dims=("a", "column")), (2, 3)),
        (m.param("s", NORMAL, shape=x.shape[1]), (3,)),
        (m.param("t", dist.LogNormal(x[0], 1)), (3,)),
        (m.param("u", dist.Normal(np.zeros(6), 1), dims=("a", None)), (2, 6)),
        (m.param("v", dist.ZeroSumNormal(1), dims="column"), (3,)),
    ]
    assert [x.type.shape for x, _ in declared] == [shape for _, shape in declared]
    assert m.compile("FAST_COMPILE").ndim == 1 + 4 + 6 + 3 + 3 + 12 + 2
    assert m["r"] is declared[2][0] and "x" in m and "a" not in m


def test_the_joint_density_has_every_constant_and_jacobian():
    m = tl.Model()
    rate = m.param("rate", dist.Gamma(2, 3))
    m.param("raw", dist.Exponential(1), transform=None)
    m.observe("k", dist.Poisson(rate), [[1, 4]])
    m.potential("tilt", -rate * np.ones(2))
    fn = tl.function(m.value_vars, [m.logp(), m.logp(jacobian=False)], mode="FAST_COMPILE")
    terms = {
        "rate": stats.gamma.logpdf(1.5, 2, scale=1 / 3) + np.log(1.5),
        "raw": -0.25,
        "k": stats.poisson.logpmf([1, 4], 1.5).sum(),
        "tilt": -3,
    }
    total = sum(terms.values())
    assert_close(fn(np.log(1.5), 0.25), [total, total - np.log(1.5)])
    assert m.check({"rate": 1.5, "raw": 0.25}) == pytest.approx(terms)


def test_initial_values_may_be_symbolic():
    m = tl.Model()
    first = m.param("first", NORMAL, initval=2)
    m.param("second", dist.HalfNormal(1), shape=2, initval=3 * first)
    assert_close(m.compile("FAST_COMPILE").initial_point(), [2, np.log(6), np.log(6)])


def test_a_refused_declaration_changes_nothing(grouped):
    m, before = grouped, repr(grouped)
    foreign = tl.Model().param("foreign", NORMAL)
    column = m["y"].eval(mode="FAST_COMPILE")[:, None]
    for error, message, action in [
        (ValueError, "'sigma'.*already", lambda: m.param("sigma", NORMAL)),
        (ValueError, "'shop' cannot name both", lambda: m.param("shop", NORMAL)),
        (ValueError, "'day' has no length", lambda: m.param("p", NORMAL, dims="day")),
        (ShapeError, "length 2 along 'shop'", lambda: m.param("p", NORMAL, 2, dims="shop")),
        (ShapeError, "In 'p'", lambda: m.param("p", dist.Normal(np.zeros(3), 1), shape=2)),
        (TypeError, "must be a distribution", lambda: m.param("p", 1.0)),
        (TypeError, "pass dims='shop'", lambda: m.param("p", NORMAL, "shop")),
        (TypeError, "no dims.*Model.param", lambda: m.param("p", dist.Normal(dims="shop"))),
        (TypeError, "must be a Transform", lambda: m.param("p", NORMAL, transform="log")),
        (ValueError, "repeat a name", lambda: m.param("p", NORMAL, dims=("shop", "shop"))),
        (MissingInputError, "foreign", lambda: m.potential("p", foreign)),
        (ShapeError, "does not fit dims", lambda: m.track("p", m["sigma"], dims="shop")),
        (ShapeError, r"shape \(4, 1\)", lambda: m.observe("p", dist.Normal(m["mu"], 1), column)),
        (ShapeError, "one set", lambda: m.observe("p", dist.Normal(m["level"], 1), 1.0)),
        (ValueError, "use `potential`", lambda: m.observe("p", NORMAL, m["sigma"])),
        (ValueError, "row 1 is nan", lambda: m.observe("p", NORMAL, [0, np.nan])),
        (IndexError, "row 1 is 3.*level", lambda: m.track("p", m["level"][[0, 3]])),
        (TypeError, "factorize", lambda: m.data("p", ["north"])),
        (KeyError, "no variable 'p'", lambda: m["p"]),
    ]:
        with pytest.raises(error, match=message):
            action()
        assert repr(m) == before


def test_repr(grouped):
    grouped.potential("soft", -pt.abs(grouped["sigma"]))
    assert repr(grouped).splitlines() == [
        "Model with 4 unconstrained dimensions",
        "  shop_of[week: 4] = data",
        "  price[week: 4]   = data",
        "  level[shop: 3]   ~ Normal(mu=0.0, sigma=2.0)",
        "  sigma            ~ HalfNormal(sigma=1.0)",
        "  y[week: 4]       ~ Normal(mu=mu, sigma=sigma), observed",
        "  mu[week]         = sub(index(level, shop_of), price)",
        "  soft             + neg(abs(sigma))",
    ]


def test_as_model(grouped):
    assert as_model(grouped) is grouped
    with pytest.raises(TypeError, match="not dict"):
        as_model({})


def test_the_top_level_loads_heavy_packages_only_when_needed():
    script = (
        "import sys, tensorlib as tl; tl.Model, tl.distributions, tl.linalg, tl.random, tl.signal;"
        "print(*{'numba', 'llvmlite', 'jax', 'xarray', 'arviz', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"
    assert all(hasattr(tl, name) for name in tl.__all__)


def test_a_length_may_pass_through_parameters():
    m = tl.Model()
    x, scale = m.data("x", [0.0, 1.0, 3.0]), m.param("scale", dist.HalfNormal(1))
    cov = pt.exp(-((x[:, None] - x) ** 2) / scale)
    assert m.param("f", dist.MvNormal(0, cov)).type.shape == (3,)


def test_a_random_density_is_refused(grouped):
    grouped.potential("shaky", grouped["sigma"] * tl.random.RandomStream(1).normal())
    with pytest.raises(ValueError, match="'shaky' depends on a RandomStream"):
        grouped.compile("FAST_COMPILE")
