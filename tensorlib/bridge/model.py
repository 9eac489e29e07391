"""A PyMC model as a tensorlib `Model`.

PyMC supplies the graphs: each variable's log-density in terms of constrained values, its transform
and its start. Nothing is compiled or differentiated by PyTensor.
"""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Sum
from pytensor.tensor.shape import SpecifyShape

from tensorlib import dtypes
from tensorlib.bridge.checks import checks_parameters
from tensorlib.bridge.initvals import InitvalsReader
from tensorlib.bridge.laws import law_of, transform_name
from tensorlib.bridge.origins import LocatingTranslator, built_like
from tensorlib.bridge.roots import Mirror, root, type_of
from tensorlib.bridge.tensors import all_of
from tensorlib.bridge.ties import Link, PyMCDraw
from tensorlib.bridge.translate import Translator, conform, warn_of_callbacks
from tensorlib.compile.compounds import SharedCompound
from tensorlib.compile.sharedvalue import shared
from tensorlib.errors import ParameterError
from tensorlib.graph.basic import Variable
from tensorlib.graph.replace import transform
from tensorlib.graph.traversal import ancestors
from tensorlib.graph.types import RandomGeneratorType, TensorType
from tensorlib.model.joint import Joint, Observation, Parameter, evaluate, naming, select
from tensorlib.model.model import Model
from tensorlib.model.readers import reads_values
from tensorlib.ops.composite import Identity
from tensorlib.ops.control import Check
from tensorlib.ops.elemwise import Cast
from tensorlib.ops.shape import Retype, full, lengths, retype

_USE_PYMCS_STEPS = "use pymc.sample(backend='TENSORLIB') after tensorlib.bridge.register()."


class UnsupportedModelError(TypeError):
    """A valid PyMC model that tensorlib cannot sample. `reason` says why, without the remedy."""

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(f"{reason} {remedy}".rstrip())
        self.reason = reason


def from_pymc(model: Any) -> Model:
    """A `pymc.Model` as a tensorlib `Model`, whose flat vector follows `model.value_vars`.

    The two share their data, so `pymc.set_data` takes effect without compiling anything, as long
    as no parameter changes its shape. Variables that are declared later are not seen.
    """
    _require_supported(model)
    joint = Joint(dims={name: tuple(dims) for name, dims in model.named_vars_to_dims.items()})
    joint.refresh = link = Link(model, joint)
    given = link.static_lengths()
    translator = LocatingTranslator(given)
    for rv in _in_order(model):
        with _declaration(model, rv):
            draw = PyMCDraw(rv, given)
            if rv in link.starts:
                variable: Any = _parameter(model, rv, translator, link, draw)
            else:
                variable = _observation(model, rv, translator, draw)
        joint.variables[rv.name] = variable
        given[rv] = translator.known[rv] = variable.value
    joint.read_initvals = InitvalsReader(model, joint, given)
    _add_laws(joint, model, translator)
    joint.tracked = {x.name: translator.one(x) for x in model.deterministics}
    if names := [name for name, x in joint.tracked.items() if x.type.is_compound]:
        raise NotImplementedError(f"tensorlib's traces are real and dense, unlike {names}.")
    _exclude_draws(joint)
    for x in model.data_vars:
        twin = root(x) if x.owner is None else Translator().one(x)
        follows_pymc = isinstance(twin, Mirror | SharedCompound)
        joint.data[x.name] = twin if follows_pymc else shared(evaluate(twin, {}), x.name)
    warn_of_callbacks([joint.logp(), *joint.recorded.values()])
    link()
    _unname_misfits(joint)
    return _Bridged(joint)


@contextlib.contextmanager
def _declaration(model: Any, rv: Any) -> Iterator[None]:
    """Errors name `rv`, and the formulas that PyMC writes for it report the line declaring it."""
    with (
        naming(rv.name),
        built_like(rv, *([model.rvs_to_values[rv]] if rv in model.free_RVs else [])),
    ):
        yield


def _is_random(x: Variable) -> bool:
    """Whether `x` depends on more of a draw than its lengths."""
    return reads_values([x], [y for y in ancestors([x]) if isinstance(y.type, RandomGeneratorType)])


