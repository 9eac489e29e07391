"""The interface that every linker implements."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tensorlib.errors import ParameterError
from tensorlib.link.cost import Cost
from tensorlib.rewrite.request import CompileRequest


class Failure(Exception):
    """Compiled code stopped at a check. The caller runs the user's graph to learn the details."""

    def __init__(self, error: type[Exception]) -> None:
        super().__init__(error)
        self.error = error


class CCallable(NamedTuple):
    """`int64 f(uint64 n, double *x, double *grad, double *logp, void *user_data)` and its data.

    It returns 0, a positive status where the point is merely bad, or a negative one that is fatal.
    """

    address: int
    user_data: int


class Executable(ABC):
    """A compiled `CompileRequest`."""

    def __init__(self, request: CompileRequest) -> None:
        self.request = request

    @abstractmethod
    def __call__(self, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Run on aligned C-ordered arrays of the inputs' types; the results are fresh arrays.

        It changes no argument, and may be called from several threads at once. A data argument that
        is the same object as last time has the same contents.
        """

    def value_and_grad(
        self, point: np.ndarray, data: Sequence[np.ndarray]
    ) -> tuple[float, np.ndarray]:
        """Call a density. `data` that are the same list as last time have the same contents."""
        logp, gradient = self([point, *data])
        return float(logp), gradient

    @property
    @abstractmethod
    def cost(self) -> Cost:
        """The work of one call, in terms of the lengths of its arguments."""

    @property
    def source(self) -> str:
        """The generated code."""
        raise NotImplementedError("This mode generates no code; use NUMBA, C or JAX.")

    def timings(self) -> list[tuple[str, float]]:
        """For a request with `profile`, a label and the seconds so far for each piece of work."""
        raise NotImplementedError("This mode has no profile of its own: use jax.profiler.")

    def jit_fn(self) -> Callable[..., Any]:
        """The bare function from all inputs to a tuple of all outputs."""
        return lambda *arguments: tuple(self([np.asarray(x, order="C") for x in arguments]))

    @contextmanager
    def c_callable(self, data: Sequence[np.ndarray]) -> Iterator[CCallable]:
        """Expose a density as a C function, for one thread. By default it calls into Python."""
        doubles = ctypes.POINTER(ctypes.c_double)

        @ctypes.CFUNCTYPE(
            ctypes.c_int64, ctypes.c_uint64, doubles, doubles, doubles, ctypes.c_void_p
        )
        def call(n: int, x: Any, grad: Any, logp: Any, _: int) -> int:
            logp[0] = -np.inf
            try:
                logp[0], gradient = self([np.ctypeslib.as_array(x, (n,)), *data])
            except BaseException as error:  # Nothing can be raised through C.
                return 1 if isinstance(error, Failure) and error.error is ParameterError else -1
            np.ctypeslib.as_array(grad, (n,))[:] = gradient
            return int(not (np.isfinite(logp[0]) and np.isfinite(gradient).all()))

        yield CCallable(ctypes.cast(call, ctypes.c_void_p).value or 0, 0)
