"""tensorlib beside PyMC, PyTensor and nutpie on the same models, in one run.

    grad      the time of a log-density with its gradient, and of compiling it
    sample    the time from model text to 4 x 1000 draws; with --mode JAX the peer is NumPyro
    overhead  the time to import, and to call a small function from Python
    scale     time and memory at ten times the rows (tensorlib alone, on simulated data)

Each model meets a cache that has seen one other, trivial model. Ratios (x_...) above 1 favour
tensorlib. It exits 1 if the two sides' densities differ or a posterior is off its reference.
"""

import argparse
import json
import os
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, Side, mean_ratios, show
from benchmarks.models import MODELS


def grad(name: str, ours: Side, peer: Side | None) -> Row:
    first, again = ours.run_new(name), ours.run(name)
    row = {
        "us": min(first["us"], again["us"]),
        "cold_s": first["compile_s"],
        "warm_s": again["compile_s"],
    }
    if peer:
        theirs = peer.run_new(name)
        row |= {"peer_us": theirs["us"], "peer_cold_s": theirs["compile_s"]}
        row |= {
            "x_speed": theirs["us"] / row["us"],
            "x_compile": theirs["compile_s"] / row["cold_s"],
        }
        tolerance = 1e-7 * np.abs(theirs["at"][1:]).max()
        row["ok"] = np.allclose(first["at"], theirs["at"], rtol=1e-7, atol=tolerance)
    return row


def sample(name: str, ours: Side, peer: Side | None) -> Row:
    row = ours.run_new(name)
    row["ok"] = row["rhat"] < 1.1 and row["max_z"] < 4.5
    if peer:
        theirs = peer.run_new(name)
        row |= {f"peer_{key}": theirs[key] for key in ("total_s", "ess", "rhat")}
        for unit, key in ("s", "total_s"), ("grad", "grads"):
            row[f"x_ess_per_{unit}"] = row["ess"] / row[key] / (theirs["ess"] / theirs[key])
    return row


def overhead(name: str, ours: Side, peer: Side | None) -> Row:
    """The best of several processes, taken in turn, as one import is too short to time well."""
    rounds = [(ours.run(name), peer.run(name) if peer else {}) for _ in range(9)]
    row, other = (
        {key: min(r[key] for r in rows) for key in rows[0]} for rows in zip(*rounds, strict=True)
    )
    for key, theirs in other.items():
        row |= {f"peer_{key}": theirs, f"x_{key.partition('_')[0]}": theirs / row[key]}
    return row


def scale(name: str, ours: Side, peer: Side | None) -> Row:
    small, large = (ours.run_new(name, BENCHMARK_DATA="", BENCHMARK_SCALE=n) for n in ("1", "10"))
    growth = {f"{key}_grows": large[key] / small[key] for key in ("us", "compile_s")}
    return growth | {"extra_mb": large["peak_mb"] - small["peak_mb"]}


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
        axis.bar_label(
            axis.barh([*rows][::-1], [row[key] for row in rows.values()][::-1]), fmt=" %.1f"
        )
        axis.axvline(1, color="black", linewidth=1)
        axis.set(title=titles.get(key, key), xlabel="times faster than the peer (line: level)")
        axis.margins(x=0.15)
        axis.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100, bbox_inches="tight")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "what", nargs="?", default="grad", choices=["grad", "sample", "overhead", "scale"]
    )
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument(
        "--peer", help="a Python with PyMC, nutpie and NumPyro (default: this one, if it has them)"
    )
    parser.add_argument("--mode", default="NUMBA", choices=["NUMBA", "C", "JAX"])
    parser.add_argument("--data", type=Path, help="a folder of real data, instead of simulated")
    parser.add_argument("--json", type=Path, help="also write the rows here")
    parser.add_argument("--chart", type=Path, help="also draw the ratios here")
    options = parser.parse_intermixed_args()
    if unknown := set(options.names).difference(MODELS):
        parser.error(f"there are no models {sorted(unknown)}; choose from {', '.join(MODELS)}")
    if options.data:
        os.environ["BENCHMARK_DATA"] = str(options.data.resolve())
    python = options.peer or (find_spec("pymc") and find_spec("nutpie") and sys.executable)

    rows, measure = {}, globals()[options.what]
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["-m", "benchmarks.measure", "grad" if measure is scale else options.what]
        arguments.append(options.mode)
        ours, peer = Side([sys.executable, *arguments, "ours"], Path(folder, "ours")), None
        if python and measure is not scale:
            peer = Side([python, *arguments, "peer"], Path(folder, "peer"))
        if measure is sample:
            show(
                "once",
                {"first_ever_s": ours.primer["total_s"], "then_s": ours.run("primer")["total_s"]},
            )
        for name in ["2 * x + 1"] if measure is overhead else options.names or MODELS:
            rows[name] = measure(name, ours, peer)
            show(name, rows[name])
    if ratios := mean_ratios(rows.values()):
        show("geometric mean", ratios)
        if options.chart:
            draw_chart(rows, list(ratios), options.chart)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    return not all(row.get("ok", True) for row in rows.values())


if __name__ == "__main__":
    sys.exit(main())
