"""Finding the parameters that a model uses as latent Gaussians, from its graph alone."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from tensorlib.graph.basic import Apply, Variable
from tensorlib.graph.replace import transform
from tensorlib.graph.traversal import ancestors, toposort
from tensorlib.model.joint import Joint, Parameter
from tensorlib.model.readers import Readers, reads_values
from tensorlib.ops import scalar as s
from tensorlib.ops.composite import Identity
from tensorlib.ops.control import Check, IfElse
from tensorlib.ops.elemwise import Cast
from tensorlib.ops.indexing import Flip, Gather, Scatter, Slice, SliceUpdate
from tensorlib.ops.linalg import TriangularSolve
from tensorlib.ops.products import Convolve, MatMul
from tensorlib.ops.reduce import Cumulative, Reduce
from tensorlib.ops.shape import Broadcast, Concat, Dim, DimShuffle, Reshape, Retype
from tensorlib.rewrite.rules import number
from tensorlib.rewrite.stabilize import Stabilizer

Names = frozenset[str]

SELECTIONS = Broadcast | DimShuffle | Reshape | Retype | Slice | Flip | Gather | Concat
# A low-rank metric can undo the correlations of a shorter series whose scale is fixed.
_LONG_SERIES = 50
# With fewer other parameters, steps along a bent ridge cost less than compiling its removal.
_FEWEST_BENT = 6
_NOBODY: Names = frozenset()


@dataclass
class Structure:
    """How a log-density depends on the latent parameters.

    Attributes:
        priors, likelihoods: The elements of its terms, without their checks and guards.
        guards: The conditions of those checks and guards.
        originals: For the values in those formulas, the model's own that they stand for.
        latent: The latent parameters by name. All others are *hyperparameters*.
        depends_on: For each value that depends on latent parameters, which they are.
        affine: Those of them that are affine functions of the latent parameters.
        squares: Those that are linear in the squares of such.
        varying: The values that depend on any parameter.
        hierarchical: The latent parameters that have a scale of their own among the
            hyperparameters, or that are a series.
        curved: Those that some function other than a square is applied to.
        beside, bent: Those that the likelihood adds to a curve of hierarchical ones, and those.
        offsets: The likelihood's sums of an affine value and a function of the hyperparameters.
        summed: For a parameter that holds the steps of a walk, the axis along which they add up.
    """

    priors: list[Variable]
    likelihoods: list[Variable]
    guards: list[Variable]
    originals: dict[Variable, Variable]
    latent: dict[str, Parameter]
    depends_on: dict[Variable, Names] = field(default_factory=dict)
    affine: set[Variable] = field(default_factory=set)
    squares: set[Variable] = field(default_factory=set)
    varying: set[Variable] = field(default_factory=set)
    hierarchical: set[str] = field(default_factory=set)
    curved: set[str] = field(default_factory=set)
    beside: set[str] = field(default_factory=set)
    bent: set[str] = field(default_factory=set)
    offsets: list[Apply] = field(default_factory=list)
    summed: dict[str, int] = field(default_factory=dict)

    def of(self, names: Collection[str]) -> "Structure":
        """The same terms with fewer latent parameters, not yet classified."""
        latent = {name: p for name, p in self.latent.items() if name in names}
        return Structure(self.priors, self.likelihoods, self.guards, self.originals, latent)

    @property
    def nodes(self) -> list[Apply]:
        """Those of the terms, but for the work inside a branch, which may not be run."""
        terms = [*self.priors, *self.likelihoods]
        return toposort(terms, skip=lambda node: isinstance(node.op, IfElse))

    @property
    def is_restricted(self) -> bool:
        """Whether a guard may rule out some latent values, or a length may change with a value."""
        terms = [*self.priors, *self.likelihoods, *self.guards]
        is_ragged = bool(Readers(terms, self.varying).ragged)
        return is_ragged or reads_values(self.guards, self.depends_on)


def find_structure(joint: Joint) -> Structure | None:
    """The model's hierarchical latent Gaussians or, failing those, its linear part, if any."""
    if not (latent := _candidates(joint)):
        return None
    wide = _unclassified(joint, {*joint.parameters, *joint.potentials}, latent)
    return narrow(joint, wide) or _linear_part(joint, wide)


