"""Calls on column-major arrays, which are read in place by a variant of the compiled function."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tensorlib.compile.mode import Mode
from tensorlib.graph.replace import transform
from tensorlib.graph.subgraph import Graph
from tensorlib.graph.types import TensorType
from tensorlib.link.base import Executable
from tensorlib.rewrite.request import CompileRequest

# A smaller array is copied in microseconds, which would hardly repay compiling a variant.
_MIN_SIZE = 2**15


def is_read_in_place(value: np.ndarray, kind: TensorType) -> bool:
    """Whether an argument is a large column-major array that fits its input as it is."""
    if value.size < _MIN_SIZE or value.dtype != kind.dtype:
        return False
    return value.flags.f_contiguous and value.flags.aligned and kind.admits(value.shape)


class LayoutVariants:
    """Runs a request whose arguments at `positions` may be column-major.

    The variant for each combination of layouts is compiled when it is first needed.
    """

    def __init__(self, row_major: Executable, mode: Mode, positions: Sequence[int]) -> None:
        self._request, self._mode, self._positions = row_major.request, mode, positions
        self._variants: dict[tuple[int, ...], Executable] = {(): row_major}

    def __call__(self, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        transposed = tuple([at for at in self._positions if not arguments[at].flags.c_contiguous])
        if transposed:
            arguments = [x.T if at in transposed else x for at, x in enumerate(arguments)]
            if transposed not in self._variants:
                self._variants[transposed] = self._mode.link(self._taking_transposes(transposed))
        return self._variants[transposed](arguments)

    def _taking_transposes(self, positions: Sequence[int]) -> CompileRequest:
        graph = self._request.graph
        inputs = list(graph.inputs)
        for at in positions:
            inputs[at] = inputs[at].type.clone(shape=inputs[at].type.shape[::-1])(inputs[at].name)
        outputs = transform(graph.outputs, {graph.inputs[at]: inputs[at].T for at in positions})
        return dataclasses.replace(self._request, graph=Graph(inputs, outputs))
