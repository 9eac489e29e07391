"""What the two tables of families share: a row, and the functions that are compiled for it."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.errors import ParameterError
from tensorlib.random import RandomStream

DRAWS = 1000
INVALID = -2.5


@dataclass(frozen=True, eq=False)
class Row:
    """A family with a batch of two sets of parameters, of which those in `checked` refuse -2.5.

    `build` makes the distribution where the parameters are not all that it takes.
    """

    family: str
    parameters: dict
    checked: str
    reference: Callable
    build: Callable | None = None

    def __str__(self):
        return "-".join([self.family, *self.parameters])

    @property
    def values(self):
        return {name: np.array(value) for name, value in self.parameters.items()}

    def distribution(self, parameters):
        return (self.build or getattr(dist, self.family))(**parameters)


class Compiled:
    """Named results of a row, and the gradient of a weighted sum of the `smooth` ones."""

    def __init__(self, row, mode, points, results):
        self.row, self.defaults = row, {**row.values, **points}
        # C shares its lowering with NUMBA, so it takes the form that the other modes leave out.
        # Static lengths also make a quarter of the code.
        self.inputs = {
            name: pt.TensorType(x.dtype, x.shape if mode == "C" else (None, *x.shape[1:]))(name)
            for name, x in self.defaults.items()
        }
        self.dist = d = row.distribution({name: self.inputs[name] for name in row.parameters})
        smooth, others = results(d, *(self.inputs[name] for name in points))
        cost = sum((k + 1) * x.sum() for k, x in enumerate(smooth.values()))
        self.wrt = [name for name, x in self.inputs.items() if x.dtype == "float64"]
        if d.support.integer:
            self.wrt = [name for name in self.wrt if name not in points]
        slopes = tl.grad(cost, [self.inputs[n] for n in self.wrt], disconnected_inputs="ignore")
        outputs = {
            **smooth,
            **others,
            **{f"d_{name}": slope for name, slope in zip(self.wrt, slopes, strict=True)},
            "cost": cost,
            "start": d.starting_point(),
        }
        self.names, self.mode = list(outputs), mode
        self.function = tl.function(
            list(self.inputs.values()), list(outputs.values()), mode=mode, on_unused_input="ignore"
        )

    def __call__(self, **changes):
        results = self.function(*{**self.defaults, **changes}.values())
        return dict(zip(self.names, results, strict=True))

    @functools.cached_property
    def results(self):
        return self()

    @functools.cached_property
    def draws(self):
        inputs = [self.inputs[name] for name in self.row.parameters]
        draws = self.dist.draw(RandomStream(7), size=(DRAWS, 2))
        return tl.function(inputs, draws, mode=self.mode)(*self.row.values.values())

    def check_gradients(self, step, fixed=False):
        """Finite differences along a random direction in all inputs, but for `fixed` values."""
        rng, moves = np.random.default_rng(0), {}
        for name in self.wrt:
            point = self.defaults[name]
            move = rng.uniform(0.3, 1, point.shape) * np.clip(point, -1, 1)
            moves[name] = np.where(fixed, 0, move) if name == "x" else move
        above, below = (
            self(**{name: self.defaults[name] + h * move for name, move in moves.items()})["cost"]
            for h in (step, -step)
        )
        terms = [(self.results[f"d_{name}"] * move).sum() for name, move in moves.items()]
        expected = (above - below) / (2 * step)
        assert sum(terms) == pytest.approx(expected, abs=1e-6 * (1 + np.abs(terms).sum()))

    def check_invalid_parameters(self):
        for name in self.row.checked.split():
            value = self.defaults[name].copy()
            value[1] = INVALID if value.dtype == "float64" else int(INVALID)
            pattern = rf"(?s)\b{name}\b.*{re.escape(str(value.flat[-1]))}"
            with pytest.raises(ParameterError, match=pattern):
                self(**{name: value})
            with pytest.raises(ParameterError, match=pattern):
                self.row.distribution({**self.row.values, name: value})

    def check_starting_point(self):
        start, draws = self.results["start"], self.draws
        assert start.shape == draws.shape[1:]
        assert start.dtype == draws.dtype == self.dist.dtype
        assert np.isfinite(self(x=start + 0 * self.defaults["x"])["logp"]).all()


def assert_uniform(values):
    """Kolmogorov-Smirnov on each column. Draws are seeded, so a pass is not by chance."""
    columns = values.reshape(len(values), -1).T
    assert min(stats.kstest(column, "uniform").pvalue for column in columns) > 1e-5


def randomized_cdf(cdf, x, before):
    """Uniform if `x` follows `cdf`, even where that jumps from its value at `before`."""
    low = cdf(before)
    return low + np.random.default_rng(1).random(np.shape(x)) * (cdf(x) - low)
