"""The demo's two figures: how the model fits, and what spend returns. Both add up any geos."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from media_model import INTERVAL, LAGS, Study, contributions, flat_draws
from media_returns import MOST_CHANGE, Budget, Response
from media_simulation import Truth

MOST_COLUMNS = 5  # Of response curves; narrower panels would not hold their tick labels.


def plain(label: str) -> str:
    return label.replace("$", r"\$")  # Matplotlib takes text between dollar signs for a formula.


def channel_colours(study: Study) -> list[Any]:
    palette = colormaps["tab10" if len(study.channels) <= 10 else "tab20"]
    return [palette(at % palette.N) for at in range(len(study.channels))]


def plot_fit(axes: Axes, study: Study, fitted: np.ndarray, forecast: np.ndarray) -> None:
    parts = [(study.training, fitted, "C0", "Fit"), (study.held_out, forecast, "C3", "Held out")]
    for periods, draws, colour, label in parts:
        when, band = study.dates[periods], np.quantile(draws, INTERVAL, axis=0)
        axes.fill_between(when, *band, color=colour, alpha=0.25, linewidth=0)
        axes.plot(when, draws.mean(axis=0), color=colour, linewidth=1.2, label=label)
    axes.axvline(study.dates[study.held_out.start], color="0.6", linewidth=0.8, linestyle=":")
    axes.plot(study.dates, study.total(study.target), "k.", markersize=3.5, label="Observed")
    axes.set_title(f"Fit and prediction of {plain(str(study.name))}, with 90% intervals")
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
            axes.plot(lags, truth.retention[at] ** lags, "kx", markersize=4)
    axes.set(title="Carry-over of one period's spend", xlabel="Periods later")
    axes.set(xlim=(0, LAGS - 1), ylim=(0, 1))
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))


def plot_shares(
    axes: Axes, study: Study, media: np.ndarray, colours: Any, truth: Truth | None
) -> None:
    total, rows = study.target.sum(), np.arange(len(colours))
    shares = media.sum(axis=-1) / total
    axes.barh(rows, shares.mean(axis=0), 0.7, color=colours)
    axes.hlines(rows, *np.quantile(shares, INTERVAL, axis=0), color="k", linewidth=1)
    if truth:
        true_media = truth.media(study.amounts, study.average_spend)
        axes.plot(true_media.sum(axis=-1) / total, rows, "kx", label="True value")
        axes.legend(loc="lower right", frameon=False)
    axes.set_yticks(rows, map(plain, study.channels))
    axes.invert_yaxis()
    axes.set_title("Share of the total, with 90% intervals")
    axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")


def draw_fit(
    study: Study, trace: Any, fitted: np.ndarray, forecast: np.ndarray, truth: Truth | None
) -> Figure:
    figure = Figure(figsize=(11, 9.5))
    figure.set_layout_engine("constrained", h_pad=0.12, w_pad=0.12)
    panels = figure.subplot_mosaic([["fit", "fit"], ["media", "media"], ["carry", "shares"]])
    colours, media = channel_colours(study), contributions(trace, study)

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


def plot_returns(axes: Axes, table: pd.DataFrame, colours: Any) -> None:
    rows = np.arange(len(table))
    axes.barh(rows - 0.14, table["return"], 0.42, color=colours, label="Of all spend")
    axes.barh(
        rows + 0.22, table["marginal"], 0.26, color=colours, alpha=0.45, label="Of the last unit"
    )
    for name, offset in (("return", -0.14), ("marginal", 0.22)):
        ends = table[f"{name} 5%"], table[f"{name} 95%"]
        axes.hlines(rows + offset, *ends, color="k", linewidth=1)
    if "true return" in table:
        axes.plot(table["true return"], rows - 0.14, "kx", label="True value")
    label_rows(axes, list(table.index))
    axes.set_title("Return on a unit of spend, with 90% intervals")


def plot_budget(axes: Axes, study: Study, budget: Budget, colours: Any) -> None:
    rows = np.arange(len(colours))
    axes.barh(rows - 0.14, budget.best, 0.42, color=colours, label="Best split")
    axes.barh(rows + 0.22, budget.present, 0.26, color=colours, alpha=0.45, label="Present split")
    label_rows(axes, study.channels)
    axes.set_title("Spend in a period")
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))


def label_rows(axes: Axes, channels: list[str]) -> None:
    """Name a bar chart's rows, and put its legend below it, in grey since it is of all channels."""
    axes.set_yticks(range(len(channels)), map(plain, channels))
    axes.set_ylim(len(channels) - 0.5, -0.5)
    legend = axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=3, frameon=False)
    for patch in legend.get_patches():
        patch.set_facecolor("0.3")


def plot_curves(
    panels: list[Axes], response: Response, budget: Budget, colours: Any, truth: Truth | None
) -> None:
    study = response.study
    best = budget.best / study.average_spend
    multiples = np.linspace(0, max(MOST_CHANGE, *best), 21)
    curves = np.stack([response(multiple)[0] for multiple in multiples], axis=-1)
    at_present, at_best = (response(each)[0].mean(axis=0) for each in (1.0, best))
    for at, (axes, colour) in enumerate(zip(panels, colours, strict=True)):
        spend, band = study.average_spend[at], np.quantile(curves[:, at], INTERVAL, axis=0)
        axes.fill_between(multiples * spend, *band, color=colour, alpha=0.25, linewidth=0)
        axes.plot(multiples * spend, curves[:, at].mean(axis=0), color=colour)
        axes.plot(spend, at_present[at], "ko", markerfacecolor="white", label="Present spend")
        axes.plot(
            budget.best[at], at_best[at], "k*", markersize=9, clip_on=False, label="Best spend"
        )
        if truth:
            fitted = study.amounts[:, study.training]
            true = [truth.added(fitted, multiple)[at] for multiple in multiples[2::4]]
            axes.plot(multiples[2::4] * spend, true, "kx", markersize=4, label="True value")
        axes.set_title(plain(study.channels[at]), fontsize="medium")
        axes.set(xlim=(0, multiples[-1] * spend), ylim=(0, None))
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_locator(ticker.MaxNLocator(4 if len(panels) < MOST_COLUMNS else 3))
            axis.set_major_formatter(ticker.EngFormatter(sep=""))


def draw_returns(
    response: Response, table: pd.DataFrame, budget: Budget, truth: Truth | None
) -> Figure:
    study, colours = response.study, channel_colours(response.study)
    rows = math.ceil(len(colours) / MOST_COLUMNS)
    heights = [2.2 + 0.3 * len(colours), 1.2 + 2.2 * rows]
    figure = Figure(figsize=(11, sum(heights)))
    figure.set_layout_engine("constrained", h_pad=0.1, w_pad=0.1)
    above, below = figure.subfigures(2, height_ratios=heights)
    left, right = above.subplots(1, 2)
    plot_returns(left, table, colours)
    plot_budget(right, study, budget, colours)
    columns = math.ceil(len(colours) / rows)
    panels = [below.add_subplot(rows, columns, 1 + at) for at in range(len(colours))]
    plot_curves(panels, response, budget, colours, truth)
    below.suptitle(f"Added {plain(str(study.name))} against spend in a period, with 90% intervals")
    below.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    for axes in left, right, *panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure
