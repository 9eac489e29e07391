"""What must hold of every random model.

The references are its graph as written, run in NumPy; SciPy; and finite differences. In the far
tails those lose digits that the compiler keeps, so a comparison allows for their own error.
"""

import warnings
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np

from tensorlib.collapse import lookups, rows
from tensorlib.errors import ParameterError
from tensorlib.graph.traversal import toposort
from tensorlib.model.joint import evaluate, evaluate_all
from tensorlib.model.model import as_joint
from tensorlib.rewrite.stabilize import Stabilizer
from tensorlib.sampling import SamplingWarning
from tensorlib.sampling.planning import choose_target

EPSILON = np.finfo("float64").eps


class Reference:
    """A random model at points of its unconstrained space, without the compiler."""

    def __init__(self, spec, model):
        self.spec, self.joint = spec, as_joint(model)
        self.logp, self._values = self.joint.logp(), {}

    def as_written(self, point):
        if (key := point.tobytes()) not in self._values:
            try:
                self._values[key] = float(evaluate(self.logp, self.joint.split(point)))
            except ParameterError:
                self._values[key] = -np.inf
        return self._values[key]

    def constrained(self, point):
        graphs = {name: p.value for name, p in self.joint.parameters.items()}
        return dict(
            zip(graphs, evaluate_all([*graphs.values()], self.joint.split(point)), strict=True)
        )

    def by_scipy(self, point):
        """The log-density without Jacobians, and a bound on the error that rounding gives it."""
        values = self.constrained(point)

        def total(*options, given=values):
            return sum(np.sum(x) for x in self.spec.scipy_terms(given, *options).values())

        with np.errstate(all="ignore"):
            terms = self.spec.scipy_terms(values).values()
            plain, size = sum(np.sum(x) for x in terms), sum(np.abs(x).sum() for x in terms)
            # Parameters are nudged towards zero, since a probability may be exactly one.
            errors = abs(total("longdouble") - plain) + abs(total("float64", -8 * EPSILON) - plain)
            # A value that is rounded near a bound has lost digits of its distance from it.
            errors += abs(total(given={k: x * (1 - EPSILON) for k, x in values.items()}) - plain)
        return plain, 1e-9 * (1 + size) + 100 * errors

    def log_jacobian(self, point):
        parts = [term.jacobian for term in self.joint.terms.values() if term.jacobian is not None]
        return sum(x.sum() for x in evaluate_all(parts, self.joint.split(point)))

    def numerical_log_jacobian(self, point, step=1e-7):
        def flat(x):
            parts = []
            for name, value in self.constrained(x).items():
                is_simplex = value.size > self.joint.parameters[name].size and value.min() > 0
                parts.append(value[:-1] if is_simplex else value.ravel())
            return np.concatenate(parts)

        columns = (
            np.stack([flat(point + x) for x in step * np.eye(point.size)]) - flat(point)
        ) / step
        return np.linalg.slogdet(columns @ columns.T)[1] / 2

    def slope(self, point, direction, step=1e-5):
        """The central difference along `direction`, or NaN at a kink or a jump."""
        above, below = (self.as_written(point + at * direction) for at in (step, -step))
        slope, bend = (above - below) / (2 * step), above + below - 2 * self.as_written(point)
        return slope if abs(bend) < 1e-3 * step * (1 + abs(slope)) else np.nan


def check_model(spec, modes):
    names_parts = spec.chance(0.5)
    model = spec.build(names_parts)
    reference, normal = Reference(spec, model), spec.numpy.normal
    start = reference.joint.point()
    near = list(start + 0.4 * normal(size=(3, start.size)))
    tied = np.full(start.size, spec.random.choice([0, 0, normal()]))
    far = [start + scale * normal(size=start.size) for scale in (3, 10)]
    extreme = list(start + 300 * normal(size=(6, start.size)))

    check_against_scipy(reference, near[0], with_jacobian=spec.seed % 3 == 0)
    for mode in modes:
        density = model.compile(mode)
        for point in *near, tied, *far:
            check_value(reference, density, point)
        for point in near[0], tied:
            check_slope(reference, density, point, normal(size=start.size))
        if spec.seed % 10 == 0:
            check_recorded(spec, reference, density, near[0])
        elif spec.seed % 10 == 1:
            check_explanation(density, spec.random.choice([near[0], extreme[0]]))
        elif spec.seed % 10 in (2, 3):
            twin = spec.build(not names_parts)
            assert stable_functions(twin) == stable_functions(model), "not equal once stabilised"
            pair = density, twin.compile(mode)
            check_same_stability(*(pair if names_parts else pair[::-1]), extreme)
        elif spec.seed % 10 in (4, 5, 6):
            check_collapsed(spec, reference, model, mode, [*near, tied, *far], normal)
        elif spec.seed % 10 >= 7:
            check_coordinates(reference, model, mode, near[0], normal)


def check_collapsed(spec, reference, model, mode, points, normal):
    """Algebra on the data, applied however few rows it saves, changes no value and no slope."""
    share = 0 if spec.seed % 10 == 6 else np.inf  # Rows that are not merged go into blocks.
    with (
        mock.patch.multiple(rows, FEWEST_ROWS=2, LARGEST_SHARE=share),
        mock.patch.multiple(lookups, FEWEST_ROWS=2, ROWS_PER_ENTRY=1, MOST_PADDING=9),
    ):
        density = model.compile(mode)
    for point in points:
        check_value(reference, density, point)
    check_slope(reference, density, points[0], normal(size=density.ndim))


