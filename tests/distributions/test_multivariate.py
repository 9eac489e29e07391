"""Each family of vectors, matrices and series in each mode, against SciPy or its definition."""

import pickle

import numpy as np
import pytest

from tensorlib import distributions as dist
from tests.distributions import univariate_rows
from tests.distributions.multivariate_rows import ROWS
from tests.distributions.table import Compiled, assert_uniform
from tests.support import assert_close

UNCONSTRAINED = ("Mv", "MatrixNormal", "RandomWalk", "GaussianRandomWalk", "AR", "GARCH11")
UNCONSTRAINED += ("CAR", "KroneckerNormal", "EulerMaruyama")


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_family(row, mode):
    blank = np.zeros((3, *row.distribution(row.values).shape))
    compiled = Compiled(row, mode, {"x": blank}, lambda d, x: ({"logp": dist.logp(d, x)}, {}))
    draws = compiled.draws
    x = compiled.defaults["x"] = draws[:3].astype(float)
    for member in range(2):
        logpdf, uniforms = row.reference(**{name: v[member] for name, v in row.values.items()})
        assert_close(compiled.results["logp"][:, member], [logpdf(y) for y in x[:, member]])
        assert_uniform(uniforms(draws[:, member]))
    if not row.family.startswith(UNCONSTRAINED):
        assert (compiled(x=-1 - abs(x))["logp"] == -np.inf).all()
    compiled.check_starting_point()
    # A longer step would leave the simplex by more than rounding does.
    compiled.check_gradients(1e-7)
    compiled.check_invalid_parameters()


def test_every_family_has_a_row():
    exported = [getattr(dist, name) for name in dist.__all__]
    families = {x for x in exported if isinstance(x, type) and issubclass(x, dist.Distribution)}
    covered = {getattr(dist, row.family) for row in [*ROWS, *univariate_rows.ROWS]}
    # The improper families have neither draws nor a CDF: test_interface.py and test_spatial.py
    # cover them. A Markov chain's states are enumerated in test_markov.py.
    elsewhere = {dist.Flat, dist.HalfFlat, dist.ICAR, dist.DiscreteMarkovChain}
    assert families - covered == {dist.Distribution, *elsewhere}


def test_families_can_be_pickled():
    for row in [*ROWS, *univariate_rows.ROWS]:
        if row.family != "CustomDist":  # That is up to the user's functions.
            d = row.distribution(row.values)
            assert repr(pickle.loads(pickle.dumps(d))) == repr(d)
