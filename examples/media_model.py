"""The marketing-mix model, and the scaled data that it is fitted to.

Arrays have channels before periods. With geos, they have one more axis in front of those.
"""

from typing import Any

import numpy as np
import pandas as pd
from sales_table import Sales, TableError

import tensorlib as tl
from tensorlib import distributions as dist
from tensorlib.signal import geometric_adstock, michaelis_menten

LAGS = 12  # The periods over which spend acts, its own included.
FEWEST_PERIODS = 2 * LAGS
MOST_WAVES = 6  # The shortest lasts two months.
INTERVAL = [0.05, 0.95]
CHANNEL_PARAMETERS = ("retention", "half_saturation", "effect")


def media_effect(spend: Any, retention: Any, half_saturation: Any, effect: Any) -> Any:
    """The sales due to each channel in each period, as a share of average sales.

    `spend` is relative to each channel's average and starts `LAGS - 1` periods early. `effect` is
    the share at average spend, which data pin down far better than they do the curve's ceiling.
    """
    carried = geometric_adstock(spend, retention, LAGS, normalize=True, axis=-1)[..., LAGS - 1 :]
    half = half_saturation[..., None]
    return michaelis_menten(carried, effect[..., None] * (1 + half), half)


class Study:
    """A table, scaled by its training periods alone so that the held-out ones stay unseen.

    Attributes:
        geos: Their names, or none.
        target, amounts: Sales and spend, as in the table.
        average_sales: That of each geo.
        average_spend: That of each channel, over all geos together.
        spend: Relative to the average, of which each geo is given its share of sales. So a geo that
            spends more for its size is nearer to saturation. It starts `LAGS - 1` periods early.
    """

    def __init__(self, sales: Sales, holdout: int) -> None:
        index, self.name, self.channels = sales.target.index, sales.target.name, list(sales.spend)
        self.geos, self.dates = list(index.unique(0)) if index.nlevels > 1 else [], index.unique(-1)
        count = len(self.dates) - holdout
        if count < FEWEST_PERIODS:
            raise TableError(
                f"The table has {len(self.dates)} periods and {holdout} are held out, but the fit "
                f"needs {FEWEST_PERIODS}: add rows, or lower --holdout."
            )
        self.training, self.held_out = slice(0, count), slice(count, len(self.dates))
        self.geo_axes = (0,) if self.geos else ()
        self._check_variation(pd.concat([sales.target, sales.spend, sales.controls], axis=1))
        self.target = self._by_geo(sales.target)
        self.amounts = self._by_geo(sales.spend).mT
        self.average_sales = np.abs(self.target[..., :count]).mean(axis=-1)
        if not self.average_sales.all():
            raise TableError(
                f"The geo {self.geos[self.average_sales.argmin()]!r} has no sales in the training "
                "periods: leave it out."
            )
        self.average_spend = self.amounts[..., :count].mean(axis=-1).sum(axis=self.geo_axes)
        size = self.average_sales / self.average_sales.sum()
        relative = self.amounts / np.multiply.outer(size, self.average_spend)[..., None]
        # What was spent outside the table is unknown; the average is a better guess than 0.
        self.usual_spend = relative[..., :count].mean(axis=-1, keepdims=True).repeat(LAGS - 1, -1)
        self.spend = np.concatenate([self.usual_spend, relative], axis=-1)

        calendar = calendar_terms(self.dates, count)
        self.control_names = [*sales.controls, *calendar]
        seasons = np.broadcast_to(calendar, (*self.target.shape, calendar.shape[1]))
        controls = np.concatenate([self._by_geo(sales.controls), seasons], axis=-1)
        controls = controls - controls[..., :count, :].mean(axis=-2, keepdims=True)
        # Each geo has its own scale, as it has for sales. What is constant there explains nothing.
        varies = np.ptp(controls[..., :count, :], axis=-2, keepdims=True) > 0
        spread = controls[..., :count, :].std(axis=-2, ddof=1, keepdims=True)
        self.controls = controls / np.where(varies, spread, np.inf)

    def _by_geo(self, table: pd.Series | pd.DataFrame) -> np.ndarray:
        leading = (len(self.geos), len(self.dates)) if self.geos else (len(self.dates),)
        return table.to_numpy(float).reshape(leading + table.shape[1:])

    def _check_variation(self, table: pd.DataFrame) -> None:
        values = self._by_geo(table)[..., self.training, :]
        for at in np.flatnonzero(~np.ptp(values, axis=-2).any(axis=self.geo_axes)):
            level = "constant in each geo" if self.geos else f"{values[0, at]:g}"
            raise TableError(
                f"The column {table.columns[at]!r} is {level} in all {self.training.stop} training "
                "rows, so nothing can be learnt from it: leave it out, or lower --holdout."
            )

    def data(self, periods: slice) -> dict[str, np.ndarray]:
        """The model's data for these periods, with the earlier spend that carries into them."""
        return {
            "spend": self.spend[..., periods.start : periods.stop + LAGS - 1],
            "controls": self.controls[..., periods, :],
            "target": self.target[..., periods],
        }

    def total(self, values: Any, after: int = 1) -> Any:
        """`values` added up over any geos, whose axis has so many others `after` it."""
        return values.sum(axis=-1 - after) if self.geos else values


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


