"""tensorlib as one of PyTensor's modes."""

from collections.abc import Callable
from typing import Any

from pytensor.compile import mode as modes
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.basic import JITLinker
from pytensor.scalar import ScalarType

from tensorlib.bridge.roots import type_of
from tensorlib.bridge.translate import inline, warn_of_callbacks
from tensorlib.compile.function import function

_NAME = "TENSORLIB"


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


def register() -> None:
    """Give PyTensor the mode "TENSORLIB", for `pytensor.function` and PyMC's `backend` arguments.

    Its functions are compiled in tensorlib's `config.mode`. Calling this again does nothing.
    """
    if _NAME not in modes.predefined_modes:
        modes.register_linker(_NAME.lower(), linker := TensorlibLinker())
        modes.register_mode(_NAME, modes.Mode(linker, RewriteDatabaseQuery(include=[])))
