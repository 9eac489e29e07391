"""Random sums over rows, of the shapes that algebra on the data looks for and nearly so.

Each is compared with its graph as written, run in NumPy, before and after its data change.
"""

import random
from unittest import mock

import numpy as np

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.collapse import designs, lookups, rows
from tensorlib.model.joint import evaluate_all

LEVELS, WIDTH = 4, 3


class RowSum:
    def __init__(self, seed):
        self.random, self.numpy = random.Random(seed), np.random.default_rng(seed)
        self.rows, self.is_fixed = self.random.choice([7, 30, 60]), seed % 3 == 0
        shapes = [(), (LEVELS,), (WIDTH,), (LEVELS, WIDTH)]
        self.variables = [pt.tensor(f"p{at}", shape=shape) for at, shape in enumerate(shapes)]
        self.makers, self._made = {}, {}
        self.logp = sum(self.terms().sum() for _ in range(self.random.choice([1, 1, 2])))

    def data(self, kind):
        """A new column or, half of the time, an earlier one."""
        if kind not in self._made or self.random.random() < 0.5:
            make = {
                "index": lambda n: self.numpy.integers(-LEVELS, LEVELS, n),
                "row": lambda n: self.numpy.integers(-n, n, n),
                "weight": lambda n: self.numpy.choice([0.0, 0.5, 3.0], n),
                "matrix": lambda n: self.numpy.normal(size=(n, WIDTH)),
                "flag": lambda n: self.numpy.random(n) < 0.3,
                "ties": lambda n: self.numpy.choice([0.0, -1.5, 2.0], n),
                "real": lambda n: self.numpy.normal(size=n),
                "design": lambda n: self.numpy.choice([0, 0, 1.0, -0.7], (n, WIDTH)),
            }[kind]
            self._made[kind] = (pt.constant if self.is_fixed else tl.shared)(make(self.rows))
            self.makers[self._made[kind]] = make
        return self._made[kind]

    def one_of(self, *builders):
        return self.random.choice(builders)()

    def predictor(self, depth):
        scalar, effects, slopes, varying = self.variables
        simple = [
            lambda: effects[self.data("index")],
            lambda: (scalar * effects)[self.data("index")],
            lambda: scalar * self.data("ties"),
            lambda: effects[index := self.data("index")] + scalar * (index / 3),
            lambda: pt.dot(self.data("design"), slopes),
            lambda: pt.dot(slopes, self.data("design").T),
            lambda: (self.data("design") * varying[self.data("index")]).sum(-1),
            lambda: varying[self.data("index"), self.data("flag").astype("int64")],
        ]
        compound = [
            lambda: self.predictor(depth - 1) + self.predictor(depth - 1),
            lambda: self.predictor(depth - 1) - self.predictor(depth - 1) - scalar,
            lambda: self.predictor(depth - 1) * self.data("ties"),
            lambda: self.predictor(depth - 1) / (self.data("ties") + 3),
            lambda: self.predictor(depth - 1) * self.predictor(0),
            lambda: -scalar * (self.predictor(depth - 1) + self.data("real")),
            lambda: pt.tanh(self.predictor(depth - 1)),
            lambda: self.predictor(depth - 1) - self.predictor(0).mean(),
            lambda: self.predictor(depth - 1).cumsum(),
            lambda: self.predictor(depth - 1)[self.data("row")],
            lambda: self.one_of_each_row(self.predictors(depth - 1)),
        ]
        return self.one_of(*simple, *(compound * 2 if depth else ()))

    def one_of_each_row(self, x):
        choice = self.data("index") % WIDTH - self.random.choice([0, WIDTH])
        return self.one_of(
            lambda: x[pt.arange(x.shape[0]), choice],
            lambda: x[self.data("row"), -1],
            lambda: pt.take_along_axis(x, choice[:, None], -1)[:, 0],
        )

    def predictors(self, depth):
        """A matrix with several columns for each row."""
        _, _, slopes, varying = self.variables
        return self.one_of(
            lambda: self.predictor(depth)[:, None] + slopes,
            lambda: self.predictor(depth)[:, None] * slopes,
            lambda: varying[self.data("index")],
            lambda: pt.dot(self.data("design"), varying[1:]) - slopes,
            lambda: pt.dot(varying[1:], self.data("design").T).T,
            lambda: pt.special.softmax(self.data("design") * slopes, axis=-1),
        )

    def mapped(self, x):
        """A function of each row of the matrix `x`, which is linear as a rule."""
        square = self.variables[3][1:] + 3 * np.eye(WIDTH)
        return self.one_of(
            lambda: tl.linalg.solve_triangular(square, x.T, lower=True).T,
            lambda: pt.dot(x, square) / self.variables[2].exp(),
            lambda: -x * self.variables[2],
            lambda: x * self.data("ties")[:, None],
            lambda: pt.dot(x, square) + self.variables[2],
            lambda: x / (1 + (x**2).mean()),
        )

    def terms(self):
        scale = self.random.choice([self.variables[0], self.variables[2]]).exp()
        return self.one_of(
            *[lambda: self.term(2)] * 6,
            lambda: self.term(1)[self.data("flag")],
            lambda: -(((self.data("matrix") - self.predictors(1)) / scale) ** 2) - pt.log(scale),
            lambda: ((self.predictors(0) - self.data("matrix")) ** 2).T * self.data("weight"),
            lambda: self.data("matrix") * (x := self.predictors(1)) - pt.softplus(x),
        )

    def term(self, depth):
        x, scalar = self.predictor(2), self.variables[0]
        scale = self.one_of(
            scalar.exp, lambda: pt.exp(self.predictor(0)), lambda: self.data("real") ** 2 + 1
        )
        simple = [
            lambda: -0.5 * ((self.data("real") - x) / scale) ** 2 - pt.log(scale),
            lambda: (x - self.data("real")) ** 2 * scale,
            lambda: x * x,
            lambda: (self.mapped(self.data("matrix") - self.predictors(0)) ** 2).sum(-1),
            lambda: (self.mapped(self.variables[2] - self.data("matrix")) ** 2).sum(-1),
            lambda: self.data("real") * x - pt.softplus(x),
            lambda: pt.special.xlogy(self.data("flag"), x),  # It is NaN in some rows' branch.
            lambda: pt.gammaln(1 + x**2) + self.data("real") / scale,
            lambda: pt.logsumexp(x[:, None] * self.variables[2], axis=-1),
        ]
        compound = [
            lambda: pt.switch(self.data("flag"), self.term(depth - 1), self.term(depth - 1)),
            lambda: pt.switch(self.data("ties") < 9, self.term(depth - 1), -np.inf),
            lambda: pt.switch(x > 0.123, self.term(depth - 1), scalar),
            lambda: pt.switch((x < 3.21).all(), self.term(depth - 1), 1.0),
            lambda: self.term(depth - 1) * self.data("ties"),
            lambda: self.data("weight") * self.term(depth - 1),
            lambda: scalar - self.term(depth - 1) / scalar.exp(),
        ]
        return self.one_of(*simple, *(compound if depth else ()))


