"""Compiling graphs to functions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tensorlib.compile.builders import OpFromGraph
from tensorlib.compile.function import Function, function
from tensorlib.compile.io import In, Out
from tensorlib.compile.jax_ops import wrap_jax
from tensorlib.compile.mode import Mode, get_default_mode, get_mode
from tensorlib.compile.ops import as_op, wrap_py
from tensorlib.compile.sharedvalue import SharedVariable, shared

if TYPE_CHECKING:
    from tensorlib.compile.debug import MonitorMode, NanGuardMode

__all__ = [
    "Function",
    "In",
    "Mode",
    "MonitorMode",
    "NanGuardMode",
    "OpFromGraph",
    "Out",
    "SharedVariable",
    "as_op",
    "function",
    "get_default_mode",
    "get_mode",
    "shared",
    "wrap_jax",
    "wrap_py",
]


def __getattr__(name: str) -> Any:
    """The debugging modes load on first use, as they need parts of the compiler."""
    if name in ("MonitorMode", "NanGuardMode"):
        return getattr(import_module(f"{__name__}.debug"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
