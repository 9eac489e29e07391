"""Times a sparse product with its gradient, beside SciPy's `A @ x` and `A.T @ g`.

Run `python -m benchmarks.sparse`. A ratio below 1 means that tensorlib is quicker.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

import tensorlib as tl
import tensorlib.tensor as pt

# Rows, columns, and entries in an average row.
SIZES = [(2000, 200, 5), (20_000, 2000, 5), (200_000, 1000, 3), (20_000, 20_000, 20)]
SIZES += [(5000, 5000, 100), (200, 100_000, 5000)]


def microseconds(calls: list[Callable[[], Any]], repeats: int) -> list[float]:
    """The processor time of each call, in the best of some interleaved rounds."""
    best = [float("inf")] * len(calls)
    for _ in range(9):
        for at, call in enumerate(calls):
            start = time.process_time()
            for _ in range(repeats):
                call()
            best[at] = min(best[at], (time.process_time() - start) / repeats)
    return [1e6 * seconds for seconds in best]


def compare(matrix: Any, mode: str) -> str:
    """A row of the table: tensorlib's time over SciPy's, for a shared matrix and for an input."""
    rng, x, g, transpose = np.random.default_rng(0), pt.vector("x"), pt.vector("g"), matrix.T
    vectors = rng.normal(size=matrix.shape[1]), rng.normal(size=matrix.shape[0])

    def compiled(a: Any, *inputs: Any) -> Any:
        return tl.function([*inputs, x, g], [y := a @ x, tl.pullback(y, x, g)], mode=mode)

    def with_scipy() -> list[np.ndarray]:
        return [matrix @ vectors[0], transpose @ vectors[1]]

    given = tl.sparse.matrix(matrix.format)
    as_data, as_input = compiled(tl.shared(matrix)), compiled(given, given)
    calls = [with_scipy, lambda: as_data(*vectors), lambda: as_input(matrix, *vectors)]
    for call in calls:
        for ours, theirs in zip(call(), with_scipy(), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-10)
    theirs, *ours = microseconds(calls, 1 + 10**6 // matrix.nnz)
    return f"{theirs:.0f} | " + " | ".join(f"{each / theirs:.2f}" for each in ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", default="NUMBA")
    mode = parser.parse_args().mode
    print("| Shape | Entries a row | Format | SciPy, us | Shared | Input |\n" + "|---" * 6 + "|")
    for m, n, count in SIZES:
        matrix = scipy.sparse.random(m, n, count / n, random_state=np.random.default_rng(0))
        for format in "csr", "csc":
            print(f"| {m} x {n} | {count} | {format} | {compare(matrix.asformat(format), mode)} |")


if __name__ == "__main__":
    main()
