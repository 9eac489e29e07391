"""Every kind of object that a release pickled opens and gives the values stored beside it."""

import functools
import gzip
import lzma
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

import tensorlib as tl
from tensorlib import distributions as dist
from tests.stored.objects import GROUPS, X, Y
from tests.support import assert_close, central_differences

HERE = Path(__file__).parent
REFERENCE = "FAST_COMPILE"


@functools.cache
def pickles(path):
    return pickle.loads(lzma.decompress(path.read_bytes()))


def each(kind, ending="catalogue.xz"):
    """Run a test on the pickle of each entry of this kind."""
    return pytest.mark.parametrize(
        "pickled",
        [
            pytest.param(content, id=f"{path.name}:{name}")
            for path in sorted(HERE.glob(f"*.{ending}"))
            for name, content in pickles(path).items()
            if name.split("/")[0] == kind
        ],
    )


def assert_all_close(results, expected, tolerance):
    for got, want in zip(results, expected, strict=True):
        assert_close(got, want, 1e-5 if got.dtype == "float32" else tolerance, tolerance)


@each("graph")
def test_graphs(pickled):
    entry = pickle.loads(pickled)
    function = tl.function(entry["inputs"], entry["outputs"], REFERENCE, on_unused_input="ignore")
    assert_all_close(function(*entry["arguments"]), entry["expected"], 1e-9)


@each("cost")
def test_graphs_can_be_differentiated(pickled):
    entry = pickle.loads(pickled)
    slopes = tl.grad(sum(entry["outputs"]), entry["wrt"], disconnected_inputs="ignore")
    function = tl.function(entry["inputs"], slopes, REFERENCE, on_unused_input="ignore")
    assert_all_close(function(*entry["arguments"]), entry["expected"], 2e-5)


@each("function")
def test_functions(pickled):
    entry = pickle.loads(pickled)
    assert_all_close(entry["function"](*entry["arguments"]), entry["expected"], 1e-12)


@each("family")
def test_families(pickled):
    entry = pickle.loads(pickled)
    logp = dist.logp(entry["distribution"], entry["value"])
    assert_close(logp.eval(mode=REFERENCE), entry["logp"], atol=1e-12)

    model = entry["model"]
    density = model.compile(REFERENCE)
    (free,), point = model.value_vars, density.initial_point()
    logp = tl.function([free], model.logp(jacobian=False), REFERENCE, on_unused_input="ignore")
    assert_close(logp(point.reshape(free.type.shape)), entry["model_logp"], 1e-8)
    assert_close(density.log_likelihood(point)["y"], entry["logp"], atol=1e-12)


@each("transform")
def test_transforms(pickled):
    entry = pickle.loads(pickled)
    assert_close(entry["transform"].backward(entry["point"]).eval(mode=REFERENCE), entry["value"])
    point = np.append(entry["point"], 0.25)
    for density in (entry["density"], entry["model"].compile(REFERENCE)):
        assert_close(density.value_and_grad(point)[0], entry["log_jacobian"] + 0.25, atol=1e-7)
        assert_close(density.constrain(point)["x"], entry["value"])


def assert_is_the_pymc_model(density):
    def logp(point):
        scale, slope, share = np.exp(point[0]), point[1:3], special.expit(point[3])
        prior = stats.halfnorm(0, 2).logpdf(scale) + stats.norm(0, scale).logpdf(slope).sum()
        prior += stats.beta(2, 3).logpdf(share) + np.log(scale * share * (1 - share))
        return prior - share + stats.t(4, share * slope[GROUPS] * X, 0.5).logpdf(Y).sum()

    point = np.array([0.3, 1.5, -0.4, 0.0])
    value, gradient = density.value_and_grad(point)
    assert_close(value, logp(point), 1e-7)  # PyMC holds some constants in single precision.
    assert_close(gradient, central_differences(logp, [point], 0), 1e-6)
    assert_close(density.constrain(point)["mean"], point[1:3][GROUPS] * X / 2)
    assert list(density.coords["group"]) == ["u", "v"]


@each("density", "pymc.xz")
def test_a_density_from_pymc(pickled):
    assert_is_the_pymc_model(pickle.loads(pickled))


@each("model", "pymc.xz")
def test_a_model_from_pymc(pickled):
    if b"tensorlib.bridge" in pickled:  # As 0.2.0 wrote it.
        pytest.importorskip("pymc")
    model = pickle.loads(pickled)
    assert_is_the_pymc_model(model.compile())
    model.set_data({"x": 2 * X})
    assert_close(model.compile().constrain([0, 1, 1, 0])["mean"], X)


@pytest.mark.parametrize(
    "path", sorted([*HERE.glob("*.gz"), *HERE.glob("*.xz")]), ids=lambda path: path.name
)
def test_fixtures_name_no_folder_of_the_machine_that_wrote_them(path):
    content = (gzip if path.suffix == ".gz" else lzma).decompress(path.read_bytes())
    assert not re.findall(rb"\w+/\w+\.py", content)
