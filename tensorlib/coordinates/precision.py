"""The conditional precision `P` and linear term `b` of the latent parameters, as a graph.

Each entry is a sum of numbers times monomials in the hyperparameters. The numbers, and the tables
that say where they go, are data of the compiled code.
"""

import functools
import operator

import numpy as np

from tensorlib.compile.sharedvalue import shared
from tensorlib.coordinates.affine import CONSTANT, Forms, Monomial, padded, times
from tensorlib.coordinates.ordering import Factorisation
from tensorlib.coordinates.quadratic import Couplings
from tensorlib.coordinates.sparsity import Entries, Sparsity, entries_of
from tensorlib.graph.basic import Variable, constant
from tensorlib.ops import scalar as s
from tensorlib.ops.indexing import Gather, Scatter
from tensorlib.ops.shape import concat, full

# Up to this many monomials, a dense product with all entries is quicker than a sparse one.
_MAX_DENSE = 8
# Keeps a pivot positive where it is the difference of far larger numbers, as a scale tends to 0.
_RIDGE = 1e-15
_HUGE = 1e100  # Its square is still finite.


class _DenseTable:
    """The number by which each of some monomials enters each of a vector's `length` places."""

    def __init__(self, monomials: list[Monomial], length: int) -> None:
        self._monomials, self._shape = monomials, (len(monomials), length)
        self._numbers = shared(np.zeros(self._shape), shape=(len(monomials), None))

    def times(self, atoms: Variable) -> Variable:
        """The vector, at these values of the atoms."""
        total = self._numbers[0]  # The first monomial is 1.
        for at, monomial in enumerate(self._monomials[1:], 1):
            factors = [atoms[atom] if atom > 0 else 1 / atoms[-atom] for atom in monomial]
            total = total + _bounded_product(factors) * self._numbers[at]
        return total

    def fill(self, places: np.ndarray, which: np.ndarray, numbers: np.ndarray) -> None:
        table = np.zeros(self._shape)
        np.add.at(table, (which, places), numbers)
        self._numbers.set_value(table)


class _SparseTable:
    """The same, as a list of the numbers that are not zero."""

    def __init__(self, monomials: list[Monomial], length: int) -> None:
        self._count, self._length = len(monomials), shared(np.int64(length))
        self._factors = padded(monomials)
        self._places, self._which = shared(np.zeros(0, "int64")), shared(np.zeros(0, "int64"))
        self._numbers = shared(np.zeros(0))

    def times(self, atoms: Variable) -> Variable:
        """The vector, at these values of the atoms."""
        factors = []
        for row in self._factors:
            picked = Gather()(atoms, shared(abs(row)))
            divides = shared(row < 0)
            factors.append(s.switch(divides, 1 / picked, picked) if (row < 0).any() else picked)
        monomials = _bounded_product(factors)
        addends = self._numbers * Gather()(monomials, self._which)
        return Scatter(True)(full([self._length], 0, "float64"), addends, self._places)

    def fill(self, places: np.ndarray, which: np.ndarray, numbers: np.ndarray) -> None:
        keys, inverse = np.unique(places * self._count + which, return_inverse=True)
        self._places.set_value(keys // self._count)
        self._which.set_value(keys % self._count)
        self._numbers.set_value(np.bincount(inverse, numbers))


class Precision:
    """`vector` holds `P` and `b`, as `factorisation` asks. `update` sets their numbers."""

    def __init__(
        self, forms: Forms, pattern: Entries, sparsity: Sparsity, factorisation: Factorisation
    ) -> None:
        self.apart, self.factorisation = sparsity.apart, factorisation
        self._forms, self._sparsity = forms, sparsity
        self._monomials: dict[Monomial, int] = {(): 0}
        atoms = concat(
            [constant(np.ones(1)), *(x.astype("float64").ravel() for x in forms.atoms)], 0
        )
        self.drops_couplings = not sparsity.keeps(pattern).all()
        self._items(pattern, np.ones(len(forms.terms)), may_add=True)
        table = _DenseTable if len(self._monomials) <= _MAX_DENSE else _SparseTable
        self._table = table(list(self._monomials), factorisation.length)
        self.vector = self._table.times(atoms)

    def update(self, couplings: Couplings, at_point: np.ndarray) -> None:
        """Take the `couplings` at a point, where the kinds of term have the values `at_point`."""
        places, which, numbers = self._items(entries_of(couplings, self._forms), at_point)

        size, numbers = self.factorisation.size, np.nan_to_num(numbers, posinf=0, neginf=0)
        numbers[places < size] *= 1 + _RIDGE
        # Nothing is known here of the scale of an element that has a flat prior and no curvature.
        unknown = np.flatnonzero(np.bincount(places, abs(numbers), size)[:size] == 0)
        places, which = np.r_[places, unknown], np.r_[which, 0 * unknown]
        numbers = np.r_[numbers, np.ones(unknown.size)]

        self._table.fill(places, which, numbers)

    def _items(
        self, entries: Entries, at_point: np.ndarray, may_add: bool = False
    ) -> tuple[np.ndarray, ...]:
        """For each addend of the vector: its place, its monomial and its number.

        `at_point` has the value of each kind of term, for the couplings that are left out.
        """
        factorisation, kept = self.factorisation, self._sparsity.keeps(entries)
        frozen = entries.number[~kept] * at_point[entries.other[~kept]]
        totals = np.bincount(entries.own[~kept], frozen, at_point.size)
        lone = np.unique(entries.own[~kept])
        kept &= entries.i >= entries.j
        own, other = np.r_[entries.own[kept], lone], np.r_[entries.other[kept], 0 * lone]
        numbers = np.r_[entries.number[kept], totals[lone]]
        elements = np.array(self._forms.terms.elements)
        i, j = elements[own], elements[other]
        places = np.where(
            j == CONSTANT, factorisation.size + i, factorisation.place(i, np.maximum(j, 0))
        )
        which = self._products(own, other, may_add)
        present = (places >= 0) & (which >= 0)
        return places[present], which[present], np.where(j == CONSTANT, numbers, -numbers)[present]

    def _products(self, own: np.ndarray, other: np.ndarray, may_add: bool) -> np.ndarray:
        """The position of the product of each pair of terms' monomials, or -1 if it has none."""
        distinct: dict[Monomial, int] = {}
        codes = np.array(
            [distinct.setdefault(m, len(distinct)) for m in self._forms.terms.monomials]
        )
        listed, count, known = list(distinct), len(distinct), self._monomials
        pairs, inverse = np.unique(codes[own] * count + codes[other], return_inverse=True)
        products = (times(listed[pair // count], listed[pair % count]) for pair in pairs.tolist())
        found = [known.setdefault(m, len(known)) if may_add else known.get(m, -1) for m in products]
        return np.array(found, "int64")[inverse]


def _bounded_product(factors: list[Variable]) -> Variable:
    """It is finite wherever the density may be, or else the map would lose those points."""
    product = functools.reduce(operator.mul, factors)
    return s.switch(abs(product) < _HUGE, product, _HUGE)
