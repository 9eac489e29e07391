"""The conditional precision `P` and linear term `b` of the latent parameters, as a graph.

Each entry is a sum of numbers times monomials in the hyperparameters. The numbers, and the tables
that say where they go, are data of the compiled code.
"""

import functools
import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorlib.compile.sharedvalue import shared
from tensorlib.coordinates.affine import CONSTANT, Forms, Monomial, times
from tensorlib.coordinates.ordering import Factorisation, factorise
from tensorlib.coordinates.quadratic import Couplings
from tensorlib.graph.basic import Variable, constant
from tensorlib.model.joint import Known, evaluate_all
from tensorlib.ops import scalar as s
from tensorlib.ops.indexing import Gather, Scatter
from tensorlib.ops.shape import concat, full

# The cost model, in updates of an elimination, each about 6 ns with its share of the gradient.
# This many, some 150 us, keep even a small model's whole run within a few seconds.
_ALWAYS_AFFORDABLE = 25_000
# Whitening seldom saves more than this factor in steps for each effective draw...
_TIMES_THE_GRADIENT = 3
# ...but for a series or a map, where it saves hundreds, and no other remedy does.
# This allows a band of 12, as for a seasonal pattern of months, and then its other couplings.
_SERIES_PER_ELEMENT, _TIMES_THE_PRIOR = 110, 5
# Up to this many monomials, a dense product with all entries is quicker than a sparse one.
_MAX_DENSE = 6
# Keeps a pivot positive where it is the difference of far larger numbers, as a scale tends to 0.
_RIDGE = 1e-15
_ROUNDING = 1e-12
_HUGE = 1e100


class Entries(NamedTuple):
    """The terms `number * monomial(own) * other` of the slope in the latent element `i`.

    `own` and `other` are columns of the forms, and `j` is the latent element in `other`.
    """

    own: np.ndarray
    other: np.ndarray
    number: np.ndarray
    i: np.ndarray
    j: np.ndarray
    in_prior: np.ndarray


class Shape(NamedTuple):
    """Which couplings between two elements the precision keeps.

    It keeps the priors', and the likelihood's within a group, which leaves it positive definite.
    Where it leaves one out, the other element counts at the value that it has at a fixed point.
    """

    groups: np.ndarray  # One number for each latent element.
    apart: tuple[str, ...] = ()  # The parameters that have been taken out of the common group.

    def keeps(self, entries: Entries) -> np.ndarray:
        together = self.groups[entries.i] == self.groups[entries.j]
        return entries.in_prior | together | (entries.j == CONSTANT)


def entries_of(couplings: Couplings, forms: Forms) -> Entries:
    elements = np.array(forms.terms.elements)
    own, other, number = (
        np.concatenate([getattr(matrix, name) for matrix in couplings])
        for name in ("row", "col", "data")
    )
    in_prior = np.arange(own.size) < couplings.priors.nnz
    i, j = elements[own], elements[other]
    # An orthogonal map, such as that to values which sum to zero, leaves rounding off the diagonal.
    largest = np.zeros(forms.size + 1)
    np.maximum.at(largest, i[in_prior & (i == j)], abs(number[in_prior & (i == j)]))
    is_noise = (
        in_prior & (abs(number) < _ROUNDING * np.minimum(largest[i], largest[j])) & (j != CONSTANT)
    )
    parts = own, other, number, i, j, in_prior
    return Entries(*(part[(i != CONSTANT) & ~is_noise] for part in parts))


def choose_shape(
    entries: Entries, forms: Forms, gradient_cost: float
) -> tuple[Shape, Factorisation] | None:
    """The fullest shape that is worth its cost. `gradient_cost` is in updates."""
    size, owners = forms.size, np.zeros(forms.size + 1, "int64")
    for number, positions in enumerate(forms.positions.values(), 1):
        owners[positions] = number

    def attempt(shape: Shape, limit: float) -> Factorisation | None:
        kept = shape.keeps(entries) & (entries.i >= entries.j)
        # Assembling an entry costs about an update too, and a few for each element are unavoidable.
        room = limit - max(0, np.count_nonzero(kept) - 6 * size)
        kept &= entries.j != CONSTANT
        return factorise(size, entries.i[kept], entries.j[kept], room)

    limit = max(_ALWAYS_AFFORDABLE, _TIMES_THE_GRADIENT * gradient_cost)
    is_neighbour = (owners[entries.i] == owners[entries.j]) & (entries.i != entries.j)
    if in_series := np.unique(entries.i[entries.in_prior & is_neighbour]).size:
        series = attempt(Shape(np.arange(size)), _SERIES_PER_ELEMENT * in_series)
        limit = max(limit, _TIMES_THE_PRIOR * series.work if series else 0)
    for shape in _shapes(forms, owners[:size]):
        if factorisation := attempt(shape, limit):
            return shape, factorisation
    return None


