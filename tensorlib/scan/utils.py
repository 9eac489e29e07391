"""`until`: the way for a step to end its loop."""

from typing import Any

from tensorlib.conditional import as_flag

__all__ = ["until"]


class until:
    """Returned last by a step, this ends the loop after the first step where `condition` holds."""

    def __init__(self, condition: Any) -> None:
        self.condition = as_flag(condition, "until")
