"""The pass that removes from a model the integer parameters that can be drawn afterwards.

Those are *leaves*, on which no other term depends, and those that can be summed out. Their values
in the reduced model are draws from their conditional distributions, given the other parameters.
"""

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from tensorlib import dtypes
from tensorlib import tensor as pt
from tensorlib.discrete.factors import Factors
from tensorlib.discrete.guards import is_parameter_check
from tensorlib.discrete.sums import FiniteRange, finite_range, sum_out
from tensorlib.errors import CHECK_ERRORS
from tensorlib.graph.basic import Variable, constant
from tensorlib.graph.replace import stand_in, transform
from tensorlib.graph.traversal import ancestors
from tensorlib.model.joint import Joint, Law, Parameter, Values
from tensorlib.model.passes import Coordinates, change_coordinates
from tensorlib.model.readers import Readers
from tensorlib.ops.composite import StopGradient
from tensorlib.ops.control import Check
from tensorlib.ops.scan import Scan
from tensorlib.random import RandomStream

# Sums may take this many operations on one element, about 0.1 ms in each gradient. Past that they
# may multiply the model's own work by at most the second number, as a large mixture's labels do.
_SMALL_WORK, _MOST_GROWTH = 500_000, 40


class Reduction:
    """A model from which integer parameters are removed one by one.

    Attributes:
        source: The model as written.
        joint: The model of the parameters that are left. The others are inputs that no term reads.
        removed: For each of those others, "drawn afterwards" or "summed out".
        values: Those of any graph at the model's initial point.
    """

    def __init__(self, source: Joint) -> None:
        self.source, self.joint, self.removed = source, source.so_far(), dict[str, str]()
        self.values = Values(source.split(source.point()))
        self._draws, self._srng = dict[Variable, Variable](), RandomStream(0)
        self._reads: dict[Variable, Collection[Variable]] = {}

    @property
    def integers(self) -> dict[str, Parameter]:
        """The integer parameters that are left."""
        return {
            name: parameter
            for name, parameter in self.joint.parameters.items()
            if parameter.free.dtype not in dtypes.FLOATS and name not in self.removed
        }

    def terms_that_read(self, inputs: Collection[Variable]) -> dict[str, list[Variable]]:
        """The parts of the terms that depend on any of `inputs`, by name."""
        terms = {name: term.parts() for name, term in self.joint.terms.items()}
        for x in (x for parts in terms.values() for x in parts if x not in self._reads):
            self._reads[x] = {y for y in ancestors([x]) if not y.owner}
        return {
            name: parts
            for name, parts in terms.items()
            if any(y in self._reads[x] for x in parts for y in inputs)
        }

    def factors_of(self, z: Variable) -> Factors:
        """The full conditional of the parameter `z`."""
        parts = [x for parts in self.terms_that_read([z]).values() for x in parts]
        return Factors(parts, z, self.joint.free, self.values)

    def bounds_of(self, name: str) -> tuple[Variable, Variable] | None:
        """Those of an integer parameter. They outlast its term, which another's sum may absorb."""
        law = self.source.parameters[name].law
        return law.bounds if law else None

    def range_of(self, name: str) -> FiniteRange | None:
        """The range of an integer parameter, if it is finite and depends on no other parameter."""
        z, bounds = self.source.parameters[name].free, self.bounds_of(name)
        if not bounds or any(x in Readers([x], self.source.free) for x in bounds):
            return None
        try:
            return finite_range(*(np.broadcast_to(self.values[x], z.type.shape) for x in bounds))  # type: ignore[arg-type]
        except CHECK_ERRORS:
            return None

    def remove_what_pays(self) -> None:
        """Remove the leaves, and then sum out what is affordable, the largest parameters first."""
        for name, parameter in reversed(self.integers.items()):
            self._remove_if_leaf(name, parameter)
        if by_size := sorted(self.integers.items(), key=lambda item: -item[1].size):
            alone = max(self.factors_of(parameter.free).work for _, parameter in by_size)
            for name, parameter in by_size:
                self._sum_out(name, parameter, max(_SMALL_WORK, _MOST_GROWTH * alone))

    def _remove_if_leaf(self, name: str, parameter: Parameter) -> None:
        z, law = parameter.free, parameter.law
        # A law without bounds is the user's own, and its draws may not follow its log-density.
        if not (parameter.draw and law and law.bounds and parameter.value is z):
            return
        if self.terms_that_read([z]).keys() != {name}:
            return
        try:
            draw = parameter.draw(self._srng, [None] * z.ndim)
        except NotImplementedError:
            return
        if _may_give_up(draw, [x.value for x in self.source.variables.values()]):
            return
        self._draws[z], self.removed[name] = draw.astype(z.dtype), "drawn afterwards"
        self._drop_term(name)
        self._add_potentials(name, _checks_on(law.logp, z))

    def _sum_out(self, name: str, parameter: Parameter, most_work: int) -> None:
        z = parameter.free
        if (values := self.range_of(name)) is None:
            return
        bounds = [x for other in self.integers for x in self.bounds_of(other) or ()]
        if any(x in Readers([x], [z]) for x in bounds):
            return  # The proposals for another parameter need those bounds.
        factors = self.factors_of(z)
        if factors.reach > 1 or factors.work * values.count ** (1 + factors.reach) > most_work:
            return
        logp, self._draws[z] = sum_out(factors, values, self._srng)
        self.removed[name], replaced = "summed out", list(self.terms_that_read([z]))
        for key in replaced:
            self._drop_term(key)
        self._add_potentials(name, factors.rest)
        # Later passes treat priors and likelihoods differently.
        if observed := [key for key in replaced if key in self.joint.observations]:
            old = self.joint.variables[observed[0]]
            self.joint.variables[observed[0]] = dataclasses.replace(old, law=Law("Sum", {}, logp))
        else:
            self._add_potentials(name, [logp])

    def _drop_term(self, name: str) -> None:
        if name in self.joint.potentials:
            del self.joint.potentials[name]
        else:
            self.joint.variables[name] = dataclasses.replace(self.joint.variables[name], law=None)

    def _add_potentials(self, name: str, terms: Iterable[Variable]) -> None:
        for term in terms:
            self.joint.potentials[self.unused_name(f"without {name}")] = term

    def unused_name(self, name: str) -> str:
        """`name`, with a number if the model has a variable of that name."""
        joint = self.joint
        used = {*joint.variables, *joint.potentials, *joint.tracked, *self.source.potentials}
        numbered = (f"{name} {number}" for number in itertools.count(2))
        return next(x for x in itertools.chain([name], numbered) if x not in used)

    def for_nuts(self, held: Collection[str]) -> Joint:
        """The model as a smooth function of floats, whose gradient in the `held` ones is zero."""
        parameters, changes = self.joint.parameters, {}
        for name in held:
            old = parameters[name].free
            new = pt.tensor(f"held {name}", dtype="float64", shape=old.type.shape)
            backward = StopGradient()(new).astype(old.dtype)
            changes[name] = Coordinates(new, backward, old.astype(new.dtype))
        replaced = {parameters[name].free: new.backward for name, new in changes.items()}
        for name in reversed(self.removed):  # Each is drawn given those that were removed later.
            z = parameters[name].free
            replaced[z] = stand_in(transform([self._draws[z]], replaced)[0], z)
            empty = pt.tensor(f"removed {name}", dtype="float64", shape=(0,))
            changes[name] = Coordinates(empty, replaced[z], pt.zeros(0, "float64"))
        return change_coordinates(self.joint, changes, pt.zeros((), "float64"))

    def add_placeholder(self) -> Variable:
        """Add a standard normal that nothing depends on, for NUTS to move if there is no other."""
        x = pt.tensor(name := self.unused_name("placeholder"), dtype="float64", shape=())
        law = Law("Normal", {}, -0.5 * x * x)
        self.joint.variables[name] = Parameter(x, x, x, constant(0.0), law=law)
        self.values[x] = np.zeros(())
        return x


def _may_give_up(draw: Variable, parents: Collection[Variable]) -> bool:
    """Whether it checks that a search has ended, as PyMC's truncation by rejection does.

    A posterior that reaches far into a tail would then end the whole run with an error.
    """
    own = list(ancestors([draw], set(parents)))
    searched = Readers([draw], [x for x in own if isinstance(x.op, Scan) and x.op.stops])
    return any(isinstance(x.op, Check) and x.args[1] in searched for x in own)


def _checks_on(logp: Variable, z: Variable) -> Iterator[Variable]:
    """A leaf's term sums to one only where its parameters are valid, so those checks stay."""
    readers = Readers([logp], [z])
    while is_parameter_check(logp.op):
        if logp.args[1] not in readers:
            yield logp.op(constant(0.0), *logp.args[1:])
        logp = logp.args[0]
