"""Which entries of the latent parameters' precision are worth keeping."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorlib.coordinates.affine import CONSTANT, Forms
from tensorlib.coordinates.ordering import Factorisation, factorise
from tensorlib.coordinates.quadratic import Couplings

# The cost model, in updates of an elimination, each about 6 ns with its share of the gradient.
# This many, some 150 us, keep even a small model's whole run within a few seconds.
_ALWAYS_AFFORDABLE = 25_000
# Whitening seldom saves more than this factor in steps for each effective draw...
_TIMES_THE_GRADIENT = 3
# ...but for a series or a map, where it saves hundreds, and no other remedy does.
# This allows a band of 12, as for a seasonal pattern of months, and then its other couplings.
_SERIES_PER_ELEMENT, _TIMES_THE_PRIOR = 110, 5
_ROUNDING = 1e-12  # What is left of a sum of a few thousand terms that cancel.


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


class Sparsity(NamedTuple):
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
    """The nonzero couplings that bear on a latent element."""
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


def choose_sparsity(
    entries: Entries, forms: Forms, gradient_cost: float
) -> tuple[Sparsity, Factorisation] | None:
    """The fullest pattern that is worth its cost. `gradient_cost` is in updates."""
    size, owners = forms.size, np.zeros(forms.size + 1, "int64")
    for number, positions in enumerate(forms.positions.values(), 1):
        owners[positions] = number

    def attempt(sparsity: Sparsity, limit: float) -> Factorisation | None:
        kept = sparsity.keeps(entries) & (entries.i >= entries.j)
        # Assembling an entry costs about an update too, and a few for each element are unavoidable.
        room = limit - max(0, int(kept.sum()) - 6 * size)
        kept &= entries.j != CONSTANT
        return factorise(size, entries.i[kept], entries.j[kept], room)

    limit = max(_ALWAYS_AFFORDABLE, _TIMES_THE_GRADIENT * gradient_cost)
    is_neighbour = (owners[entries.i] == owners[entries.j]) & (entries.i != entries.j)
    if in_series := np.unique(entries.i[entries.in_prior & is_neighbour]).size:
        series = attempt(Sparsity(np.arange(size)), _SERIES_PER_ELEMENT * in_series)
        limit = max(limit, _TIMES_THE_PRIOR * series.work if series else 0)
    for sparsity in _candidates(forms, owners[:size]):
        if factorisation := attempt(sparsity, limit):
            return sparsity, factorisation
    return None


def _candidates(forms: Forms, owners: np.ndarray) -> Iterator[Sparsity]:
    """All together; then the largest parameters apart, one by one; then every element apart."""
    names = sorted(forms.positions, key=lambda name: -forms.positions[name].size)
    groups = np.zeros_like(owners)
    for count, name in enumerate(names):
        yield Sparsity(groups.copy(), tuple(names[:count]))
        groups[forms.positions[name]] = owners[forms.positions[name]]
    yield Sparsity(np.arange(owners.size), tuple(names))
