"""tensorlib as one of PyTensor's modes."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor
from pytensor.compile import mode as modes
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.traversal import toposort
from pytensor.link.basic import JITLinker
from pytensor.scalar import ScalarType
from pytensor.tensor.random.type import RandomType

from tensorlib.bridge.checks import StrictChecks
from tensorlib.bridge.gradients import with_stable_gradients
from tensorlib.bridge.origins import LocatingTranslator
from tensorlib.bridge.roots import type_of
from tensorlib.bridge.translate import warn_of_callbacks
from tensorlib.compile.function import Function, function
from tensorlib.graph.types import RandomGeneratorType, pcg64_state
from tensorlib.ops.shape import Broadcast
from tensorlib.settings import config

MODE_NAME = "TENSORLIB"
_MODE_SETTING: Any = vars(type(pytensor.config))["mode"]


# By the structure of PyTensor's graph. `Function.copy` links the same graph again, and PyMC copies
# a function for each chain and each seed.
_COMPILED: weakref.WeakValueDictionary[Any, Function] = weakref.WeakValueDictionary()


def _structure(fgraph: Any) -> tuple[Any, ...]:
    """A key that is equal for a graph and its clones, which share ops and constants."""
    labels = {x: position for position, x in enumerate(fgraph.inputs)}
    steps = []
    for node in toposort(fgraph.outputs):
        steps.append((node.op, *(labels.get(x, x) for x in node.inputs)))
        labels.update({x: len(labels) + x.index for x in node.outputs})
    types = tuple(x.type for x in labels)
    names = tuple(x.name for x in fgraph.inputs)
    return types, names, tuple(steps), tuple(labels.get(x, x) for x in fgraph.outputs)


def _updated_generators(fgraph: Any) -> dict[int, int]:
    """For each output that is the next state of a generator, the position of that input.

    They advance in place, as in PyTensor's own modes. Making a new one costs more than most draws.
    """
    updates = (fgraph.update_mapping or {}).items()
    return {at: source for at, source in updates if isinstance(fgraph.outputs[at].type, RandomType)}


def _with_state(generator: np.random.Generator, words: np.ndarray) -> np.random.Generator:
    """`generator`, set to the state that `RandomGeneratorType` holds as `words`."""
    if not isinstance(generator.bit_generator, np.random.PCG64):
        return RandomGeneratorType().export(words)
    generator.bit_generator.state = pcg64_state(words)
    return generator


def _compile(fgraph: Any) -> Function:
    advanced = tuple(_updated_generators(fgraph))
    key = (config.mode, config.floatX, advanced, _structure(fgraph))
    if (compiled := _COMPILED.get(key)) is None:
        inputs = [type_of(x)(x.name) for x in fgraph.inputs]
        translator = LocatingTranslator(zip(fgraph.inputs, inputs, strict=True))
        warn_of_callbacks(outputs := translator(with_stable_gradients(fgraph.outputs)))
        for at in advanced:  # As a plain tensor, the state is not made into a new generator.
            outputs[at] = Broadcast()(outputs[at], *outputs[at].type.shape)
        compiled = _COMPILED[key] = function(inputs, outputs, on_unused_input="ignore")
    return compiled


class TensorlibLinker(JITLinker):
    """Hands the whole graph to tensorlib. PyTensor keeps the shared variables and their updates."""

    # The translation lowers xtensors itself, in far less time.
    required_rewrites = ()
    # They suit PyTensor's own back ends, and some leave a loop's buffers shorter than its steps.
    incompatible_rewrites = ("cxx_only", "BlasOpt", "fusion", "inplace", "scan")

    def fgraph_convert(self, fgraph: Any, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        compiled, advanced = _compile(fgraph), _updated_generators(fgraph)
        scalars = [at for at, x in enumerate(fgraph.outputs) if isinstance(x.type, ScalarType)]

        def call(*values: Any) -> list[Any] | None:
            results = compiled(*values)
            for at in scalars:
                results[at] = results[at][()]
            for at, source in advanced.items():
                results[at] = _with_state(values[source], results[at])
            return results or None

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
    rewrites = RewriteDatabaseQuery(include=[], extra_rewrites=[(StrictChecks(), 49)])
    modes.register_mode(MODE_NAME, modes.Mode(linker, rewrites))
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
