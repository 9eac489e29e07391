"""Caching, loading and calling native code, as C and Numba modes both do.

The generator and the printers take longer to import than a cached function takes to load, so they
are imported only on a miss.
"""

import contextlib
import ctypes
import hashlib
import operator
import pickle
import struct
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorlib import cache, system
from tensorlib.errors import BackendUnavailableError
from tensorlib.graph.basic import Constant
from tensorlib.graph.subgraph import fingerprint
from tensorlib.link.base import CCallable, Executable, Failure
from tensorlib.link.cost import Cost, cost_of
from tensorlib.native import threads
from tensorlib.native.callbacks import CallbackFailed, data_address, take_error, view
from tensorlib.native.interface import Interface
from tensorlib.native.target import current_target
from tensorlib.rewrite.request import CompileRequest
from tensorlib.settings import config

if TYPE_CHECKING:
    from tensorlib.native.ir import Procedure

_free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", system.c_library()))
_WORD = struct.Struct("q")
_RUN = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)

# A smaller result is copied out of the arena while it is still in the second-level cache. From this
# size on, it is cheaper to give its memory away and allocate again in the next call.
_LARGE_RESULT_BYTES = 2**18
_thread_runtimes: dict[str, bytes] = {}


def _free_slots(words: np.ndarray, slots: list[int]) -> None:
    for slot in slots:
        _free(int(words[slot]))


class Caller:
    """The working memory for calling compiled code from one thread: a frame and its arena."""

    def __init__(self, template: np.ndarray, interface: Interface, n_data: int) -> None:
        self.words: Any = template.copy()  # Before Python 3.12, no type says that it is a buffer.
        self.address = self.words.ctypes.data
        weakref.finalize(self, _free_slots, self.words, interface.frame.slots).atexit = False
        self._interface, self._first_data = interface, len(interface.input_ranks) - n_data
        self._arguments = struct.Struct(f"{sum(1 + rank for rank in interface.input_ranks)}q")
        ranks = interface.input_ranks[: self._first_data]
        self._varying = struct.Struct(f"{sum(1 + rank for rank in ranks)}q")
        self._results = struct.Struct(f"{sum(1 + rank for _, rank in interface.outputs)}q")
        self._data: Sequence[Any] = [None] * n_data
        self._data_list: Sequence[np.ndarray] | None = None
        self._described: tuple[int, ...] = ()
        self._views: list[np.ndarray] = []

    def pass_in(self, arguments: Sequence[np.ndarray]) -> None:
        """Describe the arguments in the frame. New data mark the work on data as stale."""
        first, layout = self._first_data, self._arguments
        if all(map(operator.is_, self._data, data := arguments[first:])):
            arguments, layout = arguments[:first], self._varying
        else:
            self._data, self._data_list, self.words[0] = data, None, 0
        words: list[int] = []
        for array in arguments:
            words += data_address(array), *array.shape
        layout.pack_into(self.words, 8, *words)

    def pass_in_point(self, point: np.ndarray, data: Sequence[np.ndarray]) -> None:
        """`pass_in` for a density. With the same list of data, only an address has to change."""
        if data is self._data_list:
            _WORD.pack_into(self.words, 8, data_address(point))
        else:
            self.pass_in([point, *data])
            self._data_list = data

    def views(self) -> list[np.ndarray]:
        """The outputs of the last call, where they lie in the arena."""
        described = self._results.unpack_from(self.words, 8 + self._arguments.size)
        if described != self._described:
            words = iter(described)
            self._views = [
                view(next(words), dtype, [next(words) for _ in range(rank)])
                for dtype, rank in self._interface.outputs
            ]
            self._described = described
        return self._views

    def results(self) -> list[np.ndarray]:
        """The outputs of the last call, as arrays that the user owns."""
        return [
            array.copy() if array.nbytes < _LARGE_RESULT_BYTES else self._hand_over(position, array)
            for position, array in enumerate(self.views())
        ]

    def _hand_over(self, position: int, array: np.ndarray) -> np.ndarray:
        """Give a large result the memory it was computed in, taking that from the arena."""
        slot = self._interface.own_slots.get(position)
        if slot is None:
            return array.copy()
        weakref.finalize(array.base, _free, int(self.words[slot])).atexit = False
        self.words[slot : slot + 2], self._described, self._views = 0, (), []
        return array


