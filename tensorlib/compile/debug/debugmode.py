"""PyTensor's `DebugMode`, which checks ops and rewrites. Here it is the reference linker."""

from typing import Any

from tensorlib.compile.mode import Mode


def DebugMode(*options: Any, **checks: Any) -> Mode:
    """The mode "FAST_COMPILE". The arguments have no effect."""
    return Mode("FAST_COMPILE")
