"""The driver: it runs chains of any kernel, collects their draws and makes the trace."""

from __future__ import annotations

import contextlib
import gc
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tensorlib import machine
from tensorlib.native import threads
from tensorlib.sampling import trace
from tensorlib.sampling.callback import Callback, DrawReporter
from tensorlib.sampling.chain import ChainState, chain_at, start_chain
from tensorlib.sampling.diagnostics import SamplingWarning, advice
from tensorlib.sampling.draws import Draws, MemoryDraws
from tensorlib.sampling.kernel import KernelFactory, Setup
from tensorlib.sampling.planning import choose_target
from tensorlib.sampling.progress import Progress
from tensorlib.sampling.seeds import chain_keys
from tensorlib.sampling.segment import Segment
from tensorlib.sampling.settings import Settings, checked_count
from tensorlib.sampling.stopping import UntilEss
from tensorlib.sampling.target import Target
from tensorlib.sampling.workers import Run

__all__ = ["sample_with"]

Point = Mapping[str, Any]


def sample_with(
    make_kernel: KernelFactory,
    model: Any,
    settings: Settings,
    *,
    seed: Any = None,
    mode: Any = "NUMBA",
    reparameterize: bool = True,
    initvals: Point | Sequence[Point | None] | None = None,
    jitter: bool = True,
    cores: int | None = None,
    executor: Executor | None = None,
    store: str | os.PathLike[str] | None = None,
    keep_warmup: bool = False,
    callback: Callback | None = None,
    progressbar: bool = True,
    until_ess: float | None = None,
    choose_setup: Callable[[Target, Settings], Setup] | None = None,
) -> Any:
    """Sample `model` with the kernel `make_kernel(target, settings)`. See `sample` for the rest.

    `choose_setup` may exchange the kernel, the settings and the starts once the target is known.
    """
    thread_limit = threads.count() if cores is None else checked_count("cores", cores, 1)
    cores = machine.processors() if cores is None else thread_limit
    _check_arguments(executor, callback, keep_warmup, store)
    starts = _one_for_each_chain(initvals, settings.chains)
    keys = chain_keys(seed, settings.chains)

    with threads.limit(thread_limit), contextlib.ExitStack() as held:
        if store is not None:
            from tensorlib.sampling.store import StoredDraws, was_reparameterized

            path = Path(store).expanduser().resolve()
            reparameterize = was_reparameterized(path, default=reparameterize)
        with _without_collections():
            target = choose_target(model, mode, reparameterize)
        _check_target(target, settings)
        setup = choose_setup(target, settings) if choose_setup else Setup(make_kernel, settings)
        make_kernel, settings = setup.make_kernel, setup.settings
        until = None if until_ess is None else UntilEss(until_ess, target.joint, settings)
        kernel = make_kernel(target, settings)

        def start(index: int, key: int) -> ChainState:
            if setup.positions:
                return chain_at(kernel, setup.positions[index], index, key)
            return start_chain(kernel, index, key, starts[index], jitter)

        if store is None:
            chains = [start(index, key) for index, key in enumerate(keys)]
            draws: Draws = MemoryDraws(kernel, chains, keep_warmup, callback is not None)
        else:
            draws = StoredDraws(kernel, path, seed, keys, start, held)

        # Importing what a trace needs takes longer than many fits, so it goes on beside the chains.
        # It waits until now because ArviZ 0.x imports parts of SciPy, as compiling does, and two
        # threads that enter a package's circular imports at different modules can deadlock.
        importer = ThreadPoolExecutor(1, thread_name_prefix="tensorlib-import")
        held.callback(importer.shutdown, wait=False)
        imported = importer.submit(trace.prepare)
        reporter = None if callback is None else DrawReporter(callback, settings, draws.chains)
        display = Progress(kernel, draws.chains) if progressbar else None
        listeners: list[Callable[[Segment], None]] = [x for x in (display, reporter) if x]
        run = Run(draws, listeners, keep_warmup or callback is not None, until)
        # A mistake in the labels must not wait for the end of a long run.
        run.check_when(imported, lambda: trace.as_trace(draws.datasets(list(range(len(keys))), 0)))
        with display.shown(run.failures) if display else contextlib.nullcontext():
            if executor is None:
                run.on_threads(min(cores, settings.chains))
            else:
                imported.result()  # An executor may fork, and a child forked in mid-import hangs.
                run.on_executor(executor, make_kernel)
    return _finish(run, draws, reporter)


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Building graphs sets off full collections, each a tenth of a second with PyMC imported."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _check_arguments(executor: Any, callback: Any, keep_warmup: bool, store: Any) -> None:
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


def _check_target(target: Target, settings: Settings) -> None:
    if not target.joint.ndim:
        raise ValueError(
            "sample: the model's parameters are all empty, so there is nothing to draw."
        )
    if settings.var_names == []:
        raise ValueError("sample: var_names is empty; name what to keep, or leave it out.")
    if settings.log_likelihood and not target.joint.observations:
        raise ValueError(
            "sample: log_likelihood=True needs an observed variable, and the model has none; "
            "declare one with `Model.observe`."
        )


def _finish(run: Run, draws: Draws, reporter: DrawReporter | None) -> Any:
    """The trace of a run that has ended, with a warning for each thing that went wrong."""
    chains, length = draws.rectangle(None if reporter is None else reporter.reached)
    length = min(length, draws.settings.kept(run.end))  # A store may hold a longer, earlier run.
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
            messages.extend(advice(draws.kernel, draws.review(chains, length)))
            messages.extend(run.until.advice() if run.until else ())
    if run.interrupted:
        messages.append(f"Sampling was interrupted{'' if length else ' in warm-up'}. {holds}")
    datasets = draws.datasets(chains, length)
    for group in datasets.keys() - set(trace.DATA_GROUPS):
        # A store has its own, which includes the calls that this one resumed.
        datasets[group].attrs.setdefault("sampling_time", run.seconds)
    result = trace.as_trace(datasets)
    for message in messages:
        warnings.warn(message, SamplingWarning, stacklevel=5)  # The caller of `sample`.
    return result
