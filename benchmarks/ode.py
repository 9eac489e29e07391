"""A predator and prey model's gradient beside stanli's, at equal tolerances, on simulated data.

`python -m benchmarks.ode [--mode C]`. It needs `pip install stanli`, and times both through their
Python calls, in CPU time. A ratio is stanli's time over ours.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.integrate import solve_ivp

import tensorlib as tl
import tensorlib.tensor as pt
from benchmarks.harness import show
from tensorlib import distributions as dist
from tensorlib.integrate import odeint

RTOL, ATOL = 1e-6, 1e-8
YEARS, RATES, START = np.arange(1.0, 21), [0.55, 0.028, 0.8, 0.024], [34.0, 6.0]
POINT = np.log([*RATES, *START, 0.25])

STAN = f"""
functions {{
  vector slope(real t, vector y, vector k) {{
    return [(k[1] - k[2] * y[2]) * y[1], (k[4] * y[1] - k[3]) * y[2]]';
  }}
}}
data {{ int n; array[n] real years; array[n] vector[2] counts; }}
parameters {{ vector<lower=0>[4] rates; vector<lower=0>[2] start; real<lower=0> noise; }}
model {{
  array[n] vector[2] y = SOLVER(slope, start, 0, years, {RTOL}, {ATOL}, 100000, rates);
  rates ~ lognormal(-2, 2);
  start ~ lognormal(2, 1);
  noise ~ lognormal(-1, 1);
  for (j in 1:2) counts[, j] ~ lognormal(log(y[, j]), noise);
}}
"""


def slope(t: Any, y: Any, k: Any) -> list[Any]:
    return [(k[0] - k[1] * y[1]) * y[0], (k[3] * y[0] - k[2]) * y[1]]


def model(counts: np.ndarray, stiff: bool) -> tl.Model:
    m = tl.Model()
    rates = m.param("rates", dist.LogNormal(-2, 2), shape=4)
    start = m.param("start", dist.LogNormal(2, 1), shape=2)
    noise = m.param("noise", dist.LogNormal(-1, 1))
    y = odeint(slope, start, YEARS, (rates,), rtol=RTOL, atol=ATOL, stiff=stiff)
    m.observe("counts", dist.LogNormal(pt.log(y), noise), counts)
    return m


def best_microseconds(gradients: list[Callable[..., Any]], calls: int = 50) -> np.ndarray:
    """Each one's best time. They take turns, so that a busy spell slows them all."""
    best = np.full(len(gradients), np.inf)
    for _ in range(10):
        for at, gradient in enumerate(gradients):
            start = time.process_time()
            for _ in range(calls):
                gradient(POINT)
            best[at] = min(best[at], 1e6 * (time.process_time() - start) / calls)
    return best


def main() -> None:
    import stanli

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode")
    mode = parser.parse_args().mode
    exact = solve_ivp(slope, (0, YEARS[-1]), START, t_eval=YEARS, args=(RATES,), rtol=1e-9).y.T
    counts = exact * np.random.default_rng(0).lognormal(0, 0.25, exact.shape)
    data = {"n": len(YEARS), "years": YEARS, "counts": counts}
    for solver, stiff in ("ode_rk45_tol", False), ("ode_bdf_tol", True):
        theirs = stanli.Model(stan_code=STAN.replace("SOLVER", solver), data=data, fast_math=True)
        gradients = [theirs.log_prob_grad, model(counts, stiff).compile(mode=mode).value_and_grad]
        np.testing.assert_allclose(*(each(POINT)[1] for each in gradients), atol=0.01)
        stan, ours = best_microseconds(gradients)
        show(solver, {"stanli_us": round(stan), "ours_us": round(ours), "x_stanli": stan / ours})


if __name__ == "__main__":
    main()
