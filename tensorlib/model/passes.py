"""What a pass over a model builds on. A pass is a function from a `Joint` to a new `Joint`.

A pass leaves its argument as it was, and keeps the posterior of every name that a trace records.
Its result is for sampling: predictions are drawn from the model as it was written.
"""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

from tensorlib.graph.basic import Variable
from tensorlib.graph.replace import stand_in, transform
from tensorlib.model.joint import Joint, Law, Observation, Parameter, Source


class Coordinates(NamedTuple):
    """New unconstrained coordinates for one parameter.

    Attributes:
        free: A new input, of static shape.
        backward: The parameter's old `free`, as a graph of the new inputs and the unchanged ones.
        forward: The new input, as a graph of the old inputs.
    """

    free: Variable
    backward: Variable
    forward: Variable


def substitute(joint: Joint, replacements: Mapping[Variable, Variable]) -> Joint:
    """A copy of `joint` in all of whose graphs some variables are exchanged for others."""
    done = {old: stand_in(new, old) for old, new in replacements.items()}

    def new(x: Variable) -> Variable:
        return transform([x], done)[0]

    def new_law(old: Law) -> Law:
        bounds = old.bounds and (new(old.bounds[0]), new(old.bounds[1]))
        return Law(old.family, {k: new(x) for k, x in old.arguments.items()}, new(old.logp), bounds)

    def new_variable(old: Parameter | Observation) -> Parameter | Observation:
        law = old.law and new_law(old.law)
        if isinstance(old, Observation):
            return dataclasses.replace(old, law=law, draw=None)
        jacobian = None if old.jacobian is None else new(old.jacobian)
        return dataclasses.replace(old, value=new(old.value), law=law, jacobian=jacobian, draw=None)

    source = joint.source and dataclasses.replace(
        joint.source,
        backward=list(map(new, joint.source.backward)),
        log_jacobian=new(joint.source.log_jacobian),
    )
    return dataclasses.replace(
        joint,
        variables={name: new_variable(old) for name, old in joint.variables.items()},
        potentials={name: new(x) for name, x in joint.potentials.items()},
        tracked={name: new(x) for name, x in joint.tracked.items()},
        source=source,
    )


def change_coordinates(
    joint: Joint, changes: Mapping[str, Coordinates], log_jacobian: Variable
) -> Joint:
    """`joint`, with the named parameters sampled in other coordinates.

    `log_jacobian` is the log-determinant of the map from all the new coordinates to the old.
    """
    old = joint.parameters
    changed = substitute(joint, {old[name].free: new.backward for name, new in changes.items()})
    forward = {p.free: p.free for name, p in old.items() if name not in changes}
    for name, new in changes.items():
        changed.variables[name] = dataclasses.replace(changed.parameters[name], free=new.free)
        forward[new.free] = new.forward
    backward = [changes[name].backward if name in changes else p.free for name, p in old.items()]
    earlier = changed.source.log_jacobian if changed.source else 0
    changed.source = Source(joint, forward, backward, log_jacobian.sum() + earlier)
    return changed


def in_one_step(joint: Joint) -> Joint:
    """A model whose coordinates were changed twice, with the original as its source."""
    assert joint.source and joint.source.joint.source
    first, second = joint.source.joint.source, joint.source
    forward = transform(list(second.forward.values()), dict(first.forward))
    backward = transform(first.backward, dict(zip(second.joint.free, second.backward, strict=True)))
    graphs = dict(zip(second.forward, forward, strict=True))
    return dataclasses.replace(
        joint, source=Source(first.joint, graphs, backward, second.log_jacobian)
    )