def _shapes(forms: Forms, owners: np.ndarray) -> Iterator[Shape]:
    """All together; then the largest parameters apart, one by one; then every element apart."""
    names = sorted(forms.positions, key=lambda name: -forms.positions[name].size)
    groups = np.zeros_like(owners)
    for count, name in enumerate(names):
        yield Shape(groups.copy(), tuple(names[:count]))
        groups[forms.positions[name]] = owners[forms.positions[name]]
    yield Shape(np.arange(owners.size), tuple(names))


class Precision:
    """`vector` holds `P` and `b`, as `factorisation` asks. `update` sets their numbers."""

    def __init__(
        self, forms: Forms, pattern: Entries, shape: Shape, factorisation: Factorisation
    ) -> None:
        self._forms, self._shape, self._factorisation = forms, shape, factorisation
        self._monomials: dict[Monomial, int] = {(): 0}
        self._atoms = concat(
            [constant(np.ones(1)), *(x.astype("float64").ravel() for x in forms.atoms)], 0
        )
        self.drops_couplings = not shape.keeps(pattern).all()
        self._items(pattern, np.ones(len(forms.terms)), may_add=True)
        monomials = self._monomial_values()
        self._is_dense = len(self._monomials) <= _MAX_DENSE
        if self._is_dense:
            self._tables = [
                shared(
                    np.zeros((len(self._monomials), factorisation.length)),
                    shape=(len(self._monomials), None),
                )
            ]
            self.vector = (
                sum(monomials[at] * self._tables[0][at] for at in range(1, len(self._monomials)))
                + self._tables[0][0]
            )
        else:
            self._tables = [shared(np.zeros(0, dtype)) for dtype in ("int64", "int64", "float64")]
            places, which, numbers = self._tables
            zeros = full([shared(np.int64(factorisation.length))], 0, "float64")
            self.vector = Scatter(True)(zeros, numbers * Gather()(monomials, which), places)

    def update(self, couplings: Couplings, known: Known, latent: np.ndarray) -> None:
        """Take the `couplings` at the point `known`, where the latent elements are `latent`."""
        terms, (atoms,) = self._forms.terms, evaluate_all([self._atoms], known)
        powers = np.r_[atoms, 1 / atoms[:0:-1]]  # So that a negative atom indexes its reciprocal.
        at_point = np.r_[latent, 1][terms.elements]
        if self.drops_couplings:
            at_point *= powers[_padded(terms.monomials)].prod(axis=0)
        places, which, numbers = self._items(entries_of(couplings, self._forms), at_point)

        size, numbers = self._factorisation.size, np.nan_to_num(numbers, posinf=0, neginf=0)
        numbers[places < size] *= 1 + _RIDGE
        # Nothing is known here of the scale of an element that has a flat prior and no curvature.
        unknown = np.flatnonzero(np.bincount(places, abs(numbers), size)[:size] == 0)
        places, which = np.r_[places, unknown], np.r_[which, 0 * unknown]
        numbers = np.r_[numbers, np.ones(unknown.size)]

        count = len(self._monomials)
        keys, inverse = np.unique(places * count + which, return_inverse=True)
        (places, which), numbers = divmod(keys, count), np.bincount(inverse, numbers)
        if self._is_dense:
            dense = np.zeros((count, self._factorisation.length))
            dense[which, places] = numbers
        for table, value in zip(
            self._tables, [dense] if self._is_dense else [places, which, numbers], strict=True
        ):
            table.set_value(value)

    def _items(
        self, entries: Entries, at_point: np.ndarray, may_add: bool = False
    ) -> tuple[np.ndarray, ...]:
        """For each addend of the vector: its place, its monomial and its number.

        `at_point` has the value of each kind of term, for the couplings that are left out.
        """
        factorisation, kept = self._factorisation, self._shape.keeps(entries)
        frozen = entries.number[~kept] * at_point[entries.other[~kept]]
        totals = np.bincount(entries.own[~kept], frozen, at_point.size)
        lone = np.unique(entries.own[~kept])
        kept &= entries.i >= entries.j
        own, other = np.r_[entries.own[kept], lone], np.r_[entries.other[kept], 0 * lone]
        numbers, elements = (
            np.r_[entries.number[kept], totals[lone]],
            np.array(self._forms.terms.elements),
        )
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

    def _monomial_values(self) -> Variable:
        """They are finite wherever the density may be, or else the map would lose those points."""
        factors = []
        for atoms in _padded(list(self._monomials)):
            picked = Gather()(self._atoms, shared(abs(atoms)))
            factors.append(
                s.switch(shared(atoms < 0), 1 / picked, picked) if (atoms < 0).any() else picked
            )
        product = functools.reduce(operator.mul, factors)
        return s.switch(abs(product) < _HUGE, product, _HUGE)


def _padded(monomials: list[Monomial]) -> np.ndarray:
    """A column for each monomial, filled up with atom 0, which is the number 1."""
    width = max([1, *map(len, monomials)])
    return np.array([(*m, *[0] * (width - len(m))) for m in monomials], "int64").T
