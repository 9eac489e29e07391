"""The exceptions that tensorlib raises."""

__all__ = [
    "BackendUnavailableError",
    "DisconnectedInputError",
    "GradientError",
    "MissingInputError",
    "NotScalarConstantError",
    "NullTypeGradError",
    "ParameterError",
    "ShapeError",
    "UnusedInputError",
]


class ShapeError(ValueError):
    """Lengths or ranks that an operation cannot combine."""


class ParameterError(ValueError):
    """A distribution's parameter is invalid. Inside a sampler this means a density of zero."""


class MissingInputError(ValueError):
    """An output needs a variable that is not among the function's inputs."""


class UnusedInputError(ValueError):
    """A function's input affects none of its outputs."""


class DisconnectedInputError(ValueError):
    """A gradient was requested for a variable on which the cost does not depend."""


class NullTypeGradError(TypeError):
    """A gradient was requested through an operation that has none."""


class GradientError(AssertionError):
    """`verify_grad` found a gradient that differs from finite differences."""


class NotScalarConstantError(ValueError):
    """A variable's value is not known while the graph is being built."""


class BackendUnavailableError(RuntimeError):
    """A mode needs a package or a compiler that is not installed."""


class UnsuitedDataError(Exception):
    """New data do not suit rewrites that were chosen for the old ones, so code is compiled again.

    It never reaches a user: whether the data themselves are at fault is still to be found out.
    """


# What evaluating a graph raises for values that fail its checks or do not fit its shapes.
CHECK_ERRORS = (AssertionError, IndexError, ValueError)
