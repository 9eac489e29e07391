"""The threads among which compiled code shares a large loop, and the limits on their number.

A *team* is the record through which a calling thread hands out a loop's pieces to workers. Compiled
code starts the workers when it has pieces for them, and they end after a fraction of a millisecond
without any, so a process at rest has none. `thread_runtime.py` writes that code. This module
imports none of the generator, since a cache hit needs it.
"""

import collections
import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterator

from tensorlib import machine, system
from tensorlib.native.symbols import Symbol, address

_VARIABLE = "TENSORLIB_NUM_THREADS"

# CPython's own threads and thread-local storage are the same on every system, and need no GIL.
_api = ctypes.pythonapi
_pointer = ctypes.c_void_p
_allocate = ctypes.PYFUNCTYPE(_pointer, ctypes.c_size_t, ctypes.c_size_t)(("PyMem_RawCalloc", _api))
_get_own_team = ctypes.PYFUNCTYPE(_pointer, _pointer)(("PyThread_tss_get", _api))
_set_own_team = ctypes.PYFUNCTYPE(ctypes.c_int, _pointer, _pointer)(("PyThread_tss_set", _api))
_KEY = ctypes.PYFUNCTYPE(_pointer)(("PyThread_tss_alloc", _api))()
ctypes.PYFUNCTYPE(ctypes.c_int, _pointer)(("PyThread_tss_create", _api))(_KEY)


class Team(ctypes.Structure):
    """What a calling thread and its workers share. It is never freed, as they outlive the call."""

    _fields_ = [
        (name, ctypes.c_int64)
        for name in (
            *("size", "key", "get_own_team", "start_thread", "yield_processor"),  # These are fixed.
            "is_taken",  # By a caller, for one loop.
            "crowded",  # How many more loops go without workers, as several threads are calling.
            "workers",  # How many have been started and have not ended.
            "seats",  # How many of those are running. Each takes its number from this.
            *("job", "procedure", "context", "pieces"),  # The current loop, and its serial number.
            "unclaimed",  # A bit for each piece that no thread has begun.
            "unfinished",  # How many pieces are not done.
        )
    ]


def _new_team(size: int) -> Team:
    team = Team.from_address(_allocate(1, ctypes.sizeof(Team)))
    team.size, team.key = size, _KEY
    team.get_own_team = address(_get_own_team)
    team.start_thread = address(_api["PyThread_start_new_thread"])
    team.yield_processor = address(system.yield_function())
    return team


# The team of every thread that has no `limit`. Its size is decided when code first needs it.
_common_team = _new_team(0)
_spare_teams: dict[int, list[Team]] = collections.defaultdict(list)
_runtime: list[int] = []
_loading = threading.RLock()
_is_forked = False


def _after_fork() -> None:
    """Forget the workers, which the child does not have."""
    global _is_forked, _loading
    _is_forked, _loading = True, threading.RLock()
    _spare_teams.clear()
    for name in "is_taken", "workers", "seats", "unclaimed":
        setattr(_common_team, name, 0)
    if _common_team.size:
        _common_team.size = _default_count()


system.after_fork(_after_fork)


def _default_count() -> int:
    """The threads for a call that has no `limit`: all the processors, unless others want them."""
    if (text := os.environ.get(_VARIABLE, "").strip()) and not (text.isdecimal() and int(text)):
        raise ValueError(
            f"{_VARIABLE} is {text!r}; set it to a whole number of at least 1, or unset it."
        )
    if text:
        return min(int(text), sys.maxsize)
    # A child process is usually one of a pool, which fills the processors already.
    multiprocessing = sys.modules.get("multiprocessing")
    if _is_forked or (multiprocessing and multiprocessing.parent_process()):
        return 1
    # Job schedulers and joblib set this one.
    text = os.environ.get("OMP_NUM_THREADS", "").strip()
    return min(machine.processors(), int(text) if text.isdecimal() and int(text) else sys.maxsize)


def count() -> int:
    """How many threads may compute a call that this thread makes, itself included."""
    own = _get_own_team(_KEY)
    return Team.from_address(own).size if own else _default_count()


@contextlib.contextmanager
def limit(threads: int) -> Iterator[None]:
    """Let up to this many threads compute each call that this thread makes, itself included."""
    try:
        team = _spare_teams[threads].pop()
    except IndexError:
        team = _new_team(threads)
    outer = _get_own_team(_KEY)
    try:
        _set_own_team(_KEY, ctypes.addressof(team))
        yield
    finally:
        _set_own_team(_KEY, outer)
        _spare_teams[threads].append(team)


def load_runtime(load: Callable[[], Callable[[str], int]]) -> None:
    """Make `RUN_PIECES` available. The first time, `load()` must load the runtime's code."""
    with _loading:
        if not _runtime:
            _common_team.size = _default_count()
            address_of = load()
            # A worker may still be running this code while Python shuts down.
            _api.Py_IncRef(ctypes.py_object(address_of))
            _runtime.append(address_of("run_pieces"))


def _address(name: str) -> int:
    return _runtime[0] if name == "run_pieces" else ctypes.addressof(_common_team)


# `run_pieces(procedure, context, pieces, COMMON_TEAM)` has `procedure(context, piece, scratch)`
# called for each piece. Calls that overlap in time differ in `scratch`, which is below `pieces`.
RUN_PIECES, COMMON_TEAM = Symbol(_address, "run_pieces"), Symbol(_address, "common_team")
# As many as `Team.unclaimed` has bits.
MAX_PIECES = 64
