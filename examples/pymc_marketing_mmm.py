"""Fit a stock pymc-marketing model with tensorlib, and go on with pymc-marketing's own methods.

pip install ".[bridge]" pymc-marketing
python examples/pymc_marketing_mmm.py
"""

import argparse
import time

import numpy as np
import pandas as pd
from pymc_marketing.mmm import MMM, GeometricAdstock, LogisticSaturation

import tensorlib as tl

# Each channel's carry-over from one week to the next, and the most that it can add to sales.
CHANNELS = {"tv": (0.6, 300.0), "search": (0.2, 150.0)}


def simulate(weeks: int = 156) -> tuple[pd.DataFrame, pd.Series, pd.Series]:
    """Weekly spend, sales, and the sales that each channel truly brought in all."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"week": pd.date_range("2022-01-02", periods=weeks, freq="W")})
    effects = pd.DataFrame()
    for channel, (decay, ceiling) in CHANNELS.items():
        table[channel] = rng.gamma(2, 50, weeks) * (rng.random(weeks) < 0.6)
        weights = decay ** np.arange(8)
        carried = np.convolve(table[channel], weights / weights.sum())[:weeks]
        effects[channel] = ceiling * np.tanh(carried / 150)
    sales = 500 + effects.sum(axis=1) + rng.normal(0, 15, weeks)
    return table, sales.rename("sales"), effects.sum()


def fit(table: pd.DataFrame, sales: pd.Series, draws: int) -> MMM:
    mmm = MMM(
        date_column="week",
        target_column="sales",
        channel_columns=list(CHANNELS),
        adstock=GeometricAdstock(l_max=8),
        saturation=LogisticSaturation(),
    )
    mmm.build_model(table, sales)
    mmm.add_original_scale_contribution_variable(["channel_contribution"])

    # In place of `mmm.fit(table, sales)`. The attributes and the data let `mmm.save` work.
    trace = tl.sample(mmm.model, draws=draws, seed=0, target_accept=0.9)
    trace["fit_data"] = mmm.create_fit_data(table, sales)
    mmm.idata = mmm.set_idata_attrs(trace)
    return mmm


def contributions(mmm: MMM) -> pd.DataFrame:
    """The sales that the posterior credits to each channel."""
    totals = mmm.idata["posterior"]["channel_contribution_original_scale"].sum("date")
    return totals.quantile([0.03, 0.5, 0.97], ("chain", "draw")).T.to_pandas()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=1000, help="of each of four chains")
    table, sales, truth = simulate()
    start = time.perf_counter()
    mmm = fit(table, sales, parser.parse_args().draws)
    print(f"Built, compiled and sampled in {time.perf_counter() - start:.1f} s.")
    print(contributions(mmm).assign(truth=truth).round())


if __name__ == "__main__":
    main()
