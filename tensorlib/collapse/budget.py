"""`Budget`: a bound on the work of a search, in proportion to the graph that it searches.

The searches take a value apart once for each path to it. In an unrolled recurrence, such as
`x = x - rate * x`, the paths far outnumber the nodes.
"""

import contextlib
import math
from collections.abc import Iterator

from tensorlib.graph.basic import Variable
from tensorlib.graph.traversal import ancestors

# Usual likelihoods take about 5 steps for each variable, and 30 nested choices about 25.
STEPS_PER_VARIABLE = 50


class _SpentError(Exception):
    """A search has taken all its steps."""


class Budget:
    """Counts the steps of a search. There is no limit outside `search`."""

    def __init__(self) -> None:
        self._left = math.inf

    @contextlib.contextmanager
    def search(self, root: Variable) -> Iterator[None]:
        """A block that is abandoned, without an error, if it takes too many steps for `root`."""
        self._left = STEPS_PER_VARIABLE * sum(1 for _ in ancestors([root]))
        try:
            with contextlib.suppress(_SpentError):
                yield
        finally:
            self._left = math.inf

    def step(self) -> None:
        """Count a visit to one value."""
        self._left -= 1
        if self._left < 0:
            raise _SpentError
