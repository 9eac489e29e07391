"""A marginal Gaussian process's gradient beside SciPy by hand, on one core.

`python -m benchmarks.gaussian_process [POINTS ...] [--mode C]`. PyMC's `gp.Marginal` is included
where PyMC is installed. A ratio is SciPy's time over ours.
"""

import argparse
import time
from collections.abc import Callable
from importlib.util import find_spec

import numpy as np
from scipy import linalg
from threadpoolctl import threadpool_limits

import tensorlib as tl
import tensorlib.tensor as pt
from benchmarks.harness import show
from tensorlib import distributions as dist

Gradient = Callable[[np.ndarray], tuple[float, np.ndarray]]

JITTER = 1e-6  # PyMC's.
# The logarithms of the length scale, the amplitude and the noise, with standard normal priors.
POINT = np.array([0.1, -0.2, -1.0])


def by_hand(x: np.ndarray, y: np.ndarray) -> Gradient:
    """With the distances computed once, no needless copy, and one triangle of the inverse."""
    squares, n = np.subtract.outer(x, x) ** 2, len(x)
    kernel, spare = np.empty((n, n)), np.empty((n, n))

    def value_and_grad(point: np.ndarray) -> tuple[float, np.ndarray]:
        length, amplitude, noise = np.exp(point)
        np.exp(np.multiply(squares, -0.5 / length**2, out=kernel), out=kernel)
        np.multiply(kernel, amplitude**2, out=spare)
        spare.flat[:: n + 1] += noise**2 + JITTER
        factor, _ = linalg.cho_factor(spare.T, lower=True, overwrite_a=True, check_finite=False)
        weights = linalg.cho_solve((factor, True), y, check_finite=False)
        value = -0.5 * (y @ weights + point @ point + (n + 3) * np.log(2 * np.pi))
        value -= np.log(factor.diagonal()).sum()
        inverse = linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
        excess = linalg.blas.dsyr(-1.0, weights, lower=True, a=inverse, overwrite_a=True).T
        trace, terms = excess.trace(), np.triu(np.multiply(excess, kernel, out=spare), 1)
        slopes = [
            (amplitude / length) ** 2 * np.vdot(terms, squares),
            amplitude**2 * (2 * terms.sum() + trace),
            noise**2 * trace,
        ]
        return value, -point - slopes

    return value_and_grad


def native(x: np.ndarray, y: np.ndarray) -> tl.Model:
    m = tl.Model()
    length, amplitude, noise = (m.param(name, dist.LogNormal(0, 1)) for name in ("l", "a", "s"))
    kernel = amplitude**2 * pt.exp(-0.5 * (np.subtract.outer(x, x) / length) ** 2)
    m.observe("y", dist.MvNormal(0, kernel + (noise**2 + JITTER) * np.eye(len(x))), y)
    return m


def with_pymc(x: np.ndarray, y: np.ndarray) -> tl.Model:
    import pymc as pm

    from tensorlib.bridge import from_pymc

    with pm.Model() as model:
        length, amplitude, noise = (pm.LogNormal(name, 0, 1) for name in ("l", "a", "s"))
        process = pm.gp.Marginal(cov_func=amplitude**2 * pm.gp.cov.ExpQuad(1, length))
        process.marginal_likelihood("y", x[:, None], y, sigma=noise)
    return from_pymc(model)


def best_microseconds(gradients: dict[str, Gradient], seconds: float = 1.5) -> dict[str, float]:
    """Each one's best time. They take turns, so that a busy spell slows them all."""
    best, end = dict.fromkeys(gradients, np.inf), time.perf_counter() + seconds
    while time.perf_counter() < end:
        for name, gradient in gradients.items():
            for _ in range(3):
                start = time.perf_counter()
                gradient(POINT)
                best[name] = min(best[name], 1e6 * (time.perf_counter() - start))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("points", nargs="*", type=int, default=[50, 200, 500, 1000])
    parser.add_argument("--mode")
    arguments = parser.parse_args()
    builders = {"native": native} | ({"pymc": with_pymc} if find_spec("pymc") else {})
    for n in arguments.points:
        rng = np.random.default_rng(0)
        x = rng.uniform(0, 10, n)
        y = np.sin(x) + 0.3 * rng.normal(size=n)
        gradients = {"scipy": by_hand(x, y)}
        for name, build in builders.items():
            gradients[name] = build(x, y).compile(mode=arguments.mode).value_and_grad
            results = (np.hstack(gradients[each](POINT)) for each in (name, "scipy"))
            np.testing.assert_allclose(*results, rtol=1e-7)
        with threadpool_limits(1):
            times = best_microseconds(gradients)
        ratios = {f"x_{name}": times["scipy"] / times[name] for name in builders}
        show(f"{n} points", {f"{name}_us": round(x) for name, x in times.items()} | ratios)


if __name__ == "__main__":
    main()
