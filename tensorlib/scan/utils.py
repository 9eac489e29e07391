"""`until`: the way for a step to end its loop."""

import warnings
from typing import Any

from tensorlib.conditional import as_flag

__all__ = ["until"]


class until:
    """Returned last by a step, this ends the loop after the first step where `condition` holds."""

    def __init__(self, condition: Any) -> None:
        if isinstance(condition, bool):
            warnings.warn(
                f"until got Python's {condition}, which is the same at every step. If that came "
                "from == or !=, which compare variables by identity, use tensor.eq or tensor.neq.",
                stacklevel=2,
            )
        self.condition = as_flag(condition, "until")