def check_coordinates(reference, model, mode, point, normal):
    """The sampler's own density is the model's, times a numerical Jacobian, with its gradient."""
    large = 2 if point.size % 2 else np.inf  # Half of the models compute their curves twice.
    with warnings.catch_warnings(), mock.patch("tensorlib.coordinates.recompute._LARGE", large):
        warnings.simplefilter("error", SamplingWarning)
        target = choose_target(model, mode, reparameterize=True)
    if not target.is_reparameterized or not np.isfinite(reference.as_written(point)):
        return
    position, density = target.from_model(point), target.density
    found, gradient = density.value_and_grad(position)
    if position.size < point.size:
        check_summed_out(reference, target, position, found)
    else:
        moves = 1e-4 * np.eye(point.size)
        columns = [target.to_model(position + x) - target.to_model(position - x) for x in moves]
        expected = reference.as_written(point) + np.linalg.slogdet(np.array(columns) / 2e-4)[1]
        np.testing.assert_allclose(target.to_model(position), point, 0, 1e-6)
        np.testing.assert_allclose(found, expected, 1e-5, 1e-3)
    if np.isfinite(gradient).all() or np.isfinite(reference.slope(point, normal(size=point.size))):
        check_slope(own_differences(density), density, position, normal(size=position.size))


def check_summed_out(reference, target, position, found):
    """Against Laplace's integral by second differences, which is exact for a Gaussian."""
    centre = target.to_model(position)
    moves = np.eye(centre.size)[
        np.flatnonzero(~np.isin(np.arange(centre.size), target.from_model(np.arange(centre.size))))
    ]

    def fall(move):
        return reference.as_written(centre) - reference.as_written(centre + move)

    precision = [[fall(a + b) - fall(a) - fall(b) for a in moves] for b in moves]
    np.testing.assert_allclose(
        [fall(x) - fall(-x) for x in moves], 0, 0, 1e-6 * np.abs(precision).max()
    )
    expected = reference.as_written(centre) - np.linalg.slogdet(precision)[1] / 2
    np.testing.assert_allclose(found, expected, 1e-6, 1e-5)


def check_value(reference, density, point):
    found, expected = density.value_and_grad(point)[0], reference.as_written(point)
    if np.isfinite(expected) and not np.isclose(found, expected, 1e-10, 1e-10):
        assert np.isfinite(found), f"not equal: {found} where the graph gives {expected}"
        other, tolerance = reference.by_scipy(point)
        other += reference.log_jacobian(point)
        if np.isfinite(tolerance) and not abs(found - other) <= tolerance:
            np.testing.assert_allclose(found, expected, 1e-9, tolerance)


def own_differences(density):
    """A reference whose slopes are differences of the compiled values, which are checked apart."""
    reference = SimpleNamespace(as_written=lambda x: density.value_and_grad(x)[0])
    reference.slope = partial(Reference.slope, reference)
    return reference


def check_slope(reference, density, point, direction):
    logp, gradient = density.value_and_grad(point)
    # Where the graph as written rounds a probability towards 1, a small step does not move it.
    if not np.isclose(logp, reference.as_written(point), 1e-9, 1e-9):
        reference = own_differences(density)
    found, expected = gradient @ direction, reference.slope(point, direction)
    tolerance = 1e-5 * (1 + np.abs(np.nan_to_num(gradient)) @ np.abs(direction))
    is_off = np.isfinite(expected) and not abs(found - expected) <= tolerance
    # The difference itself may be off, in which case another step gives another.
    if is_off and abs(reference.slope(point, direction, 1e-6) - expected) < tolerance / 4:
        np.testing.assert_allclose(found, expected, 0, tolerance)


def check_against_scipy(reference, point, with_jacobian):
    """The formulas and the Jacobians of the transforms, neither of which the compiler touches."""
    expected, tolerance = reference.by_scipy(point)
    if np.isfinite(tolerance) and np.isfinite(found := reference.as_written(point)):
        jacobian = reference.log_jacobian(point)
        np.testing.assert_allclose(found - jacobian, expected, 0, tolerance)
        if with_jacobian:
            np.testing.assert_allclose(jacobian, reference.numerical_log_jacobian(point), 0, 1e-4)


def check_recorded(spec, reference, density, point):
    values, (_, tolerance) = reference.constrained(point), reference.by_scipy(point)
    for name, found in density.constrain(point).items():
        np.testing.assert_allclose(found, values[name], 1e-10, 1e-12)
    if np.isfinite(tolerance):
        expected = spec.scipy_terms(values)
        for name, found in density.log_likelihood(point).items():
            np.testing.assert_allclose(found, expected[name], 0, tolerance)


def check_explanation(density, point):
    """`explain` finds a fault exactly where the compiled code has one."""
    logp, gradient = density.value_and_grad(point)
    text = density.explain(point)
    says_finite = "Every term and its gradient is finite" in text or "gradient are finite" in text
    assert says_finite == (np.isfinite(logp) and np.isfinite(gradient).all()), text


def stable_functions(model):
    """The kinds of operation in a model's stabilised log-density."""
    return {str(node.op) for node in toposort(Stabilizer()([as_joint(model).logp()]))}


def check_same_stability(named, repeated, points):
    """Naming the parts of a formula changes nothing, even where it overflows as written."""
    for point in points:
        if np.isfinite(expected := named.value_and_grad(point)[0]):
            np.testing.assert_allclose(repeated.value_and_grad(point)[0], expected, 1e-6)
