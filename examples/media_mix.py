"""Fit a marketing-mix model: what does each advertising channel return, and what should it get?

With no arguments, simulate sales from known effects and see whether the fit recovers them. With a
CSV file and the names of its columns, fit that. The last periods are held out and predicted.
"""

import argparse
import math
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import sales_table
from media_figures import draw_fit, draw_returns
from media_model import (
    CHANNEL_PARAMETERS,
    INTERVAL,
    Study,
    build_model,
    flat_draws,
    predict,
    uninformed_channels,
)
from media_returns import (
    LEAST_CHANGE,
    MOST_CHANGE,
    Budget,
    Response,
    best_budget,
    geo_returns,
    returns,
)
from media_simulation import Truth, simulate
from sales_table import TableError

import tensorlib as tl

# Results


def summarise(trace: Any, study: Study, truth: Truth | None) -> pd.DataFrame:
    names, tables = list(CHANNEL_PARAMETERS), {}
    r_hat, ess = az.rhat(trace, var_names=names), az.ess(trace, var_names=names)
    for name in names:
        draws = flat_draws(trace["posterior"][name])
        low, high = np.quantile(draws, INTERVAL, axis=0)
        columns = {"true": truth.in_model_units(study)[name]} if truth else {}
        columns |= {"mean": draws.mean(axis=0), "5%": low, "95%": high}
        columns |= {"R-hat": r_hat[name].to_numpy(), "ESS": ess[name].to_numpy().round()}
        tables[name] = pd.DataFrame(columns, study.channels)
    return pd.concat(tables)


def describe_forecast(study: Study, draws: np.ndarray) -> str:
    sales, (low, high) = study.total(study.target), np.quantile(draws, INTERVAL, axis=0)
    actual = sales[study.held_out]
    inside = ((low <= actual) & (actual <= high)).sum()
    error, naive = (
        abs(guess - actual).sum() / abs(actual).sum()
        for guess in (draws.mean(axis=0), sales[study.training].mean())
    )
    return (
        f"Held out: {inside} of {len(actual)} periods lie in their 90% interval.\n"
        f"The prediction is off by {error:.1%} of sales; the earlier average, by {naive:.1%}."
    )


def amount(value: float) -> str:
    """Three significant digits or more, in full."""
    decimals = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{min(decimals, 9)}f}"


def describe_returns(table: pd.DataFrame) -> str:
    headings = [name.split()[-1] if name.endswith("%") else name for name in table]
    shown = table.map(amount).set_axis(headings, axis=1).rename_axis(None)
    title = "Spend in a period, and the return on a unit of it, on average and at the margin:"
    return f"{title}\n{shown.to_string()}"


def describe_budget(budget: Budget) -> str:
    if np.allclose(budget.best, budget.present, rtol=1e-3):
        return "No other split of the budget is expected to do better than the present one."
    low, high = map(amount, np.quantile(budget.gains, INTERVAL))
    return (
        f"The best split of {amount(budget.best.sum())} a period, with each channel at "
        f"{LEAST_CHANGE:g} to {MOST_CHANGE:g} times its present share,\n"
        f"adds {amount(budget.gains.mean())} a period to what the present split brings (90% "
        f"interval: {low} to {high}),\n"
        f"and does better in {(budget.gains > 0).mean():.0%} of the draws."
    )


def report_returns(trace: Any, study: Study, truth: Truth | None, args: argparse.Namespace) -> None:
    response = Response(trace, study)
    table, budget = returns(response), best_budget(response, args.budget)
    if truth:
        true = truth.added(study.amounts[:, study.training]) / study.average_spend
        table.insert(1, "true return", true)
    table["best spend"] = budget.best
    table.to_csv(args.output / "returns.csv")
    if study.geos:
        geo_returns(response).to_csv(args.output / "geo_returns.csv")
    else:
        (args.output / "geo_returns.csv").unlink(missing_ok=True)  # It would be another table's.
    print(f"\n{describe_returns(table)}\n\n{describe_budget(budget)}\n")
    if names := uninformed_channels(trace, study):
        caution = (
            f"Caution: these data say little about {', '.join(names)}. Their returns and best "
            "spend rest largely on the prior; varying their spend in an experiment would tell more."
        )
        print(textwrap.fill(caution, 100), end="\n\n")
    draw_returns(response, table, budget, truth).savefig(args.output / "returns.png")


# The command line


def at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"{text} is too small: use {least} or more")
        return int(text)

    return integer


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not an amount above 0")
    return float(text)


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    sales_table.add_arguments(parser)
    add = parser.add_argument
    add("--output", type=Path, default=Path("output"), help="folder for results (%(default)s)")
    add("--holdout", type=at_least(1), default=13, help="last periods to predict (%(default)s)")
    add("--budget", type=positive, help="spend in a period to split (the present average)")
    add("--draws", type=at_least(10), default=1000, help="draws for each chain (%(default)s)")
    add("--mode", choices=["NUMBA", "C", "JAX"], default="NUMBA", help="for sampling (%(default)s)")
    add("--seed", type=at_least(0), default=1, help="for simulating and sampling (%(default)s)")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    args, truth = parse_arguments(argv), None
    try:
        if args.csv or args.date or args.target or args.channels or args.controls or args.geo:
            study = Study(sales_table.from_arguments(args), args.holdout)
        else:
            sales, truth = simulate(args.seed)
            study = Study(sales, args.holdout)
        args.output.mkdir(parents=True, exist_ok=True)
    except (TableError, OSError) as error:
        sys.exit(f"error: {error}")
    first, last = study.dates[study.training][[0, -1]]
    where = f" in {len(study.geos)} geos" if study.geos else ""
    print(
        f"Fitting {study.training.stop} {'simulated ' if truth else ''}periods{where}, "
        f"{first:%d %b %Y} to {last:%d %b %Y}, with the channels {', '.join(study.channels)}."
    )

    model = build_model(study)
    trace = tl.sample(model, args.draws, seed=args.seed, mode=args.mode, target_accept=0.9)
    trace.to_netcdf(str(args.output / "trace.nc"))
    summary = summarise(trace, study, truth)
    summary.to_csv(args.output / "summary.csv", index_label=["parameter", "channel"])
    shown = summary.to_string(float_format="{:.3f}".format, formatters={"ESS": "{:.0f}".format})
    print(f"\n{shown}\n")

    fitted, forecast = (
        predict(model, trace, study, periods, args.seed)
        for periods in (study.training, study.held_out)
    )
    print(describe_forecast(study, forecast))
    draw_fit(study, trace, fitted, forecast, truth).savefig(args.output / "media_mix.png")
    report_returns(trace, study, truth, args)
    print(f"Saved the trace, these tables, media_mix.png and returns.png in {args.output}.")


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # A terminal may lack a name's letters.
    main()
