"""Random sums over rows survive algebra on the data. `make fuzz` runs more."""

import pytest

from tensorlib.collapse import compression, merging
from tests.fuzz.row_sums import check_row_sum
from tests.support import MODES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("seed", range(24))
def test_a_random_sum(seed):
    check_row_sum(seed, [MODES[seed % 4] if seed < 8 else "FAST_COMPILE"])


FAULTS = {
    "inner_weights_ignored": (merging, "_both", lambda op, a, b: b if a is None else a),
    "independent_columns_dropped": (compression, "_ROUNDING", 0.9),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_summary_is_caught(fault, monkeypatch):
    monkeypatch.setattr(*FAULTS[fault])
    with pytest.raises(AssertionError, match=r"[Nn]ot equal"):
        for seed in range(200):
            check_row_sum(seed, ["FAST_COMPILE"])