def beside_curves(joint: Joint, structure: Structure) -> Structure | None:
    """The parameters that are added to curves of the hierarchical ones, with their own means.

    In `intercept[geo] + exp(b[geo]) * spend`, that is the intercept.
    """
    wide = replace(structure, latent=(latent := _candidates(joint))).of(latent)
    while scales := _classify(joint, wide, ()):
        wide = wide.of(wide.latent.keys() - scales)
    names = _added_to(wide, wide.beside)
    if not names or names & wide.bent:
        return None
    return None if _classify(joint, result := wide.of(names), ()) else result


def left_after(joint: Joint, whitened: Collection[str]) -> Structure | None:
    """The latent Gaussians that are left in a model in which some are `whitened` already.

    The priors of those now depend on the others as a likelihood does.
    """
    own = {*joint.parameters, *joint.potentials}.difference(whitened)
    latent = {name: p for name, p in _candidates(joint).items() if name in own}
    return narrow(joint, _unclassified(joint, own, latent))


def _linear_part(joint: Joint, wide: Structure) -> Structure | None:
    """The coefficients of a partly linear Gaussian regression, or `None` if it has none.

    An intercept and the curves that are added to it form a bent ridge, as in a media mix.
    """
    names = set(wide.latent)
    while names:
        structure = wide.of(names)
        if not (unwanted := _classify(joint, structure, ()) | structure.curved):
            others = joint.ndim - sum(parameter.size for parameter in structure.latent.values())
            return structure if structure.offsets and others >= _FEWEST_BENT else None
        names -= unwanted
    return None


def narrow(
    joint: Joint, wide: Structure, opaque: Collection[Variable] = (), excluded: Collection[str] = ()
) -> Structure | None:
    """The largest set of the latent parameters of `wide` that scale none of each other.

    The `opaque` values count as not affine, and the `excluded` parameters as hyperparameters.
    """
    names = set(wide.latent).difference(excluded)
    while names:
        structure = wide.of(names)
        unwanted = _classify(joint, structure, opaque) or _unrelated(structure)
        if not unwanted:
            return structure
        names -= unwanted
    return None


def _candidates(joint: Joint) -> dict[str, Parameter]:
    return {name: p for name, p in joint.parameters.items() if _may_be_latent(p)}


def _may_be_latent(parameter: Parameter) -> bool:
    """Whether its prior may be Gaussian, or nearly so, in its unconstrained coordinates."""
    is_log_normal = parameter.law is not None and parameter.law.family == "LogNormal"
    linear = parameter.transform in (None, "ZeroSumTransform")
    return (linear or is_log_normal) and parameter.size > 0 and parameter.free.dtype == "float64"


