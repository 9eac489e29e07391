"""Compiling through JAX's persistent cache, which by default lies in tensorlib's cache folder.

JAX has one cache for the whole process. It is therefore pointed at that folder only while tensorlib
compiles, and not at all if the user has given it a folder or has turned it off.
"""

import itertools
import threading
from collections.abc import Mapping
from typing import Any

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from tensorlib import cache

# Reading an entry takes some milliseconds, so code that compiles sooner than this is not kept.
_MIN_SECONDS = 0.05
# Listing a full cache takes as long as a small compilation, so only one in so many does it.
_EVICTION_INTERVAL = 64


class _OurSettings:
    """A context that changes JAX's cache settings for as long as any thread is inside it."""

    def __init__(self) -> None:
        self._lock, self._inside, self._uses = threading.Lock(), 0, itertools.count()
        # For each setting that is changed, the user's value and ours.
        self._changed: dict[str, tuple[Any, Any]] = {}

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._apply()
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if self._changed and not self._inside:
                self._restore()

    def _apply(self) -> None:
        theirs = jax.config.values
        is_unset = (
            theirs["jax_enable_compilation_cache"] and not theirs["jax_compilation_cache_dir"]
        )
        if not (is_unset and (folder := cache.jax_directory())):
            return
        if next(self._uses) % _EVICTION_INTERVAL == 0:
            cache.evict(folder.parent)
        for name, value in {
            "jax_compilation_cache_dir": str(folder),
            "jax_persistent_cache_min_compile_time_secs": _MIN_SECONDS,
        }.items():
            self._changed[name] = theirs[name], value
            jax.config.update(name, value)
        reset_cache()

    def _restore(self) -> None:
        for name, (theirs, ours) in self._changed.items():
            if jax.config.values[name] == ours:  # Or else the user has set it meanwhile.
                jax.config.update(name, theirs)
        self._changed = {}
        reset_cache()


_our_settings = _OurSettings()


def compile_cached(lowered: Any, options: Mapping[str, Any] | None = None) -> Any:
    """Compile a lowered function with XLA's `options`, or load it from the disk."""
    with _our_settings:
        return lowered.compile(options)
