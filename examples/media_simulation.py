"""Sales from known effects. Written in NumPy, this shares no formula with the model."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from media_model import LAGS, Study
from sales_table import Sales

CHANNELS = ["tv", "search", "social"]
SCALE = 500_000  # About a week's sales.
EFFECTS = {
    "retention": np.array([0.7, 0.15, 0.45]),
    "half_saturation": np.array([1.5, 0.7, 2.5]),
    "effect": np.array([0.18, 0.12, 0.07]),
}


class Truth(NamedTuple):
    """Each channel's retention, and its curve in money: the `ceiling`, and the spend for `half`."""

    retention: np.ndarray
    half: np.ndarray
    ceiling: np.ndarray

    def media(self, spend: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """Sales by channel and period, if each channel's spend was steady at `earlier` before."""
        carried = []
        for amounts, level, retention in zip(spend, earlier, self.retention, strict=True):
            weights = retention ** np.arange(LAGS)
            history = np.r_[np.full(LAGS - 1, level), amounts]
            carried.append(np.convolve(history, weights / weights.sum(), "valid"))
        return self.ceiling[:, None] * carried / (carried + self.half[:, None])

    def added(self, spend: np.ndarray, multiple: float = 1.0) -> np.ndarray:
        """Each channel's sales in an average period with a `multiple` of `spend`, against none."""
        usual = spend.mean(axis=1)
        later = np.repeat(usual[:, None], LAGS - 1, axis=1)
        some, none = (self.media(np.hstack([k * spend, later]), usual) for k in (multiple, 0))
        return (some - none).sum(axis=1) / spend.shape[1]

    def in_model_units(self, study: Study) -> dict[str, np.ndarray]:
        """The model's parameters, which are relative to the averages of the training periods."""
        at_average = self.ceiling * study.average_spend / (study.average_spend + self.half)
        return {
            "retention": self.retention,
            "half_saturation": self.half / study.average_spend,
            "effect": at_average / study.average_sales,
        }


def simulate(
    seed: int, weeks: int = 169, effects: dict[str, np.ndarray] = EFFECTS
) -> tuple[Sales, Truth]:
    """Weekly sales, with a trend, a season and a price beside the channels' `effects`."""
    rng = np.random.default_rng(seed)
    campaigns = rng.random((weeks, 3)) < [0.3, 0.8, 0.5]
    spend = campaigns * rng.gamma(3, [20_000, 5_000, 4_000], (weeks, 3))
    price, time = 20 + rng.normal(0, 1, weeks), np.arange(weeks)
    base = 0.6 + 0.05 * np.sin(2 * np.pi * time / 52.18) + 0.0004 * time - 0.03 * (price - 20)
    average, half = spend.mean(axis=0), effects["half_saturation"]
    truth = Truth(effects["retention"], half * average, SCALE * effects["effect"] * (1 + half))
    target = SCALE * (base + rng.normal(0, 0.02, weeks)) + truth.media(spend.T, average).sum(axis=0)
    index = pd.date_range("2022-01-03", periods=weeks, freq="7D")
    sales = Sales(
        pd.Series(target, index, name="sales"),
        pd.DataFrame(spend, index, CHANNELS),
        pd.DataFrame({"price": price}, index),
    )
    return sales, truth
