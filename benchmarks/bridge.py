"""PyMC models compiled by tensorlib and by `nutpie.compile_pymc_model`, in one run.

Each side builds the model in a fresh process, whose cache has seen one other, trivial model. The
time to compile runs from the built model to the first gradient. Ratios (x_...) above 1 favour
tensorlib. It exits 1 if the two sides' densities or posteriors differ.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Row, Side, mean_ratios, show
from benchmarks.timing import evaluate, microseconds


def primer() -> Any:
    import pymc as pm

    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=[0.3, -1.0, 2.0])
    return model


def measure(side: str, name: str, mode: str, draws: int) -> Row:
    import nutpie

    import tensorlib as tl
    from benchmarks.pymc_models import MODELS
    from tensorlib import bridge

    model = primer() if name == "primer" else MODELS[name]()
    with contextlib.ExitStack() as stack:
        start = time.perf_counter()
        if side == "ours":
            compiled = bridge.from_pymc(model).compile(mode)
            c, ndim = stack.enter_context(compiled.c_callable()), compiled.ndim
            function = c.address, c.user_data
        else:
            compiled = nutpie.compile_pymc_model(model)
            ndim = compiled.n_dim
            function = compiled.compiled_logp_func.address, compiled.user_data.ctypes.data
        row: Row = {"compile_s": time.perf_counter() - start}
        try:
            row["values"] = evaluate(*function, np.random.default_rng(1).uniform(-0.3, 0.3, ndim))
        except RuntimeError:  # PyTensor's gradient is NaN for some models, and has no time.
            return row
        with contextlib.suppress(RuntimeError):
            row["grad_us"] = microseconds(*function, ndim)
    if draws:
        settings = {"draws": draws, "tune": 1000, "chains": 4, "seed": 0}
        start = time.perf_counter()
        if side == "ours":
            trace = tl.sample(compiled, **settings, progressbar=False)
        else:
            trace = nutpie.sample(compiled, **settings, progress_bar=False)
        seconds = time.perf_counter() - start
        row["diverged"] = float(trace["sample_stats"]["diverging"].mean())
        if row["diverged"] < 0.5:  # Chains that NaN gradients have stopped give no posterior.
            row["sample_s"] = seconds
            row["means"], row["errors"] = summarise(trace, [rv.name for rv in model.free_RVs])
    return row


def summarise(trace: Any, names: list[str]) -> list[list[float]]:
    """Each parameter's posterior mean, and the Monte Carlo error of that."""
    import arviz as az

    posterior = trace["posterior"].to_dataset()[names]
    tables = posterior.mean(("chain", "draw")), az.mcse(posterior)
    return [np.concatenate([t[name].values.ravel() for name in names]).tolist() for t in tables]


def compare(ours: Row, peer: Row) -> Row:
    """`gap` is the densities' relative difference, and `z` the means' in Monte Carlo errors."""
    row = {}
    for key in ("compile_s", "grad_us", "sample_s"):
        if key in ours:
            row[key] = ours[key]
        if key in ours and key in peer:
            row |= {f"peer_{key}": peer[key], f"x_{key.split('_')[0]}": peer[key] / ours[key]}
    if "values" in peer:
        pairs = zip(ours.get("values", [np.nan] * 2), peer["values"], strict=True)
        row["gap"] = np.max([np.abs(np.subtract(a, b)).max() / np.abs(b).max() for a, b in pairs])
    if "diverged" in ours:
        row |= {"diverged": ours["diverged"], "peer_diverged": peer.get("diverged", 1.0)}
    if "means" in peer and "means" not in ours:
        row["z"] = np.inf
    elif "means" in peer:
        errors = np.hypot(ours["errors"], peer["errors"])
        row["z"] = np.nanmax(np.abs(np.subtract(ours["means"], peer["means"])) / errors)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", help="from benchmarks/pymc_models.py; by default, all")
    parser.add_argument("--mode", default="NUMBA", choices=["NUMBA", "C"])
    parser.add_argument("--retail", type=Path, metavar="CSV", help="data for the mmm_ models")
    parser.add_argument("--draws", type=int, default=0, help="also compare posteriors of 4 chains")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        warnings.simplefilter("ignore")
        print(json.dumps(measure(options.side, *options.models, options.mode, options.draws)))
        return

    from benchmarks.pymc_models import MODELS

    if unknown := set(options.models).difference(MODELS):
        parser.error(f"there are no models {sorted(unknown)}; choose from {list(MODELS)}")
    if options.retail:
        os.environ["BENCHMARK_RETAIL"] = str(options.retail.resolve())
    command = [sys.executable, "-m", "benchmarks.bridge", "--mode", options.mode]
    command += ["--draws", str(options.draws), "--side"]
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        ours, peer = (Side([*command, side], Path(folder, side)) for side in ("ours", "peer"))
        for name in options.models or MODELS:
            rows.append(compare(ours.run_new(name), peer.run_new(name)))
            show(name, rows[-1])
    show("geometric mean", mean_ratios(rows))
    sys.exit(not all(row.get("gap", 0) < 1e-8 and row.get("z", 0) < 5 for row in rows))


if __name__ == "__main__":
    main()
