"""`config`: the defaults that graphs and functions are built with."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tensorlib import system

__all__ = ["Config", "config"]

_CHOICES = {"floatX": ("float64", "float32"), "on_unused_input": ("raise", "warn", "ignore")}

# Scripts written for PyTensor set these. They tune machinery that tensorlib does not have.
_WITHOUT_EFFECT = frozenset(
    {
        *("allow_gc", "base_compiledir", "cast_policy", "compiledir", "compute_test_value"),
        *("device", "exception_verbosity", "linker", "on_opt_error", "on_shape_error", "openmp"),
        *("optimizer", "optimizer_excluding", "optimizer_including", "optimizer_verbose"),
        *("profile", "profile_memory", "profile_optimizer", "warn_float64"),
    }
)


class Config:
    """Global defaults, set by assignment, `change_flags` or `TENSORLIB_FLAGS=name=value,...`."""

    floatX: str = "float64"
    mode: Any = "NUMBA"
    on_unused_input: str = "raise"
    cxx: str = os.environ.get("CC", system.C_COMPILER)
    trace_bytes: int = 2**30  # Analysing a trace takes a few times its size.

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _CHOICES and value not in _CHOICES[name]:
            raise ValueError(f"config.{name} cannot be {value!r}; choose from {_CHOICES[name]}.")
        if name == "trace_bytes":
            value = _byte_count(name, value)
        getattr(self, name)
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> None:
        if name not in _WITHOUT_EFFECT and "__" not in name.strip("_"):
            known = ", ".join(Config.__annotations__)
            raise AttributeError(f"config has no setting {name!r}; its settings are {known}.")

    @contextmanager
    def change_flags(self, flags: dict[str, Any] | None = None, **more: Any) -> Iterator[None]:
        """Change settings inside a `with` block or a decorated function."""
        flags = {**(flags or {}), **more}
        before = {name: getattr(self, name) for name in flags}
        try:
            for name, value in flags.items():
                setattr(self, name, value)
            yield
        finally:
            for name, value in before.items():
                setattr(self, name, value)


def _byte_count(name: str, value: Any) -> int:
    """A number, or its text, such as "4e9"."""
    with suppress(TypeError, ValueError, OverflowError):
        if (count := int(float(value))) >= 0:
            return count
    raise ValueError(f"config.{name} cannot be {value!r}; give a number of bytes, such as 4e9.")


def _from_environment() -> Config:
    settings = Config()
    for flag in filter(None, os.environ.get("TENSORLIB_FLAGS", "").split(",")):
        name, _, value = flag.partition("=")
        try:
            setattr(settings, name.strip(), value.strip().strip("'\""))
        except AttributeError as error:
            warnings.warn(f"TENSORLIB_FLAGS: {error}", stacklevel=1)
    return settings


config = _from_environment()
