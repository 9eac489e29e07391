"""The machine code of `transition.py`: compiled once, cached, and loaded without Numba.

Numba takes settings from the environment, from a file in the working folder and from its `config`,
and keeps some for the life of the process. Several make its code call into its own runtime, or stop
it compiling at all. The sampler is therefore compiled in a child process that sees none of them.
"""

import contextlib
import ctypes
import functools
import hashlib
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import llvmlite.binding as llvm

from tensorlib import cache
from tensorlib.errors import BackendUnavailableError
from tensorlib.link import machine_code
from tensorlib.native.target import current_target

_PACKAGE = Path(__file__).parents[2]
# The files that decide the machine code. Editing any other does not cost a compilation.
_SOURCES = (
    "link/machine_code.py",
    "sampling/nuts/call.py",
    "sampling/nuts/native_code.py",
    "sampling/nuts/state.py",
    "sampling/nuts/stepsize.py",
    "sampling/nuts/transition.py",
)
_ENTRY_POINT = "nuts"
# Tells the child's result from anything that its start-up hooks print.
_MARKER = "machine code:"


@functools.cache
def load_sampler() -> Callable[[int], int]:
    """The compiled `transition._run`. It loads in milliseconds, where Numba's cache takes 1 s."""
    target = current_target()
    sources = [(_PACKAGE / name).read_text("utf-8") for name in _SOURCES]
    key = hashlib.sha256(repr((sources, machine_code.toolchain(target))).encode()).hexdigest()
    address_of = None
    if (code := cache.load(key)) is not None:
        with contextlib.suppress(BackendUnavailableError):  # What does not load is a cache miss.
            address_of = machine_code.load(code, target)
    if address_of is None:
        code = _compile_in_child()
        address_of = machine_code.load(code, target)
        cache.store(key, code)
    run = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(address_of(_ENTRY_POINT))
    vars(run)["address_of"] = address_of  # The code lives as long as this does.
    return run


def _compile_in_child() -> bytes:
    """Run this module as a program, with Numba's default settings and this process's packages."""
    environment = {name: text for name, text in os.environ.items() if not name.startswith("NUMBA_")}
    environment["NUMBA_DISABLE_INTEL_SVML"] = "1"  # Numba uses SVML wherever it finds it.
    environment["PYTHONHASHSEED"] = "0"  # Numba walks sets of names, whose order shapes its code.
    paths = [os.path.abspath(path) for path in sys.path]
    if str(_PACKAGE.parent) not in paths:
        paths.insert(0, str(_PACKAGE.parent))
    environment["PYTHONPATH"] = os.pathsep.join(paths)
    child = subprocess.run(
        [sys.executable, "-P", "-W", "ignore", "-m", __name__],
        cwd=_PACKAGE,  # It holds no `.numba_config.yaml`.
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    _, marker, rest = child.stdout.partition(_MARKER)
    if child.returncode or not marker:
        raise BackendUnavailableError(
            f"sample: compiling the sampler with {sys.executable} failed (status "
            f"{child.returncode}). Check that Numba works there, or use mode='JAX'.\n"
            f"{child.stderr[-2000:]}"
        )
    return bytes.fromhex(rest.splitlines()[0])


def _compile() -> bytes:
    """Have Numba turn the sampler into LLVM IR, and generate machine code from that."""
    from tensorlib.sampling.nuts import transition

    text, entry = transition.compile_to_llvm()
    module = llvm.parse_assembly(text)
    # With the rest made private, LLVM sees that nothing raises and drops the calls into Numba.
    for function in module.functions:
        if function.name == entry:
            function.name = _ENTRY_POINT
        elif not function.is_declaration:
            function.linkage = "internal"
    machine = machine_code.generator(current_target(), effort=3)
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2))
    builder.getModulePassManager().run(module, builder)
    return machine_code.emit(module, machine)


if __name__ == "__main__":
    print(_MARKER + _compile().hex())
