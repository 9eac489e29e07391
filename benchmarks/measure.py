"""One measurement in one fresh process, printed as a line of JSON.

usage: python -m benchmarks.measure {grad|sample|overhead} MODE {ours|peer} MODEL
The peer is the same model in PyMC, compiled by PyTensor and sampled by nutpie or, in JAX mode, by
NumPyro. Times start after the imports, with building the model.
"""

import json
import resource
import sys
import time
import timeit
import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any

from benchmarks.harness import Row


def overhead(is_peer: bool) -> Row:
    """The time to import the tensor language, and to call a tiny function from Python."""
    name, start = "pytensor" if is_peer else "tensorlib", time.perf_counter()
    pt = import_module(f"{name}.tensor")
    imported = time.perf_counter() - start
    x, value = pt.dvector("x"), import_module("numpy").ones(3)
    function = import_module(name).function([x], 2 * x + 1)
    seconds = min(timeit.repeat(lambda: function(value), number=2000, repeat=30)) / 2000
    return {"import_s": imported, "call_us": 1e6 * seconds}


class Measurement:
    def __init__(self, is_peer: bool, name: str, mode: str) -> None:
        if is_peer:
            warnings.simplefilter("ignore")
            import_module("benchmarks.as_pymc")
        self.nutpie: Any = is_peer and import_module("nutpie")
        self.tl, self.models = import_module("tensorlib"), import_module("benchmarks.models")
        self.name, self.mode, self.start = name, mode, time.perf_counter()
        self.model = self._primer() if name == "primer" else self.models.MODELS[name]()

    def _primer(self) -> Any:
        """It fills a new cache with what every model needs, as on an installation in use."""
        dist, model = self.models.dist, self.tl.Model()
        mu, sigma = model.param("mu", dist.Normal(0, 1)), model.param("sigma", dist.HalfNormal(1))
        model.observe("y", dist.Normal(mu, sigma), [0.3, -1.0, 2.0])
        return model

    def _elapsed(self) -> float:
        return time.perf_counter() - self.start

    def grad(self) -> Row:
        if self.mode == "JAX":
            return self._time_jax(*(self._peer_jax_logp() if self.nutpie else self._our_jax_logp()))
        if self.nutpie:
            c = self.nutpie.compile_pymc_model(self.model.pymc)
            return self._time_native(c.compiled_logp_func.address, c.user_data.ctypes.data, c.n_dim)
        density = self.model.compile(mode=self.mode)
        with density.c_callable() as c:
            return self._time_native(c.address, c.user_data, density.ndim)

    def _time_native(self, address: int, data: int, ndim: int) -> Row:
        from benchmarks.timing import evaluate, microseconds

        logp, grad = evaluate(address, data, _point(ndim))
        row = {"compile_s": self._elapsed(), "at": [logp, *grad]}
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return row | {"us": microseconds(address, data, ndim), "peak_mb": peak / 1024}

    def _our_jax_logp(self) -> tuple[Callable[..., Any], int]:
        density = self.model.compile(mode="JAX")
        import_module("jax").config.update("jax_enable_x64", True)
        return density.jax_logp, density.ndim

    def _peer_jax_logp(self) -> tuple[Callable[..., Any], int]:
        import numpy as np

        model = self.model.pymc
        values = [model.initial_point()[x.name] for x in model.value_vars]
        ends = np.cumsum([value.size for value in values])
        logp = import_module("pymc.sampling.jax").get_jaxified_logp(model)
        places = list(zip(ends, values, strict=True))
        return lambda x: logp([x[end - v.size : end].reshape(v.shape) for end, v in places]), ends[
            -1
        ]

    def _time_jax(self, logp: Callable[..., Any], ndim: int) -> Row:
        import jax

        x, step = _point(ndim), jax.value_and_grad(logp)
        value, grad = jax.block_until_ready(jax.jit(step)(x))
        row = {"compile_s": self._elapsed(), "at": [float(value), *map(float, grad)]}

        def body(_: Any, carry: Any) -> Any:
            value, grad = step(carry[0])
            return carry[0] + 1e-300 * grad, carry[1] + value

        loop = jax.jit(lambda x, count: jax.lax.fori_loop(0, count, body, (x, 0.0)))

        def seconds_each(count: int) -> float:
            return timeit.timeit(lambda: jax.block_until_ready(loop(x, count)), number=1) / count

        count = max(8, int(0.05 / min(seconds_each(2), seconds_each(50))))
        return row | {"us": 1e6 * min(seconds_each(count) for _ in range(7))}

    def sample(self) -> Row:
        settings = {"draws": 1000, "tune": 1000, "chains": 4, "cores": 2, "seed": 1}
        settings["target_accept"] = self.models.TARGET_ACCEPT.get(self.name, 0.8)
        if self.nutpie and self.mode == "JAX":
            settings["random_seed"] = settings.pop("seed")
            trace = import_module("pymc").sample(
                **settings,
                model=self.model.pymc,
                nuts_sampler="numpyro",
                progressbar=False,
                compute_convergence_checks=False,
            )
        elif self.nutpie:
            compiled = self.nutpie.compile_pymc_model(self.model.pymc)
            trace = self.nutpie.sample(compiled, **settings, progress_bar=False)
        else:
            trace = self.tl.sample(self.model, **settings, mode=self.mode, progressbar=False)
        return {"total_s": self._elapsed(), **_quality(trace, self.name)}


def _point(ndim: int) -> Any:
    return import_module("numpy").random.default_rng(0).uniform(-0.3, 0.3, ndim)


def _quality(trace: Any, name: str) -> Row:
    """The worst element's diagnostics, and the largest distance from a reference posterior."""
    import arviz as az
    import numpy as np

    from benchmarks.datasets import reference

    posterior = {key: x.values for key, x in trace["posterior"].data_vars.items()}
    columns = [
        c for x in posterior.values() for c in np.moveaxis(x.reshape(*x.shape[:2], -1), 2, 0)
    ]
    errors = [0.0]
    for key, known in reference(name).items():
        variable, _, index = key.partition("[")
        draws = posterior[variable][(..., *map(int, filter(None, index[:-1].split(","))))]
        mcse = draws.std() / np.sqrt(float(az.ess(draws, method="mean")))
        errors.append(abs(draws.mean() - known["mean"]) / np.hypot(mcse, known["mcse"]))
    return {
        "ess": min(float(az.ess(column)) for column in columns),
        "rhat": max(float(az.rhat(column)) for column in columns),
        "divergences": int(trace["sample_stats"]["diverging"].sum()),
        "grads": int(trace["sample_stats"]["n_steps"].sum()),
        "max_z": float(max(errors)),
    }


def main(what: str, mode: str, side: str, name: str) -> None:
    if what == "overhead":
        print(json.dumps(overhead(side == "peer")))
    else:
        print(json.dumps(getattr(Measurement(side == "peer", name, mode), what)()))


if __name__ == "__main__":
    main(*sys.argv[1:])
