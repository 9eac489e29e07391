"""The `DrawBuilder`s of variables that were declared with one of tensorlib's distributions."""

from collections.abc import Sequence
from typing import Any

from tensorlib.distributions.base import Distribution
from tensorlib.graph.basic import Variable
from tensorlib.ops.shape import Length, lengths
from tensorlib.pickling import Picklable


class PriorDraw(Picklable, group="model"):
    """Draws a parameter, whose batch shape `size` is fixed."""

    def __init__(self, dist: Distribution, size: Sequence[int]) -> None:
        self.dist, self.size = dist, size

    def __call__(self, srng: Any, named: Sequence[Variable | None]) -> Variable:
        return self.dist.draw(srng, self.size)


class ObservationDraw(Picklable, group="model"):
    """Draws an observed variable.

    Its `data` may be stale, so they give only the lengths that nothing else does.
    """

    def __init__(self, dist: Distribution, data: Variable) -> None:
        self.dist, self.data = dist, data

    def __call__(self, srng: Any, named: Sequence[Variable | None]) -> Variable:
        dist, data = self.dist, self.data
        count = data.ndim - dist.event_ndim
        own: list[Length] = [*[1] * (count - len(dist.batch_shape)), *dist.batch_shape]
        size = [
            ours if ours != 1 else theirs if current is None else current
            for ours, theirs, current in zip(own, lengths(data), named, strict=False)
        ]
        return dist.draw(srng, size)
