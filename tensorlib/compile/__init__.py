"""Compiling graphs to functions."""

from tensorlib.compile.builders import OpFromGraph
from tensorlib.compile.function import Function, function
from tensorlib.compile.io import In, Out
from tensorlib.compile.mode import Mode, get_default_mode, get_mode
from tensorlib.compile.ops import as_op, wrap_py
from tensorlib.compile.sharedvalue import SharedVariable, shared

__all__ = [
    "Function",
    "In",
    "Mode",
    "OpFromGraph",
    "Out",
    "SharedVariable",
    "as_op",
    "function",
    "get_default_mode",
    "get_mode",
    "shared",
    "wrap_py",
]
