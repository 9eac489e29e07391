"""Ten expanding time slices of `mmm_retail`, beside one ordinary fit of all of its weeks.

`python -m benchmarks.refits [--data FOLDER] [--cpu] [--as-written]`. Each slice is sampled to an
ESS of 400, from the trace of the one before. The goal for all ten is at most 3 ordinary fits.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tensorlib as tl
from benchmarks.datasets import Data, retail_mix
from benchmarks.harness import show
from benchmarks.models import media_mix, mix_coords, primer
from benchmarks.quality import Fit, quality


def first_weeks(whole: Data, weeks: int) -> Data:
    return {
        "spend": whole["spend"][:, :weeks],
        "controls": whole["controls"][:weeks],
        "y": whole["sales"][:weeks],
    }


def refit(whole: Data, clock: Callable[[], float], reparameterize: bool) -> None:
    def fit(label: str, start: float, **settings: Any) -> tuple[Any, float]:
        trace = tl.sample(m, cores=2, progressbar=False, **settings)
        seconds, posterior = clock() - start, trace["posterior"]
        lengths = {"tune": posterior.attrs["tuning_steps"], "draws": posterior.sizes["draw"]}
        row = quality(Fit.of_trace(trace), "mmm_retail")
        del row["max_z"]
        show(label, {"seconds": seconds, **lengths, **row})
        return trace, seconds

    start = clock()
    m = tl.Model(coords=mix_coords(whole))
    spend = m.data("spend", whole["spend"], dims=("channel", "week"))
    controls = m.data("controls", whole["controls"], dims=("week", "control"))
    media_mix(m, spend, controls, whole["sales"])
    _, first_s = fit("ordinary, compiling", start, seed=0)
    _, ordinary_s = fit("ordinary", clock(), seed=0)

    trace, slices_s = None, 0.0
    for weeks in np.linspace(0.55, 1, 10) * len(whole["sales"]):
        start, weeks = clock(), round(weeks)
        m.set_data(first_weeks(whole, weeks))
        settings = {"until_ess": 400, "warm_start": trace, "reparameterize": reparameterize}
        trace, seconds = fit(f"{weeks} weeks", start, seed=weeks, **settings)
        slices_s += seconds
    with_compiling = (slices_s + first_s - ordinary_s) / first_s
    ratios = {"ratio": slices_s / ordinary_s, "with_compiling": with_compiling}
    show("ten slices", {"seconds": slices_s, **ratios})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of real data, instead of simulated")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, for a busy machine")
    parser.add_argument("--as-written", action="store_true", help="do not reparameterise slices")
    options = parser.parse_args()
    if options.data:
        os.environ["BENCHMARK_DATA"] = str(options.data)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TENSORLIB_CACHE_DIR"] = folder
        tl.sample(primer(), progressbar=False)
        clock = time.process_time if options.cpu else time.perf_counter
        refit(retail_mix(), clock, reparameterize=not options.as_written)


if __name__ == "__main__":
    main()