class NativeExecutable(Executable):
    """A request as machine code. Subclasses supply a printer, a compiler and a loader."""

    @abstractmethod
    def toolchain(self) -> str:
        """Identify, for the cache key, the compiler and the options that make the code."""

    @abstractmethod
    def print(self, procedures: Sequence["Procedure"]) -> str: ...

    @abstractmethod
    def compile(self, source: str) -> bytes: ...

    @abstractmethod
    def load(self, code: bytes) -> Callable[[str], int]:
        """Load code, and return a function from exported names to their addresses.

        The code stays loaded for as long as that function lives.
        """

    def __init__(self, request: CompileRequest) -> None:
        super().__init__(request)
        self.target = current_target()
        digest, self._constants = fingerprint(request.graph)
        key = digest and not request.profile and self._cache_key(digest)
        if not (key and self._load_from_cache(key)):
            self.interface, self._cost, source = self._generate()
            code = self.compile(source)
            if threads.RUN_PIECES in self.interface.frame.symbols:
                self.interface.thread_runtime = self._compile_thread_runtime()
            self.address_of = self.load(code)
            if key and not self.interface.embedded:
                cache.store(key, pickle.dumps((self.interface, self._cost, code)))
        if self.interface.thread_runtime:
            threads.load_runtime(lambda: self.load(self.interface.thread_runtime))
        self._run = _RUN(self.address_of("run"))
        self.template = _blank_frame(self.interface, self._constants)
        self._idle: list[Caller] = []

    def _load_from_cache(self, key: str) -> bool:
        """Load the cached code and its interface. An entry that does not load counts as missing."""
        if (entry := cache.load(key)) is None:
            return False
        self.interface, self._cost, code = pickle.loads(entry)
        try:
            self.address_of = self.load(code)
        except BackendUnavailableError:
            return False
        return True

    def _compile_thread_runtime(self) -> bytes:
        """The code that shares loops among threads. It is the same for every request."""
        from tensorlib.native.thread_runtime import runtime_procedures

        if (toolchain := self.toolchain()) not in _thread_runtimes:
            _thread_runtimes[toolchain] = self.compile(self.print(runtime_procedures()))
        return _thread_runtimes[toolchain]

    def _cache_key(self, digest: str) -> str:
        """A hash of the graph's `digest` and of all else that the machine code depends on."""
        request, target = self.request, (self.target.machine, sorted(self.target.features))
        parts = digest, request.options, config.floatX, target, self.toolchain()
        return hashlib.sha256(repr((parts, cache.library_digest())).encode()).hexdigest()

    def _generate(self) -> tuple[Interface, Cost, str]:
        """Run the code generator, and give the interface, the cost and the source text."""
        from tensorlib.native.module import Module

        module = Module(self.request, self._constants, self.target)
        # Only a sampler asks for the cost, and other functions would compile slower for it.
        cost = cost_of(module.program) if self.request.c_entry else []
        return module.interface, cost, self.print(module.procedures)

    @cached_property
    def source(self) -> str:
        return self._generate()[2]

    @property
    def cost(self) -> Cost:
        return self._cost

    def _new_caller(self) -> Caller:
        return Caller(self.template, self.interface, self.request.n_data)

    def __call__(self, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        try:
            caller = self._idle.pop()
        except IndexError:
            caller = self._new_caller()
        try:
            caller.pass_in(arguments)
            if status := self._run(caller.address):
                raise self._error(status, arguments)
            return caller.results()
        finally:
            self._idle.append(caller)

    def value_and_grad(
        self, point: np.ndarray, data: Sequence[np.ndarray]
    ) -> tuple[float, np.ndarray]:
        try:
            caller = self._idle.pop()
        except IndexError:
            caller = self._new_caller()
        try:
            caller.pass_in_point(point, data)
            if status := self._run(caller.address):
                raise self._error(status, [point, *data])
            logp, gradient = caller.views()
            return logp.item(), gradient.copy()
        finally:
            self._idle.append(caller)

    def _error(self, status: int, arguments: Sequence[np.ndarray]) -> BaseException:
        """The exception for a call that ended with `status`."""
        error = self.interface.frame.errors[status - 1]
        if error is MemoryError:
            shapes = [x.shape for x in arguments]
            return MemoryError(
                f"An array computed from arguments of shapes {shapes} does not fit in memory."
            )
        return (error is CallbackFailed and take_error()) or Failure(error)

    @contextlib.contextmanager
    def c_callable(self, data: Sequence[np.ndarray]) -> Iterator[CCallable]:
        caller = self._new_caller()
        caller.pass_in([np.empty(0), *data])
        yield CCallable(self.address_of("density"), caller.address)

    def timings(self) -> list[tuple[str, float]]:
        return [
            (label, 1e-9 * sum(int(caller.words[word]) for caller in self._idle))
            for word, label in (self.interface.frame.timers or {}).items()
        ]

    def jit_fn(self) -> Callable[..., Any]:
        from tensorlib.link.numba_interop import dispatcher  # Numba is slow to import.

        return dispatcher(self)


def _blank_frame(interface: Interface, constants: Sequence[Constant]) -> np.ndarray:
    """A frame with the addresses of outside functions and constants, for each caller to copy."""
    words = np.zeros(interface.frame.size, "int64")
    for symbol, position in interface.frame.symbols.items():
        words[position] = symbol.resolve(symbol.name)
    for number, position in interface.constants.items():
        words[position] = constants[number].data.ctypes.data
    for position, array in interface.embedded.items():
        words[position] = array.ctypes.data
    return words
