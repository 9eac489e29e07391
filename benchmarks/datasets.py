"""The models' data: simulated, or posteriordb's files from the folder in `BENCHMARK_DATA`."""

import csv
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

Data = dict[str, Any]


def _folder() -> Path | None:
    return Path(name) if (name := os.environ.get("BENCHMARK_DATA")) else None


def load(name: str) -> Data:
    """Indices count from 1. `BENCHMARK_SCALE` multiplies the rows of simulated data."""
    if not (folder := _folder()):
        return _SIMULATORS[name](
            np.random.default_rng(0), int(os.environ.get("BENCHMARK_SCALE", 1))
        )
    if name != "retail":
        return dict(np.load(folder / f"{name}.npz"))
    with open(folder / "retail.csv", newline="") as file:
        header, *rows = csv.reader(file)
    return {key: np.array([row[at] for row in rows], float) for at, key in enumerate(header) if at}


def reference(name: str) -> Data:
    """The mean, sd and Monte Carlo error by element of the reference posterior, if any."""
    path = (folder := _folder()) and folder / f"{name}.reference.json"
    return json.loads(path.read_text()) if path and path.exists() else {}


def retail_mix() -> Data:
    """Scaled `spend` (channel, week), `controls` (week, control) with seasons, and `sales`."""
    column = load("retail")
    sales = column.pop("sales")
    spend = np.stack([column.pop(name) for name in list(column) if name.startswith("mdsp_")])
    controls = np.column_stack(list(column.values()))
    angle = 2 * np.pi * np.outer(np.arange(len(sales)) / 52.18, [1, 2, 3])
    controls = (controls - controls.mean(0)) / controls.std(0)
    return {
        "spend": spend / spend.max(axis=1, keepdims=True),
        "controls": np.hstack([controls, np.sin(angle), np.cos(angle)]),
        "sales": sales / sales.max(),
    }


def geo_mix(geos: int = 40, channels: int = 6, weeks: int = 156) -> tuple[np.ndarray, np.ndarray]:
    """Spend (geo, channel, week) and sales (geo, week), which are always simulated."""
    rng = np.random.default_rng(0)
    spend = rng.gamma(1.0, 0.3, (geos, channels, weeks))
    carried = sum(0.5 ** (k + 1) * np.roll(spend, k, -1) for k in range(8))
    effect = rng.lognormal(-1, 0.3, (geos, channels, 1))
    return spend, 1 + (effect * np.tanh(carried)).sum(1) + rng.normal(0, 0.2, (geos, weeks))


def _eight_schools(rng: np.random.Generator, scale: int) -> Data:
    sigma = rng.uniform(9, 18, 8)
    return {"sigma": sigma, "y": rng.normal(rng.normal(5, 4, 8), sigma)}


def _radon(rng: np.random.Generator, scale: int) -> Data:
    rows, counties = 12573 * scale, 386
    county = np.sort(rng.choice(counties, rows, p=rng.dirichlet(np.full(counties, 0.6))))
    floor = rng.binomial(1, 0.4, rows).astype(float)
    mean = rng.normal(1, 0.6, counties)[county] + rng.normal(-0.5, 0.3, counties)[county] * floor
    return {
        "J": counties,
        "county_idx": county + 1,
        "floor_measure": floor,
        "log_radon": rng.normal(mean),
    }


def _wells(rng: np.random.Generator, scale: int) -> Data:
    distance, arsenic, education = (rng.gamma(2, mean / 2, 3020 * scale) for mean in (50, 1.6, 5))
    switched = rng.binomial(1, expit(-0.2 - distance / 110 + arsenic / 2 + education / 25))
    return {"dist": distance, "arsenic": arsenic, "educ": education, "switched": switched}


def _irt(rng: np.random.Generator, scale: int) -> Data:
    gaps = rng.normal(size=100 * scale) - rng.normal(size=(20, 1))
    return {"y": rng.binomial(1, expit(rng.lognormal(0, 0.4, (20, 1)) * gaps))}


def _diamonds(rng: np.random.Generator, scale: int) -> Data:
    rows = 5000 * scale
    x = rng.normal(size=(rows, 1)) + 0.1 * rng.normal(size=(rows, 25))
    return {"X": x, "Y": rng.normal(8 + x[:, 1:] @ rng.normal(0, 0.5, 24), 0.12)}


def _mixture(rng: np.random.Generator, scale: int) -> Data:
    return {"y": rng.normal(rng.choice([-2.7, 2.9], 1000 * scale, p=[0.6, 0.4]))}


def _gp_poisson(rng: np.random.Generator, scale: int) -> Data:
    x = np.arange(-10, 11, 2)
    return {"x": x, "k": rng.poisson(np.exp(3 + np.sin(x / 4)))}


def _garch(rng: np.random.Generator, scale: int) -> Data:
    y, variance = [], 0.25
    for noise in rng.normal(size=200 * scale):
        y.append(5 + np.sqrt(variance) * noise)
        variance = 1.5 + 0.5 * (y[-1] - 5) ** 2 + 0.3 * variance
    return {"y": np.array(y), "sigma1": 0.5}


def _hmm(rng: np.random.Generator, scale: int) -> Data:
    state = np.cumsum(rng.random(100 * scale) < 0.2) % 2
    return {"y": rng.normal(np.array([3.0, 9.0])[state])}


def _retail(rng: np.random.Generator, scale: int) -> Data:
    weeks = 209 * scale
    spend, controls = rng.gamma(1, 0.2, (10, weeks)), rng.normal(size=(8, weeks))
    carried = sum(0.6**lag * np.roll(spend, lag, -1) for lag in range(12)) * 0.4
    mean = 1 + rng.uniform(0, 0.6, 10) @ np.tanh(2 * carried) + rng.normal(0, 0.1, 8) @ controls
    columns = {f"mdsp_{at}": row for at, row in enumerate(spend)}
    columns |= {f"control_{at}": row for at, row in enumerate(controls)}
    return {"sales": rng.normal(mean, 0.3), **columns}


_SIMULATORS = {
    simulate.__name__[1:]: simulate
    for simulate in (
        *(_eight_schools, _radon, _wells, _irt, _diamonds),
        *(_mixture, _gp_poisson, _garch, _hmm, _retail),
    )
}
