"""Dependence analysis: which statements must run before which, and through which accesses."""

from collections.abc import Sequence

from tensorlib.native.statements import Access, Assign, Buffer, Routine, Statement


def record_dependences(statements: Sequence[Statement]) -> None:
    """Fill in each statement's `needs` and `uses`, and each buffer's `writers` and `readers`.

    A buffer is written again only when nothing else reads its old contents, so no statement has to
    wait for a reader.
    """
    for statement in statements:
        if isinstance(statement, Assign):
            statement.needs = {check: [None] for check in statement.checks}
            needed = _needed_by(statement)
        else:
            assert isinstance(statement, Routine)
            needed = [(buffer, None) for buffer in statement.inputs]
        for buffer, access in needed:
            for writer in buffer.writers:
                statement.needs.setdefault(writer, []).append(access)
        written = statement.writes
        statement.uses = list(dict.fromkeys([*(buffer for buffer, _ in needed), *written]))
        for buffer in statement.uses:
            (buffer.writers if buffer in written else buffer.readers).append(statement)


def _needed_by(statement: Assign) -> list[tuple[Buffer, Access | None]]:
    """Each buffer that an assignment needs, with the access, or `None` if it must be complete."""
    target = statement.target
    needed = [(x.buffer, None if is_index else x) for x, is_index in statement.reads()]
    extents = (*target.buffer.shape, *(axis.extent for axis in statement.axes))
    needed += [(extent, None) for extent in extents if isinstance(extent, Buffer)]
    if not statement.is_disjoint:
        needed.append((target.buffer, target))
    return needed
