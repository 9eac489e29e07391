"""The observed and the missing elements of a variable, each as a distribution of a vector."""

from typing import Any

import numpy as np

from tensorlib import tensor as pt
from tensorlib.distributions.base import Distribution, Shape
from tensorlib.distributions.constraints import Each, Range
from tensorlib.distributions.numerics import as_float
from tensorlib.graph.basic import Variable as V
from tensorlib.ops.indexing import Scatter
from tensorlib.ops.shape import broadcast, dims, full
from tensorlib.random import RandomStream
from tensorlib.random.stream import drawn_once


class Part(Distribution):
    """The elements that `mask` marks, of a variable of its shape that is drawn from `whole`.

    An event of several elements has one density, which goes to the part that is given the values of
    the `other` part. The part without those has a density of one.
    """

    def __init__(self, whole: Distribution, mask: np.ndarray, other: V | None = None) -> None:
        super().__init__()
        self.whole, self.mask, self.other = self.include(whole, "the likelihood"), mask, other
        support = whole.support.element if isinstance(whole.support, Each) else whole.support
        if not isinstance(support, Range) or (whole.has_atoms and not support.integer):
            raise NotImplementedError(
                f"the missing values of a {whole.family} cannot be imputed. Leave those rows out."
            )
        ends = support.lower, support.upper
        lower, upper = (self._picked(x) if isinstance(x, V) else x for x in ends)
        self.support = Range(lower, upper, support.ends, support.integer)
        self.batch_shape = (int(mask.sum()),)
        if whole.event_ndim and other is not None:
            self.support, self.batch_shape = Each(self.support), ()

    def __repr__(self) -> str:
        return repr(self.whole)

    @property
    def event_shape(self) -> Shape:
        return (int(self.mask.sum()),) if self.event_ndim else ()

    @property
    def integer_bounds(self) -> Any:
        return super().integer_bounds if self.whole.integer_bounds else None

    def _picked(self, x: V) -> V:
        return broadcast(x, self.mask.shape).ravel()[np.flatnonzero(self.mask)]

    def density(self, x: V) -> V:
        is_alone = self.other is None or not self.whole.event_ndim
        other = pt.zeros((), x.dtype) if is_alone else as_float(self.other)
        values = joined(self.mask, x, other)
        terms = self.whole.per_element(self.whole.density(values), values)
        if not self.whole.event_ndim:
            return self._picked(terms)
        # Zeros that are measured by the terms still show which variables a draw needs.
        return full(dims(terms.ravel()), 0, x.dtype).sum() if self.other is None else terms.sum()

    def sample(self, srng: RandomStream, size: Shape) -> V:
        # The two parts of an event depend on each other, so they come from one draw.
        whole = drawn_once(srng, self.whole, lambda: self.whole.draw(srng, self._whole_size))
        return self._picked(whole)

    def typical(self) -> V:
        return self._picked(self.whole.starting_point(self._whole_size))

    @property
    def _whole_size(self) -> tuple[int, ...]:
        return self.mask.shape[: self.mask.ndim - self.whole.event_ndim]


def joined(mask: np.ndarray, marked: V, others: V) -> V:
    """An array of the shape of `mask`, from the elements that it marks and from the others."""
    flat = pt.zeros(mask.size, marked.dtype)
    for places, values in (mask, marked), (~mask, others.astype(marked.dtype)):
        flat = Scatter(False)(flat, values, np.flatnonzero(places))
    return flat.reshape(mask.shape)
