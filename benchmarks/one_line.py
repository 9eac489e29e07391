"""Time each step of examples/pymc_marketing_mmm.py with and without its one line.

Each side runs once, in a fresh process with empty caches, and the results are compared in units of
their Monte Carlo error. It takes the example's arguments, so a CSV file can replace simulated data.
"""

import argparse
import functools
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr

from tensorlib import bridge

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "examples"))  # The example imports its neighbour, as a script does.

import pymc_marketing_mmm as example  # noqa: E402

SAMPLE_DIMS = ("chain", "draw", "sample")
# Some 450 means are compared, so chance alone reaches this in about one run of 300.
MOST_STANDARD_ERRORS = 4.5
# An optimum has no draws from which to estimate its error.
MOST_BUDGET_SHARE = 0.02


class Timing(NamedTuple):
    """One step on one side. Times are in seconds."""

    elapsed: float
    in_sample: float  # The part inside `pm.sample`, which compiles the model too.
    drawing: float  # The part of that which the trace reports as its `sampling_time`.
    result: xr.DataArray | None


def measure(with_line: bool, args: argparse.Namespace, folder: Path) -> dict[str, tuple[Any, ...]]:
    """Run the analysis in this process. Imports are not timed, but the line itself is.

    Each step's `Timing` is returned as a plain tuple, for another process to unpickle.
    """
    sales, lift_tests, _ = example.read_data(args)
    start = time.perf_counter()
    if with_line:
        bridge.register(default=True)
    sample, fits = pm.sample, []

    @functools.wraps(sample)
    def timed_sample(*args: Any, **kwargs: Any) -> Any:
        begun = time.perf_counter()
        trace = sample(*args, **kwargs)
        attrs = trace["posterior"].attrs
        fits.append((time.perf_counter() - begun, attrs["sampling_time"]))
        print(f"Sampled by {attrs['inference_library']}.", flush=True)
        return trace

    pm.sample, timings = timed_sample, {}
    for name, result in example.analyse(sales, lift_tests, args.draws, folder):
        if result is not None:
            result.load()  # A loaded model reads its file on demand, and that file is temporary.
        elapsed = time.perf_counter() - start
        in_sample, drawing = np.reshape(fits, (-1, 2)).sum(axis=0)
        timings[name] = tuple(Timing(elapsed, in_sample, drawing, result))
        print(f"{name}: {elapsed:.1f} s", flush=True)
        fits.clear()
        start = time.perf_counter()
    return timings


def run_side(side: str, folder: Path) -> dict[str, Timing]:
    folder.mkdir(mode=0o700)
    environment = {
        "TENSORLIB_CACHE_DIR": str(folder / "tensorlib"),
        "PYTENSOR_FLAGS": f"base_compiledir={folder / 'pytensor'}",
        "NUMBA_CACHE_DIR": str(folder / "numba"),
    }
    command = [sys.executable, "-m", "benchmarks.one_line", *sys.argv[1:]]
    command += ["--side", side, "--folder", str(folder)]
    subprocess.run(command, env=os.environ | environment, cwd=ROOT, stdout=sys.stderr, check=True)
    steps = pickle.loads((folder / "timings.pickle").read_bytes())
    return {name: Timing(*fields) for name, fields in steps.items()}


def mean_and_error(draws: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each element that has draws, and its Monte Carlo standard error."""
    sample_dims = [dim for dim in SAMPLE_DIMS if dim in draws.dims]
    values = draws.transpose(*sorted(set(draws.dims) - set(sample_dims)), *sample_dims).to_numpy()
    rows = values.reshape(-1, np.prod([draws.sizes[dim] for dim in sample_dims]))
    rows = rows[~np.isnan(rows).all(axis=1)]  # A fold has no draws for the dates after its own.
    errors = [az.mcse(row[None]) if np.ptp(row) else 0.0 for row in rows]
    return rows.mean(axis=1), np.ravel(errors)


def difference(ours: xr.DataArray | None, theirs: xr.DataArray | None) -> tuple[str, bool]:
    """The largest difference between two results in words, and whether chance explains it."""
    if ours is None or theirs is None:
        return "", True
    if not set(SAMPLE_DIMS) & set(ours.dims):
        share = float(abs(ours - theirs).max() / theirs.sum())
        return f"{share:.2%} of the budget", share < MOST_BUDGET_SHARE
    (our_mean, our_error), (their_mean, their_error) = mean_and_error(ours), mean_and_error(theirs)
    errors = np.maximum(np.hypot(our_error, their_error), 1e-12)
    largest = np.max(np.abs(our_mean - their_mean) / errors)
    return f"{largest:.1f} standard errors, of {len(errors)} means", largest < MOST_STANDARD_ERRORS


def report(ours: dict[str, Timing], theirs: dict[str, Timing]) -> bool:
    """Print the table, and return whether the results agree."""

    def row(name: str, without: float, with_line: float, remark: str = "") -> None:
        ratio = without / with_line
        print(f"{name:34}{without:9.2f}{with_line:9.2f}{ratio:8.1f}  {remark}".rstrip())

    print(
        f"{'Seconds outside pm.sample':34}{'without':>9}{'with':>9}{'ratio':>8}  Largest difference"
    )
    agree = True
    for name in ours:
        words, is_chance = difference(ours[name].result, theirs[name].result)
        agree &= bool(is_chance)
        outside = (side[name].elapsed - side[name].in_sample for side in (theirs, ours))
        row(name, *outside, words if is_chance else f"{words}: TOO LARGE")
    elapsed, in_sample, drawing = np.transpose(
        [np.sum([timing[:3] for timing in side.values()], axis=0) for side in (theirs, ours)]
    )
    print()
    row("All outside pm.sample", *(elapsed - in_sample))
    row("In pm.sample, other than drawing", *(in_sample - drawing))
    row("All other than drawing", *(elapsed - drawing))
    row("Drawing", *drawing)
    row("Everything", *elapsed)
    return agree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    example.add_arguments(parser)
    parser.set_defaults(draws=500)
    parser.add_argument("--side", choices=["with", "without"], help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.side:
        timings = measure(args.side == "with", args, args.folder)
        (args.folder / "timings.pickle").write_bytes(pickle.dumps(timings))
        return
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = (run_side(side, Path(folder, side)) for side in ("with", "without"))
    if not report(ours, theirs):
        sys.exit("The results differ by more than Monte Carlo error.")


if __name__ == "__main__":
    main()
