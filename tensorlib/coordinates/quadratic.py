"""A log-density as a quadratic in the latent parameters, with symbolic coefficients.

Gaussian terms are read off the graph: a product of affine values whose weight in the log-density is
free of the latent parameters. Any other use of an affine value, such as a Poisson's log-rate, is
expanded to second order around a point, with a slope and a curvature that are numbers.

Where each row adds a curve of the hyperparameters to its affine value, as in a media mix, the
likelihood's linear term is left to reverse mode, whose loops over the rows are dense.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tensorlib.compile.sharedvalue import shared
from tensorlib.coordinates.affine import CONSTANT, Form, Forms, pairs
from tensorlib.coordinates.curvature import curvature_in, floored
from tensorlib.coordinates.structure import Structure, is_linear_in, is_square
from tensorlib.graph.basic import Apply, SharedVariable, Variable, constant
from tensorlib.graph.replace import transform
from tensorlib.graph.traversal import ancestors, toposort
from tensorlib.model.joint import Known, Values, evaluate_all
from tensorlib.model.readers import reads_values
from tensorlib.ops import scalar as s
from tensorlib.ops.control import IfElse
from tensorlib.ops.reverse import backpropagate
from tensorlib.ops.shape import Dim

# A row that joins more elements than this, as a constraint on their sum does, would make the
# precision dense.
_MAX_ROW = 256


class Couplings(NamedTuple):
    """The log-density's slope in the latent element of term `e` is the sum over terms `f` of
    `matrix[e, f] * monomial(e) * f`. It is split by where it comes from.
    """

    priors: sparse.coo_array
    likelihoods: sparse.coo_array


class _Expanded(NamedTuple):
    """An affine value `factor * plain` that the log-density uses in some other way than squared."""

    stand_in: Variable  # An input in the place of the value, in those uses.
    slope: Variable  # That of the log-density in the stand-in.
    is_prior: bool
    plain: Form
    once: Form  # `plain` times the factor
    twice: Form | None  # and times its square, unless the log-density is linear in the value


class Quadratic:
    """The log-density of a `Structure`. `known` gives the parameters' inputs at some point.

    Attributes:
        slopes: If the couplings leave out the likelihood's linear term, that term for each latent
            parameter, as a graph of the hyperparameters.
        curves: The model's own values that make those slopes costly.
    """

    def __init__(self, structure: Structure, known: Known) -> None:
        self._structure, self._leaves_out = structure, False
        weights = self._gaussian_weights(known)
        self._values = Values(known)
        curved = [node for node in structure.offsets if self._has_curved_rows(node)]
        offsets = (x for node in curved for x in node.inputs if x not in structure.affine)
        self.curves = [structure.originals[x] for x in offsets if x in structure.originals]
        self.forms = Forms(structure, self._values, curved)
        in_priors = set(ancestors(structure.priors))
        self._gaussian = [
            (x in in_priors, *pair)
            for x, weight in weights.items()
            for pair in self._halves(x, weight)
        ]
        # Whitening without a prior's constraint on a sum would stretch just the direction it pins.
        self.has_wide_prior = any(
            is_prior and _is_wide(form).any() for is_prior, _, form in self._gaussian
        )
        self._gaussian = [
            (kind, self._narrow_rows(a), self._narrow_rows(b)) for kind, a, b in self._gaussian
        ]
        self._stood_for: dict[Variable, Variable] = {}
        self._expanded = list(self._other_uses(structure.priors, weights, known, is_prior=True))
        self._expanded += self._other_uses(structure.likelihoods, weights, known, is_prior=False)
        self._numbers: dict[Variable, list[SharedVariable]] = {}
        observed = [x for x in weights if x not in in_priors]
        self.slopes = self._slopes_at_zero(observed) if curved else None

    @property
    def is_curved(self) -> bool:
        """Whether the expansion depends on the point that it is taken around."""
        return any(each.twice is not None for each in self._expanded)

    @property
    def is_complete(self) -> bool:
        """Whether the Gaussian terms are surely all that depends on the latent parameters."""
        return not (self._stood_for or self._leaves_out or self._structure.is_restricted)

    @property
    def size(self) -> int:
        """The number of elements in the model's affine values, a measure of its cost."""
        return sum(self._values[x].size for x in self._structure.affine if x in self._values)

    def _has_curved_rows(self, node: Apply) -> bool:
        """Whether a sum's offset is made from a curve with an element for each row of the data."""
        structure = self._structure
        offsets = [x for x in node.inputs if x not in structure.affine]
        branches = {x for x in ancestors(offsets) if isinstance(x.op, IfElse)}
        curves = [
            self._values[x].size
            for x in ancestors(offsets, branches)
            if x.owner and x in structure.varying and x.dtype == "float64"
            if not is_linear_in(x.owner, structure.varying)
        ]
        rows = (self._values[x].size for x in [node.out, *structure.likelihoods])
        return bool(curves) and max(curves) >= max(rows) > 1

    def pattern(self) -> Couplings:
        """Couplings with an entry wherever those at any point may have one."""
        rng = np.random.default_rng(0)  # Equal numbers might cancel.
        shapes = [each.plain.shape[0] for each in self._expanded]
        numbers = [rng.uniform(1, 2, (2, size)) for size in shapes]
        return self._couplings(numbers)

    def around(self, known: Known) -> Couplings:
        """The couplings of the expansion around a point. The `slopes` move to that point too."""
        values = evaluate_all(list(self._stood_for.values()), known)
        inputs = known | dict(zip(self._stood_for, values, strict=True))
        slopes, numbers = evaluate_all([each.slope for each in self._expanded], inputs), []
        for each, slope in zip(self._expanded, slopes, strict=True):
            curvature = 0 * slope
            if each.twice is not None and slope.size:
                curvature = curvature_in(each.stand_in, each.slope, inputs, slope)
                curvature = floored(curvature, slope, each.is_prior)
            numbers.append((curvature, slope + curvature * inputs[each.stand_in]))
            for data, value in zip(self._numbers.get(each.stand_in, ()), numbers[-1], strict=False):
                data.set_value(np.nan_to_num(np.asarray(value, data.dtype), posinf=0, neginf=0))
        return self._couplings(numbers)

    def _couplings(self, numbers: Sequence[Iterable[np.ndarray]]) -> Couplings:
        """`numbers` has `w` and `h` for each expanded value `v`, which adds `h v - w v**2 / 2`."""
        forms, pieces = self.forms, list(self._gaussian)
        for (_, _, is_prior, plain, once, twice), (curvature, slope) in zip(
            self._expanded, numbers, strict=True
        ):
            pieces.append((is_prior, once, forms.numbers(slope)))
            if twice is not None:
                pieces.append((is_prior, twice, forms.scaled(plain, forms.numbers(-curvature))))
        totals = dict.fromkeys((True, False), Form((len(forms.terms),) * 2))
        for is_prior, a, b in pieces:
            totals[is_prior] = totals[is_prior] + forms.widened(a).T @ forms.widened(b)
        if self.slopes:
            is_latent = np.array(forms.terms.elements) != CONSTANT
            totals[False] = totals[False] @ sparse.diags_array(is_latent.astype("float64"))
        return Couplings(priors=totals[True].tocoo(), likelihoods=totals[False].tocoo())

    def _slopes_at_zero(self, gaussian: list[Variable]) -> list[Variable]:
        """The likelihood's slope in each latent parameter, given its Gaussian products."""
        # These weights keep their lengths open, so that data of a new length compile nothing.
        weights = backpropagate([(x, x.ones_like()) for x in self._structure.likelihoods], gaussian)
        seeds = [(x, w) for x, w in zip(gaussian, weights, strict=True) if w is not None]
        for each in self._expanded:
            if not each.is_prior:
                x = self._stood_for[each.stand_in]
                w, h = (shared(np.zeros_like(self._values[x]), shape=x.type.shape) for _ in "wh")
                self._numbers[each.stand_in] = [w, h]
                seeds.append((x, h - w * x))
        free = [parameter.free for parameter in self._structure.latent.values()]
        found = zip(free, backpropagate(seeds, free), strict=True)
        slopes = [x if slope is None else slope for x, slope in found]
        known = {x: constant(np.zeros(self._values[x].shape)) for x in free}
        # With the model's own curves, the density computes and differentiates those only once.
        originals, moving = self._structure.originals, set(free)
        for node in toposort(originals.values()):
            moving.update(() if moving.isdisjoint(node.inputs) else node.outputs)
        return transform(slopes, {x: y for x, y in originals.items() if y not in moving} | known)

    # Gaussian terms

    def _gaussian_weights(self, known: Known) -> dict[Variable, Variable]:
        """The products of affine values in which the log-density is linear, with its slopes."""
        structure = self._structure

        def static_length(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
            if not (isinstance(node.op, Dim) and node.inputs[0] in structure.varying):
                return None
            length = node.out.known
            return [constant(evaluate_all([node.out], known)[0] if length is None else length)]

        products = [node.out for node in structure.nodes if is_square(node, structure.affine)]
        seeds = [(x, x.ones_like()) for x in [*structure.priors, *structure.likelihoods]]
        weights, done = {}, {x: x for x in structure.varying}
        for x, slope in zip(products, backpropagate(seeds, products), strict=True):
            (weight,) = transform([slope], done, static_length) if slope is not None else [x]
            if structure.depends_on.keys().isdisjoint(ancestors([weight], structure.varying)):
                weights[x] = weight
        for node in toposort(weights.values(), structure.varying):
            if not structure.varying.isdisjoint(node.inputs):
                structure.varying.update(node.outputs)
        return weights

    def _halves(self, x: Variable, weight: Variable) -> Iterator[tuple[Form, Form]]:
        """The slopes of `weight * x`, for a product `x`: each operand weighted, and the other."""
        forms, operands = self.forms, [x.args[0]] * 2 if x.op == s.pow else x.args
        first, second, targets = pairs(x.owner, self._values)  # type: ignore[arg-type]
        rows = [first, first if x.op == s.pow else second]
        weights = forms.factor(weight) if targets is None else forms.factor(weight)[targets]
        plain = []
        for operand, picked in zip(operands, rows, strict=True):
            bare, factor = self._without_factor(operand)
            plain.append(forms.of(bare)[picked])
            weights = forms.scaled(weights, factor[picked])
        if x.op == s.pow:
            yield 2 * forms.scaled(plain[0], weights), plain[0]
        else:
            yield from ((forms.scaled(a, weights), b) for a, b in (plain, plain[::-1]))

    def _without_factor(self, x: Variable) -> tuple[Variable, Form]:
        """An affine value as another times a factor, such as a residual over its scale."""
        forms, shape = self.forms, self._values[x].shape
        factor = forms.numbers(np.ones(shape))
        while x.op in (s.mul, s.true_div):
            inner, scale = x.args if x.args[0] in self._structure.affine else x.args[::-1]
            if self._values[inner].shape != shape:
                break
            scales = forms.spread(forms.factor(scale), scale, shape)
            x, factor = inner, forms.scaled(factor, scales, divide=x.op == s.true_div)
        return x, factor

    # Other terms

    def _other_uses(
        self, terms: list[Variable], gaussian: Collection[Variable], known: Known, is_prior: bool
    ) -> Iterator[_Expanded]:
        """The affine values that `terms` use outside their `gaussian` products."""
        structure, stand_ins = self._structure, dict[Variable, Variable]()
        computed = {*known, *(x for node in structure.nodes for x in node.outputs)}

        def stand_in(x: Variable) -> Variable:
            if x not in structure.affine:
                return x
            self._leaves_out |= x not in computed
            return stand_ins.setdefault(x, x.type()) if x in computed else x

        def cut(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
            out = node.outputs[0]
            if out in structure.affine or out in gaussian or out not in structure.depends_on:
                return node.outputs
            return node.op.rebuild_node(node, list(map(stand_in, inputs)))

        seeds = [(x, x.ones_like()) for x in map(stand_in, transform(terms, {}, cut))]
        self._stood_for.update((new, old) for old, new in stand_ins.items())
        slopes = backpropagate(seeds, list(stand_ins.values()))
        for (x, new), slope in zip(stand_ins.items(), slopes, strict=True):
            if slope is not None:
                bare, factor = self._without_factor(x)
                once = self.forms.scaled(plain := self.forms.of(bare), factor)
                is_curved = reads_values([slope], self._stood_for)
                twice = self._narrow_rows(self.forms.scaled(once, factor)) if is_curved else None
                yield _Expanded(new, slope, is_prior, plain, once, twice)

    def _narrow_rows(self, form: Form) -> Form:
        """`form`, with its very wide rows emptied."""
        if (is_narrow := ~_is_wide(form)).all():
            return form
        self._leaves_out = True
        return Form(sparse.diags_array(is_narrow.astype("float64")) @ form)


def _is_wide(form: Form) -> np.ndarray:
    return np.diff(form.indptr) > _MAX_ROW
