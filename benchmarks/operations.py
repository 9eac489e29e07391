"""Every public tensor, linalg, signal and special operation beside NumPy or SciPy, on one core.

    python -m benchmarks.operations                 # All of them, in Numba mode.
    python -m benchmarks.operations 'sort|einsum' --mode C
    python -m benchmarks.operations --over 1.5      # Only the cliffs.

`ratio` is our time over theirs, each the best of several calls. Lengths are not declared unless
`--static` is given. Where NumPy returns a view, its time includes the copy that we have to make.
"""

import argparse
import math
import os
import re
import time
from collections.abc import Callable, Sequence
from statistics import geometric_mean
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import tensorlib as tl
import tensorlib.tensor as pt
from benchmarks.operation_cases import CASES, Case

ROUNDS, SECONDS_A_ROUND = 3, 0.005


def listed(result: Any) -> list[Any]:
    return list(result) if isinstance(result, list | tuple) else [result]


def microseconds(functions: Sequence[Callable[..., Any]], arguments: Sequence[Any]) -> list[float]:
    """The time of each function's quickest call. They take turns, so that noise meets all alike."""
    best = [math.inf] * len(functions)
    for _ in range(ROUNDS):
        for at, function in enumerate(functions):
            now = time.perf_counter()
            deadline = now + SECONDS_A_ROUND
            while now < deadline:
                function(*arguments)
                start, now = now, time.perf_counter()
                best[at] = min(best[at], now - start)
    return [1e6 * seconds for seconds in best]


def with_own_results(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with a C-ordered copy of each result that is a view of an argument."""

    def call(*arguments: np.ndarray) -> list[Any]:
        return [
            np.array(y, order="C") if any(np.may_share_memory(x, y) for x in arguments) else y
            for y in listed(function(*arguments))
        ]

    return call


def measure(case: Case, mode: str, static: bool) -> tuple[float, float]:
    """Our time and that of the quickest reference."""
    arguments = case.arguments()
    inputs = [
        pt.tensor(dtype=x.dtype, shape=x.shape if static else [None] * x.ndim) for x in arguments
    ]
    ours = tl.function(inputs, listed(case.ours(*inputs)), mode=mode, on_unused_input="ignore")
    own, *others = microseconds([ours, *map(with_own_results, case.references)], arguments)
    return own, min(others)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--mode", default="NUMBA")
    parser.add_argument("--static", action="store_true", help="declare the inputs' lengths")
    parser.add_argument("--over", type=float, default=0, help="show only ratios above this")
    options = parser.parse_args()
    if not (cases := [case for case in CASES if re.search(options.pattern, case.name)]):
        parser.error(f"No case matches {options.pattern!r}.")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    ratios = []
    print(f"{'':58}{'ours, us':>10}{'theirs':>10}{'ratio':>8}")
    with threadpool_limits(1), np.errstate(all="ignore"):
        for case in cases:
            ours, theirs = measure(case, options.mode, options.static)
            ratios.append(ours / theirs)
            if ratios[-1] > options.over:
                print(f"{case.name:58}{ours:10.0f}{theirs:10.0f}{ratios[-1]:8.2f}", flush=True)
    within = sum(ratio <= 1.5 for ratio in ratios)
    print(f"{within} of {len(ratios)} within 1.5; geometric mean {geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
