"""`CustomDist`: a distribution made of a user's functions."""

import copy
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlib import dtypes
from tensorlib import tensor as pt
from tensorlib.compile.ops import wrap_py
from tensorlib.distributions.base import Distribution, OpenEnded, Shape
from tensorlib.distributions.constraints import Each, Range
from tensorlib.distributions.numerics import as_float, widened
from tensorlib.distributions.transforms import Transform
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable as V
from tensorlib.graph.basic import as_variable
from tensorlib.graph.types import TensorType
from tensorlib.ops.shape import Length, length, lengths
from tensorlib.pickling import Picklable
from tensorlib.random import RandomStream

Function = Callable[..., Any] | None


def _at_full_width(x: V) -> V:
    """Arithmetic on small integers would wrap, or give single precision."""
    if x.dtype in dtypes.FLOATS:
        return widened(x)
    return x if x.dtype in ("bool", "uint64") else x.astype("int64")


class CustomDist(OpenEnded):
    """A distribution defined by functions of `dist_params`. Give those that you need:

    - `logp(value, *params)` and `logcdf(value, *params)` return graphs.
    - `random(*params, rng, size)` returns an array, given arrays and a NumPy generator.
    - `support_point(rv, size, *params)` returns a starting point, given zeros `rv` of its shape.
    - `dist(*params, size)` returns a distribution, which supplies whatever else is missing.

    For vectors or matrices, give a `signature` such as "(n),()->(n)", or the numbers of axes
    `ndim_supp` and `ndims_params`. A `dtype` of integers makes the distribution discrete.
    """

    length_argument = "a signature that names it"

    def __init__(
        self,
        *dist_params: Any,
        dist: Function = None,
        random: Function = None,
        logp: Function = None,
        logcdf: Function = None,
        support_point: Function = None,
        ndim_supp: int | None = None,
        ndims_params: Sequence[int] | None = None,
        signature: str | None = None,
        dtype: Any = "floatX",
    ) -> None:
        super().__init__()
        self.dist_params = [_at_full_width(as_variable(x)) for x in dist_params]
        self.random, self.logp, self.logcdf = random, logp, logcdf
        self.support_point, self.value_dtype = support_point, dtypes.canonical(dtype)
        if dist is not None and random is not None:
            raise TypeError("CustomDist takes dist or random, not both: each says how to draw.")
        self.dist = dist and self.include(dist(*self.dist_params, None), "what dist returns")
        if self.dist:
            self.batch_shape, self.support = self.dist.batch_shape, self.dist.support
            self.value_dtype = self.dist.dtype
            return
        if signature is not None:
            ndims_params, ndim_supp = self._read(signature)
        ndims = [0] * len(dist_params) if ndims_params is None else list(ndims_params)
        self._check_ranks(ndims)
        pairs = zip(self.dist_params, ndims, strict=True)
        self.batch_shape = self.join_shapes(lengths(x)[: x.ndim - ndim] for x, ndim in pairs)
        element = Range(integer=self.value_dtype not in dtypes.FLOATS)
        self.support = Each(element, ndim_supp) if ndim_supp else element
        if not ndim_supp:
            self.event_lengths = ()

    @property
    def integer_bounds(self) -> Any:
        """Those of `dist`. Otherwise nothing says that the functions describe one distribution."""
        return self.dist.integer_bounds if self.dist and not self.logp else None

    def _check_ranks(self, ndims: Sequence[int]) -> None:
        actual = [x.ndim for x in self.dist_params]
        if len(actual) != len(ndims) or any(np.less(actual, ndims)):
            raise ShapeError(
                f"CustomDist: the parameters need at least {ndims} axes, but have {actual}."
            )

    def _read(self, signature: str) -> tuple[list[int], int]:
        """The numbers of axes in `signature`. It sets the event lengths if it names them all."""
        if not re.fullmatch(r"(\([\w, ]*\)[, ]*)*-> *\([\w, ]*\)", signature):
            raise ValueError(
                f'CustomDist: a signature looks like "(n),()->(n)", not {signature!r}.'
            )
        *inputs, output = (re.findall(r"\w+", part) for part in re.findall(r"\(.*?\)", signature))
        self._check_ranks(ndims := [len(names) for names in inputs])
        named: dict[str, Length] = {name: int(name) for name in output if name.isdigit()}
        for x, names in zip(self.dist_params, inputs, strict=True):
            named |= {name: length(x, axis) for axis, name in enumerate(names, -len(names))}
        if named.keys() >= set(output):
            self.event_lengths = tuple(named[name] for name in output)
        return ndims, len(output)

    def _fallback(self, missing: str) -> Distribution:
        if not self.dist:
            raise NotImplementedError(f"This CustomDist was given neither {missing} nor dist.")
        return self.dist

    @property
    def dtype(self) -> str:
        return self.value_dtype

    @property
    def event_shape(self) -> Shape:
        return self.dist.event_shape if self.dist else super().event_shape

    @property
    def default_transform(self) -> Transform | None:
        return self.dist.default_transform if self.dist else None

    def with_shape(self, shape: Sequence[Length]) -> Distribution:
        if not self.dist:
            return super().with_shape(shape)
        shaped = copy.copy(self)
        shaped.dist = self.dist.with_shape(shape)
        return shaped

    def _as_value(self, x: V) -> V:
        return x.astype(self.dtype) if self.support.integer else x

    def density(self, x: V) -> V:
        if not (logp := self.logp):
            return self._fallback("logp").density(x)
        terms = self.support.restrict(
            lambda y: as_float(logp(self._as_value(y), *self.dist_params)), x
        )
        expected = max(x.ndim - self.event_ndim, len(self.batch_shape))
        if terms.ndim != expected:
            raise ShapeError(
                f"CustomDist: logp must give one term for each value, on {expected} axes, but gave "
                f"{terms.ndim}. If it sums over the axes of one value, say so with signature."
            )
        return terms

    def log_cdf(self, x: V) -> V:
        return as_float(self.logcdf(self._as_value(x), *self.dist_params))  # type: ignore[misc]

    def tail(self, x: V, upper: bool = False) -> V:
        return super().tail(x, upper) if self.logcdf else self._fallback("logcdf").tail(x, upper)

    def sample(self, srng: RandomStream, size: Shape) -> V:
        if not self.random:
            if self.logcdf and not self.dist:
                return self.draw_by_inversion(srng, size)
            return self._fallback("random, logcdf").draw(srng, size)
        shape = [*size, *self.event_shape]
        inputs = [srng.integers(0, 2**63 - 1), *map(as_variable, shape), *self.dist_params]
        static = [n if isinstance(n, int) else None for n in shape]
        op = wrap_py([x.type for x in inputs], TensorType(self.dtype, static))
        return op(_Sampler(self.random, len(size), len(shape), self.dtype))(*inputs)

    def starting_point(self, size: Any = None) -> V:
        if not self.support_point:
            return self.dist.starting_point(size) if self.dist else super().starting_point(size)
        size = self._size(size)
        zeros = pt.zeros([*size, *self.event_shape], self.dtype)
        return self._filled(self.support_point(zeros, size, *self.dist_params), size)

    @staticmethod
    def typical() -> V:
        return as_float(0)


@dataclass(frozen=True)
class _Sampler(Picklable, group="distribution"):
    """Calls a user's `random` with a generator of its own, seeded from the stream."""

    random: Callable[..., Any]
    batch_ndim: int
    ndim: int
    dtype: str

    def __call__(self, seed: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
        shape, params = tuple(map(int, inputs[: self.ndim])), inputs[self.ndim :]
        rng = np.random.default_rng(int(seed))
        draws = np.asarray(self.random(*params, rng=rng, size=shape[: self.batch_ndim]), self.dtype)
        if draws.shape != shape:
            raise ShapeError(
                f"CustomDist: random must return the shape {shape}, but returned {draws.shape}. "
                "Pass its size on to the generator."
            )
        return draws