def check_row_sum(seed, modes):
    spec = RowSum(seed)
    expected = [spec.logp, *tl.grad(spec.logp, spec.variables, disconnected_inputs="ignore")]
    share = 0 if seed % 6 == 0 else np.inf  # Rows that are not merged go into blocks.
    with (
        mock.patch.multiple(rows, FEWEST_ROWS=2, LARGEST_SHARE=share),
        mock.patch.multiple(lookups, FEWEST_ROWS=2, ROWS_PER_ENTRY=1, MOST_PADDING=1),
        mock.patch.multiple(designs, GATHER_COST=0.4),
    ):
        densities = [tl.Density(spec.logp, spec.variables, mode) for mode in modes]
    for count in [None] if spec.is_fixed else [None, spec.random.choice([1, 2, 45])]:
        for column, make in spec.makers.items() if count else ():
            column.set_value(make(count))
        values = {x: np.asarray(0.5 * spec.numpy.normal(size=x.type.shape)) for x in spec.variables}
        logp, *slopes = evaluate_all(expected, values)
        point, slope = (np.concatenate([x.ravel() for x in xs]) for xs in (values.values(), slopes))
        for density in densities:
            found, gradient = density.value_and_grad(point)
            assert np.isfinite(found) == np.isfinite(logp), f"not equal: {found} and {logp}"
            if np.isfinite(logp) and np.isfinite(slope).all():
                np.testing.assert_allclose(found, logp, 1e-10, 1e-10)
                np.testing.assert_allclose(gradient, slope, 0, 1e-9 * (1 + abs(slope).max()))
