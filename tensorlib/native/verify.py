"""Verifiers for the statements and for the IR, which `TENSORLIB_VERIFY_IR=1` switches on.

The tests set it. C converts between types in silence and neither compiler sees a wrong index, so a
fault in a pass would otherwise show only as a wrong number, if at all.
"""

import os
from collections.abc import Iterable, Sequence

from tensorlib.native.ir import BOOL, DOUBLE, INDEX, POINTER, Block, Procedure, Type, Value
from tensorlib.native.statements import Access, Assign, Axis, Buffer, Routine, Statement

_COMPARISONS = ("lt", "le", "eq", "ne")
_ON_NUMBERS = ("add", "sub", "mul", "div")
_ON_INTEGERS = ("rem", "and", "or", "xor", "shl", "shr")
_ON_FLOATS = ("neg", "abs", "sqrt", "floor", "ceil", "trunc", "rint")


class VerificationError(AssertionError):
    """The compiler has produced something that breaks its own rules."""


def is_verifying() -> bool:
    """Whether the environment asks for the verifiers."""
    return os.environ.get("TENSORLIB_VERIFY_IR") == "1"


def verify_statements(
    statements: Sequence[Statement], given: Iterable[Buffer], outputs: Iterable[Buffer]
) -> None:
    """Check statements after the layout pass. The `given` buffers are inputs and constants."""
    written, earlier = set(given), set[Statement]()
    for statement in statements:
        if fault := _statement_fault(statement, written, earlier):
            raise VerificationError(f"The statement for {statement.node} {fault}.")
        written.update(statement.writes)
        earlier.add(statement)
    if not all(buffer in written and _is_whole(buffer) for buffer in outputs):
        raise VerificationError("An output is not written, or is not whole and row-major.")


def _is_whole(buffer: Buffer) -> bool:
    return buffer.is_pinned and buffer.layout == tuple(range(len(buffer.shape)))


def _statement_fault(
    statement: Statement, written: set[Buffer], earlier: set[Statement]
) -> str | None:
    """What is wrong with a statement, given the buffers and statements that precede it."""
    if not earlier.issuperset(statement.needs):
        return "needs a later statement"
    if not written.issuperset(x for x in statement.uses if x not in statement.writes):
        return "reads a buffer that nothing has written"
    if statement.is_prepared and not all(x.is_prepared for x in statement.needs):
        return "runs only once, but needs a statement that runs in every call"
    if isinstance(statement, Routine):
        is_whole = all(map(_is_whole, statement.inputs))
        return None if is_whole else "passes a routine a buffer that is not whole and row-major"
    assert isinstance(statement, Assign)
    if statement.updates and statement.target.buffer not in written:
        return "updates a buffer that nothing has written"
    kinds = [axis.kind for axis in statement.axes]
    if kinds.count("simd") > 1 or kinds != sorted(kinds, key=["outer", "simd", "inner"].index):
        return f"has loops of the kinds {kinds}"
    accesses = [statement.target, *(access for access, _ in statement.reads())]
    return next(filter(None, (_access_fault(x, statement.axes) for x in accesses)), None)


def _access_fault(access: Access, axes: Sequence[Axis]) -> str | None:
    """What is wrong with an access inside the loops `axes`."""
    rank, layout = len(access.buffer.shape), access.buffer.layout
    if len(access.index) != rank:
        return f"has {len(access.index)} indices for a buffer of rank {rank}"
    if layout is None or sorted(layout) != list(range(rank)):
        return f"uses a buffer of rank {rank} with the layout {layout}"
    atoms = (atom for index in access.index for atom, _ in index.terms)
    if any(isinstance(atom, Axis) and atom not in axes for atom in atoms):
        return "indexes with another statement's loop counter"
    return None


def verify_procedures(procedures: Sequence[Procedure]) -> None:
    """Check that values are defined before use and in scope, and that operands have right types."""
    defined: dict[str, Procedure] = {}
    for procedure in procedures:
        if procedure.name in defined:
            raise VerificationError(f"Two procedures are called {procedure.name}.")
        if [value.op for value in procedure.body.body[-1:]] != ["return"]:
            raise VerificationError(f"{procedure.name} does not end with a return.")
        _ProcedureVerifier(procedure, defined).verify_block(procedure.body, in_loop=False)
        defined[procedure.name] = procedure  # C needs a callee to precede its callers.


