"""`CompiledDensity`: a log-density's code, after the rewrites that depend on its data."""

import operator
from collections.abc import Sequence

import numpy as np

from tensorlib.collapse.request import Collapsed
from tensorlib.compile.mode import get_mode
from tensorlib.rewrite.batching.terms import BatchedDensity
from tensorlib.rewrite.request import CompileRequest


class CompiledDensity:
    """Batches like terms and shortens sums over rows, as pays for the present `data`, and links.

    Attributes:
        executable: Takes the point, and then what `arguments` gives.
        notes: Sentences that say how sums over rows have been shortened.
    """

    def __init__(self, request: CompileRequest, data: list[np.ndarray], mode: str) -> None:
        self._batched = BatchedDensity(request, data)
        self._collapsed = Collapsed(self._batched.request, self._batched.arguments(data))
        self.executable = get_mode(mode).link(self._collapsed.request)
        self.notes = self._collapsed.notes
        self._latest: tuple[Sequence[np.ndarray], list[np.ndarray]]
        self._latest = data, self._collapsed.first_arguments

    def arguments(self, data: list[np.ndarray]) -> list[np.ndarray]:
        """The arrays for `data`, computed again only if those have changed.

        It raises `Failure` for bad data, and `UnsuitedDataError` for any that need other code.
        """
        before, arguments = self._latest
        if not all(map(operator.is_, data, before)):
            arguments = self._collapsed.arguments(self._batched.arguments(data))
            self._latest = data, arguments
        return arguments
