"""The type of a generator whose methods draw named tensors."""

from tensorlib.graph.types import RandomGeneratorType

__all__ = ["XRandomGeneratorType", "xrandom_generator_type"]


class XRandomGeneratorType(RandomGeneratorType):
    """A generator like any other, but for its methods, which are those of `xtensor.random`."""

    __slots__ = ()

    draws_from = "xtensor.random"

    def __repr__(self) -> str:
        return "XRandomGeneratorType"


xrandom_generator_type = XRandomGeneratorType()
