"""Families of series. Time is the first axis of an event."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tensorlib import tensor as pt
from tensorlib.distributions.base import Distribution, OpenEnded, Shape
from tensorlib.distributions.compound_transforms import SeriesTransform
from tensorlib.distributions.constraints import (
    Each,
    Range,
    finite,
    nonnegative,
    positive,
    real,
    real_vector,
)
from tensorlib.distributions.multivariate import MvNormal, MvStudentT
from tensorlib.distributions.numerics import as_float, widened
from tensorlib.distributions.real_line import TAU, Normal
from tensorlib.distributions.transforms import Transform, between
from tensorlib.errors import ParameterError, ShapeError
from tensorlib.graph.basic import Variable as V
from tensorlib.ops.control import Check
from tensorlib.ops.elemwise import common_dtype
from tensorlib.ops.scan import loop
from tensorlib.ops.shape import broadcast, iota, length, lengths
from tensorlib.pickling import moved_names
from tensorlib.random import RandomStream
from tensorlib.tensor import sqrt


class Series(OpenEnded):
    """A family whose first event axis is time."""

    length_argument = "steps"
    support: Any = real_vector

    def _set_steps(self, steps: Any, starts: int = 1, each: Shape = ()) -> None:
        if steps is not None:
            self.event_lengths = (starts + self.admit_length("steps", steps, least=0), *each)

    def _time_first(self, x: V) -> V:
        """`x`, with the time axis where the parameters' batch axes cannot meet it."""
        x = pt.atleast_Nd(x, n=len(self.batch_shape) + self.event_ndim)
        return pt.moveaxis(x, -self.event_ndim, 0)

    def _time_last(self, x: V) -> V:
        return pt.moveaxis(x, 0, -self.event_ndim)


def _along_time(part: Distribution) -> Transform | None:
    """The transform for real numbers from `part`, with time as a new last axis."""
    if part.event_ndim or part.has_atoms:
        return None
    return between(*(as_float(end)[..., None] for end in (part.bounds.lower, part.bounds.upper)))


class RandomWalk(Series):
    """A draw from `init_dist`, and its running sums with `steps` draws from `innovation_dist`."""

    def __init__(
        self, init_dist: Distribution, innovation_dist: Distribution, steps: Any = None
    ) -> None:
        super().__init__()
        self.init_dist = self.include(init_dist, "init_dist")
        self.innovation_dist = self.include(innovation_dist, "innovation_dist")
        if init_dist.event_ndim != innovation_dist.event_ndim:
            raise ShapeError(
                f"{self.family}: init_dist and innovation_dist must have equally many event axes, "
                f"but have {init_dist.event_ndim} and {innovation_dist.event_ndim}."
            )
        self.batch_shape = self.join_shapes([init_dist.batch_shape, innovation_dist.batch_shape])
        is_integer = init_dist.support.integer and innovation_dist.support.integer
        self.support = Each(Range(integer=is_integer), 1 + init_dist.event_ndim)
        self._set_steps(
            steps, each=self.join_shapes([init_dist.event_shape, innovation_dist.event_shape])
        )

    @property
    def default_transform(self) -> Transform | None:
        first, moves = (_along_time(part) for part in (self.init_dist, self.innovation_dist))
        return (first or moves) and SeriesTransform(1, first, moves)

    def log_density(self, x: V) -> V:
        x = self._time_first(x)
        moves, innovation = x[1:] - x[:-1], self.innovation_dist
        terms = innovation.per_element(innovation.density(moves), moves)
        return self.init_dist.density(x[0]) + terms.sum(axis=0)

    def _path(self, first: V, moves: V) -> V:
        return self._time_last(pt.cumsum(pt.concatenate([first[None], moves]), axis=0))

    def sample(self, srng: RandomStream, size: Shape) -> V:
        first = self.init_dist.draw(srng, size)
        return self._path(first, self.innovation_dist.draw(srng, (self.event_shape[0] - 1, *size)))

    def typical(self) -> V:
        moves = self.innovation_dist.starting_point((self.event_shape[0] - 1, *self.batch_shape))
        return self._path(self.init_dist.starting_point(self.batch_shape), moves)


class GaussianRandomWalk(RandomWalk):
    """A random walk with `Normal(mu, sigma)` steps, by default from `Normal(0, 100)`."""

    def __init__(
        self, mu: Any = 0, sigma: Any = 1, init_dist: Any = None, steps: Any = None
    ) -> None:
        start = Normal(0, 100) if init_dist is None else init_dist
        super().__init__(start, Normal(mu, sigma), steps)


def _start_for(innovation: Distribution, init_dist: Any) -> Distribution:
    if init_dist is not None:
        return init_dist
    return MvNormal(chol=10 * pt.eye(*innovation.event_shape))


