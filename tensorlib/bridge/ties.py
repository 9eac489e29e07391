"""What a translated model still asks of the PyMC model: its data, coords, shapes and draws."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.type import RandomType

from tensorlib.bridge.origins import LocatingTranslator, built_like
from tensorlib.bridge.roots import Mirror, root
from tensorlib.bridge.translate import warn_of_callbacks
from tensorlib.compile.sharedvalue import shared
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable, constant
from tensorlib.model.joint import Joint, evaluate, evaluate_all, shared_inputs
from tensorlib.ops.shape import retype
from tensorlib.random.stream import drawn_once


def _generators(outputs: Sequence[Any], blockers: Sequence[Any] = ()) -> list[Any]:
    return [x for x in graph_inputs(outputs, blockers) if isinstance(x.type, RandomType)]


class Tie:
    """A reference to the PyMC model. It is pickled as `None`, so that workers need no PyMC."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class Link(Tie):
    """Measures the parameters. When called, it follows new coords and refuses new shapes."""

    def __init__(self, model: Any, joint: Joint) -> None:
        from pymc.initial_point import make_initial_point_expression

        self.model, self._coords, self._labels = model, joint.coords, dict[str, Any]()
        starts = make_initial_point_expression(
            free_rvs=model.free_RVs,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies=model.rvs_to_initial_values,
            return_transformed=True,
        )
        # A start drawn from the prior is the same each time, so that a seed decides the trace.
        translator = LocatingTranslator(
            (x, shared(np.random.default_rng(at))) for at, x in enumerate(_generators(starts))
        )
        self.starts = dict(zip(model.free_RVs, translator(starts), strict=True))
        dims = [dim for rv in model.free_RVs for dim in joint.dims.get(rv.name, ()) if dim]
        self._dims = {
            dim: translator.one(model.dim_lengths[dim]) for dim in dims if dim in model.dim_lengths
        }
        self._sources = shared_inputs([*self.starts.values(), *self._dims.values()], ())
        self._seen = [x.snapshot() for x in self._sources]
        self.shapes, self._lengths = self._measure()

    def _measure(self) -> tuple[dict[Any, tuple[int, ...]], dict[str, int]]:
        unknown = {rv: x for rv, x in self.starts.items() if None in x.type.shape}
        values = dict(zip(unknown, evaluate_all(list(unknown.values()), {}), strict=True))
        shapes = {
            rv: values[rv].shape if rv in values else x.type.shape for rv, x in self.starts.items()
        }
        return shapes, {dim: int(evaluate(x, {})) for dim, x in self._dims.items()}  # type: ignore[return-value]

    def static_lengths(self) -> dict[Any, Variable]:
        """The dims of parameters as constants, and the data along them with static lengths."""
        model, fixed = self.model, self._lengths
        known: dict[Any, Variable] = {
            x: constant(n, dtype=x.dtype)
            for dim, n in fixed.items()
            if (x := model.dim_lengths[dim]).owner is None
        }
        for x in model.data_vars:
            dims = model.named_vars_to_dims.get(x.name, ())
            if isinstance(twin := x.owner is None and root(x), Mirror) and len(dims) == twin.ndim:
                # An axis that is stale, as observations may be while predicting, stays free.
                triples = zip(dims, twin.type.shape, twin.snapshot().shape, strict=True)
                known[x] = retype(twin, tuple(n if fixed.get(d) == n else s for d, s, n in triples))
        return known

    def __call__(self) -> None:
        for dim, labels in self.model.coords.items():
            if labels is not self._labels.get(dim):
                self._labels[dim] = labels
                self._coords.pop(dim, None)
                if labels is not None:
                    self._coords[dim] = _as_index(labels)
        now = [x.snapshot() for x in self._sources]
        if all(a is b for a, b in zip(now, self._seen, strict=True)):
            return
        shapes, lengths = self._measure()
        changes = [
            *(
                f"{rv.name!r} from {self.shapes[rv]} to {n}"
                for rv, n in shapes.items()
                if n != self.shapes[rv]
            ),
            *(
                f"the dim {d!r} from {self._lengths[d]} to {n}"
                for d, n in lengths.items()
                if n != self._lengths[d]
            ),
        ]
        if changes:
            raise ShapeError(
                f"New data have resized {', '.join(changes)}, but parameters keep their shapes. "
                "Restore the data, or call from_pymc again."
            )
        self._seen = now


def _as_index(labels: Sequence[Any]) -> Any:
    import pandas

    if all(isinstance(label, str) for label in labels):
        return np.array(labels)
    return pandas.Index(labels, tupleize_cols=False)


class PyMCDraw(Tie):
    """One draw of a variable, as PyMC defines it, given the values of those before it."""

    def __init__(self, rv: Any, given: Mapping[Any, Variable]) -> None:
        self._rv, self._given = rv, given

    def __call__(self, srng: Any, lengths: Sequence[Variable | None]) -> Variable:
        # Variables may be outputs of one node, as the two parts of an imputed one are.
        with built_like(self._rv):
            return drawn_once(srng, self._rv.owner, lambda: self._outputs(srng))[self._rv.index]

    def _outputs(self, srng: Any) -> list[Variable]:
        from pymc.pytensorf import collect_default_updates

        node = self._rv.owner
        parents = [x for x in self._given if x.owner is not node]
        generators = {x: srng.normal().rng for x in _generators(node.inputs, parents)}
        translator = LocatingTranslator({x: self._given[x] for x in parents} | generators)
        outputs = translator(node.outputs)
        for x, update in collect_default_updates(node.outputs, inputs=parents).items():
            generators[x].default_update = translator.one(update)
        warn_of_callbacks([outputs[self._rv.index]])
        return outputs
