"""A stock pymc-marketing analysis, from prior check to budget, with one line added in `main`.

With no arguments it simulates sales and lift tests. With a CSV file and the names of its columns,
it fits that. It needs: pip install ".[bridge,demo]" pymc-marketing
"""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import sales_table
import xarray as xr
from pymc_marketing.mmm import MMM, GeometricAdstock, LogisticSaturation
from pymc_marketing.mmm.time_slice_cross_validation import TimeSliceCrossValidator
from sales_table import Sales, TableError

from tensorlib import bridge

LAGS = 8  # The periods over which spend acts, its own included.
HORIZON = 13  # The periods that a budget covers, and that each fold predicts.
FOLDS = 2
# Each simulated channel's carry-over from one week to the next, and the most that it adds to sales.
CHANNELS = {"tv": (0.6, 300.0), "search": (0.2, 200.0), "social": (0.4, 120.0)}

# The name of a step, and its draws or its answer, if it has any.
Step = tuple[str, xr.DataArray | None]


def response(spend: np.ndarray, ceiling: float) -> np.ndarray:
    """The simulated sales that steady spend brings."""
    return ceiling * np.tanh(spend / 100)


def simulate(weeks: int = 156) -> tuple[Sales, pd.DataFrame, pd.Series]:
    """Weekly sales, a lift test of each channel, and each channel's true return on its spend."""
    rng = np.random.default_rng(0)
    dates = pd.date_range("2022-01-02", periods=weeks, freq="W", name="week")
    spend, effects, tests = pd.DataFrame(index=dates), pd.DataFrame(index=dates), []
    for channel, (decay, ceiling) in CHANNELS.items():
        spend[channel] = rng.gamma(2, 50, weeks) * (rng.random(weeks) < 0.6)
        weights = decay ** np.arange(LAGS)
        carried = np.convolve(spend[channel], weights / weights.sum())[:weeks]
        effects[channel] = response(carried, ceiling)
        before, after = response(np.array([50, 100]), ceiling)
        tests.append((channel, 50.0, 50.0, rng.normal(after - before, 8), 8.0))
    price = pd.DataFrame({"price": rng.normal(10, 1, weeks)}, dates)
    season = 40 * np.sin(2 * np.pi * dates.day_of_year.to_numpy() / 365.25)
    sales = 700 + effects.sum(axis=1) - 20 * price["price"] + season + rng.normal(0, 15, weeks)
    lift_tests = pd.DataFrame(tests, columns=["channel", "x", "delta_x", "delta_y", "sigma"])
    return Sales(sales.rename("sales"), spend, price), lift_tests, effects.sum() / spend.sum()


def declare(sales: Sales, draws: int) -> MMM:
    return MMM(
        date_column="date",
        target_column="y",
        channel_columns=list(sales.spend),
        control_columns=list(sales.controls) or None,
        adstock=GeometricAdstock(l_max=LAGS),
        saturation=LogisticSaturation(),
        yearly_seasonality=2,
        sampler_config={
            "draws": draws,
            "tune": draws,
            "chains": 4,
            "cores": 4,
            "target_accept": 0.9,
        },
    )


def analyse(
    sales: Sales, lift_tests: pd.DataFrame | None, draws: int, output: Path
) -> Iterator[Step]:
    """Take the analysis a step at a time. Nothing here knows of tensorlib."""
    controls = (sales.controls - sales.controls.mean()) / sales.controls.std()
    table = sales.spend.join(controls).rename_axis("date").reset_index()
    target = sales.target.reset_index(drop=True).rename("y")
    dates = sales.target.index

    mmm = declare(sales, draws)
    mmm.build_model(table, target)
    mmm.add_original_scale_contribution_variable(["channel_contribution"])
    yield "build", None

    if lift_tests is not None:
        mmm.add_lift_test_measurements(lift_tests)
        yield "lift tests", None

    prior = mmm.sample_prior_predictive(table, target, samples=draws, random_seed=1)
    yield "prior predictive", prior["y"]

    trace = mmm.fit(table, target, random_seed=2, progressbar=False)
    yield "fit", trace["posterior"]["channel_contribution_original_scale"].sum("date")

    predicted = mmm.sample_posterior_predictive(table, random_seed=3, progressbar=False)
    yield "posterior predictive", predicted["y"]

    yield "ROAS", mmm.incrementality.contribution_over_spend(frequency="all_time")

    yield "saturation curves", mmm.sample_saturation_curve(num_points=20, num_samples=None)

    yield "sensitivity", mmm.sensitivity.run_sweep("channel_data", np.linspace(0.5, 1.5, 5))

    future = pd.date_range(dates[-1], periods=HORIZON + 1, freq=pd.infer_freq(dates))[1:]
    optimizer = mmm.budget_optimizer(future[0], future[-1])
    yield "budget", optimizer.allocate_budget(sales.spend.sum(axis=1).mean()).budgets

    validator = TimeSliceCrossValidator(
        n_init=len(table) - FOLDS * HORIZON,
        forecast_horizon=HORIZON,
        step_size=HORIZON,
        date_column="date",
        sampler_config=mmm.sampler_config | {"random_seed": 4, "progressbar": False},
    )
    folds = validator.run(table, target, mmm=declare(sales, draws))["posterior_predictive"]
    yield "cross-validation", folds["y_original_scale"].isel(date=slice(-FOLDS * HORIZON, None))

    mmm.save(str(output / "mmm.nc"))
    loaded = MMM.load(str(output / "mmm.nc"))
    yield "save and load", loaded.idata["posterior"]["adstock_alpha"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--draws", type=int, default=1000, help="of each of four chains")
    sales_table.add_arguments(parser, with_geo=False)
    parser.add_argument(
        "--lift-tests", type=Path, help="a CSV file with channel, x, delta_x, delta_y and sigma"
    )


def read_data(args: argparse.Namespace) -> tuple[Sales, pd.DataFrame | None, pd.Series | None]:
    """The sales, any lift tests and, for simulated data, the true returns."""
    if not (
        args.csv or args.date or args.target or args.channels or args.controls or args.lift_tests
    ):
        return simulate()
    try:
        lift_tests = pd.read_csv(args.lift_tests) if args.lift_tests else None
        return sales_table.from_arguments(args), lift_tests, None
    except (TableError, OSError) as error:
        sys.exit(f"error: {error}")


def main(argv: list[str] | None = None) -> None:
    bridge.register(default=True)  # The one line.

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("output"), help="where mmm.nc goes")
    add_arguments(parser)
    args = parser.parse_args(argv)
    sales, lift_tests, truth = read_data(args)
    args.output.mkdir(parents=True, exist_ok=True)

    results, start = {}, time.perf_counter()
    for name, result in analyse(sales, lift_tests, args.draws, args.output):
        print(f"{name:22}{time.perf_counter() - start:6.1f} s", flush=True)
        results[name], start = result, time.perf_counter()

    returns = results["ROAS"].quantile([0.03, 0.5, 0.97], ("chain", "draw")).T.to_pandas()
    returns.columns = ["ROAS 3%", "ROAS median", "ROAS 97%"]
    if truth is not None:
        returns["true ROAS"] = truth
    returns["mean spend"], returns["best spend"] = sales.spend.mean(), results["budget"].to_pandas()
    print(f"\n{returns.round(2).to_string()}\nSaved the model in {args.output / 'mmm.nc'}.")


if __name__ == "__main__":
    main()
