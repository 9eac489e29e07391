"""Values that are affine in the latent parameters, as sparse matrices with symbolic entries.

An element such as `mu + tau * z[3]` is a sum of *terms*. Each is a number, times a *monomial* in
the hyperparameters (1, `tau`), times one latent element or the constant 1. A *form* is a sparse
matrix with a row for each element of a value, a column for each kind of term, and those numbers.
The work on the rows of the data is then SciPy's, done once, and only the monomials stay symbolic.
"""

import functools
import math
import operator
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from tensorlib.coordinates.structure import SELECTIONS, Structure, is_linear_in, linear_operands
from tensorlib.graph.basic import Apply, Variable, constant
from tensorlib.graph.replace import transform
from tensorlib.model.joint import Known, evaluate_all
from tensorlib.ops import scalar as s
from tensorlib.ops.indexing import Gather, Scatter, Slice, SliceUpdate
from tensorlib.ops.linalg import TriangularSolve
from tensorlib.ops.products import Convolve, MatMul
from tensorlib.ops.reduce import Cumulative, Reduce
from tensorlib.ops.shape import Concat, Dim

Form: TypeAlias = sparse.csr_array
# The *atoms* that are multiplied, each an element of a value, counted from 1. One that divides is
# negative.
Monomial = tuple[int, ...]

CONSTANT = -1  # In place of a latent element's position, for a term that has none.

# A form of this many entries takes a second or so to build, and a few hundred megabytes.
_MAX_ENTRIES = 10**7
# Looking further into a coefficient seldom finds it to be made of fewer atoms.
_MAX_DEPTH = 12


class TooLargeError(Exception):
    """The form of the value `args[0]` would have too many entries."""


