"""`sample`: from a model to a trace."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np

from tensorlib import machine
from tensorlib.model import Density, as_model
from tensorlib.sampling import trace
from tensorlib.sampling.callback import Callback, DrawReporter
from tensorlib.sampling.chain import Chain, Job
from tensorlib.sampling.diagnostics import SamplingWarning, advice
from tensorlib.sampling.draws import Draws, MemoryDraws
from tensorlib.sampling.progress import Progress
from tensorlib.sampling.settings import Settings, checked_count
from tensorlib.sampling.spelling import accepts_pymc_spelling
from tensorlib.sampling.workers import Run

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
) -> Any:
    """Draw from a posterior with the No-U-Turn sampler.

    Ctrl-C returns the draws so far, and a chain that fails leaves the others running.

    Args:
        model: A `Model`, a `pymc.Model`, or a `Density`, which keeps its own mode. By default, the
            model of the enclosing `with pm.Model()`.
        draws: Transitions of each chain after warm-up.
        tune: Warm-up transitions of each chain, which adapt the sampler.
        chains: The number of independent chains.
        cores: How many chains run at once; by default, one for each processor it may use.
        seed: An integer, one for each chain, or a `Generator`. It gives the same draws whatever
            `cores`, `store` and `executor` are.
        mode: How the model is compiled. "JAX" samples with BlackJAX.
        target_accept: The mean acceptance rate sought. Higher means smaller steps.
        metric: "diagonal", "low_rank", "dense", or "auto" for the rank that pays for itself.
        progressbar: Whether to show progress on standard error.
        log_likelihood: Whether to keep pointwise terms, as `arviz.loo` needs.
        store: A folder to write draws to as they come, in Zarr. The same call resumes the run.
        executor: Runs the chains instead of local threads.
        initvals: Constrained starting values by name, for all chains or in a list for each.
        max_treedepth: A transition takes fewer than `2**max_treedepth` gradients.
        var_names: The parameters and tracked values to keep; by default, all.
        thin: Keep one in this many of the `draws`.
        jitter: If false, chains start exactly at the initial point.
        keep_warmup: Whether to add the groups `warmup_posterior` and `warmup_sample_stats`.
        callback: Called in this thread as `callback(chain, iteration, is_warmup, values, stats)`
            for each draw, warm-up included, in each chain's order. Iterations count from the start
            of warm-up. Raising `KeyboardInterrupt` returns the draws that it has been given.

    Returns:
        An `xarray.DataTree` with ArviZ 1, or an `arviz.InferenceData` with ArviZ 0.x.
    """
    if var_names is not None:
        var_names = [var_names] if isinstance(var_names, str) else list(var_names)
    settings = Settings(
        draws, tune, chains, thin, max_treedepth, target_accept, metric, var_names, log_likelihood
    )
    cores = machine.processors() if cores is None else checked_count("cores", cores, 1)
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"sample: executor must be a concurrent.futures.Executor, not {executor!r}. "
            "For Dask, pass `client.get_executor()`."
        )
    if callback is not None and not callable(callback):
        raise TypeError(f"sample: callback must be a function, not {callback!r}.")
    if keep_warmup and store is not None:
        raise ValueError(
            "sample: keep_warmup=True cannot be used with `store=`, which holds no warm-up draws. "
            "Leave one out, or collect those draws with `callback=`."
        )
    starts = _one_for_each_chain(initvals, settings.chains)
    keys = _keys(seed, settings.chains)

    job = Job(_compile(model, mode, settings), settings, keep_warmup or callback is not None)

    def start() -> list[Chain]:
        return [job.start(index, keys[index], starts[index], jitter) for index in range(len(keys))]

    with contextlib.ExitStack() as held:
        if store is None:
            kept: Draws = MemoryDraws(job, start(), keep_warmup)
        else:
            from tensorlib.sampling.store import StoredDraws

            path = Path(store).expanduser().resolve()
            kept = StoredDraws(job, path, None if seed is None else keys, start, held)
        # A mistake in the labels is raised now, when it costs no draws.
        trace.as_trace(kept.datasets(list(range(settings.chains)), 0))
        reporter = None if callback is None else DrawReporter(callback, settings, kept.chains)
        run = _run(kept, executor, min(cores, settings.chains), progressbar, reporter)
    return _finish(run, kept, reporter)


def _run(
    draws: Draws,
    executor: Executor | None,
    cores: int,
    progressbar: bool,
    reporter: DrawReporter | None,
) -> Run:
    kernel = draws.job.kernel() if executor is None else None
    display = Progress(draws.job.settings, draws.chains) if progressbar else None
    run = Run(draws.job, draws, [each for each in (display, reporter) if each is not None])
    with display.shown(run.failures) if display else contextlib.nullcontext():
        if kernel is not None:
            run.on_threads(kernel, cores)
        elif executor is not None:
            run.on_executor(executor)
    return run


def _keys(seed: Any, chains: int) -> list[int]:
    """The key of each chain's random numbers."""
    try:
        if np.shape(seed) == (chains,):
            # Chains that are given the same seed take successive keys, so they stay independent.
            generators = {each: np.random.default_rng(each) for each in seed}
            return [int(generators[each].integers(2**63)) for each in seed]
        return np.random.default_rng(seed).integers(2**63, size=chains).tolist()
    except (TypeError, ValueError):
        raise ValueError(
            "sample: seed must be a non-negative integer, one for each chain, a Generator or None, "
            f"not {seed!r}."
        ) from None