class MvGaussianRandomWalk(RandomWalk):
    """A random walk with `MvNormal` steps, by default from `Normal(0, 10)` values."""

    def __init__(
        self,
        mu: Any = 0,
        cov: Any = None,
        *,
        tau: Any = None,
        chol: Any = None,
        lower: bool = True,
        init_dist: Any = None,
        steps: Any = None,
    ) -> None:
        innovation = MvNormal(mu, cov, tau=tau, chol=chol, lower=lower)
        super().__init__(_start_for(innovation, init_dist), innovation, steps)


class MvStudentTRandomWalk(RandomWalk):
    """A random walk with `MvStudentT` steps, by default from `Normal(0, 10)` values."""

    def __init__(
        self,
        nu: Any,
        mu: Any = 0,
        scale: Any = None,
        *,
        tau: Any = None,
        chol: Any = None,
        lower: bool = True,
        init_dist: Any = None,
        steps: Any = None,
    ) -> None:
        innovation = MvStudentT(nu, mu=mu, scale=scale, tau=tau, chol=chol, lower=lower)
        super().__init__(_start_for(innovation, init_dist), innovation, steps)


class AR(Series):
    """An autoregression: `ar_order` values from `init_dist`, then `steps` that follow from them.

    Each is normal, with scale `sigma` or precision `tau`, about the sum of `rho[k]` times the value
    `k + 1` steps back. With `constant`, `rho` begins with an intercept. `init_dist` is
    `Normal(0, 100)` by default.
    """

    parameters = {"rho": Each(finite), "sigma": positive}
    alternatives = (TAU,)
    defaults = {"sigma": 1}

    def __init__(
        self,
        rho: Any,
        sigma: Any = None,
        tau: Any = None,
        init_dist: Any = None,
        steps: Any = None,
        constant: bool = False,
        ar_order: int | None = None,
    ) -> None:
        rho = pt.atleast_1d(rho)
        intercepts = 1 if constant else 0
        terms = rho.type.shape[-1] if ar_order is None else ar_order + intercepts
        if terms is None or terms <= intercepts or rho.type.shape[-1] not in (None, terms):
            raise ShapeError(
                f"AR: rho, of shape {rho.type.shape}, must end in one coefficient for each of "
                f"ar_order={ar_order} lags, and one more with constant={constant}. "
                "Give ar_order if that length is not static."
            )
        super().__init__(pt.specify_shape(rho, [*[None] * (rho.ndim - 1), terms]), sigma, tau)
        self.constant, self.ar_order = bool(constant), terms - intercepts
        start = self.include(Normal(0, 100) if init_dist is None else init_dist, "init_dist")
        if start.event_ndim > 1:
            raise ShapeError(f"AR: init_dist must give scalars or vectors, but is {start}.")
        self.init_dist = start.with_shape([self.ar_order])
        batch = self.join_shapes([self.init_dist.shape, [self.ar_order]])[:-1]
        self.batch_shape = self.join_shapes([self.batch_shape, batch])
        self._set_steps(steps, self.ar_order)

    @property
    def default_transform(self) -> Transform | None:
        start = self.init_dist
        if start.event_ndim or start.has_atoms:
            return None
        first = between(start.bounds.lower, start.bounds.upper)
        return first and SeriesTransform(self.ar_order, first, None)

    def _mean(self, rho: V, lagged: Sequence[V]) -> V:
        first = 1 if self.constant else 0
        terms = [rho[..., at] * x for at, x in enumerate(lagged, first)]
        return sum(terms[1:], terms[0] + rho[..., 0] if self.constant else terms[0])

    def log_density(self, x: V, rho: V, sigma: V) -> V:
        order, series = self.ar_order, self._time_first(x)
        mean = self._mean(rho, [series[order - lag : -lag] for lag in range(1, order + 1)])
        later = Normal.log_density(series[order:], mean, sigma).sum(axis=0)
        return self.init_dist.vector_density(x[..., :order]) + later

    def _start_size(self, size: Shape) -> Shape:
        return size if self.init_dist.event_ndim else (*size, self.ar_order)

    def sample(self, srng: RandomStream, size: Shape, rho: V, sigma: V) -> V:
        def step(lagged: list[V], noise: list[V]) -> tuple[list[V], list[V]]:
            new = (self._mean(rho, lagged) + noise[0]).astype(self.dtype)
            return [new, *lagged[:-1]], [new]

        steps = self.event_shape[0] - self.ar_order
        first = self._time_first(
            self.init_dist.draw(srng, self._start_size(size)).astype(self.dtype)
        )
        noise = srng.normal(0.0, sigma, size=(steps, *size))
        _, (later,) = loop(step, steps, list(first)[::-1], [noise])
        return self._time_last(pt.concatenate([first, later]))

    def typical(self, rho: V, sigma: V) -> V:
        first = self.init_dist.starting_point(self._start_size(self.batch_shape))
        return first[..., pt.minimum(iota(self.event_shape[0]), self.ar_order - 1)]


