"""`Density.work` beside the measured time of a gradient: `python -m benchmarks.work`."""

import numpy as np

import tensorlib as tl
import tensorlib.tensor as pt
from benchmarks.models import MODELS
from benchmarks.timing import microseconds
from tensorlib import distributions as dist


def recurrence(steps: int) -> tl.Model:
    m = tl.Model()
    rate = m.param("rate", dist.Normal())
    states = tl.scan(
        lambda x: pt.tanh(rate * x) + 1, None, rate, n_steps=steps, return_updates=False
    )
    m.potential("end", states[-1])
    return m


def main() -> None:
    builders = MODELS | {f"scan_{n}": lambda n=n: recurrence(n) for n in (10, 10_000)}
    print(f"{'model':14}{'work':>12}{'us':>10}{'ns a unit':>11}")
    rates = []
    for name, build in builders.items():
        density = build().compile()
        with density.c_callable() as code:
            time = microseconds(code.address, code.user_data, density.ndim)
        rates.append(1000 * time / density.work)
        print(f"{name:14}{density.work:12,}{time:10.2f}{rates[-1]:11.3f}", flush=True)
    print(f"ns a unit: median {np.median(rates):.3f}, from {min(rates):.3f} to {max(rates):.3f}")


if __name__ == "__main__":
    main()