def _exclude_draws(joint: Joint) -> None:
    """Nothing advances the generator of a draw that is not a model variable, so it would repeat."""
    if noisy := [name for name, term in joint.terms.items() if _is_random(term.logp)]:
        raise UnsupportedModelError(
            f"The log-density of {noisy} is random, but NUTS needs one that is not.",
            "Observe all the data instead of a pymc.Minibatch, and name each `.dist()` that it "
            "draws from.",
        )
    if noisy := [name for name, x in joint.tracked.items() if _is_random(x)]:
        warnings.warn(
            f"The deterministics {noisy} make random draws of their own, so traces leave them out. "
            "Add them afterwards with pymc.sample_posterior_predictive.",
            stacklevel=3,
        )
        joint.tracked = {name: x for name, x in joint.tracked.items() if name not in noisy}


def _unname_misfits(joint: Joint) -> None:
    """PyMC lets a deterministic have a dim of another length, and Bambi's ordinal models do."""
    for name in joint.tracked.keys() & joint.dims.keys():
        pairs = zip(joint.dims[name], joint.tracked[name].type.shape, strict=False)
        joint.dims[name] = tuple(
            None if dim in joint.coords and n not in (None, len(joint.coords[dim])) else dim
            for dim, n in pairs
        )


class _Bridged(Model):
    def __init__(self, joint: Joint) -> None:
        super().__init__()
        self._joint = joint

    def _pickled_form(self, name: str) -> Any:
        """A plain `Model`, which opens without PyMC: its ties are not pickled."""
        return super()._pickled_form("model.Model")

    def __copy__(self) -> Model:
        """A shallow copy keeps the ties, and so this class."""
        duplicate = _Bridged(self._joint)
        vars(duplicate).update(vars(self))
        return duplicate

    def set_data(self, data: Mapping[str, Any], coords: Mapping[str, Any] | None = None) -> None:
        """`pymc.set_data` on the PyMC model, which holds the data. A copy holds its own."""
        if not isinstance(link := self._joint.refresh, Link):
            return super().set_data(data, coords)
        select(self._joint.data, list(data), "data")
        for name, value in data.items():
            link.model.set_data(name, value, coords=coords)


def _require_supported(model: Any) -> None:
    from pymc.model.core import BaseModel

    if not isinstance(model, BaseModel):
        raise TypeError(
            f"from_pymc takes a pymc.Model, not {type(model).__name__}. A pymc-marketing model "
            "has one as `.model` after `build_model`, and Bambi's is `.backend.model`."
        )
    if steps := _special_steps(model):
        listed = ", ".join(f"{name!r} with {step}" for name, step in steps.items())
        raise UnsupportedModelError(
            f"PyMC samples {listed}, not with NUTS, whose posterior could be wrong.",
            f"Instead, {_USE_PYMCS_STEPS}",
        )


def _special_steps(model: Any) -> dict[str, str]:
    """The step that PyMC would choose, for each free variable that has one made for it.

    Such a variable's log-density may be a mere placeholder, as that of BART is.
    """
    from pymc.step_methods import NUTS, STEP_METHODS

    def best_step(rv: Any) -> type:
        return max(STEP_METHODS, key=lambda step: step._competence(rv, True))

    steps = {rv.name: best_step(rv) for rv in model.free_RVs}
    return {
        name: step.__name__
        for name, step in steps.items()
        if not (issubclass(step, NUTS) or step.__module__.startswith(("pymc.", "pymc_extras.")))
    }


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
    model: Any, rv: Any, translator: Translator, link: Link, draw: PyMCDraw
) -> Parameter:
    theirs, mapping = model.rvs_to_values[rv], model.rvs_to_transforms[rv]
    kind = TensorType(type_of(theirs).dtype, link.shapes[rv])
    free = translator.known[theirs] = kind(theirs.name)
    start = retype(link.starts[rv], kind.shape).astype(kind.dtype)
    is_guess = model.rvs_to_initial_values.get(rv) is None
    if mapping is None:
        return Parameter(free, free, free, start, draw, is_guess)
    value = conform(translator.one(_like(mapping.backward(theirs, *rv.owner.inputs), rv)), rv)
    value = Identity()(value) if value is free else value
    value.name, translator.known[rv] = rv.name, value
    inverse = translator.one(_like(mapping.forward(rv, *rv.owner.inputs), theirs))
    (start,) = transform([value], {free: start})
    return Parameter(free, value, inverse.astype(free.dtype), start, draw, is_guess)


