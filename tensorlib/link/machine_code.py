"""llvmlite's part: a code generator for the processor, and a loader for what it emits."""

from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from tensorlib.native.target import Target


@cache
def _processor(target: Target) -> tuple[str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if not target.features:
        return "", ""
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def toolchain(target: Target) -> str:
    """What a cache key needs to say about the generator."""
    return f"llvmlite {llvmlite.__version__} {_processor(target)}"


def generator(target: Target, effort: int = 1) -> Any:
    # The loader may map code and constants gigabytes apart, and aborts if an offset does not reach.
    # The JIT's default code model uses whole addresses.
    (cpu, features), is_x86 = _processor(target), target.machine == "x86_64"
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=cpu,
        features=features,
        opt=effort,
        reloc="static" if is_x86 else "default",
        codemodel="jitdefault",
        jit=True,
    )


def load(code: bytes, target: Target) -> Callable[[str], int]:
    """A function from exported names to addresses. The code stays loaded while it lives."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), generator(target))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine.get_function_address
