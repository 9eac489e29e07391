"""A PyMC model as a tensorlib `Model`.

PyMC supplies the graphs: each variable's log-density in terms of constrained values, its transform
and its start. Nothing is compiled or differentiated by PyTensor.
"""

import weakref
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any, ClassVar

import numpy as np
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Sum
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import SpecifyShape

from tensorlib.bridge.roots import Mirror, root, type_of
from tensorlib.bridge.tensors import all_of
from tensorlib.bridge.translate import Translator, conform, warn_of_callbacks
from tensorlib.compile.sharedvalue import shared
from tensorlib.errors import ParameterError, ShapeError
from tensorlib.graph.basic import Variable, constant
from tensorlib.graph.replace import transform
from tensorlib.graph.types import TensorType
from tensorlib.model.joint import (
    Joint,
    Observation,
    Parameter,
    Term,
    evaluate,
    evaluate_all,
    naming,
    shared_inputs,
)
from tensorlib.model.model import Model
from tensorlib.ops.composite import Identity
from tensorlib.ops.control import Check
from tensorlib.ops.elemwise import Cast
from tensorlib.ops.shape import Retype, retype


def from_pymc(model: Any) -> Model:
    """A `pymc.Model` as a tensorlib `Model`, whose flat vector follows `model.value_vars`.

    The two share their data, so `pymc.set_data` takes effect without compiling anything, as long
    as no parameter changes its shape. Variables that are declared later are not seen.
    """
    _require_supported(model)
    joint = Joint(dims={name: tuple(dims) for name, dims in model.named_vars_to_dims.items()})
    joint.refresh = link = _Link(model, joint)
    given = link.static_lengths()
    translator = Translator(given)
    for rv in _in_order(model):
        with naming(rv.name):
            draw = _Draw(rv, given)
            if rv in link.starts:
                variable: Any = _parameter(model, rv, translator, link, draw)
            else:
                variable = _observation(model, rv, translator, draw)
        joint.variables[rv.name] = variable
        given[rv] = translator.known[rv] = variable.value
    joint.terms = _terms(model, translator)
    joint.tracked = {x.name: translator.one(x) for x in model.deterministics}
    for x in model.data_vars:
        twin = root(x) if x.owner is None else Translator().one(x)
        joint.data[x.name] = (
            twin if isinstance(twin, Mirror) else shared(evaluate(twin, {}), x.name)
        )
    warn_of_callbacks([joint.logp(), *joint.recorded.values()])
    link()
    _unname_misfits(joint)
    return _Bridged(model, joint)


def _unname_misfits(joint: Joint) -> None:
    """PyMC lets a deterministic have a dim of another length, and Bambi's ordinal models do."""
    for name in joint.tracked.keys() & joint.dims.keys():
        pairs = zip(joint.dims[name], joint.tracked[name].type.shape, strict=False)
        joint.dims[name] = tuple(
            None if dim in joint.coords and n not in (None, len(joint.coords[dim])) else dim
            for dim, n in pairs
        )


class _Bridged(Model):
    def __init__(self, source: Any, joint: Joint) -> None:
        super().__init__()
        self._source, self._joint = source, joint

    def set_data(self, data: Mapping[str, Any], coords: Mapping[str, Any] | None = None) -> None:
        """`pymc.set_data` on the PyMC model, which holds the data."""
        for name, value in data.items():
            self._source.set_data(name, value, coords=coords)


def _require_supported(model: Any) -> None:
    from pymc.model.core import BaseModel
    from pymc.variational.minibatch_rv import MinibatchRandomVariable

    if not isinstance(model, BaseModel):
        raise TypeError(
            f"from_pymc takes a pymc.Model, not {type(model).__name__}. A pymc-marketing model "
            "has one as `.model` after `build_model`, and Bambi's is `.backend.model`."
        )
    if discrete := [rv.name for rv in model.free_RVs if not rv.dtype.startswith("float")]:
        raise TypeError(
            f"The free variables {discrete} are discrete, and tensorlib samples only by gradients. "
            "Sum them out, for example with pymc.Mixture or pymc_extras.marginalize, or use "
            "pymc.sample(backend='TENSORLIB') after tensorlib.bridge.register()."
        )
    for rv in model.basic_RVs:
        if isinstance(rv.owner.op, MinibatchRandomVariable):
            raise TypeError(
                f"{rv.name!r} has a total_size, but sampling needs a density that is not random: "
                "observe all the data instead of a pymc.Minibatch."
            )


def _in_order(model: Any) -> list[Any]:
    """The random variables in the order declared, and the free ones in that of `value_vars`."""
    free, observed = iter(model.free_RVs), set(model.observed_RVs)
    position = {name: at for at, name in enumerate(model.named_vars)}
    declared = sorted(model.basic_RVs, key=lambda rv: position[rv.name])
    return [rv if rv in observed else next(free) for rv in declared]


def _like(x: Any, rv: Any) -> Any:
    """An xtensor with its dims in the order of the variable that it belongs to."""
    if not hasattr(x.type, "dims"):
        return x
    order = tuple(dim for dim in getattr(rv.type, "dims", ()) if dim in x.type.dims)
    return x if x.type.dims[: len(order)] == order else x.transpose(*order, ...)


