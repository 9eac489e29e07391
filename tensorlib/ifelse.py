"""Another home of `conditional.ifelse`. This module is callable, and is then that function."""

from tensorlib.conditional import ifelse

__all__ = ["ifelse"]
