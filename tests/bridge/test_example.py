"""examples/pymc_marketing_mmm.py"""

import importlib

import numpy as np
import pytest
from pymc_marketing.mmm import MMM

from tensorlib import bridge


@pytest.fixture
def example(request, monkeypatch):
    monkeypatch.syspath_prepend(request.config.rootpath / "examples")
    yield importlib.import_module("pymc_marketing_mmm")
    bridge.unregister()


def test_every_step_runs_and_the_true_returns_are_found(example, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(example, "FOLDS", 1)
    example.main(["--draws", "100", "--output", str(tmp_path)])
    assert "best spend" in capsys.readouterr().out

    posterior = MMM.load(str(tmp_path / "mmm.nc")).idata["posterior"]
    assert posterior.attrs["inference_library"] == "tensorlib"
    sales, _, truth = example.simulate()
    credited = posterior["channel_contribution_original_scale"].sum("date").mean(("chain", "draw"))
    np.testing.assert_allclose(credited / sales.spend.sum().to_numpy(), truth, rtol=0.15)
