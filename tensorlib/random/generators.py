"""Variables that stand for a `numpy.random.Generator`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlib.graph.basic import SharedVariable, Variable
from tensorlib.graph.types import RandomGeneratorType


class SharedGenerator(SharedVariable):
    """A shared generator, which `set_value` can also restart from a seed."""

    # The `RandomStream` that it belongs to, if any.
    stream: Any = None

    def set_value(self, new_value: Any = None, borrow: bool = False, *, seed: Any = None) -> None:
        """Store the state of a `numpy.random.Generator`, or the one that `seed` gives."""
        if new_value is not None and seed is not None:
            raise ValueError(f"Give either a generator or a seed, not {new_value} and {seed}.")
        super().set_value(np.random.default_rng(seed) if new_value is None else new_value)


def shared_rng(
    value: np.random.Generator | None = None,
    *,
    seed: Any = None,
    name: str | None = None,
    borrow: bool = False,
) -> SharedGenerator:
    """A shared generator with a copy of the state of `value`, or the state that `seed` gives.

    It advances only through `updates`. The state is copied even with `borrow`.
    """
    generator = SharedGenerator(RandomGeneratorType(), None, name)
    generator.set_value(value, seed=seed)
    return generator


def draw_apart(generator: Variable, draw: Callable[[Variable], Any]) -> Any:
    """The outputs of `draw(generator)`, for a batched copy of a draw.

    The default update of a stream's generator belongs to the draw that it was made for, so the copy
    gets another generator of that stream.
    """
    if not (isinstance(generator, SharedGenerator) and generator.stream):
        return draw(generator)
    sibling = generator.stream._adopt()
    outputs = draw(sibling)
    sibling.default_update = outputs[0]
    return outputs


def rng(name: str | None = None) -> Variable:
    """An input variable, for which a function's caller passes a `numpy.random.Generator`."""
    return RandomGeneratorType()(name)
