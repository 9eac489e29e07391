"""Copies of random programs and models survive batching. `make fuzz` runs more."""

import numpy as np
import pytest

from tensorlib.rewrite.batching import packing
from tests.fuzz.like_terms import check_like_terms
from tests.support import MODES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("seed", range(24))
def test_random_copies(seed):
    check_like_terms(seed, [MODES[seed % 4] if seed < 4 else "FAST_COMPILE"])


def test_rows_given_to_the_wrong_member_are_caught(monkeypatch):
    monkeypatch.setattr(packing, "_owners", lambda n: np.repeat(np.arange(len(n)), n[::-1]))
    with pytest.raises(AssertionError, match=r"[Nn]ot equal"):
        for seed in range(0, 90, 3):
            check_like_terms(seed, ["FAST_COMPILE"])
