"""Planning the factorisation of a sparse symmetric matrix: its order, fill and schedules."""

import heapq
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tensorlib.ops.sparse import Schedule

# The runs of one column wait for each other in the adjoint, so those of this many take turns.
_INTERLEAVED = 4


@dataclass(frozen=True)
class Factorisation:
    """The entries that `P = L D L'` needs, in one vector that elimination works on.

    That holds the diagonal, then a right-hand side, then the entries below the diagonal in the
    order of elimination. `columns[k]` is eliminated before `rows[k]`.
    """

    size: int
    rows: np.ndarray
    columns: np.ndarray
    levels: np.ndarray  # Columns of one level do not depend on each other.
    work: int  # The number of updates in both schedules.

    @property
    def length(self) -> int:
        return 2 * self.size + self.rows.size

    @cached_property
    def _keys(self) -> tuple[np.ndarray, np.ndarray]:
        keys = self._key(self.rows, self.columns)
        order = np.argsort(keys)
        return np.r_[keys[order], -1], np.r_[2 * self.size + order, -1]

    def _key(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return np.maximum(i, j) * self.size + np.minimum(i, j)

    def place(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """Where the entries `P[i, j]` are in the vector, or -1 for those outside the pattern."""
        (keys, places), wanted = self._keys, self._key(i, j)
        at = np.searchsorted(keys[:-1], wanted)
        return np.where(i == j, i, np.where(keys[at] == wanted, places[at], -1))

    def forward(self) -> Schedule:
        """Leaves `D` on the diagonal, `L D` below it, and `inv(L) b` as the right-hand side."""
        size, entry = self.size, np.arange(self.rows.size)
        starts, lengths = _runs_of(self.columns)
        first = np.repeat(starts, lengths)
        # Each entry of a column meets those up to itself, and then the right-hand side meets all.
        pivots = np.r_[self.columns, self.columns[starts]]
        numbers = np.r_[np.repeat(np.arange(starts.size), lengths), np.arange(starts.size)]
        places = np.r_[entry - first, lengths]
        order = np.lexsort((numbers, places, numbers // _INTERLEAVED, self.levels[pivots]))
        pivots = pivots[order]
        lefts = np.r_[2 * size + entry, size + self.columns[starts]][order]
        rights, counts = np.r_[first, starts][order], np.r_[entry - first + 1, lengths][order]
        left = np.repeat(lefts - 2 * size, counts)
        right = np.arange(left.size) + np.repeat(rights - np.cumsum(counts) + counts, counts)
        within = self.place(self.rows[np.maximum(left, 0)], self.rows[right])
        targets = np.where(left < 0, size + self.rows[right], within)
        return _schedule(pivots, lefts, 2 * size + rights, counts, targets)

    @cached_property
    def by_rows(self) -> np.ndarray:
        """The entries below the diagonal, row by row, from the row that is eliminated last."""
        turn = np.full(self.size, self.rows.size)  # Those with nothing below them go last.
        turn[self.columns] = np.arange(self.rows.size)
        return np.lexsort((self.rows, -turn[self.rows]))

    def backward(self) -> Schedule:
        """With the factor put `by_rows`, turns a right-hand side `w` into `D inv(L') inv(D) w`."""
        rows, columns = self.rows[self.by_rows], self.columns[self.by_rows]
        starts, counts = _runs_of(rows)
        pivots = rows[starts]
        return _schedule(
            pivots, self.size + pivots, 2 * self.size + starts, counts, self.size + columns
        )


def _runs_of(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The start and the length of each run of equal values."""
    starts = np.flatnonzero(np.diff(values, prepend=-1))
    return starts, np.diff(starts, append=values.size)


def _schedule(
    pivots: np.ndarray, a: np.ndarray, b: np.ndarray, counts: np.ndarray, targets: np.ndarray
) -> Schedule:
    stops = np.cumsum(counts)
    return Schedule(np.stack([pivots, a, b, stops - counts, stops], -1), targets.astype("int32"))


def factorise(size: int, i: np.ndarray, j: np.ndarray, limit: float) -> Factorisation | None:
    """Order a matrix with the entries `(i, j)` by minimum degree, which keeps its factor sparse.

    It gives up, with `None`, as soon as factorising would take more than `limit` updates.
    """
    keys = np.unique(i[i != j].astype("int64") * size + j[i != j])
    if keys.size > limit:
        return None
    neighbours: list[set[int]] = [set() for _ in range(size)]
    for a, b in zip(*(part.tolist() for part in divmod(keys, size)), strict=True):
        neighbours[a].add(b)
        neighbours[b].add(a)
    # A column's level is the length of the longest chain of columns that it has to wait for. Taking
    # the lowest first eliminates a series from both ends, which a processor overlaps.
    queue = sorted((len(others), 0, at) for at, others in enumerate(neighbours) if others)
    levels, cliques, work = [0] * size, dict[int, list[int]](), 0
    while queue:
        degree, level, pivot = heapq.heappop(queue)
        clique = neighbours[pivot]
        if (degree, level) != (len(clique), levels[pivot]) or not degree:
            continue  # It has been queued again since, or eliminated.
        if (work := work + _updates_for(degree)) > limit:
            return None
        neighbours[pivot], cliques[pivot] = set(), sorted(clique)
        for other in clique:
            neighbours[other] |= clique
            neighbours[other] -= {pivot, other}
            levels[other] = max(levels[other], level + 1)
            heapq.heappush(queue, (len(neighbours[other]), levels[other], other))
    # Columns of one level are independent, and those of one length make branches predictable.
    order = sorted(cliques, key=lambda at: (levels[at], len(cliques[at])))
    rows = np.array([row for at in order for row in cliques[at]], "int64")
    columns = np.repeat(np.array(order, "int64"), [len(cliques[at]) for at in order])
    return Factorisation(size, rows, columns, np.array(levels), work)


def _updates_for(degree: int) -> int:
    """What a column with this many entries costs: the factor's updates and the two solves'."""
    return degree * (degree + 5) // 2