def _parameter(
    model: Any, rv: Any, translator: Translator, link: "_Link", draw: "_Draw"
) -> Parameter:
    theirs, mapping = model.rvs_to_values[rv], model.rvs_to_transforms[rv]
    free = translator.known[theirs] = TensorType(type_of(theirs).dtype, link.shapes[rv])(
        theirs.name
    )
    start = retype(link.starts[rv], link.shapes[rv]).astype(free.dtype)
    is_guess = model.rvs_to_initial_values.get(rv) is None
    if mapping is None:
        return Parameter(free, free, free, start, draw, is_guess)
    value = conform(translator.one(_like(mapping.backward(theirs, *rv.owner.inputs), rv)), rv)
    value = Identity()(value) if value is free else value
    value.name, translator.known[rv] = rv.name, value
    inverse = translator.one(_like(mapping.forward(rv, *rv.owner.inputs), theirs))
    (start,) = transform([value], {free: start})
    return Parameter(free, value, inverse.astype(free.dtype), start, draw, is_guess)


def _observation(model: Any, rv: Any, translator: Translator, draw: "_Draw") -> Observation:
    source = data = translator.one(_like(model.rvs_to_values[rv], rv))
    # Traces know a `pymc.Data` for an observation only without the cast that PyMC puts on it.
    while isinstance(source.op, Cast | Retype):
        source = source.args[0]
    value = Identity()(conform(data, rv), name=rv.name)
    return Observation(source if isinstance(source, Mirror) else data, value, draw)


def _terms(model: Any, translator: Translator) -> dict[str, Term]:
    from pymc.logprob.basic import transformed_conditional_logp

    # Stand-ins for the constrained values let predictive draws find what each term depends on.
    values = {rv: _stand_in(model, rv) for rv in model.basic_RVs}
    translator.known.update({x: conform(translator.known[rv], x) for rv, x in values.items()})
    logps = (
        transformed_conditional_logp(list(values), rvs_to_values=values, rvs_to_transforms={})
        if values
        else []
    )
    terms = {}
    for rv, logp in zip(values, logps, strict=True):
        with naming(rv.name):
            jacobian = None
            if (mapping := model.rvs_to_transforms[rv]) is not None and rv in model.free_RVs:
                theirs = mapping.log_jac_det(model.rvs_to_values[rv], *rv.owner.inputs)
                jacobian = translator.one(theirs)
            terms[rv.name] = Term(_checked(_like(logp, rv), rv, translator, model), jacobian)
    return terms | {x.name: Term(translator.one(x)) for x in model.potentials}


def _stand_in(model: Any, rv: Any) -> Any:
    """An observation's type may know lengths that its distribution's does not."""
    like = rv if rv in model.free_RVs else _like(model.rvs_to_values[rv], rv)
    return like.type(rv.name)


def _checked(logp: Any, rv: Any, translator: Translator, model: Any) -> Variable:
    """A term whose outermost checks on parameters reject the whole point.

    That is the -inf that PyMC gives, but no loop over the data has to wait for the verdict.
    """
    checks, x = [], logp
    while x.owner:
        if getattr(x.owner.op, "can_be_replaced_by_ninf", False):
            checks.append(x.owner)
        elif not isinstance(x.owner.op, TypeCastingOp | Alloc | DimShuffle | SpecifyShape | Sum):
            break
        x = x.owner.inputs[0]
    for node in reversed(checks):
        translator.known[node.outputs[0]] = translator.one(node.inputs[0])
    result = translator.one(logp)
    for node in checks if model.check_bounds else ():
        if (ok := all_of(translator(node.inputs[1:]))) is not None:
            message = f"The distribution of {rv.name!r} needs {node.op.msg or 'valid parameters'}."
            result = Check(ParameterError, message)(result, ok)
    return result


class _Local:
    """A tie to the PyMC model. It is pickled as `None`, so that workers need no PyMC."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class _Link(_Local):
    """Measures the parameters. When called, it follows new coords and refuses new shapes."""

    def __init__(self, model: Any, joint: Joint) -> None:
        from pymc.initial_point import make_initial_point_expression

        self._model, self._coords, self._labels = model, joint.coords, dict[str, Any]()
        starts = make_initial_point_expression(
            free_rvs=model.free_RVs,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies=model.rvs_to_initial_values,
            return_transformed=True,
        )
        translator = Translator()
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
        model, fixed = self._model, self._lengths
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
        for dim, labels in self._model.coords.items():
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


class _Draw(_Local):
    """One draw of a variable, as PyMC defines it, given the values of those before it."""

    # The observed and the imputed part of a variable come from one node, and so from one draw.
    _made: ClassVar[MutableMapping[Any, dict[Any, list[Variable]]]] = weakref.WeakKeyDictionary()

    def __init__(self, rv: Any, given: Mapping[Any, Variable]) -> None:
        self._rv, self._given = rv, given

    def __call__(self, srng: Any, lengths: Sequence[Variable | None]) -> Variable:
        made, node = self._made.setdefault(srng, {}), self._rv.owner
        if node not in made:
            made[node] = self._outputs(srng)
        return made[node][self._rv.index]

    def _outputs(self, srng: Any) -> list[Variable]:
        from pymc.pytensorf import collect_default_updates

        node = self._rv.owner
        parents = [x for x in self._given if x.owner is not node]
        generators = {
            x: srng.normal().rng
            for x in graph_inputs(node.inputs, parents)
            if isinstance(x.type, RandomType) and x.owner is None
        }
        translator = Translator({x: self._given[x] for x in parents} | generators)
        outputs = translator(node.outputs)
        for x, update in collect_default_updates(node.outputs, inputs=parents).items():
            generators[x].default_update = translator.one(update)
        warn_of_callbacks([outputs[self._rv.index]])
        return outputs
