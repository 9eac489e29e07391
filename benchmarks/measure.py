"""One measurement in one fresh process, printed as a line of JSON.

usage: python -m benchmarks.measure {grad|sample} MODE {ours|nutpie|numpyro|stanli} MODEL
       python -m benchmarks.measure overhead MODE {ours|pytensor} NAME
nutpie and NumPyro get the model from PyMC. Times start after the imports, with building the model.
`BENCHMARK_LIMIT` is the seconds that a peer may sample for, and `BENCHMARK_TUNED` turns on the
models' own `TARGET_ACCEPT`.
"""

import _thread
import ctypes
import json
import os
import resource
import sys
import threading
import time
import timeit
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import TYPE_CHECKING, Any

from benchmarks.harness import Row

if TYPE_CHECKING:  # NumPy must not be imported before `overhead` starts its clock.
    from benchmarks.quality import Fit

SETTINGS = {"draws": 1000, "tune": 1000, "chains": 4, "cores": 2}
LIMIT = float(os.environ.get("BENCHMARK_LIMIT", 120))
# Stan factorises a dense metric for every draw, which with more parameters outlasts the whole fit.
MOST_FOR_DENSE = 200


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
    """One side's model. `prepare` does the work that its gradient and all of its fits share."""

    imports: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ("auto",)

    def __init__(self, name: str, mode: str) -> None:
        for module in *self.imports, "benchmarks.timing", "benchmarks.quality":
            import_module(module)
        self.models = import_module("benchmarks.models")
        tuned = self.models.TARGET_ACCEPT if os.environ.get("BENCHMARK_TUNED") else {}
        self.target_accept = tuned.get(name, 0.8)
        self.name, self.mode, self.start = name, mode, time.perf_counter()
        self.prepare()
        self.prepare_s = self.elapsed()

    def prepare(self) -> None:
        self.model = self.build()

    def grad(self) -> Row:
        raise NotImplementedError

    def fit(self, metric: str) -> "Fit":
        """Raises `TimeoutError` if a peer is over the limit."""
        raise NotImplementedError

    def build(self) -> Any:
        return (self.models.primer if self.name == "primer" else self.models.MODELS[self.name])()

    def elapsed(self) -> float:
        return time.perf_counter() - self.start

    def sample(self) -> Row:
        return self.grad() | {"fits": {metric: self.judge(metric) for metric in self.metrics}}

    def judge(self, metric: str) -> Row:
        from benchmarks.quality import quality

        start = time.perf_counter()
        try:
            fit = self.fit(metric)
        except TimeoutError:
            return {"status": "over the limit"}
        except RuntimeError as error:
            return {"status": f"failed: {error}"}
        seconds = self.prepare_s + time.perf_counter() - start
        return {"total_s": seconds, **quality(fit, self.name)}

    def time_native(self, address: int, data: int, ndim: int) -> Row:
        from benchmarks.timing import evaluate, microseconds

        logp, grad = evaluate(address, data, _points(ndim)[0])
        row = {"compile_s": self.elapsed(), "at": [logp, *grad]}
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return row | {"us": microseconds(address, data, ndim), "peak_mb": peak / 1024}

    def time_jax(self, logp: Callable[..., Any], ndim: int) -> Row:
        import jax

        x, step = _points(ndim)[0], jax.value_and_grad(logp)
        value, grad = jax.block_until_ready(jax.jit(step)(x))
        row = {"compile_s": self.elapsed(), "at": [float(value), *map(float, grad)]}

        def body(_: Any, carry: Any) -> Any:
            value, grad = step(carry[0])
            return carry[0] + 1e-300 * grad, carry[1] + value

        loop = jax.jit(lambda x, count: jax.lax.fori_loop(0, count, body, (x, 0.0)))

        def seconds_each(count: int) -> float:
            return timeit.timeit(lambda: jax.block_until_ready(loop(x, count)), number=1) / count

        count = max(8, int(0.05 / min(seconds_each(2), seconds_each(50))))
        return row | {"us": 1e6 * min(seconds_each(count) for _ in range(7))}


class Ours(Measurement):
    def grad(self) -> Row:
        density = self.model.compile(mode=self.mode)
        if self.mode == "JAX":
            import_module("jax").config.update("jax_enable_x64", True)
            return self.time_jax(density.jax_logp, density.ndim)
        with density.c_callable() as c:
            return self.time_native(c.address, c.user_data, density.ndim)

    def sample(self) -> Row:
        """Without the gradient, whose compiling would give the fit a head start."""
        return self.judge("auto")

    def fit(self, metric: str) -> "Fit":
        import tensorlib as tl
        from benchmarks.quality import Fit

        settings = SETTINGS | {"target_accept": self.target_accept, "metric": metric, "seed": 1}
        return Fit.of_trace(tl.sample(self.model, **settings, mode=self.mode, progressbar=False))