class Terms:
    """The kinds of term, which are the columns of every form. The first is the number 1."""

    def __init__(self) -> None:
        self.elements: list[int] = []
        self.monomials: list[Monomial] = []
        self._columns: dict[tuple[int, Monomial], int] = {}
        self.column(CONSTANT, ())

    def __len__(self) -> int:
        return len(self.elements)

    def column(self, element: int, monomial: Monomial) -> int:
        """The column for a monomial times a latent element. It is added if it is new."""
        if (key := (element, monomial)) not in self._columns:
            self._columns[key] = len(self.elements)
            self.elements.append(element)
            self.monomials.append(monomial)
        return self._columns[key]

    def products(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The columns for the products of pairs of terms, the `second` of which are constant."""
        count = len(self)
        pairs, inverse = np.unique(first.astype("int64") * count + second, return_inverse=True)
        found = [
            self.column(self.elements[a], times(self.monomials[a], self.monomials[b]))
            for a, b in zip(*(part.tolist() for part in divmod(pairs, count)), strict=True)
        ]
        return np.array(found, "int64")[inverse]

    def reciprocals(self, columns: np.ndarray) -> np.ndarray:
        """The columns for the reciprocals of constant terms."""
        distinct, inverse = np.unique(columns, return_inverse=True)
        flipped = (tuple(sorted(-atom for atom in self.monomials[at])) for at in distinct)
        return np.array([self.column(CONSTANT, monomial) for monomial in flipped], "int64")[inverse]


def times(a: Monomial, b: Monomial) -> Monomial:
    return tuple(sorted(a + b))


def padded(monomials: list[Monomial]) -> np.ndarray:
    """A column for each monomial, filled up with atom 0, which is the number 1."""
    width = max([1, *map(len, monomials)])
    return np.array([(*m, *[0] * (width - len(m))) for m in monomials], "int64").T


class Forms:
    """Builds the forms of a model's values, given what `values` they have at one point.

    Of the sums that are `bare`, only the affine operand counts.

    Attributes:
        atoms: The values whose elements, in order, are the atoms.
        positions: Each latent parameter's elements, as positions in the vector of them all.
    """

    def __init__(
        self, structure: Structure, values: Mapping[Variable, np.ndarray], bare: Collection[Apply]
    ) -> None:
        self.terms, self.atoms, self._bare = Terms(), list[Variable](), bare
        self.positions: dict[str, np.ndarray] = {}
        self._structure, self._values, self._n_atoms = structure, values, 0
        self._forms: dict[Variable, Form] = {}
        self._as_atoms: dict[Variable, Form] = {}
        self.size = 0
        for name, parameter in structure.latent.items():
            elements = range(self.size, self.size + parameter.size)
            self.positions[name] = np.reshape(elements, values[parameter.free].shape)
            self.size += parameter.size
            form = self._one_term_each([self.terms.column(at, ()) for at in elements])
            if name in structure.summed:
                form = _differences(values[parameter.free].shape, structure.summed[name]) @ form
            self._forms[parameter.free] = form
        for node in structure.nodes:  # In order, so that `of` never recurses far.
            if node.outputs[0] in structure.affine:
                self.of(node.out)

    def of(self, x: Variable, depth: int = _MAX_DEPTH) -> Form:
        """The form of a value that is affine in the latent parameters, or free of them."""
        if x not in self._forms:
            if x not in self._structure.varying:
                self._forms[x] = self.numbers(self._values[x])
            elif x in self._structure.affine:
                self._forms[x] = self._through(x.owner, _MAX_DEPTH)  # type: ignore[arg-type]
            else:
                self._forms[x] = self._coefficient(x, depth)
        return self.widened(self._forms[x])

    def term_values(self, known: Known, latent: np.ndarray) -> np.ndarray:
        """The value of each kind of term at a point, where the latent elements are `latent`."""
        atoms = np.concatenate([[1.0], *(x.ravel() for x in evaluate_all(self.atoms, known))])
        powers = np.r_[atoms, 1 / atoms[:0:-1]]  # So that a negative atom indexes its reciprocal.
        return np.r_[latent, 1][self.terms.elements] * powers[padded(self.terms.monomials)].prod(0)

    def factor(self, x: Variable, depth: int = _MAX_DEPTH) -> Form:
        """The form of a value that is free of the latent parameters, with one term in each row."""
        form = self.of(x, depth)
        return form if np.diff(form.indptr).max(initial=0) <= 1 else self._own_atoms(x)

    def numbers(self, values: np.ndarray) -> Form:
        """The form of an array. What is not finite lies in a branch that is not taken."""
        finite = np.nan_to_num(np.ravel(values).astype("float64"), posinf=0, neginf=0)
        return self._one_term_each(np.zeros(finite.size, "int64"), finite)

    def scaled(self, form: Form, factor: Form, divide: bool = False) -> Form:
        """Each row of `form` times, or over, the one term in that row of `factor`."""
        numbers, columns = np.zeros(factor.shape[0]), np.zeros(factor.shape[0], "int64")
        present = np.diff(factor.indptr) > 0
        numbers[present], columns[present] = factor.data, factor.indices
        if divide:
            numbers = np.divide(1, numbers, where=numbers != 0, out=np.zeros_like(numbers))
            columns = self.terms.reciprocals(columns)
        rows = np.repeat(np.arange(form.shape[0]), np.diff(form.indptr))
        indices = (
            self.terms.products(form.indices, columns[rows]) if columns.any() else form.indices
        )
        parts = form.data * numbers[rows], indices.copy(), form.indptr.copy()
        result = Form(parts, shape=(form.shape[0], len(self.terms)))
        result.eliminate_zeros()
        return result

    def spread(self, form: Form, x: Variable, shape: tuple[int, ...]) -> Form:
        """The `form` of `x`, broadcast to `shape`."""
        own = self._values[x].shape
        return form if own == shape else form[np.broadcast_to(_numbered(own), shape).ravel()]

    def widened(self, form: Form) -> Form:
        """`form`, with columns for the kinds of term that have been met since it was made."""
        form.resize((form.shape[0], len(self.terms)))
        return form

    def _one_term_each(self, columns: Any, numbers: np.ndarray | None = None) -> Form:
        count = len(columns)
        parts = np.ones(count) if numbers is None else numbers, columns, np.arange(count + 1)
        return Form(parts, shape=(count, len(self.terms)))

    def _own_atoms(self, x: Variable, size: int | None = None) -> Form:
        if x not in self._as_atoms:
            first = self._n_atoms + 1
            self._n_atoms += self._values[x].size if size is None else size
            self.atoms += transform([x], {}, self._fixed_length)
            atoms = range(first, self._n_atoms + 1)
            self._as_atoms[x] = self._one_term_each(
                [self.terms.column(CONSTANT, (a,)) for a in atoms]
            )
        return self.widened(self._as_atoms[x])

    def _fixed_length(self, node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        """A number for the length of a latent value, since the map to those cannot read them."""
        if isinstance(node.op, Dim) and node.inputs[0] in self._structure.depends_on:
            return [constant(self._values[node.inputs[0]].shape[node.op.axis])]
        return None

    def _coefficient(self, x: Variable, depth: int) -> Form:
        """The form of a function of the hyperparameters, in as few atoms as can be found."""
        node = x.owner
        if not (depth and node and linear_operands(node)) or isinstance(x.op, TriangularSolve):
            return self._own_atoms(x)
        is_linear = is_linear_in(node, self._structure.varying)
        # A sum of small size costs less as it stands than as all of its terms.
        shrinks = any(self._values[y].size > self._values[x].size for y in node.inputs)
        if (is_linear or x.op in (s.mul, s.true_div)) and not shrinks:
            return self._through(node, depth - 1)
        return self._own_atoms(x)

    def _through(self, node: Apply, depth: int) -> Form:
        """The form of a linear node's result, from those of its operands."""
        op, inputs, shape = node.op, node.inputs, self._values[node.out].shape

        def operands(xs: list[Variable]) -> list[Form]:
            forms = [self.of(x, depth) for x in xs]
            return [self.widened(form) for form in forms]

        def broadcast(xs: list[Variable]) -> list[Form]:
            return [self.spread(form, x, shape) for form, x in zip(operands(xs), xs, strict=True)]

        if isinstance(op, SELECTIONS):
            count = len(inputs) if isinstance(op, Concat) else 1
            return self._selected(node, operands(inputs[:count]))
        if isinstance(op, SliceUpdate | Scatter):
            both = operands(inputs[:2])
            return self._incremented(node, *both) if op.add else self._selected(node, both)
        if node in self._bare:
            (affine,) = (x for x in inputs if x in self._structure.affine)
            return (-1 if op == s.sub and affine is inputs[1] else 1) * broadcast([affine])[0]
        if op in (s.add, s.sub):
            return (operator.add if op == s.add else operator.sub)(*broadcast(inputs))
        if op == s.switch:
            flags = np.broadcast_to(self._values[inputs[0]], shape).ravel()
            both = sparse.vstack(broadcast(inputs[1:]), "csr")
            return both[np.arange(flags.size) + np.where(flags, 0, flags.size)]
        if isinstance(op, Reduce):
            kept = np.expand_dims(_numbered(shape), op.axes)
            targets = np.broadcast_to(kept, self._values[inputs[0]].shape)
            return _added(self.of(inputs[0], depth), targets, math.prod(shape))
        if isinstance(op, Cumulative):
            return _running_sums(node.out, self.of(inputs[0], depth), shape, op.axis)
        if len(inputs) == 1:
            return -self.of(inputs[0], depth) if op == s.neg else self.of(inputs[0], depth)
        return self._product(node, depth)

    def _selected(self, node: Apply, operands: list[Form]) -> Form:
        """The op itself, run on the rows' numbers, tells which row each element is."""
        arguments, start = [self._values[x] for x in node.inputs], 0
        for at, form in enumerate(operands):
            arguments[at], start = _numbered(arguments[at].shape) + start, start + form.shape[0]
        rows = np.ravel(node.out.op.evaluate(*arguments))
        whole = sparse.vstack(operands, "csr") if len(operands) > 1 else operands[0]
        _require_room(node.out, np.diff(whole.indptr)[rows].sum())
        return whole[rows]

    def _incremented(self, node: Apply, total: Form, increments: Form) -> Form:
        x, y, *where = node.inputs
        read = Gather() if isinstance(node.op, Scatter) else Slice(node.op.axis, node.op.step)  # type: ignore[attr-defined]
        targets = read.evaluate(
            _numbered(self._values[x].shape), *(self._values[at] for at in where)
        )
        return total + _added(self.spread(increments, y, targets.shape), targets, total.shape[0])

    def _product(self, node: Apply, depth: int) -> Form:
        """The form of a product, in which at most one operand depends on the latent parameters."""
        a, b = node.inputs[:2]
        if isinstance(node.op, TriangularSolve):
            size = self._values[a].shape[-1]
            inverse = node.op(a, constant(np.eye(size)))
            factor = (
                self._own_atoms(inverse, self._values[a].size)
                if a in self._structure.varying
                else self.numbers(node.op.evaluate(self._values[a], np.eye(size)))
            )
            form, is_first = self.of(b, depth), False
        else:
            known = (
                self._structure.affine
                if node.out in self._structure.affine
                else self._structure.varying
            )
            is_first = node.op == s.true_div or a in known
            form, factor = (
                self.of(a if is_first else b, depth),
                self.factor(b if is_first else a, depth),
            )
        first, second, targets = pairs(node, self._values)
        own, theirs = (first, second) if is_first else (second, first)
        _require_room(node.out, np.diff(form.indptr)[own].sum())
        terms = self.scaled(form[own], factor[theirs], divide=node.op == s.true_div)
        return terms if targets is None else _added(terms, targets, self._values[node.out].size)


def pairs(
    node: Apply, values: Mapping[Variable, np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The elements of its two operands that a product multiplies, and to which each pair is added.

    An elementwise product adds nothing up, and has `None` in that place.
    """
    a, b, out = (_numbered(values[x].shape) for x in (*node.inputs[:2], node.out))
    if isinstance(node.op, MatMul | TriangularSolve):
        _require_room(node.out, out.size * a.shape[-1])
        parts = np.broadcast_arrays(a[..., None], b[..., None, :, :], out[..., None, :])
        return parts[0].ravel(), parts[1].ravel(), parts[2].ravel()
    if isinstance(node.op, Convolve):
        swap = a.shape[-1] < b.shape[-1]
        signal, kernel = (b, a) if swap else (a, b)
        _require_room(node.out, out.size * kernel.shape[-1])
        at = (
            values[node.inputs[2]] + np.arange(out.shape[-1])[:, None] - np.arange(kernel.shape[-1])
        )
        inside = (at >= 0) & (at < signal.shape[-1])
        parts = np.broadcast_arrays(signal[..., at * inside], kernel[..., None, :], out[..., None])
        long, short, targets = (part[..., inside].ravel() for part in parts)
        return (short, long, targets) if swap else (long, short, targets)
    return np.broadcast_to(a, out.shape).ravel(), np.broadcast_to(b, out.shape).ravel(), None


def _numbered(shape: tuple[int, ...]) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)


def _require_room(x: Variable, entries: int) -> None:
    if entries > _MAX_ENTRIES:
        raise TooLargeError(x)


def _added(form: Form, targets: np.ndarray, count: int) -> Form:
    """`count` rows, each the sum of the rows of `form` that have it as their target."""
    where = np.ravel(targets), np.arange(targets.size)
    return Form((np.ones(targets.size), where), shape=(count, targets.size)) @ form


def _differences(shape: tuple[int, ...], axis: int) -> Form:
    """The matrix that undoes running sums along an axis."""
    factors = [sparse.eye_array(length) for length in shape]
    factors[axis] = factors[axis] - sparse.eye_array(shape[axis], k=-1)
    return Form(functools.reduce(sparse.kron, factors))


def _running_sums(x: Variable, form: Form, shape: tuple[int, ...], axis: int) -> Form:
    """The form of the running sums `x`. Terms that cancel take no room, even on the way."""
    order = np.moveaxis(_numbered(shape), axis, -1).ravel()
    entries, length = form[order].tocsc(), shape[axis]
    rows, columns = entries.indices, np.repeat(np.arange(form.shape[1]), np.diff(entries.indptr))
    # A *run* is the entries of one column within one lane of the axis.
    is_first = np.r_[True, (np.diff(columns) != 0) | (np.diff(rows // length) != 0)][: rows.size]
    totals = np.cumsum(entries.data)
    totals -= (totals - entries.data)[is_first][np.cumsum(is_first) - 1]
    ends = np.where(np.r_[is_first[1:], True], (rows // length + 1) * length, np.roll(rows, -1))
    counts = np.where(abs(totals) > 1e-9 * abs(entries.data), ends - rows, 0)
    _require_room(x, counts.sum())
    filled = np.arange(counts.sum()) + np.repeat(rows - np.cumsum(counts) + counts, counts)
    where = order[filled], np.repeat(columns, counts)
    return Form((np.repeat(totals, counts), where), shape=form.shape)
