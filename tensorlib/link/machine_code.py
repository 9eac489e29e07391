"""Machine code through llvmlite: generating an object file from LLVM IR, and loading one.

LLVM's loader leaves a null address where it cannot find a symbol, and the first call through it
ends the process. So the code carries the names of its outside symbols, and both steps check them.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from numpy._core import _multiarray_umath

from tensorlib import system
from tensorlib.errors import BackendUnavailableError
from tensorlib.native.target import Target


@cache
def _processor(target: Target) -> tuple[str, str]:
    """LLVM's name and feature list for the processor; both are empty for a generic target."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if not target.features:
        return "", ""
    features = llvm.get_host_cpu_features().flatten()
    if target.has_avx2 and not target.has_avx512:
        features += ",-avx512f"  # It is there under `TENSORLIB_CPU=avx2`, and LLVM would use it.
    return llvm.get_host_cpu_name(), features


def toolchain(target: Target) -> str:
    """Identify the code generator and the processor, for a cache key."""
    return f"llvmlite {llvmlite.__version__} {_processor(target)}"


def generator(target: Target, effort: int = 1) -> Any:
    """An LLVM target machine for `target`, with `effort` as its optimisation level."""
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


def emit(module: Any, machine: Any) -> bytes:
    """Compile `module` for `load`: a line that names its outside symbols, then an object file.

    The result may be cached, so it may use only what every process has, such as the C library.
    """
    object_file = machine.emit_object(module)
    # Code generation can add declarations, so they are read after it.
    symbols = [
        value.name
        for value in (*module.functions, *module.global_variables)
        if value.is_declaration and not value.name.startswith("llvm.")
    ]
    # A lookup in NumPy's extension searches just the libraries that it was linked with. The whole
    # process may also hold Numba's runtime or Intel's SVML, which a later process would lack.
    always_loaded = system.c_library(linked_with=_multiarray_umath.__file__)
    if foreign := [name for name in symbols if not hasattr(always_loaded, name)]:
        raise BackendUnavailableError(
            f"Compiled code needs the symbols {foreign}, which are not in the C library. Install "
            "a release of Numba and llvmlite from PyPI or conda-forge, or use mode='JAX'."
        )
    return " ".join(symbols).encode() + b"\n" + object_file


def load(code: bytes, target: Target) -> Callable[[str], int]:
    """Load what `emit` made, and return a function from exported names to their addresses.

    The code stays loaded for as long as that function lives.
    """
    symbols, _, object_file = code.partition(b"\n")
    # Creating an engine is also what lets LLVM see the symbols of the process.
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), generator(target))
    if missing := [name for name in symbols.decode().split() if not llvm.address_of_symbol(name)]:
        raise BackendUnavailableError(
            f"Compiled code needs the symbols {missing}, which this process does not have. Use a "
            "Python that is linked with the C and math libraries, or mode='JAX'."
        )
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
    engine.finalize_object()
    return engine.get_function_address
