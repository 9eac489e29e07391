"""The loop IR, printed as LLVM IR."""

import struct
from collections.abc import Sequence
from functools import cache

import numpy as np

from tensorlib.native.ir import Block, Procedure, Type, Value

_FLOAT_OPS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_FLOAT_OPS |= {"lt": "fcmp olt", "le": "fcmp ole", "eq": "fcmp oeq", "ne": "fcmp une"}
_INTEGER_OPS = {name: name for name in ("add", "sub", "mul", "and", "or", "xor", "shl")}
_INTEGER_OPS |= {"eq": "icmp eq", "ne": "icmp ne"}
_SIGNED_OPS = {"div": "sdiv", "rem": "srem", "shr": "ashr", "lt": "icmp slt", "le": "icmp sle"}
_UNSIGNED_OPS = {"div": "udiv", "rem": "urem", "shr": "lshr", "lt": "icmp ult", "le": "icmp ule"}
_BINARY = {"f": _FLOAT_OPS, "i": _INTEGER_OPS | _SIGNED_OPS}
_BINARY |= dict.fromkeys("ub", _INTEGER_OPS | _UNSIGNED_OPS)
_INTRINSICS = {name: name for name in ("sqrt", "floor", "ceil", "trunc", "rint", "fma")} | {
    "abs": "fabs"
}
_SCALARS = {"bool": "i1", "float32": "float", "float64": "double", "ptr": "ptr"}


@cache
def _spell(type: Type | None) -> str:
    """A type in LLVM's syntax."""
    if type is None:
        return "void"
    scalar = _SCALARS.get(type.dtype) or f"i{8 * type.itemsize}"
    return scalar if type.lanes == 1 else f"<{type.lanes} x {scalar}>"


@cache
def _suffix(type: Type) -> str:
    """A type as it appears in the name of an overloaded intrinsic."""
    scalar = "i1" if type.dtype == "bool" else f"{'f' if type.is_float else 'i'}{8 * type.itemsize}"
    return scalar if type.lanes == 1 else f"v{type.lanes}{scalar}"


@cache
def _in_memory(type: Type) -> Type:
    """The type in which a value is stored. A boolean takes a byte."""
    return Type("uint8", type.lanes) if type.dtype == "bool" else type


def _name(value: Value) -> str:
    """A value as an operand: its register, or the constant itself."""
    if value.op != "const":
        return f"%v{value.number}"
    text = str(value.detail)
    if value.type.is_float:
        number = value.detail
        if value.type.dtype == "float32":  # LLVM wants it as a double that is exactly a float.
            with np.errstate(over="ignore"):
                number = np.float32(number)
        text = "0x" + struct.pack(">d", number).hex()
    return text if value.type.lanes == 1 else f"splat ({_spell(Type(value.type.dtype))} {text})"


def _typed(value: Value) -> str:
    return f"{_spell(value.type)} {_name(value)}"


def _pairs(values: Sequence[Value]) -> list[tuple[str, str]]:
    return [(_spell(value.type), _name(value)) for value in values]


