"""Generator variables whose methods draw named tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlib.graph.basic import Variable
from tensorlib.random import generators, stream
from tensorlib.xtensor.random import basic
from tensorlib.xtensor.random.type import xrandom_generator_type

__all__ = ["rng", "shared_rng"]


def rng(name: str | None = None) -> Variable:
    """`random.rng`, with the distributions of `xtensor.random` as its methods."""
    return xrandom_generator_type(name)


def shared_rng(
    value: np.random.Generator | None = None,
    *,
    seed: Any = None,
    name: str | None = None,
    borrow: bool = False,
) -> Variable:
    """`random.shared_rng`, with the distributions of `xtensor.random` as its methods."""
    generator = generators.shared_rng(value, seed=seed, name=name)
    generator.type = xrandom_generator_type
    return generator


def generator_method(generator: Variable, name: str) -> Callable[..., Any]:
    return stream.generator_method(generator, name, stream.distributions_in(basic))