class GARCH11(Series):
    """`steps + 1` centred normal values, the first of scale `initial_vol`.

    Each later variance is `omega`, plus `alpha_1` times the last value squared, plus `beta_1` times
    the last variance.
    """

    parameters = {
        "omega": positive,
        "alpha_1": nonnegative,
        "beta_1": nonnegative,
        "initial_vol": positive,
    }

    def __init__(
        self, omega: Any, alpha_1: Any, beta_1: Any, initial_vol: Any, steps: Any = None
    ) -> None:
        super().__init__(omega, alpha_1, beta_1, initial_vol)
        self._set_steps(steps)

    def _volatilities(self, series: V, is_standardised: bool, *arguments: V) -> V:
        omega, alpha_1, beta_1, initial_vol = arguments

        def step(variance: list[V], value: list[V]) -> tuple[list[V], list[V]]:
            square = value[0] ** 2 * variance[0] if is_standardised else value[0] ** 2
            return [omega + alpha_1 * square + beta_1 * variance[0]], variance

        size = self.join_shapes([lengths(series)[1:], self.batch_shape])
        start = broadcast(pt.cast(initial_vol**2, common_dtype([series, *arguments])), size)
        _, (variances,) = loop(step, length(series, 0), [start], [series])
        return sqrt(variances)

    def log_density(self, x: V, *arguments: V) -> V:
        x = self._time_first(x)
        sigma = self._volatilities(x, False, *arguments)
        return Normal.log_density(x, pt.cast(0, x.dtype), sigma).sum(axis=0)

    def sample(self, srng: RandomStream, size: Shape, *arguments: V) -> V:
        noise = srng.normal(0.0, 1.0, size=(*self.event_shape, *size))
        return self._time_last(noise * self._volatilities(noise, True, *arguments))

    @staticmethod
    def typical(*arguments: V) -> V:
        return as_float(0)


class EulerMaruyama(Series):
    """A stochastic differential equation `dx = f dt + g dW`, in `steps` steps of the length `dt`.

    `sde_fn(x, *sde_pars)` returns the drift `f` and the positive diffusion `g` for each element of
    `x`. The axes of `sde_pars` are batch axes. `init_dist` is `Normal(0, 100)` by default.
    """

    parameters = {"dt": positive}

    def __init__(
        self,
        dt: Any,
        sde_fn: Callable[..., Any],
        sde_pars: Sequence[Any],
        init_dist: Any = None,
        steps: Any = None,
    ) -> None:
        super().__init__(dt)
        if not callable(sde_fn) or not isinstance(sde_pars, Sequence):
            raise TypeError(
                "EulerMaruyama takes a function sde_fn and a tuple sde_pars of its parameters, "
                f"but got {sde_fn!r} and {sde_pars!r}."
            )
        self.sde_fn = sde_fn
        self.sde_pars = [self.admit(f"sde_pars[{at}]", x, real) for at, x in enumerate(sde_pars)]
        start = self.include(Normal(0, 100) if init_dist is None else init_dist, "init_dist")
        if start.event_ndim:
            raise ShapeError(f"EulerMaruyama: init_dist must give scalars, but is {start}.")
        self.init_dist = start
        shapes = self.batch_shape, start.batch_shape, *map(lengths, self.sde_pars)
        self.batch_shape = self.join_shapes(shapes)
        self._set_steps(steps)

    @property
    def default_transform(self) -> Transform | None:
        first = _along_time(self.init_dist)
        return first and SeriesTransform(1, first, None)

    def _next(self, x: V, dt: V) -> tuple[V, V]:
        """The mean and the scale of the value after `x`."""
        results = self.sde_fn(x, *self.sde_pars)
        if not isinstance(results, Sequence) or len(results) != 2:
            raise TypeError(
                f"EulerMaruyama: sde_fn must return the drift and the diffusion, not {results!r}."
            )
        drift, diffusion = map(widened, results)
        message = "EulerMaruyama: the diffusion from sde_fn must be positive, but is {}"
        diffusion = Check(ParameterError, message)(diffusion, diffusion > 0, diffusion)
        return x + dt * drift, sqrt(dt) * diffusion

    def log_density(self, x: V, dt: V) -> V:
        x = self._time_first(x)
        later = Normal.log_density(x[1:], *self._next(x[:-1], dt)).sum(axis=0)
        return self.init_dist.density(x[0]) + later

    def sample(self, srng: RandomStream, size: Shape, dt: V) -> V:
        def step(last: list[V], noise: list[V]) -> tuple[list[V], list[V]]:
            mean, scale = self._next(last[0], dt)
            new = (mean + scale * noise[0]).astype(self.dtype)
            return [new], [new]

        steps, first = self.event_shape[0] - 1, self.init_dist.draw(srng, size).astype(self.dtype)
        _, (later,) = loop(step, steps, [first], [srng.normal(0.0, 1.0, size=(steps, *size))])
        return self._time_last(pt.concatenate([first[None], later]))

    def typical(self, dt: V) -> V:
        return self.init_dist.starting_point(self.batch_shape)[..., None]


if not TYPE_CHECKING:
    __getattr__ = moved_names(__name__)
