"""Where a function's time goes."""

import sys
from typing import TextIO

from tensorlib.link.base import Executable

__all__ = ["Profile"]


class Profile:
    """`fn.profile`, for a function compiled with `profile=True`."""

    def __init__(self, executable: Executable) -> None:
        self._executable = executable

    def rows(self) -> list[tuple[str, float]]:
        """What ran and its seconds over all calls so far, slowest first.

        A row is a fused loop in Numba and C modes, and an operation in FAST_COMPILE.
        """
        return sorted(self._executable.timings(), key=lambda row: -row[1])

    def summary(self, file: TextIO | None = None, n_rows: int = 20) -> None:
        """Print the slowest rows, each with its share of the time and the lines that built it."""
        rows = self.rows()
        total = sum(seconds for _, seconds in rows) or 1
        for label, seconds in rows[:n_rows]:
            print(
                f"{seconds / total:6.1%} {1e3 * seconds:10.3f} ms  {label}", file=file or sys.stdout
            )
