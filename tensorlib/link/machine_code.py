"""Machine code through llvmlite: generating an object file from LLVM IR, and loading one.

LLVM's loader leaves a null address where it cannot find a symbol, and the first call through it
ends the process. So the code carries the names of its outside symbols, and both steps check them.
"""

import ctypes
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from numpy._core import _multiarray_umath

from tensorlib import system
from tensorlib.errors import BackendUnavailableError
from tensorlib.native.symbols import address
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


def _c_library() -> ctypes.CDLL:
    """Just the libraries that NumPy's extension was linked with.

    The whole process may also hold Numba's runtime or Intel's SVML, which a later one would lack.
    """
    return system.c_library(linked_with=_multiarray_umath.__file__)


def _missing(names: Iterable[str]) -> list[str]:
    return [name for name in names if not hasattr(_c_library(), name)]


def emit(module: Any, machine: Any) -> bytes:
    """Compile `module` for `load`: a line that names its outside symbols, then an object file.

    The result may be cached, so it may use only what every process has, such as the C library.
    """
    object_file = machine.emit_object(module)
    # Code generation can add declarations, so they are read after it.
    names = [x.name for x in (*module.functions, *module.global_variables) if x.is_declaration]
    symbols = [name for name in names if not name.startswith("llvm.")]
    # An intrinsic such as `llvm.exp.f64` may have become a call to the function of its name.
    intrinsics = {name.split(".")[1] for name in names if name.startswith("llvm.")}
    symbols += sorted(intrinsics.difference(symbols, _missing(intrinsics)))
    if foreign := _missing(symbols):
        raise BackendUnavailableError(
            f"Compiled code needs the symbols {foreign}, which are not in the C library. Install "
            "a release of Numba and llvmlite from PyPI or conda-forge, or use mode='JAX'."
        )
    return " ".join(symbols).encode() + b"\n" + object_file


def load(code: bytes, target: Target) -> Callable[[str], int]:
    """Load what `emit` made, and return a function from exported names to their addresses.

    The code stays loaded for as long as that function lives.
    """
    line, _, object_file = code.partition(b"\n")
    symbols = line.decode().split()
    if missing := _missing(symbols):
        raise BackendUnavailableError(
            f"Compiled code needs the symbols {missing}, which this process does not have. Use a "
            "Python that is linked with the C and math libraries, or mode='JAX'."
        )
    # LLVM would take the first that it finds. On Windows, that may be in another C library, which
    # rounds differently, and a seed would not give the same draws in every process.
    for name in symbols:
        llvm.add_symbol(name, address(_c_library()[name]))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), generator(target))
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
    engine.finalize_object()
    return engine.get_function_address
