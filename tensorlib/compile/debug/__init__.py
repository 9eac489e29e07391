"""Modes that run a graph in NumPy, one operation at a time, and look at each result."""

from tensorlib.compile.debug.monitormode import MonitorMode
from tensorlib.compile.debug.nanguardmode import NanGuardMode

__all__ = ["MonitorMode", "NanGuardMode"]
