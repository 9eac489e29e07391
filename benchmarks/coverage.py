"""How often the demo's 90% intervals for the channels' returns cover the truth.

    python -m benchmarks.coverage [FITS]

Each fit is of two years of newly simulated sales. The channels' effects are either drawn from the
model's priors, where a right fit covers 90% on average, or are the demo's own each time.
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import tensorlib as tl

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

from media_model import Study, build_model
from media_returns import Response, returns
from media_simulation import EFFECTS, simulate

BUDGET_SHARES = np.array([0.5, 1 / 3, 1 / 6])  # Those of the simulation, on average.


def effects_from_priors(seed: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng([seed, 1])
    return {
        "retention": rng.beta(1.5, 2.5, 3),
        "half_saturation": rng.lognormal(0.3, 0.8, 3),
        "effect": abs(rng.normal(0, 0.5 * BUDGET_SHARES)),
    }


def covered(seed: int, effects: dict[str, np.ndarray]) -> pd.DataFrame:
    """For each channel, whether one fit's intervals hold the true return and marginal return."""
    sales, truth = simulate(seed, 105, effects)
    study = Study(sales, holdout=1)
    trace = tl.sample(build_model(study), 500, 500, 2, seed=seed, progressbar=False)
    table, spend = returns(Response(trace, study)), study.amounts[:, study.training]
    slope = (truth.added(spend, 1 + 1e-5) - truth.added(spend, 1 - 1e-5)) / 2e-5
    true = {"return": truth.added(spend), "marginal": slope}
    return pd.DataFrame(
        {
            name: (table[f"{name} 5%"] <= sales / study.average_spend)
            & (sales / study.average_spend <= table[f"{name} 95%"])
            for name, sales in true.items()
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fits", type=int, nargs="?", default=60, help="of each kind (%(default)s)")
    fits = parser.parse_args().fits
    warnings.simplefilter("ignore", tl.sampling.SamplingWarning)  # Poor fits count too.
    for title, effects in [("from the priors", effects_from_priors), ("fixed", lambda _: EFFECTS)]:
        hits = pd.concat([covered(seed, effects(seed)) for seed in range(fits)])
        shares = hits.groupby("channel", sort=False).mean()
        shares.loc["all"] = hits.mean()
        error = (0.9 * 0.1 / len(hits)) ** 0.5
        print(
            f"Effects {title}: {len(hits)} intervals, so 'all' has a standard error of {error:.1%}"
        )
        print(shares.to_string(float_format="{:.0%}".format), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
