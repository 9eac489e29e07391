"""The passes that take a `Program` to statements which are ready for loop fusion."""

from typing import NamedTuple

from tensorlib.graph.basic import Constant
from tensorlib.native.dependences import record_dependences
from tensorlib.native.layout import choose_layouts
from tensorlib.native.statements import Buffer, Statement
from tensorlib.native.translate import Translation
from tensorlib.native.triangles import shorten_loops
from tensorlib.native.verify import is_verifying, verify_statements
from tensorlib.rewrite.program import Program


class LoweredProgram(NamedTuple):
    """A program as statements in a valid order, and the buffers at its boundary."""

    program: Program
    statements: list[Statement]
    inputs: list[Buffer]
    outputs: list[Buffer]
    constants: dict[Buffer, Constant]


def lower(program: Program, prepares: bool, inexact: bool = False) -> LoweredProgram:
    """Translate `program`, choose loop orders and layouts, and find the dependences.

    With `prepares`, the work on data alone is marked, so that it can be kept between calls.
    `inexact` is that of the request.
    """
    translation = Translation(program, prepares)
    statements, outputs = choose_layouts(translation.statements, translation.outputs)
    statements = shorten_loops(statements, outputs, inexact)
    record_dependences(statements)
    if is_verifying():
        verify_statements(statements, [*translation.inputs, *translation.constants], outputs)
    return LoweredProgram(program, statements, translation.inputs, outputs, translation.constants)
