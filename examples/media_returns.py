"""What spend brings in: each channel's return, its response curve, and the best budget.

All three ask what sales would have been if each channel's spend in the fitted periods had been some
multiple of what it was. So they keep its timing and its split between geos, and count what carries
over into later periods.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from media_model import INTERVAL, LAGS, Study, channel_draws, media_effect
from scipy.optimize import LinearConstraint, minimize

import tensorlib as tl
import tensorlib.tensor as pt

MOST_DRAWS = 1000  # The ends of a 90% interval then hold to about a twentieth of its half-width.
# A channel's budget stays within these multiples of its present share. Further out, its curve
# rests on the prior and not on data.
LEAST_CHANGE, MOST_CHANGE = 0.5, 2.0


class Response:
    """The sales that each channel adds in an average period, for each of the posterior's draws."""

    def __init__(self, trace: Any, study: Study) -> None:
        self.study, draws = study, channel_draws(trace, study, MOST_DRAWS)
        self._shape = (len(draws[0]), len(study.channels))
        # With a multiple for each draw, one gradient gives the slopes of them all.
        multiples = pt.tensor("multiples", shape=self._shape)
        fitted = study.spend[..., LAGS - 1 : LAGS - 1 + study.training.stop]
        padding = [(0, 0)] * (fitted.ndim - 1) + [(LAGS - 1, LAGS - 1)]
        outside = np.concatenate([study.usual_spend, 0 * fitted, study.usual_spend], axis=-1)
        scaled = multiples[:, None, :, None] if study.geos else multiples[..., None]
        with_spend = media_effect(outside + scaled * np.pad(fitted, padding), *draws)
        added = (with_spend - media_effect(outside, *draws)).sum(axis=-1) / study.training.stop
        self._function = tl.function([multiples], [added, tl.grad(added.sum(), multiples)])

    def by_geo(self, multiples: Any) -> np.ndarray:
        """The added sales by draw, any geo, and channel."""
        return self._function(np.broadcast_to(multiples, self._shape).astype(float))[0]

    def __call__(self, multiples: Any) -> tuple[np.ndarray, np.ndarray]:
        """The added sales, and their derivative in the multiple, by draw and channel."""
        added, slopes = self._function(np.broadcast_to(multiples, self._shape).astype(float))
        return self.study.total(added), slopes


def described(draws: np.ndarray, name: str) -> dict[str, np.ndarray]:
    """Columns for the mean of `draws` and the ends of their interval."""
    low, high = np.quantile(draws, INTERVAL, axis=0)
    return {name: draws.mean(axis=0), f"{name} 5%": low, f"{name} 95%": high}


def returns(response: Response) -> pd.DataFrame:
    """Each channel's added sales for a unit of spend: of all its spend, and of the last unit."""
    spend, (added, slopes) = response.study.average_spend, response(1.0)
    columns = described(added / spend, "return") | described(slopes / spend, "marginal")
    return pd.DataFrame(
        {"spend": spend, **columns}, pd.Index(response.study.channels, name="channel")
    )


def geo_returns(response: Response) -> pd.DataFrame:
    """The return of each channel in each geo that has spent on it."""
    study = response.study
    spend = study.amounts[..., study.training].mean(axis=-1)
    index = pd.MultiIndex.from_product([study.geos, study.channels], names=["geo", "channel"])
    used = spend.ravel() > 0
    draws = response.by_geo(1.0).reshape(-1, spend.size)[:, used] / spend.ravel()[used]
    return pd.DataFrame({"spend": spend.ravel()[used], **described(draws, "return")}, index[used])


class Budget(NamedTuple):
    """Each channel's spend in a period, split as at `present` or for the `best`.

    Attributes:
        gains: For each draw, the sales in a period that the best split adds to the present one's.
    """

    present: np.ndarray
    best: np.ndarray
    gains: np.ndarray


def best_budget(response: Response, total: float | None = None) -> Budget:
    """The split of a period's `total` spend that has the highest sales, averaged over the draws."""
    spend = response.study.average_spend
    shares, growth = spend / spend.sum(), 1.0 if total is None else total / spend.sum()
    before = response(growth)[0].sum(axis=1)

    def loss(split: np.ndarray) -> tuple[float, np.ndarray]:
        """It is of order 1 whatever the currency, as the optimiser's tolerance assumes."""
        added, slopes = (x.mean(axis=0) / before.mean() for x in response(growth * split / shares))
        return -added.sum(), -slopes * growth / shares

    # Every curve is concave, so there is one optimum.
    found = minimize(
        loss,
        shares,
        jac=True,
        method="SLSQP",
        bounds=np.outer(shares, [LEAST_CHANGE, MOST_CHANGE]),
        constraints=LinearConstraint(np.ones_like(shares), 1, 1),
        options={"ftol": 1e-10, "maxiter": 500},
    )
    if not found.success:
        raise RuntimeError(f"No best budget was found: {found.message}.")
    multiples = growth * found.x / shares
    return Budget(growth * spend, multiples * spend, response(multiples)[0].sum(axis=1) - before)
