"""The second-order expansion of a likelihood in several affine values together.

In `intercept[geo] + exp(b[geo]) * spend`, the data say much about `b` given the intercept and
little about it alone. Expanded apart, `b` would stay centred where it needs non-centring.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tensorlib.coordinates.affine import CONSTANT, Form, Forms
from tensorlib.coordinates.blocks import BlockHessian, Gradient
from tensorlib.graph.basic import Variable
from tensorlib.graph.traversal import ancestors, toposort
from tensorlib.model.joint import Known, evaluate_all
from tensorlib.ops.control import IfElse


class Use(NamedTuple):
    """An input that stands for an affine value, the likelihood's slope in it, and its form."""

    stand_in: Variable
    slope: Variable
    form: Form


class CoupledExpansion:
    """Expands in *directions*: a value's elements or, if those are more, its latent terms.

    `inputs` has the parameters and the stand-ins at some point.
    """

    def __init__(self, uses: Sequence[Use], forms: Forms, inputs: Known) -> None:
        self._uses, self._forms = uses, forms
        self._moves, to_directions = list[Form](), list[Form]()
        is_latent = np.array(forms.terms.elements) != CONSTANT
        for use in uses:
            form = forms.widened(use.form)
            terms = np.unique(form.indices[is_latent[form.indices]])
            if form.shape[0] <= terms.size:
                self._moves.append(sparse.eye_array(form.shape[0], format="csr"))
                to_directions.append(form)
            else:
                self._moves.append(form[:, terms])
                to_directions.append(sparse.eye_array(form.shape[1], format="csr")[terms])
        self._to_directions = sparse.vstack(to_directions, "csr")
        self._hessian = BlockHessian(self._gradient(inputs), self._to_directions.shape[0])

    def pattern(self) -> tuple[Form, Form]:
        """Two forms `a` and `b`, such that `a.T @ b` has an entry wherever a coupling may be."""
        directions = abs(self._forms.widened(self._to_directions))
        ones = self._forms.numbers(np.ones(directions.shape[0]))
        return directions, self._hessian.pattern() @ directions + ones

    def around(self, inputs: Known, terms: np.ndarray) -> tuple[Form, Form]:
        """The same, with the couplings at a point where the kinds of term have these values."""
        directions, gradient = self._forms.widened(self._to_directions), self._gradient(inputs)
        curvature = self._hessian.curvature(gradient)
        slope = gradient(np.zeros(directions.shape[0])) + curvature @ (directions @ terms)
        return directions, self._forms.numbers(slope) - curvature @ directions

    def _gradient(self, inputs: Known) -> Gradient:
        """The likelihood's slope in each direction, after a move in them from `inputs`."""
        slopes_at = _with_fixed_part([use.slope for use in self._uses], self._uses, inputs)
        ends = list(itertools.accumulate(moves.shape[1] for moves in self._moves))

        def gradient(move: np.ndarray) -> np.ndarray:
            moved = {}
            for (x, *_), moves, part in zip(
                self._uses, self._moves, np.split(move, ends[:-1]), strict=True
            ):
                moved[x] = np.asarray(inputs[x] + (moves @ part).reshape(inputs[x].shape))
            pairs = zip(self._moves, slopes_at(moved), strict=True)
            return np.concatenate([moves.T @ slope.ravel() for moves, slope in pairs])

        return gradient


def _with_fixed_part(
    outputs: list[Variable], uses: Sequence[Use], inputs: Known
) -> Callable[[Known], list[np.ndarray]]:
    """`outputs` as a function of the stand-ins, with all that does not read those computed once."""
    # A branch counts as moving, so that it is run only if it is taken.
    branches = {x for x in ancestors(outputs) if isinstance(x.op, IfElse)}
    moving, read = {use.stand_in for use in uses} | branches, list[Variable]()
    for node in toposort(outputs, skip=lambda node: isinstance(node.op, IfElse)):
        if not moving.isdisjoint(node.inputs):
            moving.update(node.outputs)
            read += node.inputs
    fixed = [x for x in dict.fromkeys(read) if x.owner and x not in moving]
    known = inputs | dict(zip(fixed, evaluate_all(fixed, inputs), strict=True))
    return lambda moved: evaluate_all(outputs, known | moved)
