"""The loop IR, printed as C with the vector extensions of GCC and Clang.

Compilers handle vectors wider than a register badly, so each is printed in parts.
"""

import math
from collections.abc import Sequence
from importlib import resources

from tensorlib.native.ir import Block, Procedure, Type, Value

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%"}
_ARITHMETIC |= {"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_ATOMICS = {None: "load_n", "add": "fetch_add", "and": "fetch_and", "exchange": "exchange_n"}
_BUILT_IN = {name: name for name in ("sqrt", "floor", "ceil", "trunc", "rint", "fma")} | {
    "abs": "fabs"
}


def _spell(type: Type | None) -> str:
    """A type's name in `prelude.h`."""
    return "void" if type is None else f"{type.dtype}_{'t' if type.lanes == 1 else 'v'}"


def _literal(number: float, type: Type) -> str:
    if not type.is_float:
        return f"({type.dtype}_t){number % 2**64}ULL"
    text = float(number).hex()
    if not math.isfinite(number):
        text = text.replace("inf", "__builtin_inf()").replace("nan", '__builtin_nan("")')
    return f"({type.dtype}_t){text}"


def _converted(text: str, dtype: str) -> str:
    return f"__builtin_convertvector({text}, {dtype}_v)"


def _moved(address: str, offset: object) -> str:
    """`address` plus `offset` bytes.

    The sum is in integers, as a partial sum may lie outside the array, where no C pointer may.
    """
    return f"((ptr_t)((uint64_t){address} + {offset}))" if offset else address


def _stays_in_local(offset: Value) -> bool:
    """Whether an offset is a constant one within a stack array.

    It can then be pointer arithmetic, which lets the compiler keep the array in registers.
    """
    base, count = offset.args
    if base.op != "local" or count.constant is None:
        return False
    element, length = base.detail
    return 0 <= count.constant * Type(offset.detail).itemsize < length * element.itemsize


class _CPrinter:
    """Collects the lines of C for procedures, on a target with `lanes` doubles in a register."""

    def __init__(self, lanes: int) -> None:
        self.lines: list[str] = []
        self._lanes = lanes

    def procedure(self, procedure: Procedure) -> None:
        linkage = "EXPORT " if procedure.is_exported else "static __attribute__((noinline)) "
        parameters = ", ".join(f"{_spell(x.type)} {self._name(x)}" for x in procedure.parameters)
        self.lines.append(f"{linkage}{_spell(procedure.result)} {procedure.name}({parameters}) {{")
        self._block(procedure.body)

    def _parts(self, type: Type) -> range:
        """The numbers of the register-sized parts of a value."""
        return range(max(type.lanes // self._lanes, 1))

    def _name(self, value: Value, part: int = 0) -> str:
        type = value.type
        if value.op == "local":
            return f"(ptr_t)v{value.number}"
        if value.op != "const":
            return f"v{value.number}" if type.lanes == 1 else f"v{value.number}_{part}"
        scalar = _literal(value.detail, type)
        return f"({scalar})" if type.lanes == 1 else self._vector(type, [scalar] * self._lanes)

    def _vector(self, type: Type, scalars: Sequence[str]) -> str:
        sign = "-" if type.dtype == "bool" else ""
        return f"(({_spell(type)}){{{', '.join(sign + scalar for scalar in scalars)}}})"

    def _block(self, block: Block) -> None:
        indent = "    " * (block.depth + 1)
        for value in block.body:
            if value.op in ("for", "if"):
                self.lines.append(f"{indent}{self._heading(value)} {{")
                self._block(value.detail[0])
            elif value.op == "local":
                element, count = value.detail
                size = count * len(self._parts(element))
                self.lines.append(f"{indent}{_spell(element)} v{value.number}[{size}];")
            elif value.type is None:
                self.lines += (f"{indent}{text};" for text in self._statements(value))
            else:
                for part in self._parts(value.type):
                    declared = f"{_spell(value.type)} {self._name(value, part)}"
                    self.lines.append(f"{indent}{declared} = {self._expression(value, part)};")
        self.lines.append("    " * block.depth + "}")

    def _heading(self, value: Value) -> str:
        """The first line of a loop or a branch."""
        names = [self._name(arg) for arg in value.args]
        if value.op == "if":
            return f"if ({names[0]})"
        counter, step = self._name(value.detail[1]), value.detail[2]
        return f"for (int64_t {counter} = {names[0]}; {counter} < {names[1]}; {counter} += {step})"

    def _statements(self, value: Value) -> list[str]:
        """The C statements for an instruction without a result."""
        args, names = value.args, [self._name(arg) for arg in value.args]
        match value.op:
            case "store":
                return [self._store(value, part) for part in self._parts(args[1].type)]
            case "set":
                parts = self._parts(args[2].type)
                return [
                    f"{self._cell(value, part)} = {self._name(args[2], part)}" for part in parts
                ]
            case "copy":
                return [f"__builtin_memcpy({', '.join(names)})"]
            case "prefetch":
                return [f"__builtin_prefetch({names[0]})"]
            case "call":
                return [self._call(value)]
        return [" ".join([value.op, *names])]

    def _cell(self, value: Value, part: int) -> str:
        local, index = value.args[:2]
        return (
            f"v{local.number}[{self._name(index)} * {len(self._parts(local.detail[0]))} + {part}]"
        )

    def _call(self, value: Value) -> str:
        callee, args = value.detail, value.args
        if not callee:
            kinds = ", ".join(_spell(arg.type) for arg in args[1:]) or "void"
            callee, args = f"(({_spell(value.type)} (*)({kinds})){self._name(args[0])})", args[1:]
        return f"{callee}({', '.join(map(self._name, args))})"

    def _memory(self, type: Type, where: Sequence[Value], part: int) -> tuple[str, str, str | None]:
        """The stored dtype of a part of a vector, its address, and how many lanes it has in use."""
        skipped = part * self._lanes
        count = f"{self._name(where[1])} - {skipped}" if where[1:] else None
        address = _moved(self._name(where[0]), skipped * type.itemsize)
        return "uint8" if type.dtype == "bool" else type.dtype, address, count

    def _store(self, value: Value, part: int) -> str:
        pointer, new, *rest = value.args
        text = self._name(new, part)
        if new.type.lanes == 1:
            return f"*({_spell(new.type)} *){self._name(pointer)} = {text}"
        dtype, address, count = self._memory(new.type, [pointer, *rest], part)
        text = _converted(f"-{text}", dtype) if new.type.dtype == "bool" else text
        return (
            f"store_some_{dtype}({address}, {text}, {count})"
            if count
            else f"*({dtype}_u *){address} = {text}"
        )

    def _expression(self, value: Value, part: int) -> str:
        """The C expression for one part of an instruction's result."""
        op, args, type = value.op, value.args, value.type
        names = [self._name(arg, part) for arg in args]
        if op in _ARITHMETIC:
            return f"{names[0]} {_ARITHMETIC[op]} {names[1]}"
        match op:
            case "neg":
                return f"-{names[0]}"
            case "get":
                return self._cell(value, part)
            case "call" | "apply":
                return self._call(value)
            case "procedure":
                return f"(ptr_t){value.detail}"
            case "atomic_load" | "atomic":
                name = _ATOMICS[value.detail]
                return f"__atomic_{name}(({_spell(type)} *){', '.join(names)}, __ATOMIC_SEQ_CST)"
            case "offset":
                offset = f"{names[1]} * {Type(value.detail).itemsize}"
                return (
                    f"{names[0]} + {offset}" if _stays_in_local(value) else _moved(names[0], offset)
                )
            case "lane":
                which, at = divmod(value.detail, self._lanes)
                lane = f"{self._name(args[0], which)}[{at}]"
                return f"-{lane}" if type.dtype == "bool" else lane  # A true lane is -1.
            case "part":
                return self._name(args[0], value.detail * len(self._parts(type)) + part)
            case "sum" | "any":
                sign = " + " if op == "sum" else " | "
                whole = sign.join(self._name(args[0], each) for each in self._parts(args[0].type))
                pairs = (
                    f"(w[{at}]{sign}w[{at + self._lanes // 2}])" for at in range(self._lanes // 2)
                )
                total = f"({{ {_spell(args[0].type)} w = {whole}; {sign.join(pairs)}; }})"
                return total if op == "sum" else f"{total} != 0"
        return self._scalar(value, names) if type.lanes == 1 else self._simd(value, names, part)

    def _scalar(self, value: Value, names: list[str]) -> str:
        op, type = value.op, value.type
        if op in _COMPARISONS:
            return f"{names[0]} {_COMPARISONS[op]} {names[1]}"
        if op in _BUILT_IN:
            suffix = "f" if type.dtype == "float32" else ""
            return f"__builtin_{_BUILT_IN[op]}{suffix}({', '.join(names)})"
        match op:
            case "select":
                return "{} ? {} : {}".format(*names)
            case "bitcast":
                union = f"union {{ {_spell(value.args[0].type)} a; {_spell(type)} b; }}"
                return f"(({union}){{{names[0]}}}).b"
            case "load":
                loaded = f"*({_spell(type)} *){names[0]}"
                return f"{loaded} != 0" if type.dtype == "bool" else loaded
        assert op == "convert", op
        return names[0]

    def _simd(self, value: Value, names: list[str], part: int) -> str:
        op, type = value.op, value.type
        if op in _COMPARISONS:
            return _converted(f"{names[0]} {_COMPARISONS[op]} {names[1]}", "bool")
        if op in _BUILT_IN:
            return f"{_BUILT_IN[op]}_{type.dtype}({', '.join(names)})"
        match op:
            case "select" if type.dtype == "float64":
                return f"select_float64({', '.join(names)})"
            case "select":
                bits = "int64" if type.dtype == "bool" else f"int{8 * type.itemsize}"
                mask, a, b = (
                    _converted(names[0], bits),
                    *(f"({bits}_v){name}" for name in names[1:]),
                )
                return f"({_spell(type)})(({mask} & {a}) | (~{mask} & {b}))"
            case "bitcast":
                return f"({_spell(type)}){names[0]}"
            case "splat":
                return self._vector(type, names * self._lanes)
            case "pack":
                return self._vector(type, names[part * self._lanes :][: self._lanes])
            case "load":
                dtype, address, count = self._memory(type, value.args, part)
                text = (
                    f"load_some_{dtype}({address}, {count})"
                    if count
                    else f"*({dtype}_u *){address}"
                )
                return f"{_converted(text, 'bool')} != 0" if type.dtype == "bool" else text
        assert op == "convert", op
        if value.args[0].type.dtype == "bool":
            one = self._name(value.builder.const(1, type))
            return (
                f"select_float64({names[0]}, {one}, (float64_v){{0}})"
                if type.dtype == "float64"
                else _converted(f"-{names[0]}", type.dtype)
            )
        return _converted(names[0], type.dtype)


def to_c(procedures: Sequence[Procedure], lanes: int) -> str:
    """The text of a C file that defines `procedures`."""
    printer = _CPrinter(lanes)
    for procedure in procedures:
        printer.procedure(procedure)
    prelude = resources.files(__package__).joinpath("prelude.h").read_text("utf-8")
    return "\n".join([f"#define LANES {lanes}", prelude, *printer.lines, ""])
