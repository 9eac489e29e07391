"""Loop fusion and array contraction.

Statements over the same axis share a loop where their dependences allow it. A temporary that is
used only within one iteration of a shared loop then needs no storage along that axis.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensorlib.native.statements import Assign, Buffer, Statement, accesses

# The most statements in one loop. Allocating registers takes more than linear time in the length
# of a loop's body, while a cut only costs storing the values that cross it.
_MAX_MEMBERS = 80


@dataclass(eq=False, repr=False)
class Loop:
    """A fused loop. It runs the axis at `depth` of each of its `members`."""

    depth: int
    members: list[Statement]
    body: list[Loop | Statement]

    @property
    def axis(self) -> Any:
        return self.members[0].axes[self.depth]


def _signature(statement: Statement, depth: int) -> Any:
    """The length and kind of a statement's loop at `depth`. Only loops alike in both can fuse."""
    if depth >= len(statement.axes):
        return None
    axis = statement.axes[depth]
    return axis.extent, axis.kind, axis.stops_at and statement.axes.index(axis.stops_at)


def _can_share(writer: Statement, reader: Statement, depth: int) -> bool:
    """Whether two loops can fuse: each iteration reads only what that same iteration wrote."""
    signature = _signature(writer, depth)
    if signature != _signature(reader, depth):
        return False
    if signature is None:
        return True
    assert isinstance(writer, Assign)
    written = writer.target.dimension_of(writer.axes[depth])
    return written is not None and all(
        access is not None and access.dimension_of(reader.axes[depth]) == written
        for access in reader.needs[writer]
    )


def schedule(statements: Sequence[Statement], depth: int = 0) -> list[Loop | Statement]:
    """Fuse `statements`, given in a valid order, into as few loops as their dependences allow.

    Each gets a stage, such that a dependence which prevents fusion leads to a later stage. The
    statements of one stage with loops of the same length and kind share a loop, and the same is
    done inside it.
    """
    if all(len(statement.axes) <= depth for statement in statements):
        return list(statements)
    stages = _stages(statements, depth)
    groups: dict[Any, list[Statement]] = defaultdict(list)
    for statement in statements:
        groups[stages[statement], _signature(statement, depth)].append(statement)
    items: list[Loop | Statement] = []
    for (_, signature), members in sorted(groups.items(), key=lambda group: group[0][0]):
        if signature is None:
            items += members
            continue
        for first in range(0, len(members), _MAX_MEMBERS):
            loop = Loop(depth, members[first : first + _MAX_MEMBERS], [])
            for member in loop.members:
                member.loops.append(loop)
            loop.body = schedule(loop.members, depth + 1)
            items.append(loop)
    return items


def _stages(statements: Sequence[Statement], depth: int) -> dict[Statement, int]:
    """Assign each statement a stage, choosing among valid ones so that few values are stored."""
    before: dict[Statement, list[tuple[Statement, int]]] = {s: [] for s in statements}
    after: dict[Statement, list[tuple[Statement, int]]] = {s: [] for s in statements}
    for reader in statements:
        for writer in reader.needs:
            if writer in before:
                gap = 0 if _can_share(writer, reader, depth) else 1
                before[reader].append((writer, gap))
                after[writer].append((reader, gap))

    # First as late as possible, so that nothing is stored just to wait for its reader.
    stage: dict[Statement, int] = {}
    for statement in reversed(statements):
        stage[statement] = min((stage[s] - gap for s, gap in after[statement]), default=0)
    # Then whatever can consume a value in the loop that makes it moves up to there, taking along
    # anything else that it needs.
    earliest: dict[Statement, float] = {}
    for statement in statements:
        earliest[statement] = max(
            (earliest[s] + gap for s, gap in before[statement]), default=-math.inf
        )
        shared = [stage[s] for s, gap in before[statement] if not gap and _signature(s, depth)]
        if shared:
            earliest[statement] = stage[statement] = int(max(earliest[statement], *shared))
    for statement in reversed(statements):
        stage[statement] = min([stage[statement], *(stage[s] - gap for s, gap in after[statement])])
    # That is undone where the operands are stored for later anyway, and the result would be too.
    for statement in reversed(statements):
        latest = min((stage[s] - gap for s, gap in after[statement]), default=stage[statement])
        feeds = any(gap == 0 and stage[s] == latest for s, gap in after[statement])
        sources = [s for s, _ in before[statement] if stage[s] == stage[statement]]
        if feeds and all(any(stage[r] > stage[s] for r, _ in after[s]) for s in sources):
            stage[statement] = latest
    return stage


def contracted_dimensions(buffer: Buffer, max_tile: int) -> dict[int, Loop]:
    """Array contraction: the dimensions of `buffer` that need no storage, each with its loop.

    Those are the ones along which every user touches only the current element of a shared loop.
    Within a SIMD loop the other dimensions go on the stack, so they may span `max_tile` at most.
    """
    result: dict[int, Loop] = {}
    users = buffer.writers + buffer.readers
    if buffer.is_pinned:
        return result
    for loop in users[0].loops:
        if any(user.loops[loop.depth : loop.depth + 1] != [loop] for user in users):
            break
        dimensions = {
            access.dimension_of(user.axes[loop.depth])
            for user in users
            if isinstance(user, Assign)
            for part in (user.target, user.value)
            for access, _ in accesses(part)
            if access.buffer is buffer
        }
        dimension = dimensions.pop()
        if dimensions or dimension is None:
            break
        rest = [n for at, n in enumerate(buffer.shape) if at != dimension and at not in result]
        span = math.prod(n if isinstance(n, int) else math.inf for n in rest)
        if loop.axis.kind == "simd" and not span <= max_tile:
            break
        result[dimension] = loop
    return result
