"""Running each measurement in a fresh process with a cache of its own, and printing the results."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

Row = dict[str, Any]


class Side:
    """One library. `command`, followed by a model's name, prints a row as its last line of JSON.

    The model named "primer" fills the cache in `folder` with what every model needs.
    """

    def __init__(self, command: list[str], folder: Path) -> None:
        self._command, self._cache, self._primed = command, folder / "cache", folder / "primed"
        self._cache.mkdir(mode=0o700, parents=True)
        self.primer = self.run("primer")
        shutil.copytree(self._cache, self._primed)

    def run(self, name: str, **environment: str) -> Row:
        environment |= {
            "TENSORLIB_CACHE_DIR": str(self._cache),
            "PYTENSOR_FLAGS": f"base_compiledir={self._cache}",
            "OPENBLAS_NUM_THREADS": "1",
            "PYTHONHASHSEED": "0",  # Bambi's order of variables depends on it.
        }
        output = subprocess.check_output(
            [*self._command, name], env=os.environ | environment, cwd=Path(__file__).parents[1]
        )
        return json.loads(output.splitlines()[-1])

    def run_new(self, name: str, **environment: str) -> Row:
        """Run with a cache that has seen the primer alone."""
        shutil.rmtree(self._cache)
        shutil.copytree(self._primed, self._cache)
        return self.run(name, **environment)


def mean_ratios(rows: Iterable[Row]) -> Row:
    """The geometric mean of each ratio (x_...), over the rows that have it."""
    ratios: dict[str, list[float]] = {}
    for row in rows:
        for key in row:
            if key.startswith("x_"):
                ratios.setdefault(key, []).append(row[key])
    return {key: geometric_mean(values) for key, values in ratios.items()}


def show(name: str, row: Row) -> None:
    def cell(key: str, x: Any) -> str:
        digits = ".3f" if key == "rhat" else ".3g"
        return f"{key}={x:{digits}}" if isinstance(x, float) else f"{key}={x}"

    cells = (cell(key, x) for key, x in row.items())
    print(f"{name:22}", *cells, flush=True)