def _unclassified(joint: Joint, priors: Collection[str], latent: dict[str, Parameter]) -> Structure:
    """A structure that has only its terms, of which those named are `priors`."""
    guards = []

    def unguarded(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if isinstance(node.op, Check):
            guards.append(inputs[1])
            return inputs[:1]
        if node.op == s.switch:
            for kept, other in inputs[1:], inputs[:0:-1]:
                if number(other) == -math.inf and kept.broadcastable == node.out.broadcastable:
                    guards.append(inputs[0])
                    return [kept]
        return None

    terms, stabilize, done = joint.terms, Stabilizer(), dict[Variable, Variable]()
    bare = {
        name: transform(stabilize(term.parts()), done, unguarded) for name, term in terms.items()
    }
    originals: dict[Variable, Variable] = {}
    for node in toposort(x for term in terms.values() for x in term.parts()):
        for x in node.outputs:  # A guard's operand comes before the guard, and so is the one kept.
            originals.setdefault(done.get(stable := stabilize.copy_of(x), stable), x)
    return Structure(
        [x for name, parts in bare.items() if name in priors for x in parts],
        [x for name, parts in bare.items() if name not in priors for x in parts],
        guards,
        originals,
        latent,
    )


def linear_operands(node: Apply) -> list[list[int]]:
    """The sets of inputs, by position, in which the node is linear while the others are fixed."""
    op, inputs = node.op, node.inputs
    if len(node.outputs) > 1 or not node.out.dtype.startswith("float"):
        return []
    if op in (s.add, s.sub, s.neg) or isinstance(op, Concat | Identity):
        return [list(range(len(inputs)))]
    if op in (s.mul, s.absorbing_mul) or isinstance(op, MatMul | Convolve):
        return [[0], [1]]
    if op == s.switch:
        return [[1, 2]]
    if isinstance(op, SliceUpdate | Scatter):
        return [[0, 1]]
    if isinstance(op, TriangularSolve):
        return [[1]]
    if isinstance(op, Reduce | Cumulative):
        return [[0]] if op.combiner == "add" and not getattr(op, "reverse", False) else []
    is_float_cast = isinstance(op, Cast) and inputs[0].dtype.startswith("float")
    return [[0]] if op == s.true_div or is_float_cast or isinstance(op, SELECTIONS) else []


def is_linear_in(node: Apply, moving: Collection[Variable]) -> bool:
    """Whether the node is linear in those of its inputs that are `moving`, taken together."""
    positions = {at for at, x in enumerate(node.inputs) if x in moving}
    return any(positions.issubset(allowed) for allowed in linear_operands(node))


def _classify(joint: Joint, structure: Structure, opaque: Collection[Variable]) -> set[str]:
    """Fill in `structure`, and give the parameters that turn out to scale other latent ones."""
    depends_on, affine = structure.depends_on, structure.affine
    depends_on.update((p.free, frozenset([name])) for name, p in structure.latent.items())
    affine.update(depends_on)
    structure.varying.update(joint.free)
    in_priors, squares, scalings = set(ancestors(structure.priors)), structure.squares, []
    # In a likelihood, what scales a residual is the noise, and says nothing of a hierarchy.
    residuals: set[Variable] = set()
    for node in toposort([*structure.priors, *structure.likelihoods]):
        if isinstance(node.op, Dim) or structure.varying.isdisjoint(node.inputs):
            continue
        structure.varying.update(node.outputs)
        if not (moving := [x for x in node.inputs if x in depends_on]):
            continue
        depends_on.update(
            dict.fromkeys(node.outputs, _NOBODY.union(*(depends_on[x] for x in moving)))
        )
        is_prior = node.outputs[0] in in_priors
        has_offset = node.op in (s.add, s.sub) and len(moving) == 1
        # To the common mean of some other effects, those effects are as observations.
        is_mean = has_offset and _long_axes(node.out) > _long_axes(moving[0])
        if (has_offset and not is_prior) or is_mean or not residuals.isdisjoint(moving):
            residuals.update(node.outputs)
        is_linear = is_linear_in(node, depends_on)
        # A condition or an index that moves with the hyperparameters is no fixed linear map.
        is_linear &= all("float" in x.dtype for x in node.inputs if x in structure.varying)
        if is_linear and node.out not in opaque and affine.issuperset(moving):
            affine.add(node.out)
            _note_series(structure, node, is_prior)
            if has_offset and not is_prior and structure.varying.issuperset(node.inputs):
                structure.offsets.append(node)
            _note_scale(structure, node, moving[0], residuals)
        elif is_linear and not squares.isdisjoint(moving):
            squares.add(node.out)  # A precision scales a square as a standard deviation its root.
            _note_scale(structure, node, moving[0], residuals)
        elif is_square(node, affine) and len({depends_on[x] for x in moving}) == 1:
            squares.add(node.out)
        elif is_product(node) and all(x in depends_on for x in node.inputs[:2]):
            scalings.append(node)
        elif node.op in (s.add, s.sub) and not is_prior and len(moving) == 2:
            _note_neighbours(structure, *sorted(moving, key=affine.__contains__))
        elif not is_linear and all(x in affine or x in squares for x in moving):
            structure.curved.update(depends_on[node.outputs[0]])
    return {name for node in scalings for name in _scales(structure, node, node.out in in_priors)}


def is_product(node: Apply) -> bool:
    """Whether the node multiplies or divides one of its first two inputs by the other."""
    op = node.op
    return op in (s.mul, s.absorbing_mul, s.true_div) or isinstance(
        op, MatMul | Convolve | TriangularSolve
    )


def is_square(node: Apply, affine: Collection[Variable]) -> bool:
    """Whether the node squares an `affine` value, or multiplies two."""
    if node.op == s.pow:
        return number(node.inputs[1]) == 2 and node.inputs[0] in affine
    is_bilinear = node.op == s.mul or isinstance(node.op, MatMul)
    return is_bilinear and all(x in affine for x in node.inputs)


def _note_series(structure: Structure, node: Apply, is_prior: bool) -> None:
    """Note the steps of a walk, and a prior that combines a long parameter's own elements."""
    if isinstance(node.op, Cumulative):
        structure.hierarchical.update(structure.depends_on[node.out])
        steps = _added_up(structure, node.inputs[0])
        structure.summed.update(
            (name, node.op.axis)
            for name, p in structure.latent.items()
            if p.free in steps and p.free.ndim >= -node.op.axis
        )
    elif is_prior and node.op in (s.add, s.sub):
        first, second = (structure.depends_on.get(x, _NOBODY) for x in node.inputs)
        structure.hierarchical.update(
            name for name in first & second if structure.latent[name].size > _LONG_SERIES
        )


def _note_neighbours(structure: Structure, curve: Variable, other: Variable) -> None:
    """Note the latent parameters in `other`, if it is affine and added to a hierarchy's `curve`."""
    inside, names = structure.depends_on[curve], structure.depends_on[other]
    if other in structure.affine and inside.isdisjoint(names) and inside & structure.hierarchical:
        structure.beside.update(names)
        structure.bent.update(inside & structure.hierarchical)


def _note_scale(
    structure: Structure, node: Apply, operand: Variable, residuals: Collection[Variable]
) -> None:
    """Note the latent parameters in `operand` if the node scales it by a hyperparameter."""
    if is_product(node) and operand not in residuals:
        factor = node.inputs[1] if node.inputs[0] is operand else node.inputs[0]
        # A coefficient that is spread over the rows of a curve does not have that curve as a scale.
        repeats = _long_axes(node.out) > _long_axes(operand)
        if factor in structure.varying and not repeats:
            structure.hierarchical.update(structure.depends_on[operand])


def _long_axes(x: Variable) -> int:
    return x.broadcastable.count(False)


def _added_up(structure: Structure, x: Variable) -> set[Variable]:
    """The latent values that `x` is made of, element by element and in order."""
    pending, found = [x], set()
    while pending:
        found.add(y := pending.pop())
        if y.op in (s.add, s.sub, s.mul, s.true_div) or isinstance(
            y.op, Concat | Identity | Retype
        ):
            pending += (z for z in y.args if z in structure.affine and z not in found)
    return found


def _scales(structure: Structure, node: Apply, is_prior: bool) -> Names:
    """In a product of two values that both depend on latent parameters, those that are a scale."""

    def size(names: Iterable[str]) -> int:
        return sum(structure.latent[name].size for name in names)

    sides: Sequence[Variable] = sorted(node.inputs[:2], key=lambda x: size(structure.depends_on[x]))
    linear = {node.inputs[at] for positions in linear_operands(node) for at in positions}
    for scale, scaled in sides, sides[::-1]:
        theirs, ours = structure.depends_on[scale], structure.depends_on[scaled]
        is_gaussian = scaled in structure.affine or scaled in structure.squares
        if is_gaussian and scaled in linear and theirs.isdisjoint(ours):
            is_scale = 2 * size(theirs) <= size(ours) and theirs.isdisjoint(structure.hierarchical)
            # A likelihood's product of two blocks, as of abilities and discriminations, has a
            # curved ridge that whitening either block only bends further.
            return theirs if is_prior or is_scale else theirs | ours
    return _NOBODY


def _unrelated(structure: Structure) -> set[str]:
    """The latent parameters that are never added to a hierarchical one, even through others."""
    return structure.latent.keys() - _added_to(structure, structure.hierarchical)


def _added_to(structure: Structure, names: Iterable[str]) -> set[str]:
    """The named latent parameters, and all that share an affine value with those, in turn."""
    related = set(names)
    sums = {structure.depends_on[x] for x in structure.affine}
    while reached := [each for each in sums if each & related and each - related]:
        related.update(*reached)
    return related