def _one_for_each_chain(initvals: Any, chains: int) -> Sequence[Point | None]:
    starts = initvals if isinstance(initvals, list | tuple) else [initvals] * chains
    if not all(start is None or isinstance(start, Mapping) for start in starts):
        raise TypeError(
            f"sample: initvals must be a dict by name or a list of dicts, not {initvals!r}."
        )
    if len(starts) != chains:
        raise ValueError(
            f"sample: initvals has {len(starts)} entries for {chains} chains; "
            "give one dict for all of them, or one for each."
        )
    return starts


def _compile(model: Any, mode: Any, settings: Settings) -> Density:
    density = model if isinstance(model, Density) else as_model(model).compile(mode=mode)
    if not density.ndim:
        raise ValueError(
            "sample: the model's parameters are all empty, so there is nothing to draw."
        )
    if settings.var_names == []:
        raise ValueError("sample: var_names is empty; name what to keep, or leave it out.")
    if settings.log_likelihood and not density.observed_data:
        raise ValueError(
            "sample: log_likelihood=True needs an observed variable, and the model has none; "
            "declare one with `Model.observe`."
        )
    return density


def _finish(run: Run, draws: Draws, reporter: DrawReporter | None) -> Any:
    chains, length = draws.rectangle(None if reporter is None else reporter.reached)
    if run.failures and not length:
        index, error = min(run.failures.items())
        error.add_note(f"This stopped chain {index}, and no chain has any draws.")
        raise error
    holds = f"The trace holds {length} draws of chains {chains}."
    messages = [
        f"Chain {index} failed with {error!r}. {holds}"
        for index, error in sorted(run.failures.items())
    ]
    with contextlib.suppress(KeyboardInterrupt):  # This late, Ctrl-C costs only the advice.
        if not run.interrupted:
            messages.extend(advice(draws, chains, length))
    if run.interrupted:
        messages.append(f"Sampling was interrupted{'' if length else ' in warm-up'}. {holds}")
    datasets = draws.datasets(chains, length)
    for group in datasets.keys() - set(trace.DATA_GROUPS):
        datasets[group].attrs["sampling_time"] = run.seconds
    result = trace.as_trace(datasets)
    for message in messages:
        warnings.warn(message, SamplingWarning, stacklevel=4)
    return result