def _observation(model: Any, rv: Any, translator: Translator, draw: PyMCDraw) -> Observation:
    source = data = translator.one(_like(model.rvs_to_values[rv], rv))
    # Traces know a `pymc.Data` for an observation only without the cast that PyMC puts on it.
    while isinstance(source.op, Cast | Retype):
        source = source.args[0]
    value = Identity()(conform(data, rv), name=rv.name)
    return Observation(source if isinstance(source, Mirror) else data, value, draw)


def _add_laws(joint: Joint, model: Any, translator: Translator) -> None:
    """Give the variables their distributions and Jacobians, and `joint` its potentials."""
    from pymc.logprob.basic import transformed_conditional_logp

    # Stand-ins for the constrained values let predictive draws find what each term depends on.
    values = {rv: _stand_in(model, rv) for rv in model.basic_RVs}
    translator.known.update({x: conform(translator.known[rv], x) for rv, x in values.items()})
    logps = (
        transformed_conditional_logp(list(values), rvs_to_values=values, rvs_to_transforms={})
        if values
        else []
    )
    if not model.check_bounds:
        nodes = toposort([*logps, *model.potentials], blockers=list(translator.known))
        _bypass(filter(checks_parameters, nodes), translator)
    for rv, logp in zip(values, logps, strict=True):
        with _declaration(model, rv):
            known: dict[str, Any] = {}
            if (mapping := model.rvs_to_transforms[rv]) is not None and rv in model.free_RVs:
                theirs = mapping.log_jac_det(model.rvs_to_values[rv], *rv.owner.inputs)
                known = {"transform": transform_name(mapping), "jacobian": translator.one(theirs)}
            logp = _like(logp, rv)
            ours = _checked(logp, rv, translator) if model.check_bounds else translator.one(logp)
            known["law"] = law_of(rv, _apart_from_gaps(ours, rv, joint), translator)
            joint.variables[rv.name] = dataclasses.replace(joint.variables[rv.name], **known)
    joint.potentials = {x.name: translator.one(x) for x in model.potentials}


def _apart_from_gaps(logp: Variable, rv: Any, joint: Joint) -> Variable:
    """The term of the observed part of a variable, without the missing counts that it drops.

    PyMC scores a mixture's observed and missing elements together, and only then parts them. The
    missing ones could then not be drawn afterwards.
    """
    op, (observed, *others) = rv.owner.op, rv.owner.outputs
    if type(op).__name__ != "PartialObservedRV" or op.ndim_supp or rv is not observed:
        return logp
    gaps = joint.parameters.get(others[0].name)
    if gaps is None or (z := gaps.free).dtype in dtypes.FLOATS:
        return logp
    return transform([logp], {z: full(lengths(z), 0, z.dtype)})[0]


def _stand_in(model: Any, rv: Any) -> Any:
    """An observation's type may know lengths that its distribution's does not."""
    like = rv if rv in model.free_RVs else _like(model.rvs_to_values[rv], rv)
    return like.type(rv.name)


def _bypass(checks: Iterable[Any], translator: Translator) -> None:
    """Translate these nodes, of which the innermost comes first, as the values that they check."""
    for node in checks:
        translator.known[node.outputs[0]] = translator.one(node.inputs[0])


def _checked(logp: Any, rv: Any, translator: Translator) -> Variable:
    """A term whose outermost checks on parameters reject the whole point.

    That is the -inf that PyMC gives, but no loop over the data has to wait for the verdict.
    """
    checks, x = [], logp
    while x.owner:
        if checks_parameters(x.owner):
            checks.append(x.owner)
        elif not isinstance(x.owner.op, TypeCastingOp | Alloc | DimShuffle | SpecifyShape | Sum):
            break
        x = x.owner.inputs[0]
    _bypass(reversed(checks), translator)
    result = translator.one(logp)
    for node in checks:
        if (ok := all_of(translator(node.inputs[1:]))) is not None:
            message = f"The distribution of {rv.name!r} needs {node.op.msg or 'valid parameters'}."
            result = Check(ParameterError, message)(result, ok)
    return result
