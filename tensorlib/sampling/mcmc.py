"""`sample`, the public entry point: the driver with NUTS as its kernel."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

from tensorlib.sampling.callback import Callback
from tensorlib.sampling.driver import sample_with
from tensorlib.sampling.nuts.adaptation import adaptive_nuts
from tensorlib.sampling.nuts.warm_start import warm_setup
from tensorlib.sampling.settings import Settings
from tensorlib.sampling.spelling import accepts_pymc_spelling

__all__ = ["sample"]

Point = Mapping[str, Any]


@accepts_pymc_spelling("draws")
def sample(
    model: Any = None,
    draws: int = 1000,
    tune: int = 1000,
    chains: int = 4,
    cores: int | None = None,
    seed: int | Sequence[int] | np.random.Generator | None = None,
    mode: Any = "NUMBA",
    target_accept: float = 0.8,
    metric: str = "auto",
    progressbar: bool = True,
    log_likelihood: bool = False,
    store: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    *,
    initvals: Point | Sequence[Point | None] | None = None,
    max_treedepth: int = 10,
    var_names: Iterable[str] | None = None,
    thin: int = 1,
    jitter: bool = True,
    keep_warmup: bool = False,
    callback: Callback | None = None,
    reparameterize: bool = True,
    until_ess: float | None = None,
    warm_start: Any = None,
) -> Any:
    """Draw from a posterior with the No-U-Turn sampler.

    Ctrl-C returns the draws so far, and a chain that fails leaves the others running.

    Args:
        model: A `Model`, a `pymc.Model`, or a `Density`, which keeps its own mode. By default, the
            model of the enclosing `with pm.Model()`.
        draws: Transitions of each chain after warm-up.
        tune: Warm-up transitions of each chain, which adapt the sampler.
        chains: The number of independent chains.
        cores: How many threads compute; by default, one for each processor it may use. With more
            than chains, each chain shares its large loops among several.
        seed: An integer, one for each chain, or a `Generator`. It gives the same draws whatever
            `cores`, `store` and `executor` are.
        mode: How the model is compiled. With "JAX", XLA compiles the sampler too.
        target_accept: The mean acceptance rate sought. Higher means smaller steps. From 0.8 up,
            warm-up raises it, to at most 0.95, where the curvature varies.
        metric: "diagonal", "low_rank", "dense", or "auto" for the rank that pays for itself.
        progressbar: Whether to show progress on standard error.
        log_likelihood: Whether to keep pointwise terms, as `arviz.loo` needs.
        store: A folder to write draws to as they come, in Zarr. The same call resumes the run.
        executor: Runs the chains instead of local threads.
        initvals: Constrained starting values by name, for all chains or in a list for each.
        max_treedepth: A trajectory has fewer than `2**max_treedepth` steps.
        var_names: The parameters and tracked values to keep; by default, all.
        thin: Keep one in this many of the `draws`.
        jitter: If false, chains start exactly at the initial point.
        keep_warmup: Whether to add the groups `warmup_posterior` and `warmup_sample_stats`.
        callback: Called in this thread as `callback(chain, iteration, is_warmup, values, stats)`
            for each draw, warm-up included, in each chain's order. Iterations count from the start
            of warm-up. Raising `KeyboardInterrupt` returns the draws that it has been given.
        reparameterize: Whether to whiten or sum out latent Gaussians, as `sampling.plan` shows.
            The draws are of the variables as written either way.
        until_ess: Stop once every element of every parameter has this bulk and tail ESS, and an
            R-hat of at most 1.01. `draws` is then the most to take, and reaching it warns.
        warm_start: An earlier trace of this model, perhaps on other data. If its draws still fit
            the posterior, chains start from them and warm-up takes 100 transitions.

    Returns:
        An `xarray.DataTree` with ArviZ 1, or an `arviz.InferenceData` with ArviZ 0.x.
    """
    if var_names is not None:
        var_names = [var_names] if isinstance(var_names, str) else list(var_names)
    settings = Settings(
        draws, tune, chains, thin, max_treedepth, target_accept, metric, var_names, log_likelihood
    )
    if warm_start is not None and initvals is not None:
        raise ValueError("sample: warm_start and initvals both say where to start; give one.")
    return sample_with(
        adaptive_nuts,
        model,
        settings,
        seed=seed,
        mode=mode,
        reparameterize=reparameterize,
        initvals=initvals,
        jitter=jitter,
        cores=cores,
        executor=executor,
        store=store,
        keep_warmup=keep_warmup,
        callback=callback,
        progressbar=progressbar,
        until_ess=until_ess,
        choose_setup=None if warm_start is None else functools.partial(warm_setup, warm_start),
    )
