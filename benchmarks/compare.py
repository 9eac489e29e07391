"""tensorlib beside nutpie (with PyMC and PyTensor) and stanli on the same models, in one run.

    grad      the time of a log-density with its gradient, called from C, and of compiling it
    sample    the same, and the time from model text to 4 x 1000 draws on two cores
    overhead  the time to import, and to call a small function from Python, beside PyTensor
    scale     time and memory at ten times the rows (tensorlib alone, on simulated data)

Each model meets a cache that has seen one other, trivial model. With --mode JAX, NumPyro stands in
for nutpie. A peer samples with each of its metrics, and its best healthy fit is compared. A fit is
unhealthy with an R-hat above 1.02, a bulk or tail ESS under 100 or over 1% of divergences.
Ratios (x_...) above 1 favour tensorlib. It exits 1 if densities differ or our posterior is off.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, Side, mean_ratios, show
from benchmarks.models import MODELS

# Each peer, and the packages that it needs.
PEERS = {"nutpie": ["nutpie", "pymc"], "stanli": ["stanli"]}

# A row for each side and each fit, and last the "result", which has the ratios.
Table = dict[str, Row]
# Gives the side that takes a kind of measurement with a library.
Sides = Callable[[str, str], Side]


def grad(name: str, side: Sides, peers: list[str], what: str = "grad") -> Table:
    first, again = side("grad", "ours").run_new(name), side("grad", "ours").run(name)
    us, cold_s = min(first["us"], again["us"]), first["compile_s"]
    table = {"ours": {"us": us, "compile_s": cold_s, "cached_s": again["compile_s"]}}
    result: Row = {"ok": True}
    for peer in peers:
        theirs = side(what, peer).run_new(name)
        if "agrees" not in theirs:  # PyMC's coordinates and constants are ours, unlike Stan's.
            tolerance = 1e-7 * np.abs(theirs["at"][1:]).max()
            theirs["agrees"] = np.allclose(first["at"], theirs["at"], rtol=1e-7, atol=tolerance)
        table[peer] = {key: theirs[key] for key in ("us", "compile_s", "agrees")}
        table |= {f"{peer} {metric}": fit for metric, fit in theirs.get("fits", {}).items()}
        result["ok"] &= theirs["agrees"]
        result[f"x_speed_{peer}"] = theirs["us"] / us
        result[f"x_compile_{peer}"] = theirs["compile_s"] / cold_s
    return table | {"result": result}


def sample(name: str, side: Sides, peers: list[str]) -> Table:
    ours = side("sample", "ours").run_new(name)
    table = {"ours": {}, "ours auto": ours} | grad(name, side, peers, "sample")
    result = table["result"]
    result["ok"] &= "rhat" in ours and ours["rhat"] < 1.1 and ours["max_z"] < 4.5
    healthy = {key: row for key, row in table.items() if row.get("status") == "healthy"}
    for peer in peers:
        fits = [row for key, row in healthy.items() if key.startswith(peer)]
        if fits and "ours auto" in healthy:
            for unit, key in ("s", "total_s"), ("grad", "grads"):
                best = max(fit["ess"] / fit[key] for fit in fits)
                result[f"x_ess_per_{unit}_{peer}"] = ours["ess"] / ours[key] / best
    return table


def overhead(name: str, side: Sides, peers: list[str]) -> Table:
    """The best of several processes, taken in turn, as one import is too short to time well."""
    libraries = ["ours", "pytensor"] if set(peers) - {"stanli"} else ["ours"]
    rounds = [{x: side("overhead", x).run(name) for x in libraries} for _ in range(9)]
    table = {
        x: {key: min(each[x][key] for each in rounds) for key in row}
        for x, row in rounds[0].items()
    }
    ratios = {
        f"x_{key.partition('_')[0]}_pytensor": theirs / table["ours"][key]
        for key, theirs in table.get("pytensor", {}).items()
    }
    return table | {"result": ratios}


def scale(name: str, side: Sides, peers: list[str]) -> Table:
    ours = side("grad", "ours")
    small, large = (ours.run_new(name, BENCHMARK_DATA="", BENCHMARK_SCALE=n) for n in ("1", "10"))
    growth = {f"{key}_grows": large[key] / small[key] for key in ("us", "compile_s")}
    return {"result": growth | {"extra_mb": large["peak_mb"] - small["peak_mb"]}}


def summarise(tables: dict[str, Table], chart: Path | None) -> None:
    results = {name: table["result"] for name, table in tables.items()}
    means = mean_ratios(results.values())
    for key, mean in means.items():
        count = sum(key in row for row in results.values())
        print(f"geometric mean of {key}: {mean:.3g}, over {count} of {len(results)} models")
    for name, table in tables.items():
        for key, row in table.items():
            if row.get("status", "healthy") != "healthy":
                print(f"left out: {name}, {key}: {row['status']}")
    if chart and means:
        draw_chart(results, list(means), chart)


def draw_chart(rows: dict[str, Row], ratios: list[str], path: Path) -> None:
    import matplotlib.pyplot as plt

    titles = {
        "x_speed": "Gradient",
        "x_compile": "Compiling",
        "x_ess_per_s": "Effective samples per second",
    }
    figure, axes = plt.subplots(
        1, len(ratios), figsize=(4.5 * len(ratios), 4), sharey=True, squeeze=False
    )
    for axis, key in zip(axes[0], ratios, strict=True):
        values = [row.get(key, np.nan) for row in rows.values()]
        axis.bar_label(axis.barh([*rows][::-1], values[::-1]), fmt=" %.1f")
        what, _, peer = key.rpartition("_")
        axis.axvline(1, color="black", linewidth=1)
        axis.set(title=titles.get(what, what), xlabel=f"times faster than {peer} (line: level)")
        axis.margins(x=0.15)
        axis.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100, bbox_inches="tight")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("what", nargs="?", default="grad", choices=["grad", "sample", "overhead", "scale"])
    add("names", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    add("--peer", metavar="PYTHON", help="a Python that has the peers (default: this one)")
    add("--peers", nargs="*", choices=PEERS, help="default: those that are installed")
    add("--mode", default="NUMBA", choices=["NUMBA", "C", "JAX"])
    add("--limit", type=float, default=120, metavar="SECONDS", help="for a peer's fit (120)")
    add("--tuned", action="store_true", help="raise target_accept for models that diverge at 0.8")
    add("--data", type=Path, help="a folder of real data, instead of simulated")
    add("--json", type=Path, help="also write the rows here, after each model")
    add("--chart", type=Path, help="also draw the ratios here")
    options = parser.parse_intermixed_args()
    if unknown := set(options.names).difference(MODELS):
        parser.error(f"there are no models {sorted(unknown)}; choose from {', '.join(MODELS)}")
    if options.peers is None:
        options.peers = [x for x in PEERS if options.peer or all(map(find_spec, PEERS[x]))]
    if options.mode == "JAX":
        options.peers = [peer.replace("nutpie", "numpyro") for peer in options.peers]
    return options


def main() -> int:
    options = parse_options()
    if options.data:
        os.environ["BENCHMARK_DATA"] = str(options.data.resolve())
    os.environ["BENCHMARK_LIMIT"] = str(options.limit)
    os.environ["BENCHMARK_TUNED"] = "1" if options.tuned else ""

    tables, measure = {}, globals()[options.what]
    with tempfile.TemporaryDirectory() as folder:

        @cache
        def side(what: str, library: str) -> Side:
            python = options.peer if options.peer and library != "ours" else sys.executable
            command = [python, "-m", "benchmarks.measure", what, options.mode, library]
            return Side(command, Path(folder, what, library))

        if measure is sample:
            ours = side("sample", "ours")
            first, then = ours.primer["total_s"], ours.run("primer")["total_s"]
            show("once", {"first_ever_s": first, "then_s": then})
        for name in ["2 * x + 1"] if measure is overhead else options.names or MODELS:
            tables[name] = measure(name, side, options.peers)
            print(name)
            for key, row in tables[name].items():
                show(f"  {key}", row)
            if options.json:
                options.json.write_text(json.dumps(tables, indent=1))
    summarise(tables, options.chart)
    return not all(table["result"].get("ok", True) for table in tables.values())


if __name__ == "__main__":
    sys.exit(main())
