"""Algebra on the data beside the plain sum over rows: `python -m benchmarks.rows [NAME ...]`.

Each model is compiled on 100,000 rows that repeat. Its gradient is timed on those, and again after
`set_data` has given it rows that all differ, which shows what the shorter form can cost.
"""

import sys
from collections.abc import Callable
from unittest import mock

import numpy as np

import tensorlib as tl
import tensorlib.tensor as pt
from benchmarks.timing import microseconds
from tensorlib import distributions as dist
from tensorlib.collapse import request

ROWS, GROUPS = 100_000, 50
Table = dict[str, np.ndarray]


def table(repeats: bool) -> Table:
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(ROWS, 3)) if repeats else rng.random((ROWS, 3))
    sizes = rng.gamma(2, size=ROWS)
    return {
        "x": 1.0 * x,
        "group": rng.integers(GROUPS, size=ROWS),
        "real": rng.normal(size=ROWS),
        "count": rng.poisson(2, ROWS),
        "flag": rng.integers(2, size=ROWS),
        "size": np.minimum(sizes, 7.7),  # 0.4% are censored.
    }


def regression(column: str, law: Callable[..., dist.Distribution]) -> Callable[[Table], tl.Model]:
    def build(data: Table) -> tl.Model:
        m = tl.Model()
        effects, slopes = (m.param(k, dist.Normal(), shape=n) for k, n in (("a", GROUPS), ("b", 3)))
        mean = effects[m.data("group", data["group"])] + pt.dot(m.data("x", data["x"]), slopes)
        m.observe(column, law(mean, m.param("s", dist.HalfNormal())), data[column])
        return m

    return build


MODELS = {
    "normal": regression("real", dist.Normal),
    "poisson": regression("count", lambda mean, _: dist.Poisson(pt.exp(mean))),
    "bernoulli": regression("flag", lambda mean, _: dist.Bernoulli(logit_p=mean)),
    "gamma": regression("size", lambda mean, s: dist.Gamma(s, pt.exp(mean))),
    "censored_gamma": regression(
        "size", lambda mean, s: dist.Censored(dist.Gamma(s, pt.exp(mean)), None, 7.7)
    ),
}


def best_times(densities: list[tl.Density]) -> list[float]:
    """In turns, so that a busy moment slows all alike."""
    times = np.full(len(densities), np.inf)
    for _ in range(3):
        for at, density in enumerate(densities):
            with density.c_callable() as code:
                time = microseconds(code.address, code.user_data, density.ndim, rounds=2)
            times[at] = min(times[at], time)
    return times.tolist()


def main() -> None:
    print(f"{'':16}{'rows that repeat: us, plain, gain':>36}{'rows that differ':>32}")
    for name in sys.argv[1:] or MODELS:
        model = MODELS[name](table(repeats=True))
        densities = [model.compile()]
        with mock.patch.object(request, "_may_gain", return_value=False):
            densities.append(model.compile())
        cells = [best_times(densities)]
        others = table(repeats=False)
        model.set_data({key: others[key] for key in ("x", "group")})
        cells.append(best_times(densities))
        row = "".join(f"{ours:14.2f}{plain:10.0f}{plain / ours:10.2f}" for ours, plain in cells)
        print(f"{name:16}{row}", flush=True)


if __name__ == "__main__":
    main()