class _LLVMPrinter:
    """Collects the lines of LLVM IR for procedures, and the intrinsics that they use."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: dict[str, str] = {}
        self._temporaries = 0
        self._label = ""
        self._loop_ends: list[str] = []

    def procedure(self, procedure: Procedure) -> None:
        linkage = "" if procedure.is_exported else "internal "
        parameters = ", ".join(map(_typed, procedure.parameters))
        signature = f"{_spell(procedure.result)} @{procedure.name}({parameters})"
        # Without a frame pointer, LLVM cannot align the stack for the registers that it spills.
        self.lines.append(f'define {linkage}{signature} nounwind "frame-pointer"="all" {{')
        self._start("entry")
        self.lines += (self._alloca(value) for value in procedure.body.body if value.op == "local")
        self._block(procedure.body)
        self.lines += ["  unreachable", "}"]

    def _alloca(self, value: Value) -> str:
        element, count = value.detail
        size = element.lanes * count * element.itemsize
        alignment = next((n for n in (64, 32) if size >= n), 8)
        stored = _in_memory(element) if element.lanes == 1 else element
        return f"  {_name(value)} = alloca [{count} x {_spell(stored)}], align {alignment}"

    def _start(self, label: str) -> None:
        self._label = label
        self.lines.append(f"{label}:")

    def _temporary(self, text: str) -> str:
        """Print a helper instruction, and give the name of its result."""
        self._temporaries += 1
        self.lines.append(f"  %t{self._temporaries} = {text}")
        return f"%t{self._temporaries}"

    def _block(self, block: Block) -> None:
        for value in block.body:
            if text := self._instruction(value):
                self.lines.append(f"  {_name(value)} = {text}" if value.type else f"  {text}")

    def _intrinsic(
        self, name: str, result: Type | None, *args: tuple[str, str], flags: str = ""
    ) -> str:
        if name not in self.declarations:
            kinds = ", ".join(kind for kind, _ in args)
            self.declarations[name] = f"declare {_spell(result)} @llvm.{name}({kinds})"
        return f"call {flags}{_spell(result)} @llvm.{name}({', '.join(map(' '.join, args))})"

    def _instruction(self, value: Value) -> str | None:
        """The text of an instruction; `None` for control flow, which prints itself."""
        op, args, type = value.op, value.args, value.type
        if args and op in (table := _BINARY.get(args[0].type.dtype[0], {})):
            return f"{table[op]} {_typed(args[0])}, {_name(args[1])}"
        if op in _INTRINSICS:
            return self._intrinsic(f"{_INTRINSICS[op]}.{_suffix(type)}", type, *_pairs(args))
        match op:
            case "neg" | "select":
                return f"{'fneg' if op == 'neg' else op} {', '.join(map(_typed, args))}"
            case "convert":
                return f"{_conversion(args[0].type, type)} {_typed(args[0])} to {_spell(type)}"
            case "bitcast":
                verb = "ptrtoint" if args[0].type.dtype == "ptr" else op
                return f"{verb} {_typed(args[0])} to {_spell(type)}"
            case "splat":
                return self._splat(type, _typed(args[0]))
            case "lane":
                return f"extractelement {_typed(args[0])}, i32 {value.detail}"
            case "part":
                lanes = range(value.detail * type.lanes, (value.detail + 1) * type.lanes)
                chosen = f"<{type.lanes} x i32> <{', '.join(f'i32 {at}' for at in lanes)}>"
                return f"shufflevector {_typed(args[0])}, {_spell(args[0].type)} poison, {chosen}"
            case "pack":
                vector = "poison"
                for at, arg in enumerate(args):
                    text = f"insertelement {_spell(type)} {vector}, {_typed(arg)}, i32 {at}"
                    vector = self._temporary(text) if at < len(args) - 1 else text
                return vector
            case "sum":
                name, start = f"vector.reduce.fadd.{_suffix(args[0].type)}", (_spell(type), "-0.0")
                return self._intrinsic(name, type, start, *_pairs(args), flags="reassoc ")
            case "any":
                name = f"vector.reduce.or.{_suffix(args[0].type)}"
                return self._intrinsic(name, type, *_pairs(args))
            case "offset":
                element = _spell(_in_memory(Type(value.detail)))
                return f"getelementptr {element}, {_typed(args[0])}, {_typed(args[1])}"
            case "load":
                return self._load(type, _name(args[0]), args[1:])
            case "store":
                return self._store(args[1], _name(args[0]), args[2:])
            case "get" | "set":
                return self._local_access(value)
            case "atomic_load":
                return f"load atomic {_spell(type)}, {_typed(args[0])} seq_cst, align 8"
            case "atomic":
                change = "xchg" if value.detail == "exchange" else value.detail
                return f"atomicrmw {change} {', '.join(map(_typed, args))} seq_cst"
            case "procedure":
                return f"getelementptr i8, ptr @{value.detail}, i64 0"
            case "prefetch":  # For reading, into every level of the data cache.
                options = [("i32", number) for number in ("0", "3", "1")]
                return self._intrinsic("prefetch.p0", None, *_pairs(args), *options)
            case "copy":
                return self._intrinsic("memcpy.p0.p0.i64", None, *_pairs(args), ("i1", "false"))
            case "call" | "apply":
                callee, rest = (
                    (f"@{value.detail}", args) if value.detail else (_name(args[0]), args[1:])
                )
                return f"call {_spell(type)} {callee}({', '.join(map(_typed, rest))})"
        self._control(value)
        return None

    def _splat(self, type: Type, scalar: str) -> str:
        first = self._temporary(f"insertelement {_spell(type)} poison, {scalar}, i32 0")
        operands = f"{_spell(type)} {first}, {_spell(type)} poison"
        return f"shufflevector {operands}, <{type.lanes} x i32> zeroinitializer"

    def _mask(self, lanes: int, count: Value) -> tuple[str, str]:
        """The type and the name of a mask whose first `count` lanes are true."""
        if count.op == "const":
            flags = ", ".join(f"i1 {int(at < count.detail)}" for at in range(lanes))
            return f"<{lanes} x i1>", f"<{flags}>"
        type, numbers = Type("int64", lanes), ", ".join(f"i64 {at}" for at in range(lanes))
        counts = self._temporary(self._splat(type, _typed(count)))
        return f"<{lanes} x i1>", self._temporary(f"icmp slt {_spell(type)} <{numbers}>, {counts}")

    def _load(self, type: Type, address: str, count: Sequence[Value]) -> str:
        stored = _in_memory(type)
        text = f"load {_spell(stored)}, ptr {address}, align {type.itemsize}"
        if count:
            mask, rest = self._mask(type.lanes, count[0]), (_spell(stored), "zeroinitializer")
            name = f"masked.load.{_suffix(stored)}.p0"
            text = self._intrinsic(name, stored, ("ptr", address), ("i32", "1"), mask, rest)
        return (
            text
            if stored == type
            else f"icmp ne {_spell(stored)} {self._temporary(text)}, zeroinitializer"
        )

    def _store(self, value: Value, address: str, count: Sequence[Value]) -> str:
        stored, name = _in_memory(value.type), _name(value)
        if stored != value.type:
            name = self._temporary(f"zext {_typed(value)} to {_spell(stored)}")
        if not count:
            return f"store {_spell(stored)} {name}, ptr {address}, align {stored.itemsize}"
        arguments = (
            (_spell(stored), name),
            ("ptr", address),
            ("i32", "1"),
            self._mask(stored.lanes, count[0]),
        )
        return self._intrinsic(f"masked.store.{_suffix(stored)}.p0", None, *arguments)

    def _local_access(self, value: Value) -> str:
        local, index, *new = value.args
        element = local.detail[0]
        stored = _spell(_in_memory(element) if element.lanes == 1 else element)
        address = self._temporary(f"getelementptr {stored}, {_typed(local)}, {_typed(index)}")
        if element.lanes == 1:
            return self._store(new[0], address, ()) if new else self._load(element, address, ())
        access = f"store {_typed(new[0])}" if new else f"load {stored}"
        alignment = 1 if element.dtype == "bool" else min(64, element.lanes * element.itemsize)
        return f"{access}, ptr {address}, align {alignment}"

    def _control(self, value: Value) -> None:
        """Print a loop, a branch, a break or a return as basic blocks."""
        body, end = f"body{value.number}", f"end{value.number}"
        match value.op:
            case "for":
                (start, stop), (block, counter, step) = value.args, value.detail
                runs = self._temporary(f"icmp slt {_typed(start)}, {_name(stop)}")
                self.lines.append(f"  br i1 {runs}, label %{body}, label %{end}")
                entered, latch, following = (
                    self._label,
                    f"latch{value.number}",
                    f"%next{value.number}",
                )
                self._start(body)
                sources = f"[{_name(start)}, %{entered}], [{following}, %{latch}]"
                self.lines.append(f"  {_name(counter)} = phi i64 {sources}")
                self._loop_ends.append(end)
                self._block(block)
                self._loop_ends.pop()
                self.lines += [
                    f"  br label %{latch}",
                    f"{latch}:",
                    f"  {following} = add nsw {_typed(counter)}, {step}",
                ]
                again = self._temporary(f"icmp slt i64 {following}, {_name(stop)}")
                self.lines.append(f"  br i1 {again}, label %{body}, label %{end}")
            case "if":
                self.lines.append(f"  br {_typed(value.args[0])}, label %{body}, label %{end}")
                self._start(body)
                self._block(value.detail[0])
                self.lines.append(f"  br label %{end}")
            case "break":
                self.lines.append(f"  br label %{self._loop_ends[-1]}")
            case "return":
                self.lines.append(f"  ret {_typed(value.args[0])}")
            case op:
                assert op == "local", op
                return
        self._start(end)


def _conversion(source: Type, target: Type) -> str:
    """The LLVM instruction that converts between two types."""
    sign = "s" if source.dtype[0] == "i" else "u"
    if source.is_float:
        if target.is_float:
            return "fpext" if target.itemsize > source.itemsize else "fptrunc"
        return "fptosi" if target.dtype[0] == "i" else "fptoui"
    if target.is_float:
        return f"{sign}itofp"
    if source.dtype == "bool" or target.itemsize > source.itemsize:
        return "sext" if sign == "s" else "zext"
    return "trunc" if target.itemsize < source.itemsize else "bitcast"


def to_llvm(procedures: Sequence[Procedure]) -> str:
    """The text of an LLVM module that defines `procedures`."""
    printer = _LLVMPrinter()
    for procedure in procedures:
        printer.procedure(procedure)
    return "\n".join([*printer.lines, *printer.declarations.values(), ""])
