"""Fit a marketing-mix model: how much of sales does each advertising channel explain?

With no arguments, simulate sales from known effects and see whether the fit recovers them. With a
CSV file and the names of its columns, fit that. The last periods are held out and predicted.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import sales_table
from matplotlib import colormaps, dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sales_table import Sales, TableError

import tensorlib as tl
from tensorlib import distributions as dist
from tensorlib.signal import geometric_adstock

LAGS = 12  # The periods over which spend acts, its own included.
FEWEST_PERIODS = 2 * LAGS
MOST_WAVES = 6  # The shortest lasts two months.
INTERVAL = [0.05, 0.95]
CHANNEL_PARAMETERS = ("retention", "half_saturation", "effect")

Truth = dict[str, np.ndarray]


# The model


def media_effect(spend: Any, retention: Any, half_saturation: Any, effect: Any) -> Any:
    """The sales due to each channel in each period, as a share of average sales.

    `spend` is relative to each channel's average and starts `LAGS - 1` periods early. `effect` is
    the share at average spend, which data pin down far better than they do the curve's ceiling.
    """
    carried = geometric_adstock(spend, retention, LAGS, normalize=True, axis=-1)[..., LAGS - 1 :]
    half = half_saturation[..., None]
    return effect[..., None] * (1 + half) * carried / (carried + half)


class Study:
    """A table, scaled by its training periods alone so that the held-out ones stay unseen."""

    def __init__(self, sales: Sales, holdout: int) -> None:
        self.sales, self.dates, self.channels = sales, sales.target.index, list(sales.spend)
        count = len(self.dates) - holdout
        if count < FEWEST_PERIODS:
            raise TableError(
                f"The table has {len(self.dates)} rows and {holdout} are held out, but the fit "
                f"needs {FEWEST_PERIODS}: add rows, or lower --holdout."
            )
        self.training, self.held_out = slice(0, count), slice(count, len(self.dates))
        table = pd.concat([sales.target, sales.spend, sales.controls], axis=1)[:count]
        if constant := list(table.columns[table.nunique() == 1]):
            name = constant[0]
            raise TableError(
                f"The column {name!r} is {table[name].iloc[0]:g} in all {count} training rows, so "
                "nothing can be learnt from it: leave it out, or lower --holdout."
            )
        self.average_sales = sales.target[:count].abs().mean()
        self.average_spend = sales.spend[:count].mean().to_numpy()
        # What was spent before the table begins is unknown; the average is a better guess than 0.
        relative = (sales.spend / self.average_spend).to_numpy().T
        self.spend = np.pad(relative, [(0, 0), (LAGS - 1, 0)], constant_values=1)
        controls = pd.concat([sales.controls, calendar_terms(self.dates, count)], axis=1)
        self.controls = (controls - controls[:count].mean()) / controls[:count].std()

    def data(self, periods: slice) -> dict[str, np.ndarray]:
        """The model's data for these periods, with the earlier spend that carries into them."""
        return {
            "spend": self.spend[:, periods.start : periods.stop + LAGS - 1],
            "controls": self.controls[periods].to_numpy(),
            "target": self.sales.target[periods].to_numpy(),
        }


def calendar_terms(index: pd.DatetimeIndex, training: int) -> pd.DataFrame:
    """A trend and, where the training periods span a year in small steps, yearly waves.

    A peak of a few weeks needs short waves, or it is credited to the spend that goes with it.
    """
    years = (index - index[0]).days.to_numpy() / 365.25
    terms = {"(trend)": years}
    waves = min(MOST_WAVES, int(0.2 / years[1])) if years[training - 1] >= 1 else 0
    for k in range(1, waves + 1):
        angle = 2 * np.pi * k * years
        terms |= {f"(sin {k})": np.sin(angle), f"(cos {k})": np.cos(angle)}
    return pd.DataFrame(terms, index)


