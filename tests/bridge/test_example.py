"""examples/pymc_marketing_mmm.py"""

import numpy as np
from pymc_marketing.mmm import MMM

from examples import pymc_marketing_mmm as example
from tensorlib import bridge


def test_the_fit_finds_the_true_contributions_and_pymc_marketing_takes_it(tmp_path):
    table, sales, truth = example.simulate()
    mmm = example.fit(table, sales, draws=200)
    np.testing.assert_allclose(example.contributions(mmm)[0.5][truth.index], truth, rtol=0.15)

    bridge.register()
    predicted = mmm.sample_posterior_predictive(table, backend="TENSORLIB", progressbar=False)
    assert np.corrcoef(predicted["y"].mean("sample"), sales)[0, 1] > 0.95
    figure, _ = mmm.plot.contributions_over_time(var=["channel_contribution"])
    assert figure.axes[0].lines
    mmm.save(path := str(tmp_path / "mmm.nc"))
    assert MMM.load(path).idata["posterior"].equals(mmm.idata["posterior"])