def prior_effect(study: Study) -> np.ndarray:
    """Before seeing sales, we expect a channel's effect to go with its part of the budget."""
    return 0.5 * study.average_spend / study.average_spend.sum()


def build_model(study: Study) -> tl.Model:
    data, geo = study.data(study.training), ("geo",) if study.geos else ()
    coords = {"date": study.dates[study.training], "channel": study.channels}
    m = tl.Model(coords | {"control": study.control_names} | dict.fromkeys(geo, study.geos))
    spend = m.data("spend", data["spend"], dims=(*geo, "channel", "spend_period"))
    controls = m.data("controls", data["controls"], dims=(*geo, "date", "control"))
    target = m.data("target", data["target"], dims=(*geo, "date"))
    scale = m.data("average_sales", study.average_sales, dims=geo)[..., None]

    effect = m.param("effect", dist.HalfNormal(prior_effect(study)), dims="channel")
    retention = m.param("retention", dist.Beta(1.5, 2.5), dims="channel")
    half_saturation = m.param("half_saturation", dist.LogNormal(0.3, 0.8), dims="channel")
    baseline = m.param("baseline", dist.Normal(0.7, 0.5), dims=geo)
    # Controls that drift together can fit noise with large, opposite slopes, and then predict
    # badly. Learning the slopes' usual size holds them back.
    usual_slope = m.param("usual_slope", dist.Gamma(2, 20))
    slopes = m.param("slopes", dist.StudentT(4, 0, usual_slope), dims="control")
    noise = m.param("noise", dist.HalfNormal(0.3), dims=geo)
    if geo:
        # Each geo departs from the common effects and slopes as far as the geos together show.
        spread = m.param("effect_spread", dist.Gamma(2, 8))
        effect *= m.param("geo_factor", dist.LogNormal(0, spread), dims=("geo", "channel"))
        spread = m.param("slope_spread", dist.Gamma(2, 100))
        slopes += m.param("geo_slopes", dist.Normal(0, spread), dims=("geo", "control"))

    media = media_effect(spend, retention, half_saturation, effect).sum(axis=-2)
    mean = baseline[..., None] + media + (controls * slopes[..., None, :]).sum(axis=-1)
    sales = dist.Normal(scale * mean, scale * noise[..., None])
    m.observe("sales", sales, target, dims=(*geo, "date"))
    return m


def predict(model: tl.Model, trace: Any, study: Study, periods: slice, seed: int) -> np.ndarray:
    """Draws of total sales in these periods. Other data, of any length, need no new compilation."""
    model.set_data(study.data(periods), coords={"date": study.dates[periods]})
    predicted = tl.sample_posterior_predictive(model, trace, seed=seed)["posterior_predictive"]
    return flat_draws(predicted["sales"].sum("geo") if study.geos else predicted["sales"])


def flat_draws(values: Any) -> np.ndarray:
    return np.concatenate(values.to_numpy())


def uninformed_channels(trace: Any, study: Study) -> list[str]:
    """Those whose effect still has over half of the variance that it had before seeing sales."""
    before = (1 - 2 / np.pi) * prior_effect(study) ** 2
    after = flat_draws(trace["posterior"]["effect"]).var(axis=0)
    return [name for name, left in zip(study.channels, after / before, strict=True) if left > 0.5]


def channel_draws(trace: Any, study: Study, most: int) -> list[np.ndarray]:
    """Up to `most` draws of the arguments of `media_effect`, with `effect` in units of sales."""
    posterior = trace["posterior"]
    retention, half, effect = (flat_draws(posterior[name]) for name in CHANNEL_PARAMETERS)
    if study.geos:
        retention, half = retention[:, None], half[:, None]
        effect = effect[:, None] * flat_draws(posterior["geo_factor"])
    step = -(-len(effect) // most)
    return [x[::step] for x in (retention, half, study.average_sales[..., None] * effect)]


def contributions(trace: Any, study: Study) -> np.ndarray:
    """Total sales by draw, channel and period, for a few hundred draws."""
    return study.total(media_effect(study.spend, *channel_draws(trace, study, 400)), 2).eval()
