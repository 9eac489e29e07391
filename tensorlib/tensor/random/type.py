"""PyTensor's path to the type of a generator."""

from tensorlib.graph.types import RandomGeneratorType

__all__ = ["RandomGeneratorType", "random_generator_type"]

random_generator_type = RandomGeneratorType()
