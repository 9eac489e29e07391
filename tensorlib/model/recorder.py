"""`Recorder`: a model's named values at many points of its unconstrained space."""

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable
from tensorlib.model.data import check_lengths
from tensorlib.model.joint import Joint, as_points, generators
from tensorlib.model.rows import ForEachRow
from tensorlib.rewrite.program import as_one_point


class Recorder:
    """Compiles each selection of a model's values when it is first asked for, and keeps it."""

    def __init__(self, joint: Joint, mode: str) -> None:
        self._joint, self._mode = joint, mode
        self._compiled: dict[tuple[Any, ...], ForEachRow] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Recorder, (self._joint, self._mode)

    def __call__(
        self, outputs: Mapping[Any, Variable], x: Any, seeds: Any = None
    ) -> dict[Any, np.ndarray]:
        """The `outputs` at `x`, which may have leading axes. `seeds` decide random ones."""
        joint = self._joint
        points = as_points(x, joint.ndim, batched=True)
        if not outputs:
            return {}
        if seeds is not None and np.shape(seeds) != points.shape[:-1]:
            raise ShapeError(f"seeds must have shape {points.shape[:-1]}, not {np.shape(seeds)}.")
        restarted = [] if seeds is None else generators(outputs.values())
        with self._lock:
            if (key := (*outputs.items(), *restarted)) not in self._compiled:
                point, parts = as_one_point(joint.free)
                self._compiled[key] = ForEachRow([point], parts, outputs, self._mode, restarted)
        joint.sync()
        results = self._compiled[key](points.shape[:-1], points, seeds=seeds)
        if points.size:  # Without a row, the lengths that only a step can tell are zero.
            tracked = {name: y for name, y in results.items() if name in joint.tracked}
            check_lengths(joint, tracked, points.ndim - 1)
        return results
