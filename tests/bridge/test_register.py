"""`register`, `unregister` and `python -m tensorlib.bridge`."""

import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor
import pytest
from pytensor.compile.mode import get_mode

from tensorlib import bridge
from tensorlib.errors import BackendUnavailableError
from tests.support import assert_close

QUICK = {"draws": 100, "tune": 100, "chains": 1, "random_seed": 0, "quiet": True}


@pytest.fixture(autouse=True)
def unregistered():
    bridge.unregister()
    yield
    bridge.unregister()


def normal_mean():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean"), observed=[2.0, 3.0, 3.0])
    return model


def library(trace):
    return trace["posterior"].attrs["inference_library"]


def test_register_adds_choices_and_changes_no_default():
    mode = pytensor.config.mode
    bridge.register()
    assert library(pm.sample(model=normal_mean(), nuts_sampler="tensorlib", **QUICK)) == "tensorlib"
    assert library(pm.sample(model=normal_mean(), **QUICK)) == "pymc"
    assert pytensor.config.mode == mode


def test_the_default_lasts_until_unregister_and_yields_to_a_choice():
    mode, original = pytensor.config.mode, pm.sample
    bridge.register(default=True)
    bridge.register()
    with normal_mean():
        assert library(pm.sample(**QUICK)) == "tensorlib"
        assert library(pm.sample(nuts_sampler="pymc", **QUICK)) == "pymc"
    assert pytensor.config.mode == "TENSORLIB"
    finders, wrapper = len(sys.meta_path), pm.sample
    bridge.register(default=True)
    assert pm.sample is wrapper and len(sys.meta_path) == finders

    bridge.unregister()
    assert pm.sample is pm.sampling.sample is pm.sampling.mcmc.sample is original
    assert pytensor.config.mode == mode
    assert library(wrapper(model=normal_mean(), **QUICK)) == "pymc"
    with pytest.raises(ValueError, match="TENSORLIB"):
        get_mode("TENSORLIB")


def test_a_name_that_was_imported_earlier_follows(monkeypatch):
    monkeypatch.setitem(sys.modules, "analysis", script := types.ModuleType("analysis"))
    script.sample = original = pm.sample
    bridge.register()
    assert script.sample is pm.sample is not original
    bridge.unregister()
    assert script.sample is original


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("__version__", "5.28.1", r"PyMC 5\.28\.1.*Install PyMC 6\.3"),
        ("__version__", "7.0.0rc1", r"PyMC 7\.0\.0rc1"),
        ("sample", lambda draws, **kwargs: None, "lacks the arguments.*'nuts_sampler'"),
    ],
)
def test_a_pymc_that_does_not_fit_is_named_and_left_alone(monkeypatch, name, value, message):
    monkeypatch.setattr(pm, name, value)
    before = pm.sample, pytensor.config.mode, list(sys.meta_path)
    with pytest.raises(BackendUnavailableError, match=message):
        bridge.register(default=True)
    assert (pm.sample, pytensor.config.mode, sys.meta_path) == before


def with_a_discrete_variable():
    pm.Normal("y", pm.Bernoulli("x", 0.5), observed=3.0)
    return 1 / (1 + np.exp(-2.5))


def without_a_gradient():
    double = pytensor.wrap_py([pytensor.tensor.dscalar], [pytensor.tensor.dscalar])
    pm.Normal("y", double(lambda x: np.asarray(2 * x))(pm.Normal("x")), observed=5.0)
    return 2.0


@pytest.mark.filterwarnings("ignore:tensorlib has no translation", "ignore:.*slice sampling")
@pytest.mark.parametrize("declare", [with_a_discrete_variable, without_a_gradient])
def test_by_default_we_sample_what_nuts_alone_cannot(declare):
    bridge.register(default=True)
    with pm.Model():
        mean = declare()
        trace = pm.sample(**QUICK | {"draws": 500})
    assert library(trace) == "tensorlib"
    assert_close(trace["posterior"]["x"].mean(), mean, atol=0.08)


def test_by_default_pytensor_compiles_a_model_that_we_cannot_translate():
    bridge.register(default=True)
    with pm.Model(), pytest.warns(UserWarning, match="complex.*functions that PyTensor compiles"):
        design = abs(pytensor.tensor.linalg.det(pytensor.shared(np.array([[2j]]))))
        pm.Normal("y", design * pm.Normal("x", shape=1), observed=[5.0])
        trace = pm.sample(**QUICK)
    assert_close(trace["posterior"]["x"].mean(), 2, atol=0.25)
    assert pytensor.config.mode == "TENSORLIB"


def test_by_default_pymcs_steps_take_a_call_that_we_cannot_honour():
    bridge.register(default=True)
    with normal_mean(), pytest.warns(UserWarning, match="`step`.*PyMC's own steps"):
        trace = pm.sample(step=pm.Slice(), **QUICK)
    assert "nstep_in" in trace["sample_stats"]
    assert_close(trace["posterior"]["mean"].mean(), 2, atol=0.2)


def test_by_default_a_mistake_in_the_model_is_still_an_error():
    bridge.register(default=True)
    with pm.Model(), pytest.raises(ValueError, match=r"(?s)'y' is -inf.*test_register\.py"):
        pm.Exponential("y", pm.HalfNormal("rate"), observed=-1.0)
        pm.sample(**QUICK)


SCRIPT = """
import sys
from importlib.util import find_spec

import neighbour
import pymc as pm
import pytensor
import pytensor.sparse

with pm.Model():
    pm.Normal("x")
    print(pm.sample(20, tune=20, quiet=True)["posterior"].attrs["inference_library"])
print(__name__, sys.argv[1:], pytensor.config.mode, "bambi" in sys.modules)
if find_spec("bambi"):
    import bambi
    import pandas

    model = bambi.Model("y ~ 1", pandas.DataFrame({"y": [1.0, 2.0, 4.0]}))
    assert model.fit(20, 20, quiet=True)["posterior"].attrs["inference_library"] == "tensorlib"
sys.exit(3)
"""


def test_a_script_runs_unchanged_from_the_command_line(tmp_path):
    (script := tmp_path / "analysis.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").touch()
    command = [sys.executable, "-m", "tensorlib.bridge", script, "--help", "--", "a b"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 3, done.stderr
    assert done.stdout == "tensorlib\n__main__ ['--help', '--', 'a b'] TENSORLIB False\n"
