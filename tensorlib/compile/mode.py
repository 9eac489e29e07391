"""Modes: which linker compiles a function."""

from typing import Any

from tensorlib.link.base import Executable
from tensorlib.pickling import Picklable
from tensorlib.rewrite.request import CompileRequest
from tensorlib.settings import config

__all__ = ["Mode", "get_default_mode", "get_mode"]

_NAMES = ("NUMBA", "C", "JAX", "FAST_COMPILE")
_OTHER_SPELLINGS = {
    **dict.fromkeys(("FAST_RUN", "AUTO", "MODE"), "NUMBA"),
    **dict.fromkeys(("CVM", "C|PY", "CVM_NOGC", "C|PY_NOGC"), "C"),
    **dict.fromkeys(("PY", "VM", "VM_NOGC", "DEBUGMODE"), "FAST_COMPILE"),
}


class Mode(Picklable, group="function"):
    """A choice of linker: "numba", "c", "jax" or "py".

    Every mode applies the same rewrites, so that all give the same answer: `optimizer`,
    `including` and `excluding` are accepted from PyTensor scripts, and change nothing.
    """

    def __init__(self, linker: str | None = None, optimizer: Any = "default") -> None:
        name = get_default_mode().name if linker is None else str(linker).upper()
        self.name: str = _OTHER_SPELLINGS.get(name, name)
        if self.name not in _NAMES:
            raise ValueError(f"There is no mode {linker!r}; choose from {', '.join(_NAMES)}.")

    def __repr__(self) -> str:
        return f"Mode({self.name!r})"

    def including(self, *rewrites: Any) -> "Mode":
        """This mode."""
        return self

    excluding = including

    def link(self, request: CompileRequest) -> Executable:
        """Compile `request`."""
        try:
            return _link(self.name, request)
        except RecursionError as error:
            raise RecursionError(
                "Branches or loops are nested too deeply to compile. Choose among many values "
                "with switch or an index, or raise the limit with sys.setrecursionlimit."
            ) from error.with_traceback(None)


def _link(name: str, request: CompileRequest) -> Executable:
    """A back end is imported only here, when it is first used."""
    if name == "NUMBA":
        from tensorlib.link.numba import NumbaExecutable

        return NumbaExecutable(request)
    if name == "C":
        from tensorlib.link.c import CExecutable

        return CExecutable(request)
    if name == "JAX":
        from tensorlib.link.jax import JaxExecutable

        return JaxExecutable(request)
    from tensorlib.link.python import PythonExecutable

    return PythonExecutable(request)


def get_mode(mode: str | Mode | None = None) -> Mode:
    """The mode of that name, or the default one."""
    mode = config.mode if mode is None else mode
    if isinstance(mode, str) and mode.upper() == "NANGUARDMODE":
        from tensorlib.compile.debug.nanguardmode import NanGuardMode  # It derives from `Mode`.

        return NanGuardMode()
    return mode if isinstance(mode, Mode) else Mode(mode or "NUMBA")


def get_default_mode() -> Mode:
    """The mode that `config.mode` names."""
    return get_mode(None)
