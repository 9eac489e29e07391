"""What the readers of a table's rows, numbers and dates share."""

import sys
from typing import NamedTuple


class TableError(ValueError):
    """The table cannot be used, or can be read in more than one way."""


class Cell(NamedTuple):
    line: int
    column: str
    text: str

    def __str__(self) -> str:
        return f"Line {self.line}, column {self.column!r}: {self.text!r}"


def note(message: str) -> None:
    """Tell the user of something that was skipped or assumed."""
    print(message, file=sys.stderr)