def build_model(study: Study) -> tl.Model:
    data, dates = study.data(study.training), study.dates[study.training]
    m = tl.Model(coords={"date": dates, "channel": study.channels, "control": list(study.controls)})
    spend = m.data("spend", data["spend"], dims=("channel", "spend_period"))
    controls = m.data("controls", data["controls"], dims=("date", "control"))
    target = m.data("target", data["target"], dims="date")

    # Before seeing sales, we expect a channel's effect to go with its part of the budget.
    budget = study.average_spend / study.average_spend.sum()
    effect = m.param("effect", dist.HalfNormal(0.5 * budget), dims="channel")
    retention = m.param("retention", dist.Beta(1.5, 2.5), dims="channel")
    half_saturation = m.param("half_saturation", dist.LogNormal(0.3, 0.8), dims="channel")
    baseline = m.param("baseline", dist.Normal(0.7, 0.5))
    # Controls that drift together can fit noise with large, opposite slopes, and then predict
    # badly. Learning the slopes' usual size holds them back.
    usual_slope = m.param("usual_slope", dist.Gamma(2, 20))
    slopes = m.param("slopes", dist.StudentT(4, 0, usual_slope), dims="control")
    noise = m.param("noise", dist.HalfNormal(0.3))

    media = media_effect(spend, retention, half_saturation, effect)
    mean, scale = baseline + media.sum(axis=0) + controls @ slopes, study.average_sales
    m.observe("sales", dist.Normal(scale * mean, scale * noise), target, dims="date")
    return m


def predict(model: tl.Model, trace: Any, study: Study, periods: slice, seed: int) -> Any:
    """Draws of sales in these periods. Other data, of any length, need no new compilation."""
    model.set_data(study.data(periods), coords={"date": study.dates[periods]})
    return tl.sample_posterior_predictive(model, trace, seed=seed)["posterior_predictive"]["sales"]


