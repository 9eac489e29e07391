"""Random models with integers are summed out, drawn and swept exactly. `make fuzz` runs more."""

import pytest

from tensorlib.discrete import factors, guards
from tensorlib.discrete.dependence import Span
from tests.fuzz.integers import check_integers

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("seed", range(12))
def test_a_random_model(seed):
    check_integers(seed, [{3: "C", 4: "C", 6: "JAX", 7: "JAX"}.get(seed, "NUMBA")])


FAULTS = {
    "all_elements_taken_as_independent": (Span, "reach", 0),
    "broadcast_terms_counted_once": (factors.Factors, "_repeated", lambda self, x, parts: parts),
    "barriers_dropped": (factors, "barrier", lambda ok: 0 * guards.barrier(ok | True)),
}


@pytest.mark.long
@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_analysis_is_caught(fault, monkeypatch):
    monkeypatch.setattr(*FAULTS[fault])
    with pytest.raises(AssertionError):
        for seed in range(300):
            check_integers(seed, ["NUMBA"])