class _ProcedureVerifier:
    """Walks one procedure, keeping the set of values that are in scope."""

    def __init__(self, procedure: Procedure, callees: dict[str, Procedure]) -> None:
        self._procedure, self._callees = procedure, callees
        self._in_scope = set(procedure.parameters)

    def verify_block(self, block: Block, in_loop: bool) -> None:
        """Check each instruction in order. What the block defines goes out of scope after it."""
        for value in block.body:
            if fault := self._fault(value, in_loop):
                operands = ", ".join(f"v{x.number}: {x.type}" for x in value.args)
                raise VerificationError(
                    f"In {self._procedure.name}, v{value.number} = {value.op}({operands}) {fault}."
                )
            if value.op == "for":
                body, counter, _ = value.detail
                self._in_scope.add(counter)
                self.verify_block(body, in_loop=True)
                self._in_scope.remove(counter)
            elif value.op == "if":
                self.verify_block(value.detail[0], in_loop)
            self._in_scope.add(value)
        self._in_scope.difference_update(block.body)

    def _fault(self, value: Value, in_loop: bool) -> str | None:
        if not all(x.op == "const" or x in self._in_scope for x in value.args):
            return "uses a value that is not defined there"
        if value.op == "break" and not in_loop:
            return "is outside any loop"
        if value.op == "local" and value.block is not self._procedure.body:
            return "is not in the entry block"
        if not self._is_well_typed(value):
            return f"cannot give {value.type} from these types"
        return None

    def _is_well_typed(self, value: Value) -> bool:
        op, result, types = value.op, value.type, [x.type for x in value.args]
        if op in _COMPARISONS:
            return types == [types[0], types[0]] and result == Type("bool", types[0].lanes)
        if op in _ON_NUMBERS:
            return types == [result, result] and result.dtype not in ("bool", "ptr")
        if op in _ON_INTEGERS:
            return types == [result, result] and not result.is_float and result != POINTER
        if op in _ON_FLOATS:
            return types == [result] and result.is_float
        match op, types:
            case "fma", _:
                return types == [result] * 3 and result.is_float
            case "select", _:
                return types == [Type("bool", result.lanes), result, result]
            case "convert", [source]:
                return source.lanes == result.lanes and result.dtype not in ("bool", "ptr")
            case "bitcast", [source]:
                return (source.lanes, source.itemsize) == (result.lanes, result.itemsize)
            case "splat", _:
                return types == [Type(result.dtype)]
            case "pack", _:
                return types == [Type(result.dtype)] * result.lanes
            case "lane", [vector]:
                return result == Type(vector.dtype) and 0 <= value.detail < vector.lanes
            case "part", [vector]:
                is_inside = 0 <= value.detail < vector.lanes // result.lanes
                return result.dtype == vector.dtype and is_inside
            case "sum", [vector]:
                return result == Type(vector.dtype) and result.is_float
            case "any", [vector]:
                return result == Type(vector.dtype) == BOOL
            case "offset", _:
                return types == [POINTER, INDEX] and result == POINTER
            case "load", _:
                return types == [POINTER] or (types == [POINTER, INDEX] and result.lanes > 1)
            case "store", [address, stored, *count]:
                return address == POINTER and (not count or (count == [INDEX] and stored.lanes > 1))
            case "get" | "set", [_, index, *stored]:
                local, element = value.args[0], stored[0] if stored else result
                return local.op == "local" and index == INDEX and element == local.detail[0]
            case "atomic_load" | "atomic", _:
                return [*types, result] == [POINTER, INDEX] + [INDEX] * (op == "atomic")
            case "procedure", []:
                return value.detail in (self._procedure.name, *self._callees)
            case "prefetch", _:
                return types == [POINTER]
            case "copy", _:
                return types == [POINTER, POINTER, INDEX]
            case "apply", [address, *operands]:
                return address == POINTER and {result, *operands} == {DOUBLE}
            case "call", _ if value.detail:
                callee = self._callees.get(value.detail)
                return callee is not None and (result, types) == (
                    callee.result,
                    [x.type for x in callee.parameters],
                )
            case "call", [address, *operands]:
                return address == POINTER and all(x.lanes == 1 for x in operands)
            case "for", _:
                return types == [INDEX, INDEX] and value.detail[2] > 0
            case "if", _:
                return types == [BOOL]
            case "return", _:
                return types == [self._procedure.result]
        return op in ("local", "break") and not types
