"""tensorlib as one of PyTensor's modes."""

from collections.abc import Callable
from typing import Any

import pytensor
from pytensor.compile import mode as modes
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.basic import JITLinker
from pytensor.scalar import ScalarType

from tensorlib.bridge.roots import type_of
from tensorlib.bridge.translate import inline, warn_of_callbacks
from tensorlib.compile.function import function

MODE_NAME = "TENSORLIB"
_MODE_SETTING: Any = vars(type(pytensor.config))["mode"]


class TensorlibLinker(JITLinker):
    """Hands the whole graph to tensorlib. PyTensor keeps the shared variables and their updates."""

    required_rewrites = ("lower_xtensor",)
    # They suit PyTensor's own back ends, and some leave a loop's buffers shorter than its steps.
    incompatible_rewrites = ("cxx_only", "BlasOpt", "fusion", "inplace", "scan")

    def fgraph_convert(self, fgraph: Any, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        inputs = [type_of(x)(x.name) for x in fgraph.inputs]
        warn_of_callbacks(outputs := inline(fgraph, inputs))
        compiled = function(inputs, outputs, on_unused_input="ignore")
        scalars = [isinstance(x.type, ScalarType) for x in fgraph.outputs]

        def call(*values: Any) -> list[Any] | None:
            pairs = zip(compiled(*values), scalars, strict=True)
            return [result[()] if is_scalar else result for result, is_scalar in pairs] or None

        return call

    def jit_compile(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        return fn

    def create_thunk_inputs(self, storage_map: Any) -> list[Any]:
        return [storage_map[x] for x in self.fgraph.inputs]


def register_mode() -> None:
    """Give PyTensor the mode "TENSORLIB", for `pytensor.function`, `pytensor.config.mode` and
    PyMC's `backend` arguments.

    Its functions are compiled in tensorlib's `config.mode`. Calling this again does nothing.
    """
    if MODE_NAME in modes.predefined_modes:
        return
    modes.register_linker(MODE_NAME.lower(), linker := TensorlibLinker())
    modes.register_mode(MODE_NAME, modes.Mode(linker, RewriteDatabaseQuery(include=[])))
    # The setting checks a name against a fixed list, and not against the registered modes.
    check = _MODE_SETTING.apply
    _MODE_SETTING.apply = lambda mode: mode if mode == MODE_NAME else check(mode)


def unregister_mode() -> None:
    """Undo `register_mode`. If the mode is PyTensor's default, PyTensor's own takes its place.

    Functions that are compiled already keep working.
    """
    if MODE_NAME not in modes.predefined_modes:
        return
    if isinstance(modes.get_default_mode().linker, TensorlibLinker):
        pytensor.config.mode = _MODE_SETTING.default
    del _MODE_SETTING.apply
    del modes.predefined_modes[MODE_NAME], modes.predefined_linkers[MODE_NAME.lower()]


register = register_mode