class Nutpie(Measurement):
    imports = "benchmarks.as_pymc", "nutpie"
    metrics = "diag", "low_rank"

    def prepare(self) -> None:
        self.model = import_module("nutpie").compile_pymc_model(self.build().pymc)

    def grad(self) -> Row:
        c = self.model
        return self.time_native(c.compiled_logp_func.address, c.user_data.ctypes.data, c.n_dim)

    def fit(self, metric: str) -> "Fit":
        import nutpie

        from benchmarks.quality import Fit

        settings = SETTINGS | {"target_accept": self.target_accept, "adaptation": metric, "seed": 1}
        run = nutpie.sample(self.model, **settings, progress_bar=False, blocking=False)
        try:
            return Fit.of_trace(run.wait(timeout=LIMIT))
        except TimeoutError:
            run.cancel()
            raise


class NumPyro(Measurement):
    imports = ("benchmarks.as_pymc",)
    metrics = ("diag",)

    def grad(self) -> Row:
        import numpy as np

        model = self.model.pymc
        values = [model.initial_point()[x.name] for x in model.value_vars]
        ends = np.cumsum([value.size for value in values])
        logp = import_module("pymc.sampling.jax").get_jaxified_logp(model)
        places = list(zip(ends, values, strict=True))
        return self.time_jax(
            lambda x: logp([x[end - v.size : end].reshape(v.shape) for end, v in places]), ends[-1]
        )

    def fit(self, metric: str) -> "Fit":
        from benchmarks.quality import Fit

        run = ThreadPoolExecutor(1).submit(
            import_module("pymc").sample,
            **SETTINGS,
            target_accept=self.target_accept,
            random_seed=1,
            model=self.model.pymc,
            nuts_sampler="numpyro",
            progressbar=False,
            compute_convergence_checks=False,
        )
        return Fit.of_trace(run.result(LIMIT))


class Stanli(Measurement):
    imports = "stanli", "benchmarks.stan_models"

    def prepare(self) -> None:
        import stanli

        from benchmarks import stan_models

        code, data, self.initvals = getattr(stan_models, self.name)()
        self.model = stanli.Model(stan_code=code, data=data, fast_math=True)
        is_small = self.model.n_unconstrained <= MOST_FOR_DENSE
        self.metrics = ("diag_e", "dense_e") if is_small else ("diag_e",)

    def grad(self) -> Row:
        """Timed from C, through the entry of stanli's library that `log_prob_grad` calls."""
        from benchmarks.timing import stanli_adapter

        entry = ctypes.cast(import_module("stanli")._lib.stanli_grad, ctypes.c_void_p)
        data = (ctypes.c_void_p * 2)(entry, self.model._m)
        row = self.time_native(stanli_adapter(), ctypes.addressof(data), self.model.n_unconstrained)
        return row | {"compile_s": self.prepare_s, "agrees": self._agrees()}

    def _agrees(self) -> bool:
        """Whether its log-density is ours plus a constant, at matching constrained points."""
        import numpy as np

        density = self.build().compile()
        points = _points(density.ndim)
        ours = np.array([density.value_and_grad(x)[0] for x in points])
        values = density.constrain(points)
        names = {element.partition("[")[0] for element in self.model.constrained_names}
        matching = [{name: values[name][at] for name in names} for at in range(len(points))]
        theirs = [self.model.log_prob_grad(self.model.unconstrain(x))[0] for x in matching]
        return bool(np.ptp(ours - theirs) < 1e-8 * np.ptp(ours))

    def fit(self, metric: str) -> "Fit":
        import numpy as np

        from benchmarks.quality import Fit

        chains, inits = SETTINGS["chains"], None
        if self.initvals:
            jitter = np.random.default_rng(1).uniform(-1, 1, (chains, self.model.n_unconstrained))
            inits = self.model.unconstrain(self.initvals) + jitter
        timer = threading.Timer(LIMIT, _thread.interrupt_main)
        timer.start()
        try:
            fit = self.model.sample(
                chains=chains,
                warmup=SETTINGS["tune"],
                samples=SETTINGS["draws"],
                parallel_chains=SETTINGS["cores"],
                delta=self.target_accept,
                metric=metric,
                inits=inits,
                refresh=0,
            )
        except KeyboardInterrupt:
            raise TimeoutError from None
        finally:
            timer.cancel()
        posterior = {name: fit.draws(name) for name in fit.variables}
        return Fit(
            posterior, *(fit[x].reshape(chains, -1) for x in ("divergent__", "n_leapfrog__"))
        )


SIDES = {side.__name__.lower(): side for side in (Ours, Nutpie, NumPyro, Stanli)}


def _points(ndim: int) -> Any:
    return import_module("numpy").random.default_rng(0).uniform(-0.3, 0.3, (8, ndim))


def main(what: str, mode: str, side: str, name: str) -> None:
    if side != "ours":
        warnings.simplefilter("ignore")
    if what == "overhead":
        row = overhead(side != "ours")
    else:
        row = getattr(SIDES[side](name, mode), what)()
    print(json.dumps(row), flush=True)
    if side == "numpyro":
        os._exit(0)  # Nothing else stops a fit that is over the limit.


if __name__ == "__main__":
    main(*sys.argv[1:])