def contributions(trace: Any, study: Study) -> np.ndarray:
    """Sales by draw, channel and period, for a few hundred draws."""
    draws = [flat_draws(trace["posterior"][name]) for name in CHANNEL_PARAMETERS]
    thinned = [x[:: max(len(x) // 400, 1)] for x in draws]
    return study.average_sales * media_effect(study.spend, *thinned).eval()


def flat_draws(values: Any) -> np.ndarray:
    return np.concatenate(values.to_numpy())


# Simulated data


def simulate(seed: int, weeks: int = 169) -> tuple[Sales, Truth]:
    """Weekly sales from known effects. Written in NumPy, it shares no code with the model."""
    rng = np.random.default_rng(seed)
    channels = ["tv", "search", "social"]
    retention, half, effect = np.array([[0.7, 0.15, 0.45], [1.5, 0.7, 2.5], [0.18, 0.12, 0.07]])
    campaigns = rng.random((weeks, 3)) < [0.3, 0.8, 0.5]
    spend = campaigns * rng.gamma(3, [20_000, 5_000, 4_000], (weeks, 3))
    price, time = 20 + rng.normal(0, 1, weeks), np.arange(weeks)
    target = 0.6 + 0.05 * np.sin(2 * np.pi * time / 52.18) + 0.0004 * time - 0.03 * (price - 20)
    average = spend.mean(axis=0)
    for at, relative in enumerate((spend / average).T):
        weights = retention[at] ** np.arange(LAGS)
        carried = np.convolve(np.r_[np.ones(LAGS - 1), relative], weights / weights.sum(), "valid")
        target += effect[at] * (1 + half[at]) * carried / (carried + half[at])
    index = pd.date_range("2022-01-03", periods=weeks, freq="7D")
    sales = Sales(
        pd.Series(500_000 * (target + rng.normal(0, 0.02, weeks)), index, name="sales"),
        pd.DataFrame(spend, index, channels),
        pd.DataFrame({"price": price}, index),
    )
    return sales, {
        "retention": retention,
        "half_saturation": half * average,
        "effect": 500_000 * effect,
        "average_spend": average,
    }


def in_model_units(truth: Truth, study: Study) -> Truth:
    """The simulation's values, relative to the averages of the training periods."""
    half, before, after = truth["half_saturation"], truth["average_spend"], study.average_spend
    at_average = truth["effect"] * (before + half) / before * after / (after + half)
    return {
        "retention": truth["retention"],
        "half_saturation": half / after,
        "effect": at_average / study.average_sales,
    }


# Results


def summarise(trace: Any, study: Study, truth: Truth | None) -> pd.DataFrame:
    names, tables = list(CHANNEL_PARAMETERS), {}
    r_hat, ess = az.rhat(trace, var_names=names), az.ess(trace, var_names=names)
    for name in names:
        draws = flat_draws(trace["posterior"][name])
        low, high = np.quantile(draws, INTERVAL, axis=0)
        columns = {"true": truth[name]} if truth else {}
        columns |= {"mean": draws.mean(axis=0), "5%": low, "95%": high}
        columns |= {"R-hat": r_hat[name].to_numpy(), "ESS": ess[name].to_numpy().round()}
        tables[name] = pd.DataFrame(columns, study.channels)
    return pd.concat(tables)


def describe_forecast(study: Study, draws: np.ndarray) -> str:
    actual, (low, high) = study.sales.target[study.held_out], np.quantile(draws, INTERVAL, axis=0)
    inside = ((low <= actual) & (actual <= high)).sum()
    error, naive = (
        (guess - actual).abs().sum() / actual.abs().sum()
        for guess in (draws.mean(axis=0), study.sales.target[study.training].mean())
    )
    return (
        f"Held out: {inside} of {len(actual)} periods lie in their 90% interval.\n"
        f"The prediction is off by {error:.1%} of sales; the earlier average, by {naive:.1%}."
    )


def plain(label: str) -> str:
    return label.replace("$", r"\$")  # Matplotlib takes text between dollar signs for a formula.


def plot_fit(axes: Axes, study: Study, fitted: np.ndarray, forecast: np.ndarray) -> None:
    parts = [(study.training, fitted, "C0", "Fit"), (study.held_out, forecast, "C3", "Held out")]
    for periods, draws, colour, label in parts:
        when, band = study.dates[periods], np.quantile(draws, INTERVAL, axis=0)
        axes.fill_between(when, *band, color=colour, alpha=0.25, linewidth=0)
        axes.plot(when, draws.mean(axis=0), color=colour, linewidth=1.2, label=label)
    axes.axvline(study.dates[study.held_out.start], color="0.6", linewidth=0.8, linestyle=":")
    axes.plot(study.dates, study.sales.target, "k.", markersize=3.5, label="Observed")
    axes.set_title(
        f"Fit and prediction of {plain(str(study.sales.target.name))}, with 90% intervals"
    )
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def plot_carry_over(axes: Axes, trace: Any, colours: Any, truth: Truth | None) -> None:
    lags, retention = np.arange(LAGS), flat_draws(trace["posterior"]["retention"])
    for at, colour in enumerate(colours):
        curves = retention[:, at, None] ** lags
        axes.plot(lags, np.median(curves, axis=0), color=colour)
        if len(colours) <= 4:  # More bands would hide one another.
            band = np.quantile(curves, INTERVAL, axis=0)
            axes.fill_between(lags, *band, color=colour, alpha=0.25, linewidth=0)
        if truth:
            axes.plot(lags, truth["retention"][at] ** lags, "kx", markersize=4)
    axes.set(title="Carry-over of one period's spend", xlabel="Periods later")
    axes.set(xlim=(0, LAGS - 1), ylim=(0, 1))
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))


def plot_shares(
    axes: Axes, study: Study, media: np.ndarray, colours: Any, truth: Truth | None
) -> None:
    total, rows = study.sales.target.sum(), np.arange(len(colours))
    shares = media.sum(axis=-1) / total
    axes.barh(rows, shares.mean(axis=0), 0.7, color=colours)
    axes.hlines(rows, *np.quantile(shares, INTERVAL, axis=0), color="k", linewidth=1)
    if truth:
        true_media = study.average_sales * media_effect(study.spend, **truth).eval()
        axes.plot(true_media.sum(axis=-1) / total, rows, "kx", label="True value")
        axes.legend(loc="lower right", frameon=False)
    axes.set_yticks(rows, map(plain, study.channels))
    axes.invert_yaxis()
    axes.set_title("Share of the total, with 90% intervals")
    axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")


def draw_figure(
    study: Study, trace: Any, fitted: np.ndarray, forecast: np.ndarray, truth: Truth | None
) -> Figure:
    figure = Figure(figsize=(11, 9.5))
    figure.set_layout_engine("constrained", h_pad=0.12, w_pad=0.12)
    panels = figure.subplot_mosaic([["fit", "fit"], ["media", "media"], ["carry", "shares"]])
    palette = colormaps["tab10" if len(study.channels) <= 10 else "tab20"]
    colours = [palette(at % palette.N) for at in range(len(study.channels))]
    media = contributions(trace, study)

    plot_fit(panels["fit"], study, fitted, forecast)
    plot_carry_over(panels["carry"], trace, colours, truth)
    plot_shares(panels["shares"], study, media, colours, truth)
    layers = panels["media"].stackplot(study.dates, media.mean(axis=0), colors=colours)
    labels = [*map(plain, study.channels)]
    panels["media"].legend(layers, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    panels["media"].set_title("Each channel's contribution")
    for axes in panels["fit"], panels["media"]:
        axes.margins(x=0.005)
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(axes.xaxis.get_major_locator()))
        axes.yaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    for axes in panels.values():
        axes.spines[["top", "right"]].set_visible(False)
    return figure


# The command line


def at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"{text} is too small: use {least} or more")
        return int(text)

    return integer


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    sales_table.add_arguments(parser)
    add = parser.add_argument
    add("--output", type=Path, default=Path("output"), help="folder for results (%(default)s)")
    add("--holdout", type=at_least(1), default=13, help="last periods to predict (%(default)s)")
    add("--draws", type=at_least(10), default=1000, help="draws for each chain (%(default)s)")
    add("--mode", choices=["NUMBA", "C", "JAX"], default="NUMBA", help="for sampling (%(default)s)")
    add("--seed", type=at_least(0), default=1, help="for simulating and sampling (%(default)s)")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    args, truth = parse_arguments(argv), None
    try:
        if args.csv or args.date or args.target or args.channels or args.controls:
            study = Study(sales_table.from_arguments(args), args.holdout)
        else:
            sales, known = simulate(args.seed)
            study = Study(sales, args.holdout)
            truth = in_model_units(known, study)
        args.output.mkdir(parents=True, exist_ok=True)
    except (TableError, OSError) as error:
        sys.exit(f"error: {error}")
    first, last = study.dates[study.training][[0, -1]]
    print(
        f"Fitting {study.training.stop} {'simulated ' if truth else ''}periods, {first:%d %b %Y} "
        f"to {last:%d %b %Y}, with the channels {', '.join(study.channels)}."
    )

    model = build_model(study)
    trace = tl.sample(model, args.draws, seed=args.seed, mode=args.mode, target_accept=0.9)
    trace.to_netcdf(str(args.output / "trace.nc"))
    summary = summarise(trace, study, truth)
    summary.to_csv(args.output / "summary.csv", index_label=["parameter", "channel"])
    shown = summary.to_string(float_format="{:.3f}".format, formatters={"ESS": "{:.0f}".format})
    print(f"\n{shown}\n")

    fitted, forecast = (
        flat_draws(predict(model, trace, study, periods, args.seed))
        for periods in (study.training, study.held_out)
    )
    print(describe_forecast(study, forecast))
    draw_figure(study, trace, fitted, forecast, truth).savefig(args.output / "media_mix.png")
    print(f"Saved trace.nc, summary.csv and media_mix.png in {args.output}.")


if __name__ == "__main__":
    main()
