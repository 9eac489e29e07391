"""C mode: the loop IR as C, compiled by the system's compiler."""

import itertools
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tensorlib import system
from tensorlib.errors import BackendUnavailableError
from tensorlib.link.native import NativeExecutable
from tensorlib.native.symbols import address
from tensorlib.settings import config

if TYPE_CHECKING:
    from tensorlib.native.ir import Procedure

# The IR is vectorised and fused already, and says where products and sums may be contracted.
# Below -O2, GCC omits the vzeroupper that keeps calls to scalar procedures quick after SIMD code.
_FLAGS = (
    *("-O2", "-fno-tree-vectorize", "-pipe", "-w", "-std=gnu11", "-fwrapv"),
    *("-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
)


class CExecutable(NativeExecutable):
    """A request compiled to a shared library by the C compiler in `config.cxx`."""

    def _command(self) -> tuple[list[str], list[str]]:
        """The words that start the compiler, and its options."""
        program, *words = system.split_command(config.cxx) or [""]
        if not (path := shutil.which(program)):
            raise BackendUnavailableError(
                f"C mode needs a C compiler, and config.cxx = {config.cxx!r} is not one: install "
                "gcc or clang, or use the default mode, NUMBA, which needs none."
            )
        tuning = ["-mavx2", "-mfma"] if self.target.has_avx2 else []
        if self.target.has_avx512:
            tuning += ["-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]
        # The user's options come last, so that they win; the "gcc" of "ccache gcc" is not one.
        wrapped = list(itertools.takewhile(lambda word: not word.startswith("-"), words))
        return [path, *wrapped], [*_FLAGS, *tuning, *words[len(wrapped) :]]

    def toolchain(self) -> str:
        compiler, options = self._command()
        return f"{compiler} {options} {os.stat(compiler[0]).st_mtime_ns}"

    def print(self, procedures: Sequence["Procedure"]) -> str:
        from tensorlib.native.c import to_c

        return to_c(procedures, self.target.lanes)

    def compile(self, source: str) -> bytes:
        with tempfile.TemporaryDirectory(prefix="tensorlib-") as folder:
            library = Path(folder, f"code{system.LIBRARY_SUFFIX}")
            compiler, options = self._command()
            command = [*compiler, *options, "-x", "c", "-", "-o", str(library)]
            command += system.library_options(*compiler)
            done = subprocess.run(
                command, input=source, errors="replace", capture_output=True, check=False
            )
            if done.returncode:
                raise BackendUnavailableError(
                    f"{shlex.join(command)} failed. C mode needs GCC 9 or later, or Clang; "
                    f"NUMBA mode needs no compiler.\n{done.stderr[-2000:]}"
                )
            return library.read_bytes()

    def load(self, code: bytes) -> Callable[[str], int]:
        try:
            library = system.load_library(code)
        except OSError as error:
            raise BackendUnavailableError(
                f"C mode could not load its code: {error}. If that folder allows no programs, "
                "set TMPDIR to one that does. If a symbol is undefined, check the options in "
                "config.cxx. NUMBA mode needs neither a folder nor a compiler."
            ) from None
        return lambda name: address(library[name])
